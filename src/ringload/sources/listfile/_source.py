"""Images named by the rows of a list."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from ringload._core._errors import Origin, printable
from ringload._core._indexed import Reader
from ringload._native.files import FileSamples
from ringload.sources._classes import class_names
from ringload.sources._labelled_files import LabelledFiles
from ringload.sources.io._file_cache import FileCache
from ringload.sources.io._locations import path_or_url, require_existing
from ringload.sources.io._paths import Paths
from ringload.sources.io._remote import Storage, is_url, shown
from ringload.sources.io._remote_files import RemoteFiles, RemoteFolder
from ringload.sources.listfile._columns import choose
from ringload.sources.listfile._labels import labels_of
from ringload.sources.listfile._layout import read_table
from ringload.sources.listfile._memory import from_columns
from ringload.sources.listfile._paths import Naming, paths_of, why_missing


class ListFile(LabelledFiles):
    """A source of the images named in a "path label" list, a CSV file or a DataFrame.

    A sample is `{"image": bytes, "label": ...}`. The bytes are the encoded file, for `ops.Decode`,
    and the label is the sample's row of `labels`. Options left at None are detected from the list.
    The images are not needed until they are loaded.

    Args:
        path: The list file, or columns in memory as a DataFrame or a dict of sequences.
        root: The folder in which relative paths start. The default is the list's folder, or the
            current folder for columns in memory. The root, the list and its paths may be fsspec
            URLs.
        image: The column of paths, by name or position, or `{field: column}` for several columns.
            By default, each further column of paths becomes a field under its own name.
        label: The label's column, a list of numeric columns, or `[]` for no label.
        label_as: How to read a label: "number", "class" for a name, or "tags" for several names in
            one cell.
        classes: The class names in the order of their labels, such as the training set's `classes`.
        extension: An ending to add to the file names that have none.
        strip_prefix: Removed from the start of every path, so that `root` takes its place. Use it
            for a list with another machine's absolute paths.
        unicode_form: "NFC" or "NFD": how accented file names are stored on the disk, if the list
            has them in the other form.
        delimiter: The character between columns. A space means any run of blanks, and a line feed
            means that lines are not split.
        header: Whether a line names the columns.
        skip_lines: How many lines come before the header, or before the first row.
        comments: Whether lines that start with # are skipped.
        encoding: The list's encoding, such as "cp1252", if it is not UTF-8, UTF-16 or UTF-32.
        storage_options: Passed to fsspec for URLs, such as credentials.
        cache: A `FileCache` that keeps what is read from URLs on a local disk.

    Attributes:
        paths: The image file of each sample.
        labels: An array with a row for each sample, or None. It is int64 for classes and whole
            numbers, float32 for other numbers, and multi-hot uint8 for tags.
        classes: The name of each class or tag. For numeric labels it is empty, unless you gave it.

    Raises:
        FormatError: If the list is ambiguous. The message names the line, and the option to pass.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | Any,
        root: str | os.PathLike[str] | None = None,
        *,
        image: str | int | Mapping[str, str | int] | None = None,
        label: str | int | Iterable[str | int] | None = None,
        label_as: Literal["number", "class", "tags"] | None = None,
        classes: Iterable[Any] | None = None,
        extension: str | None = None,
        strip_prefix: str | os.PathLike[str] | None = None,
        unicode_form: Literal["NFC", "NFD"] | None = None,
        delimiter: str | None = None,
        header: bool | None = None,
        skip_lines: int | None = None,
        comments: bool | None = None,
        encoding: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        cache: FileCache | None = None,
    ) -> None:
        names, storage = class_names(classes), Storage(storage_options, cache)
        if unicode_form not in (None, "NFC", "NFD"):
            raise ValueError(f'unicode_form= takes "NFC" or "NFD", not {unicode_form!r}.')
        if label_as not in (None, "number", "class", "tags"):
            raise ValueError(f'label_as= takes "number", "class" or "tags", not {label_as!r}.')
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\0\r'):
            raise ValueError(f'delimiter= takes one character, such as ",", not {delimiter!r}.')
        if header is not None and not isinstance(header, bool):
            raise TypeError("header= takes True or False. To leave lines out, pass skip_lines=.")
        if isinstance(image, Mapping) and not image:
            raise ValueError('image= needs a field, such as {"image": "path"}.')
        if isinstance(label, Iterable) and not isinstance(label, str):
            label = list(label)
        elif label is not None:
            label = [label]

        if isinstance(path, str | bytes | os.PathLike):
            if not is_url(file := path_or_url(path)):
                require_existing(file)
            images = list(image.values()) if isinstance(image, Mapping) else [image]
            keys = [*images, *(label or ())]
            if header is None and any(isinstance(key, str) for key in keys):
                header = True
            table = read_table(
                file,
                storage,
                delimiter=delimiter,
                header=header,
                skip_lines=skip_lines,
                comments=comments,
                encoding=encoding,
                image=images[0],
                named_labels=label_as in ("class", "tags") and label is None,
            )
        elif not hasattr(path, "items") or not hasattr(path, "keys"):
            raise TypeError(
                'ListFile takes a file\'s path, a DataFrame, or a dict such as {"path": paths, '
                f'"label": labels}}, not a {type(path).__name__}.'
            )
        elif (delimiter, header, skip_lines, comments, encoding) != (None,) * 5:
            raise TypeError(
                "delimiter=, header=, skip_lines=, comments= and encoding= describe a file. "
                "Leave them out for columns in memory."
            )
        else:
            table, file = from_columns(path), os.path.abspath("list")

        owner = file if root is None else path_or_url(root)
        folder: RemoteFolder | str = os.path.dirname(file) if root is None else owner
        if is_url(owner):
            folder = (RemoteFolder.around if root is None else RemoteFolder)(owner, storage)
        self._root = folder if isinstance(folder, str) else folder.root
        naming = Naming(self._root, extension, strip_prefix, unicode_form)
        fields, labels = choose(table, image, label)
        (self._field, self.paths), *self._further = (
            (field, paths_of(table, table.columns[at], naming)) for field, at in fields.items()
        )
        self.labels, self.classes = labels_of(table, labels, label_as, names)
        self._places = table.places
        if is_url(owner) or any(paths.has_urls for paths in self._tables().values()):
            self._files = RemoteFiles(folder, storage, next(filter(is_url, (owner, file)), None))

    def _tables(self) -> dict[str, Paths]:
        return {self._field: self.paths, **dict(self._further)}

    def __getitem__(self, index: int) -> dict[str, Any]:
        try:
            return self._samples()(index)
        except OSError as error:
            place = printable(self._places.of(index % len(self)))
            raise OSError(error.errno, f"{error.strerror} ({place})", error.filename) from None

    def _samples(self) -> FileSamples:
        label_of: Callable[[int], Any] | None = None
        if (labels := self.labels) is not None:
            as_numpy = labels.ndim > 1 or labels.dtype.kind == "f"  # A float would be float64.
            label_of = labels.__getitem__ if as_numpy else labels.item
        files = self._files
        tables = {field: paths.table(not files) for field, paths in self._tables().items()}
        read = files.open() if files else None
        return FileSamples(tables, label_of, read, lambda path: why_missing(path, self._root))

    def sample_origin(self, index: int) -> Origin:
        # An op that fails does not say on which field, so every file of the row is named.
        further = "".join(f", {field} {shown(paths[index])}" for field, paths in self._further)
        return Origin(index, shown(self.paths[index]), self._places.of(index % len(self)) + further)

    def data_fingerprint(self) -> str:
        further = [paths.content(None) for _, paths in self._further]
        return ascii((self.paths.content(self.labels), further))

    def open_reader(self) -> Reader:
        return Reader(self._samples(), thread_safe=True)
