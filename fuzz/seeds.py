"""Writes the first inputs of a harness: `python fuzz/seeds.py NAME FOLDER`."""

import bz2
import gzip
import io
import itertools
import json
import lzma
import os
import struct
import sys
import tarfile
import tempfile
import zipfile
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import records

SEPARATOR = b"\xfe\xfe\xfe"
# FFmpeg would open the files and URLs that a playlist names.
NO_WAY_OUT = {
    "protocol_whitelist": "none",
    "format_whitelist": "mov,matroska,avi,mpegts,ogg,mp3,aac,flac,wav,aiff",
}
WIDTH, HEIGHT = 21, 19


def public(pattern):
    folder = os.environ.get("RINGLOAD_DATA")
    paths = sorted(Path(folder).glob(pattern)) if folder else []
    return [path.read_bytes() for path in paths if path.stat().st_size <= 8192]


def images(format, modes, **options):
    noise = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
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


def written(name, write, *arguments, **options):
    with tempfile.TemporaryDirectory() as folder:
        return write(Path(folder, name), *arguments, **options).read_bytes()


def video():
    from media import write_video

    kinds = [(name, "libx264", {}) for name in ("mp4", "mkv", "avi", "ts")]
    kinds += [("mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}), ("avi", "mpeg4", {})]
    kinds += [("mp4", "libx265", {}), ("webm", "libvpx-vp9", {}), ("webm", "libvpx", {})]
    for ending, codec, muxing in kinds:
        content = written(f"a.{ending}", write_video, 14, codec, size=(32, 16), muxing=muxing)
        for choice in (4, 5, 6, 7, 2 << 3, 13 << 3):
            yield bytes([choice]) + content


def audio():
    from media import speech, write_sound

    lossless = {"wav": ["pcm_s16le", "pcm_f32le", "adpcm_ima_wav"], "aiff": ["pcm_s16be"]}
    lossless |= {"flac": ["flac"], "au": ["pcm_f32be"], "caf": ["alac"]}
    lossy = {"mp3": ["libmp3lame"], "ogg": ["libopus"], "m4a": ["aac"], "aac": ["aac"]}
    lossy |= {"webm": ["libopus"]}
    for ending, codecs in (lossless | lossy).items():
        for codec, channels in itertools.product(codecs, (1, 2)):
            samples = speech(1 if ending in lossy else 0.05, 8000, channels)
            content = written(f"a.{ending}", write_sound, samples, 8000, codec, {"b": "16k"})
            yield from (bytes([choice]) + content for choice in range(6))


COCO = {
    "images": [
        {"id": n, "file_name": f"{n}.jpg", "width": WIDTH, "height": HEIGHT} for n in (2, 1)
    ],
    "annotations": [
        {"id": number, "image_id": 1 + number // 3, "category_id": 1, **more}
        for number, more in enumerate(
            [
                {"segmentation": [[1, 2, 15.5, 3, 9, 17.2], [0, 0, 4, 0, 4, 4, 0, 4]]},
                {"segmentation": {"counts": [40, 9, 350], "size": [HEIGHT, WIDTH]}, "iscrowd": 1},
                {"segmentation": {"counts": "X19n:", "size": [HEIGHT, WIDTH]}},
                {"segmentation": [[1, 1, 5, 1, 5, 5]], "bbox": [1, 1, 4, 4]},
            ]
        )
    ],
    "categories": [{"id": 1, "name": "cat", "keypoints": ["left_eye", "right_eye"]}],
}
COCO["annotations"][0]["keypoints"] = [3, 4, 2, 5, 6, 1]


def coco():
    yield b"\1" + json.dumps(COCO).encode()
    rng = np.random.default_rng(0)
    yield from (b"\0" + rng.bytes(3 * (1 + number % 3)) for number in range(1000))


def yolo():
    box, polygon = b"0 0.5 0.5 0.25 1e-1", b"12 0.1 0.1 0.9 0.2 1.005 0.9 0 1"
    texts = [box, polygon, polygon, box + b" .1 .2 0 0", box + b" 0.1 0.2 2"]
    for choice, text in enumerate(texts):
        yield bytes([choice]) + text + b"\r\n\n" + text
        for odd in (b"nan", b"-inf", b"-0.001", b"1e99"):
            yield bytes([choice]) + text.rpartition(b" ")[0] + b" " + odd


def tokens():
    contents = [records.llmc(range(9)), bytes(range(40))]
    for array in (np.arange(12, dtype="<u2"), np.arange(12, dtype=">u8").reshape(3, 4)):
        np.save(file := io.BytesIO(), array)
        contents.append(file.getvalue())
    with tempfile.TemporaryDirectory() as folder:
        prefix = records.megatron(Path(folder, "a"), [[[1, 2], [3]], [], [[4, 5, 6]], [[7]]])
        pair = (prefix.with_suffix(ending).read_bytes() for ending in (".bin", ".idx"))
        contents.append(SEPARATOR.join(pair))
    for content, choice in itertools.product(contents, (0, 1, 10, 18)):
        yield bytes([choice]) + content


def lines():
    text = '\ufeff{"a": [1, 2.5e3, null]}\r\n \n{"\xfc": "\\ud800", "n": NaN}\n'
    content = (text + '{"b": {"c": 18446744073709551616}}').encode()
    yield from (bytes([choice]) + content for choice in (0, 1, 4, 7, 224, 225))
    for pack in (gzip.compress, records.zstd, bz2.compress, lzma.compress):
        yield b"\1" + pack(content[:30]) + pack(content[30:])


def archive():
    members = [("d/a/0.jpg", b"one" * 9), ("d/a/1.jpg", b"two"), ("d/\xfc/2.png", b"three")]
    for method, is_wide in itertools.product((zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED), (0, 1)):
        with (
            mock.patch.object(zipfile, "ZIP64_LIMIT", 1 if is_wide else zipfile.ZIP64_LIMIT),
            zipfile.ZipFile(file := io.BytesIO(), "w", method) as packed,
        ):
            for name, content in [("d/", b""), *members]:
                with packed.open(name, "w", force_zip64=is_wide) as member:
                    member.write(content)
        yield file.getvalue()
    yield records.tar([*members, ("d/a/.link", None)])[:7000]
    yield records.tar([("a.tar", records.tar(members[:1])[:2048])])[:4096]


def arrow():
    import pyarrow as pa
    from tabular import ipc, media

    texts, lists = ["a", None, "\xfc" * 20, "bc"], [[1, 2], [], None, [3]]
    columns = [
        pa.array([1, None, 3, 4], pa.int32()),
        pa.array([True, False, None, True]),
        *(pa.array(texts, kind) for kind in (pa.string(), pa.large_binary(), pa.string_view())),
        pa.array(texts).dictionary_encode(),
        *(pa.array(lists, kind(pa.int16())) for kind in (pa.list_, pa.list_view)),
        pa.array([[1.0, 2.0]] * 4, pa.list_(pa.float32(), 2)),
        pa.array([lists, None, [[1], [2]], []]),
        pa.array([texts, [], None, texts]),
        pa.array([{"a": 1, "b": text} for text in texts]),
        pa.array([[("a", 1)], [], None, [("b", 2)]], pa.map_(pa.string(), pa.int8())),
        pa.array([1, 2, None, 4], pa.timestamp("ms", "UTC")),
        media([b"one", "a.jpg", None, b"two"]),
    ]
    for column in columns:
        yield written("a", ipc, {"a": column})
        yield written("a", ipc, {"a": column}, pa.ipc.new_stream, 3)
    yield written("a", ipc, {"a": columns[2]}, compression="zstd")


if __name__ == "__main__":
    for number, seed in enumerate(globals()[sys.argv[1]]()):
        Path(sys.argv[2], str(number)).write_bytes(seed)
