"""Writes TFRecord and tar shards, with no help from ringload."""

import functools
import importlib
import io
import struct
import sys
import tarfile

import numpy as np

_TABLE = [
    functools.reduce(lambda crc, _: crc >> 1 ^ (crc & 1) * 0x82F63B78, range(8), byte)
    for byte in range(256)
]


@functools.lru_cache(4096)  # Large records that start alike then cost little.
def _advance(crc, piece):
    for byte in piece:
        crc = _TABLE[(crc ^ byte) & 255] ^ crc >> 8
    return crc


def checksum(content):
    crc = 0xFFFFFFFF
    for start in range(0, len(content), 512):
        crc = _advance(crc, bytes(content[start : start + 512]))
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def framed(records):
    parts = [part for record in records for part in (struct.pack("<Q", len(record)), record)]
    return b"".join(part + checksum(part) for part in parts)


def varint(value):
    value &= 2**64 - 1
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def feature(values, packed=True):
    """None has no kind. An array gives a typed list, even if it is empty."""
    if values is None:
        return b""
    if isinstance(values, bytes):
        return field(1, field(1, values))
    values = np.ravel(values)
    floats = values.dtype.kind == "f"
    items = [struct.pack("<f", v) if floats else varint(v) for v in values.tolist()]
    if packed:
        return field(2 if floats else 3, field(1, b"".join(items)) if items else b"")
    return field(2 if floats else 3, b"".join((b"\x0d" if floats else b"\x08") + i for i in items))


def example(*entries, packed=True, **features):
    pairs = [*entries, *features.items()]
    body = (field(1, field(1, k.encode()) + field(2, feature(v, packed))) for k, v in pairs)
    return field(1, b"".join(body))


def numbered_shards(folder, sizes, padding=0, pack=bytes):
    """Record i of all shards has the feature label = i."""
    folder.mkdir(exist_ok=True)
    for number, size in enumerate(sizes):
        labels = range(sum(sizes[:number]), sum(sizes[:number]) + size)
        records = [example(label=label, x=np.full(padding + 1, label, "f4")) for label in labels]
        (folder / f"part-{number:03}").write_bytes(pack(framed(records)))
    return folder


def zstd(content, **options):
    """`options` are zstd's compression parameters."""
    module = importlib.import_module(
        f"{'compression' if sys.version_info >= (3, 14) else 'backports'}.zstd"
    )
    parameters = {getattr(module.CompressionParameter, k): value for k, value in options.items()}
    packer = module.ZstdCompressor(options=parameters)  # Not told the size, it keeps its window.
    return packer.compress(content) + packer.flush()


def tar(members, format=tarfile.PAX_FORMAT):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=format) as archive:
        for name, content in members:
            info = tarfile.TarInfo(name)
            if content is None:
                info.type, info.linkname = tarfile.SYMTYPE, "elsewhere" * 20
            info.size = len(content or b"")
            archive.addfile(info, io.BytesIO(content or b""))
    return file.getvalue()


def llmc(tokens, dtype="<u2", start=(20240520, 1)):
    header = np.zeros(256, "<i4")
    header[:3] = *start, len(tokens)
    return header.tobytes() + np.asarray(tokens, dtype).tobytes()


def megatron(prefix, documents, dtype="<u2", code=8):
    """Each document is a list of sequences, and each of those a list of tokens."""
    sequences = [np.asarray(each, dtype) for document in documents for each in document]
    sizes = np.array([*map(len, sequences)], "<i4")
    starts = (sizes.cumsum() - sizes).astype("<i8") * np.dtype(dtype).itemsize
    firsts = np.cumsum([0, *map(len, documents)]).astype("<i8")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, len(sizes), len(firsts))
    tables = sizes.tobytes() + starts.tobytes() + firsts.tobytes()
    prefix.with_name(f"{prefix.name}.idx").write_bytes(header + tables)
    prefix.with_name(f"{prefix.name}.bin").write_bytes(b"".join(map(bytes, sequences)))
    return prefix
