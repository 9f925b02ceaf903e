"""A source of your own, as fast as a built-in one: the rows of an HDF5 file. It needs h5py.

python hdf5_source.py FILE.h5 DATASET [DATASET ...]
"""

import hashlib
import sys
from collections.abc import Sequence

import h5py
import numpy as np

import ringload as rl
from ringload.extend import IndexedSource, Origin, Reader, Stage


class Hdf5(IndexedSource):
    """Sample i is `{name: file[name][i]}`, for datasets of numbers that have one length."""

    pure = True  # It draws no random numbers, and uses no thread pool.

    def __init__(self, path: str, names: list[str]) -> None:
        self.path, self.names = str(path), list(names)
        with h5py.File(path) as file:
            self.lengths = {len(file[name]) for name in names}
            first_rows = b"".join(file[name][:1].tobytes() for name in names)
        self.digest = hashlib.sha256(first_rows).hexdigest()
        if len(self.lengths) != 1:
            raise rl.FormatError(f"In {path}, {names} differ in length. Name datasets of one.")

    def __len__(self) -> int:
        return min(self.lengths)

    def open_reader(self) -> Reader:
        file = h5py.File(self.path)  # Each worker has its own.
        columns = {name: self._mapped(file[name]) for name in self.names}

        def read(index: int) -> dict:
            with Stage("hdf5"):
                return {name: column[index] for name, column in columns.items()}

        def read_rows(indices: np.ndarray, outs: Sequence[np.ndarray]) -> None:
            with Stage("hdf5"):
                for column, out in zip(columns.values(), outs, strict=True):
                    column.take(indices, 0, out, "clip")  # Any other mode goes through a buffer.

        all_mapped = all(isinstance(column, np.ndarray) for column in columns.values())
        return Reader(read, read_rows=read_rows if all_mapped else None, shared=True)

    def _mapped(self, dataset: h5py.Dataset) -> np.ndarray | h5py.Dataset:
        """A dataset that is not chunked is a plain array in the file."""
        offset, dtype = dataset.id.get_offset(), dataset.dtype
        if offset is None or offset % dtype.alignment or not dtype.isnative:
            return dataset
        return np.asarray(np.memmap(self.path, dtype, "r", offset, dataset.shape))

    def sample_origin(self, index: int) -> Origin:
        return Origin(index, self.path)

    def data_fingerprint(self) -> str:
        return self.digest


if __name__ == "__main__":
    with rl.Loader(Hdf5(sys.argv[1], sys.argv[2:]), batch_size=64, shuffle=True) as loader:
        for batch in loader:
            shapes = {name: field.shape[1:] for name, field in batch.items()}
        print(shapes, loader.stats(), sep="\n")
