"""The kinds of source for chaos.py.

Each writes its data into an empty folder. Most have a bad sample.
"""

from __future__ import annotations

import gzip
import io
import json
import random
import sys
import tarfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import ringload as rl
from ringload import ops

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

SAMPLES, SHARDS, BAD = 120, 3, 7
AUGMENT = (ops.Decode(), ops.RandomResizedCrop(96), ops.RandomHorizontalFlip())


class Job(NamedTuple):
    source: Any
    steps: Sequence[Any] = AUGMENT
    sampler: range | None = None


def photos() -> list[bytes]:
    rng, files = np.random.default_rng(0), [io.BytesIO() for _ in range(SAMPLES)]
    for file in files:
        Image.fromarray(rng.integers(256, size=(90, 120, 3), dtype=np.uint8)).save(file, "JPEG")
    return [file.getvalue()[: 300 if n == BAD else None] for n, file in enumerate(files)]


def documents() -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.integers(97, 123, rng.integers(1, 400), np.uint8) for _ in range(3 * SAMPLES)]


def cut(path: Path) -> None:
    path.write_bytes(path.read_bytes()[:300])


def folder(root: Path, servers: ExitStack) -> Job:
    (root / "images").mkdir()
    for number, photo in enumerate(photos()):
        (root / "images" / f"{number}.jpg").write_bytes(photo)
    return Job(rl.ImageFolder(root / "images"))


def sampler(root: Path, servers: ExitStack) -> Job:
    return folder(root, servers)._replace(sampler=range(SAMPLES - 1, -1, -1))


def shards(root: Path, servers: ExitStack) -> Job:
    numbered = list(enumerate(photos()))
    for shard in range(SHARDS):
        with tarfile.open(root / f"{shard}.tar.gz", "w:gz") as tar:
            for number, photo in numbered[shard::SHARDS]:
                member = tarfile.TarInfo(f"{number}.jpg")
                member.size = len(photo)
                tar.addfile(member, io.BytesIO(photo))
    return Job(rl.TarShards(root, {"image": "jpg"}))


def mix(root: Path, servers: ExitStack) -> Job:
    keep = ops.Filter(lambda sample: random.random() < 0.7)
    only_image = ops.FlatMap(lambda sample: [{"image": sample["image"]}] * 2)
    parts = [kind(root, servers).source for kind in (shards, folder)]
    return Job(rl.Mix([rl.Pipeline(part, [keep, only_image]) for part in parts], [2, 1]))


def http(root: Path, servers: ExitStack) -> Job:
    from servers import http_folder

    shards(root, servers)
    url = servers.enter_context(http_folder(root))
    return Job(rl.TarShards([f"{url}/{n}.tar.gz" for n in range(SHARDS)], {"image": "jpg"}))


def parquet(root: Path, servers: ExitStack, direct: bool = True) -> Job:
    from tabular import media, write

    cells, plain = photos(), {"compression": "none", "use_dictionary": False}
    for shard in range(SHARDS):
        columns = {"image": media(cells[shard::SHARDS]), "label": range(shard, SAMPLES, SHARDS)}
        write(root / f"{shard}.parquet", columns, 16, **plain)
    return Job(rl.Parquet(root, direct=direct))


def windows(root: Path, servers: ExitStack) -> Job:
    return parquet(root, servers, direct=False)


def lines(root: Path, servers: ExitStack) -> Job:
    from records import zstd

    rows = [json.dumps({"text": each.tobytes().decode()}) for each in documents()]
    rows[BAD] = "{"
    for shard, (ending, pack) in enumerate({"": bytes, ".gz": gzip.compress, ".zst": zstd}.items()):
        (root / f"{shard}.jsonl{ending}").write_bytes(pack("\n".join(rows[shard::SHARDS]).encode()))
    tokenize = ops.Tokenize(lambda text: [*text.encode()], eos=0)
    return Job(rl.JsonLines(root), [tokenize, ops.Pack(256)])


def tokens(root: Path, servers: ExitStack) -> Job:
    from records import megatron

    pair = megatron(root / "tokens", [[each] for each in documents()])
    return Job(rl.TokenFile(pair), [ops.Pack(256, mode="fit")])


def coco(root: Path, servers: ExitStack) -> Job:
    from annotated import write_coco

    images, file = write_coco(root / "images", root / "instances.json", SAMPLES // 2)
    cut(images / f"{BAD}.jpg")
    steps = [ops.Decode(), ops.RandomHorizontalFlip(), ops.Mosaic(96)]
    return Job(rl.Coco(images, file, masks=True, keypoints=True), steps)


def video(root: Path, servers: ExitStack) -> Job:
    from media import write_video

    for number in range(SAMPLES // 3):  # The tables of all but MP4 go to the workers' blob store.
        write_video(root / f"{number}.{('mp4', 'mkv', 'avi')[number % 3]}", 16, seed=number)
    cut(root / f"{BAD}.mkv")
    return Job(rl.VideoFolder(root), [ops.DecodeVideo(2, 3), ops.RandomResizedCrop(32)])


def audio(root: Path, servers: ExitStack) -> Job:
    from media import speech, write_sound

    codecs = [("wav", "pcm_s16le"), ("flac", "flac"), ("mp3", "libmp3lame"), ("opus", "libopus")]
    for number in range(SAMPLES // 3):
        ending, codec = codecs[number % len(codecs)]
        write_sound(root / f"{number}.{ending}", speech(1, seed=number), 16_000, codec)
    cut(root / f"{BAD}.opus")
    return Job(rl.AudioFolder(root), [ops.DecodeAudio(8000, 0.25, start="random")])


IMAGES = (folder, sampler, shards, mix, http, parquet, windows, coco)
KINDS = {kind.__name__: kind for kind in (*IMAGES, lines, tokens, video, audio)}
