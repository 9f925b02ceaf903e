"""Parquet files as a source, and the choice between the two ways to read them."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from ringload._core._datasets import is_table
from ringload._core._errors import Origin
from ringload._core._indexed import IndexedSource, Reader
from ringload._core._launchers import local_ranks
from ringload._core._resources import available_memory
from ringload._native.blobs import BlobStore
from ringload._native.columns import Kind
from ringload.sources.io import _remote
from ringload.sources.io._file_cache import FileCache
from ringload.sources.io._remote import Storage
from ringload.sources.tables._fields import Fields
from ringload.sources.tables._hub import is_dataset
from ringload.sources.tables._schemas import Choice, Schema, chosen
from ringload.sources.tables.parquet._direct import DirectRows, PrivateStore, leaf_name
from ringload.sources.tables.parquet._files import ParquetFiles
from ringload.sources.tables.parquet._windows import ParquetWindows

_MAX_KEPT_BYTES = 1 << 30  # The order depends on it, so it cannot follow the machine's memory.
_MEMORY_SHARE = 4


class Parquet(IndexedSource):
    """A source of the rows of Parquet files. It needs pyarrow.

    A sample is a dict of one row's columns. Numbers and lists of numbers have NumPy's types, a
    struct is a dict, and a null is None. A Hugging Face image, audio or video cell is its encoded
    bytes. In a batch, lists of varying length are lists of arrays, unless the loader's `pad_value`
    covers them.

    If local files store their media cells uncompressed, as `datasets` writes them, each cell is
    read directly, and `shuffle=True` shuffles all rows. Other files are decoded row group by row
    group, and shuffled within windows of the loader's `shuffle_bytes`. The loader's `stats()` says
    which way is in use.

    Args:
        paths: A file, folder, glob, brace pattern or fsspec URL, or a list of them. Subfolders such
            as `year=2024` become columns.
        columns: The columns to read. A dict also renames them: `{"image": "img"}` gives the column
            "img" as "image".
        fill: The value that replaces a null, in all columns that can hold it. A dict has a value
            for each field. Without it, a null among numbers is an error once it reaches a batch.
        direct: Pass False to always read in windows, as on storage that is slow to seek.
        interleave: How many row groups are decoded side by side for a window.
        storage_options: Passed to fsspec for URLs, such as credentials.
        cache: A `FileCache` that keeps what is read from URLs on a local disk.
        skip_damaged: Leave out a file that cannot be opened, instead of raising. When reading in
            windows, also leave out the rest of a damaged row group.

    Attributes:
        classes: The names of a Hugging Face `ClassLabel` column, or an empty list.
        paths: The Parquet files.
    """

    pure = True

    def __init__(
        self,
        paths: Any,
        columns: Choice = None,
        *,
        fill: Any = None,
        direct: bool = True,
        interleave: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
        cache: FileCache | None = None,
        skip_damaged: bool = False,
    ) -> None:
        if interleave is not None and interleave < 1:
            raise ValueError(f"interleave must be at least 1, not {interleave}.")
        if is_table(paths) or is_dataset(paths):
            raise TypeError(
                f"Parquet reads files. Pass a {type(paths).__name__} to ringload.Arrow."
            )
        schema = Schema(chosen(columns))
        self._files = files = ParquetFiles(
            paths, Storage(storage_options, cache), schema, skip_damaged
        )
        self._fields = fields = Fields.of(schema, fill)
        self._ragged, self._numeric = fields.ragged, fields.numeric
        self.paths, self.classes = files.paths, schema.classes
        self._fetched = [n for n, column in enumerate(fields.columns) if column.kind is Kind.BYTES]
        obstacle = self._obstacle() if direct else "direct=False says so"
        self._fetched *= not obstacle
        self._windows = ParquetWindows(files, fields, interleave, obstacle or "")
        self._windows.skip_damaged = bool(skip_damaged)
        self._look: tuple[int, DirectRows] | None = None

    def _obstacle(self) -> str | None:
        """Why the cells are not fetched directly. It leaves those in `_fetched` that could be."""
        files, columns = self._files, self._fields.columns
        media = [column for column in columns if column.has_media and column.kind is Kind.BYTES]
        self._fetched = [n for n in self._fetched if leaf_name(columns[n]) in files.plain_bytes]
        fetched_bytes = sum(files.plain_bytes[leaf_name(columns[n])] for n in self._fetched)
        kept_bytes = files.column_bytes - fetched_bytes
        if any(map(_remote.is_url, files.paths)):
            return "the files are remote"
        for column in media:
            if leaf_name(column) not in files.plain_bytes:
                return f"the column {column.stored_path[0]!r} is compressed or has a dictionary"
        if not media and fetched_bytes <= max(kept_bytes, 0):
            return "the files do not mainly hold uncompressed media"
        if kept_bytes > _MAX_KEPT_BYTES:
            return f"the columns beside the media exceed {_MAX_KEPT_BYTES >> 30} GiB"
        return None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_look": None}

    def __len__(self) -> int:
        return int(self._files.starts[-1])

    def __iter__(self) -> Iterator[Any]:
        if type(self).__getitem__ is Parquet.__getitem__:
            return iter(self._windows)
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Any:
        """One sample. Unless it is fetched directly, its row group is decoded up to there."""
        if self._look is None or self._look[0] != os.getpid():
            self._look = os.getpid(), self._rows(None)
        return self._look[1](index)

    def _rows(self, store: BlobStore | None) -> DirectRows:
        return DirectRows(self._files, self._fields, self._fetched, store or PrivateStore())

    def open_reader(self) -> Reader:
        return Reader(self._rows(None), thread_safe=bool(self._fetched))

    @property
    def _is_as_made(self) -> bool:
        return type(self).open_reader is Parquet.open_reader

    def _open_with(self, store: BlobStore | None) -> Reader:
        if not self._is_as_made:
            return self.open_reader()
        return Reader(self._rows(store), thread_safe=bool(self._fetched))

    def as_stream(self) -> ParquetWindows | None:
        return self._windows if self._is_as_made and not self._fetched else None

    def _blob_store_bytes(self) -> int:
        return available_memory() // (_MEMORY_SHARE * local_ranks().size)

    def sample_origin(self, index: int) -> Origin:
        return self._files.origin(range(len(self))[index])

    def data_fingerprint(self) -> str:
        return self._files.digest()

    def _how_it_is_read(self) -> str:
        if self._fetched:
            return "Parquet is read directly, cell by cell, so a shuffle covers all rows."
        return (
            "Parquet is read by index, so its rows are decoded and kept in memory. That is slow "
            f"if they exceed 1/{_MEMORY_SHARE} of it. Without a sampler, a Loader reads in windows."
        )
