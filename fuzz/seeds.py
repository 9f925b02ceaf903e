"""Writes the first inputs of a harness: `python fuzz/seeds.py NAME FOLDER`."""

import bz2
import gzip
import io
import itertools
import lzma
import os
import struct
import sys
import tarfile
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import records


def public(pattern):
    folder = os.environ.get("RINGLOAD_DATA")
    paths = sorted(Path(folder).glob(pattern)) if folder else []
    return [path.read_bytes() for path in paths if path.stat().st_size <= 8192]


def images(format, modes, **options):
    noise = np.random.default_rng(0).integers(0, 256, (19, 21, 3), np.uint8)
    for mode in modes:
        file = io.BytesIO()
        Image.fromarray(noise).convert(mode).save(file, format, **options)
        yield file.getvalue()


def png():
    yield from images("PNG", ["L", "LA", "P", "RGB", "RGBA"])
    yield from public("formats/**/*.png")
    for colour, channels in {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}.items():
        chunks = {
            b"IHDR": struct.pack(">IIBBxxx", 3, 5, 8, colour),
            b"PLTE": bytes(range(30)),
            b"IDAT": b"".join(bytes(range(n, n + 1 + 3 * channels)) for n in range(5)),
            b"IEND": b"",
        }
        parts = (
            struct.pack(">I", len(body)) + kind + body + bytes(4) for kind, body in chunks.items()
        )
        yield b"\3" + bytes(7) + b"".join(parts)


def jpeg():
    for quality in (3, 75, 100):
        for subsampling in range(3):
            options = {"quality": quality, "subsampling": subsampling}
            yield from images("JPEG", ["L", "RGB"], **options)
            yield from images("JPEG", ["RGB"], optimize=True, restart_marker_blocks=2, **options)
    for subsampling in range(3):
        file, ramp = io.BytesIO(), Image.radial_gradient("L").resize((150, 70))
        Image.merge("RGB", [ramp, ramp.rotate(9), ramp]).save(file, "JPEG", subsampling=subsampling)
        yield file.getvalue()
    yield from public("formats/jpegsuite/baseline/32*")


def example():
    features = {"a": np.arange(-2, 200, 5), "b": [0.5, 2.0], "c": b"text", "d": None, "e": 3}
    yield records.example(**features)
    yield records.example(**features, packed=False) + records.example(a=[1])
    for value in features.values():
        entry = records.field(1, b"a") + records.field(
            2, records.field(1, records.feature(value)) * 2
        )
        yield records.example(a=1) + records.field(2, records.field(1, entry))


def tfrecord():
    for number, record in enumerate(example()):
        for flags in (0, 1, 2, 4, 8):
            yield bytes([0, number * 37 + flags & 255, flags]) + record + b"\xfe\xfe" + record
    whole = records.framed([*example(), bytes(800)])
    for content in (whole, gzip.compress(whole), zlib.compress(whole), *public("tfrecord/*")):
        yield b"\1\0\0" + content


def tar():
    members = [("d/0.cls", b"3"), ("d/0.json", b"[1]"), ("d/0.link", None), ("1.txt", b"text")]
    for format in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        for chosen in (members[:2], members[2:], [("\xfc" * 60 + "/2.bin", b"x"), members[3]]):
            if format != tarfile.USTAR_FORMAT or members[2] not in chosen:
                yield b"\0" + records.tar(chosen, format).rstrip(b"\0")
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", pax_headers={"comment": "x"}) as archive:
        info = tarfile.TarInfo("0.bin")
        info.size, info.pax_headers = 2, {"size": "2", "path": "1.bin"}
        archive.addfile(info, io.BytesIO(b"ab"))
    yield b"\0" + file.getvalue().rstrip(b"\0")
    for first in (
        b"L\xfelong.txt",
        b"K\xfelink",
        b"x\xfepath=b.cls\nsize=1",
        b"5d/",
        b"g\xfecomment=x",
    ):
        yield b"\2" + first + b"\xff0a.cls\xfe1\xff0a.json\xfe[]"
    for pack in (gzip.compress, bz2.compress, lzma.compress):
        yield b"\1" + pack(records.tar(members))


def lists():
    texts = [
        "a.jpg 3\nb c.jpg 12",
        "Title\n\npath label\na.jpg cat\n# note\nb.jpg hot dog\n",
        'path,note,label\na.jpg,"two\n# ""lines""",3\n"b.jpg" ,,"12"\n',
        "sep=;\nimage;mask;tags\na.png;b.png;x|y\nc.png;d.png;y\n",
        "id\tlabel\n007\t0,5\n8\tTrue\n",
        '"path" "age"\n"1" "a.jpg" 3.5\n"2" "b.jpg" -1e3\n',
    ]
    contents = [text.encode() for text in texts] + [texts[0].encode("utf-16")]
    for content in contents + [content[:400] for content in public("lists/*")]:
        yield bytes(10) + content


def parquet_file(top, cells, **options):
    """With one column, whose highest definition level is `top`."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()}) if top == 2 else pa.binary()
    rows = [cell and (cell, None) for cell in cells] if top == 2 else cells
    table = pa.table([rows], pa.schema([pa.field("cell", kind, nullable=top > 0)]))
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(table, file := io.BytesIO(), store_schema=False, **plain | options)
    return file.getvalue()


def parquet():
    for top, version, size, extras in itertools.product(range(3), ["1.0", "2.0"], [3, 10], [0, 1]):
        cells = [None if top and n % 4 == size % 4 else b"%d" % 7**n for n in range(10)]
        options = {"data_page_version": version, "data_page_size": 1, "write_batch_size": size}
        for name in ("write_page_index", "write_page_checksum", "write_statistics"):
            content = parquet_file(top, cells, **options, **{name: bool(extras)})
            yield b"\1" + content
            yield bytes([top << 1]) + content[4 : -8 - int.from_bytes(content[-8:-4], "little")]


if __name__ == "__main__":
    for number, seed in enumerate(globals()[sys.argv[1]]()):
        Path(sys.argv[2], str(number)).write_bytes(seed)
