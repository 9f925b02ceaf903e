"""A Parquet file's footer, and the little that is kept of it."""

import io
import os
from collections.abc import Collection
from typing import Any, BinaryIO, NamedTuple

from ringload._core._errors import FormatError
from ringload._core._fingerprints import digest_of
from ringload.sources.io import _remote
from ringload.sources.tables._pyarrow import pa, pq

_TAIL_BYTES = 8  # The footer's size, and the signature.
_USUAL_FOOTER_BYTES = 16 << 10
_MAX_FOOTER_BYTES = 1 << 30
_PLAIN_ENCODINGS = {"PLAIN", "RLE", "BIT_PACKED"}  # The last two are for the levels.

# Writers end a page at about a megabyte, but look at its size only every so many values.
_PAGE_BYTES, _PAGE_VALUES = 1 << 20, 1024
# A page as it is stored and as it is decoded, and a dictionary.
_PAGES_HELD = 3


class Footer(NamedTuple):
    content: bytes
    metadata: Any
    file_bytes: int
    modified_ns: int
    """0 for a URL."""

    def schema(self) -> Any:
        """Unlike `metadata.schema`, it makes no cycle, in which large footers would pile up."""
        return pq.ParquetSchema(self.metadata)

    def leaf_names(self) -> list[str]:
        """Parquet has a column for each part of a nested one."""
        schema = self.schema()
        return [schema.column(number).path for number in range(len(schema))]

    @property
    def digest(self) -> str:
        return digest_of([b"%d" % self.file_bytes, self.content])


def read_footer(file: BinaryIO, path: str) -> Footer:
    def refused(reason: str, remedy: str = "Restore it, or leave it out.") -> FormatError:
        return FormatError(f"Cannot read {_remote.shown(path)}: {reason}. {remedy}")

    modified_ns = 0 if _remote.is_url(path) else os.fstat(file.fileno()).st_mtime_ns
    size = file.seek(0, io.SEEK_END)
    file.seek(max(size - _USUAL_FOOTER_BYTES, 0))
    tail = file.read()
    if tail.endswith(b"PARE"):
        raise refused("it is encrypted", "Decrypt it with pyarrow first.")
    if tail.startswith(b"version https://git-lfs"):
        raise refused("it is only a Git LFS pointer", "Run `git lfs pull`.")
    wanted = int.from_bytes(tail[-_TAIL_BYTES:-4], "little") + _TAIL_BYTES
    if not tail.endswith(b"PAR1") or wanted > min(size, _MAX_FOOTER_BYTES):
        raise refused(
            "it does not end like a Parquet file, so it is cut off or in another format",
            "Restore it or leave it out. If it is a CSV, read it with pandas, and give the loader "
            "the DataFrame.",
        )
    if wanted > len(tail):
        file.seek(size - wanted)
        tail = file.read(wanted - len(tail)) + tail
    try:
        metadata = pq.read_metadata(pa.BufferReader(tail[-wanted:]))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise refused(f"its footer is damaged ({str(error).strip()})") from None
    return Footer(tail[-wanted:], metadata, size, modified_ns)


class Survey(NamedTuple):
    """What the source needs to know of a file. The sizes are of the columns that are read."""

    schema: Any
    digest: str
    file_bytes: int
    modified_ns: int
    footer_bytes: int
    group_rows: list[int]
    group_bytes: list[int]
    """Of all columns."""
    column_bytes: float
    reader_bytes: int
    """About the memory that pyarrow takes to read it."""
    plain_bytes: dict[str, int]
    """For each column of bytes whose cells could be fetched directly."""


def survey(footer: Footer, path: str, wanted: Collection[str] | None) -> Survey:
    metadata = footer.metadata
    try:
        schema = footer.schema().to_arrow_schema()
        groups = [*map(metadata.row_group, range(metadata.num_row_groups))]
        rows = [group.num_rows for group in groups]
        if min(rows, default=0) < 0 or sum(rows) >> 48:
            raise ValueError("a row group has an impossible size")
        filled = {number: group for number, group in enumerate(groups) if group.num_rows}
        sizes = _sizes(footer, filled, _numbers_of(footer, wanted))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise FormatError(
            f"Cannot use the footer of {_remote.shown(path)}: {str(error).strip().rstrip('.')}. "
            "Restore the file, or decrypt it with pyarrow."
        ) from None
    group_bytes = [group.total_byte_size for group in groups]
    known = footer.digest, footer.file_bytes, footer.modified_ns, len(footer.content)
    return Survey(schema, *known, rows, group_bytes, *sizes)


def _numbers_of(footer: Footer, wanted: Collection[str] | None) -> list[int]:
    if wanted is None:
        return [*range(footer.metadata.num_columns)]
    prefixes = tuple(f"{name}." for name in wanted)
    return [n for n, name in enumerate(footer.leaf_names()) if f"{name}.".startswith(prefixes)]


class _FirstRead(Exception):
    pass


class _Unreadable(io.BytesIO):
    """It has only a position."""

    def __init__(self, size: int) -> None:
        self._size = size

    def tell(self) -> int:
        return self._size

    def read(self, size: int | None = -1) -> bytes:
        raise _FirstRead


def _check_chunks(footer: Footer, groups: list[int], columns: list[int]) -> None:
    """pyarrow aborts the process when it is asked to describe a damaged or encrypted column chunk.

    When it plans to read that chunk, it raises instead. So let it plan, and stop it there.
    """
    reader, file = pq.ParquetReader(), _Unreadable(footer.file_bytes)
    # Without `pre_buffer`, which takes a thread, it plans only the first row group.
    reader.open(file, metadata=footer.metadata, pre_buffer=len(groups) > 1, buffer_size=1)
    try:
        reader.read_row_groups(groups, columns, use_threads=False)
    except _FirstRead as stop:
        # It leads to the reader, which keeps it where no collector looks.
        stop.__traceback__ = None


def _sizes(
    footer: Footer, groups: dict[int, Any], columns: list[int]
) -> tuple[float, int, dict[str, int]]:
    """The largest row group stands for all, since there may be a million column chunks."""
    if not groups:
        return 0, 0, {}
    largest = max(groups, key=lambda number: groups[number].total_byte_size)
    _check_chunks(footer, [largest], columns)
    total = pages = 0
    plain: dict[str, int] = {}
    for number in columns:
        chunk = groups[largest].column(number)
        size = max(chunk.total_uncompressed_size, 0)
        total += size
        pages += min(size, max(_PAGE_BYTES, size * _PAGE_VALUES // max(chunk.num_values, 1)))
        if _is_plain(chunk) and not footer.schema().column(number).max_repetition_level:
            _check_chunks(footer, [*groups], [number])
            chunks = [group.column(number) for group in groups.values()]
            if all(map(_is_plain, chunks)):
                plain[chunk.path_in_schema] = sum(each.total_uncompressed_size for each in chunks)
    rows = sum(group.num_rows for group in groups.values())
    return total * rows / groups[largest].num_rows, _PAGES_HELD * pages, plain


def _is_plain(chunk: Any) -> bool:
    return bool(
        chunk.physical_type == "BYTE_ARRAY"
        and chunk.compression == "UNCOMPRESSED"
        and not (chunk.has_dictionary_page or chunk.file_path)
        and _PLAIN_ENCODINGS.issuperset(chunk.encodings)
    )
