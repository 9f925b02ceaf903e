"""The protocol of a source whose samples can be read in any order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ringload._core._columns import Allocate
from ringload._core._errors import Origin
from ringload._core._sharded import ShardedSource
from ringload._core._targets import Declaration
from ringload._native.blobs import BlobStore
from ringload._native.leaves import Array
from ringload._native.samples import realize


@dataclass(frozen=True)
class Reader:
    """The functions with which one worker reads an `IndexedSource`. `open_reader` returns it.

    Args:
        read: `read(index)` returns one sample. An exception makes it a bad sample.
        read_rows: `read_rows(indices, columns)` writes many samples straight into the batch, as in
            `columns[0][...] = values`. `indices` is an int64 array. `columns` has an array for each
            field, in the sample's order, with a row for each index. Offer it only if all samples
            are numbers of the same shapes and types, and none is random. It is used if the loader
            has no ops, sampler or `collate_fn`. After a `ValueError` or `OSError` the rows are read
            one by one, to find the bad sample.
        read_batch: `read_batch(indices, allocate)` returns all samples of a batch as a dict of
            columns, for fields that `read_rows` cannot take. A column is an array, a `Ragged`, a
            list, or a dict of further columns. Get arrays from `allocate(shape, dtype)` to save a
            copy. It is used if the loader has no ops or `collate_fn`, and the loader then pads. If
            it returns None, or raises as above, the rows are read one by one.
        thread_safe: Promise that `read` draws no random numbers, and may run on many threads at
            once. The loader then reads ahead on threads while storage is slow.
        shared: Say that the arrays from `read` are views of the source's own memory. The loader
            then copies them before any code that might write to them.
    """

    read: Callable[[int], Any]
    _: KW_ONLY
    read_rows: Callable[[Array, Sequence[Array]], object] | None = None
    read_batch: Callable[[Array, Allocate], dict[Any, Any] | None] | None = None
    thread_safe: bool = False
    shared: bool = False


class IndexedSource:
    """The base class for a source that has a length and can be read in any order.

    A subclass defines `__len__` and `open_reader`. If a further subclass overrides only
    `__getitem__`, the loader calls that method instead, as for any dataset.
    """

    pure = False
    """Set it to promise that an index always gives the same sample, and that reading uses no random
    numbers and no library with a thread pool. The loader then saves seeding and limiting."""

    _is_pytorch_style = False
    """As in PyTorch, a `collate_fn` gets its own arrays."""
    _state_remedy = ""
    """What may help if a saved state is for other data."""
    _sample_bytes = 0
    """About how large a stored sample is, if that is known. Saved states depend on it."""
    _ragged: tuple[str, ...] = ()
    """Fields that come as lists of arrays unless they are padded."""
    _targets: Declaration | None = None
    """The fields that follow the image."""
    _numeric: tuple[str, ...] = ()
    """Fields in which a None is an error, unless the user asks for lists."""

    def __len__(self) -> int:
        """The number of samples."""
        raise NotImplementedError(f"{type(self).__name__} must define __len__.")

    def open_reader(self) -> Reader:
        """Return the `Reader` with which a worker reads samples.

        Called once in each worker. Open files here, since handles seldom survive a fork.
        """
        raise NotImplementedError(f"{type(self).__name__} must define open_reader.")

    def __getitem__(self, index: int) -> Any:
        """Return one sample, for a look at the data. This opens a new reader each time."""
        return realize(self.open_reader().read(range(len(self))[index]), True)

    def sample_origin(self, index: int) -> Origin:
        """Return the `Origin` of a sample, for errors and `stats()`. Called in any process."""
        return Origin(index)

    def data_fingerprint(self) -> str | None:
        """Return a string that tells this data from other data, such as a digest of some samples.

        Called in the training process. A saved state is refused if the string has changed. So leave
        out what changes when the data is moved, such as its folder. With None, only the length is
        compared.
        """
        return None

    def as_stream(self) -> ShardedSource | None:
        """Return a `ShardedSource` of the same samples if random access is slow, or else None.

        The loader then reads the shards, unless a sampler or a torch wrapper asks for certain rows.
        """
        return None

    def _how_it_is_read(self) -> str | None:
        """A sentence for `stats()`."""
        return None

    def _blob_store_bytes(self) -> int:
        """Called once in the trainer. Returns the bytes of blob store that it wants, or 0."""
        return 0

    def _open_with(self, store: BlobStore | None) -> Reader:
        """`open_reader`, as a loader calls it."""
        return self.open_reader()

    def _state_identity(self) -> Iterator[bytes]:
        """For `fingerprint_of`. Released states depend on it; a new source needs none."""
        return iter(())

    def _some_digests(self) -> list[str | None]:
        """Of a few samples, or None for one that cannot be read. A state checks them loosely."""
        return []
