"""Writes the shards that the stream workloads read. It needs only NumPy and ringload's checksum."""

from __future__ import annotations

import gzip
import io
import struct
import tarfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ringload._native.records import masked_crc

Features = dict[str, tuple[tuple[int, ...], str]]
"""The shape and type of each."""


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _record(features: dict[str, Any]) -> bytes:
    entries = []
    for name, value in features.items():
        if isinstance(value, bytes):
            kind, content = 1, value
        elif value.dtype.kind == "f":
            kind, content = 2, value.tobytes()
        else:
            kind, content = 3, b"".join(map(_varint, value.ravel().tolist()))
        feature = _field(kind, _field(1, content))
        entries.append(_field(1, _field(1, name.encode()) + _field(2, feature)))
    example = _field(1, b"".join(entries))
    length = struct.pack("<Q", len(example))
    return b"".join(part + struct.pack("<I", masked_crc(part)) for part in (length, example))


def _series(features: Features, rng: np.random.Generator) -> dict[str, Any]:
    """Small codes, and floats of which most repeat, so that gzip packs a row to about a quarter."""
    row: dict[str, Any] = {}
    for name, (shape, dtype) in features.items():
        if dtype == "int64":
            row[name] = np.asarray(rng.integers(12 if shape else 100_000, size=shape))
        else:
            row[name] = np.log1p(rng.poisson(2, shape)).astype(dtype)
    return row


def write_time_series(folder: Path, features: Features, files: int, rows: int) -> Path:
    folder.mkdir()
    rng = np.random.default_rng(0)
    # Repeating 2,048 rows saves time, and they are too far apart for gzip to notice.
    member = gzip.compress(b"".join(_record(_series(features, rng)) for _ in range(2048)), 6)
    for number in range(files):
        (folder / f"part-{number:05}.gz").write_bytes(member * (rows // 2048))
    return folder


def _write_tar(path: Path, images: Iterable[Path]) -> None:
    options: Any = {"mode": "w:gz", "compresslevel": 1} if path.suffix == ".gz" else {"mode": "w"}
    with tarfile.open(path, **options) as archive:
        for image in images:
            for extension, content in (
                ("cls", image.parent.name.encode()),
                ("jpg", image.read_bytes()),
            ):
                member = tarfile.TarInfo(f"{image.stem}.{extension}")
                member.size, member.mtime = len(content), 0.5  # A PAX header, as webdataset writes.
                archive.addfile(member, io.BytesIO(content))


def write_images(folder: Path, images: Sequence[Path], kind: str, files: int) -> Path:
    folder.mkdir()
    for number in range(files):
        if kind == "tar":
            _write_tar(folder / f"{number}.tar{'.gz' * (files == 1)}", images[number::files])
            continue
        with (folder / f"{number}.tfrecord").open("wb") as file:
            for image in images[number::files]:
                label = np.array(int(image.parent.name))
                file.write(_record({"image": image.read_bytes(), "label": label}))
    return folder
