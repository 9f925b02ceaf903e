"""Token files give FormatError, or the ids that NumPy or a plain reading of the index gives.

The first byte chooses the options. A Megatron index may follow the data, after a separator.
"""

import contextlib
import struct
import warnings

import numpy as np
from harness import rl, run
from seeds import SEPARATOR

TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4", 10: "<u8"}


def document(content, index, number):
    code, count, entries = struct.unpack_from("<BQQ", index, 17)
    sizes = np.frombuffer(index, "<i4", count, 34).tolist()
    starts = np.frombuffer(index, "<i8", count, 34 + 4 * count).tolist()
    firsts = np.frombuffer(index, "<i8", entries, 34 + 12 * count) if entries > 1 else range(9999)
    sequences = range(firsts[number], firsts[number + 1])
    if not sequences:
        return []
    # The sequences of a document lie one after another, as Megatron's own slices assume.
    tokens = sum(sizes[n] for n in sequences)
    return np.frombuffer(content, TYPES[code], tokens, starts[sequences[0]]).astype("i8").tolist()


def check(data, path):
    choice, (content, _, index) = sum(data[:1]), data[1:].partition(SEPARATOR)
    length, dtype = (None, 1, 3, 3)[choice & 3], (None, None, "u2", "i4")[choice >> 2 & 3]
    overlap = bool(length) and choice >> 4 & 1
    path.with_suffix(".bin").write_bytes(content)
    path.with_suffix(".idx").unlink(missing_ok=True)
    if index:
        path.with_suffix(".idx").write_bytes(index)
    try:
        source = rl.TokenFile(path.with_suffix(".bin"), length, dtype, overlap=int(overlap))
    except rl.FormatError as error:
        assert str(path) in str(error)
        return
    reader, found = source.open_reader(), {}
    for number in range(min(len(source), 20)):
        try:
            found[number] = reader.read(number)["input_ids"].tolist()
        except ValueError as error:
            assert str(path) in str(error)
    if reader.read_batch and len(found) == min(len(source), 20) > 0:
        rows = reader.read_batch(np.array([*found]), np.empty)["input_ids"]
        assert rows.tolist() == [*found.values()]
    if index and not length:
        assert all(ids == document(content, index, n) for n, ids in found.items())
    elif not index and content.startswith(b"\x93NUMPY"):
        with contextlib.suppress(ValueError):  # NumPy refuses unknown versions.
            array = np.load(path.with_suffix(".bin"))
            for n, ids in found.items():
                part = array.ravel()[n * length :][: length + overlap] if length else array[n]
                assert ids == part.astype("i8").tolist()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run(check)
