"""Opening annotations the size of COCO's train2017, and how far masks are from their peers'.

It needs pycocotools, torchvision, 1 GB of disk and $RINGLOAD_DATA/coco. Name any of its parts to
run only those.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import ringload as rl
from fresh import in_fresh_process
from overheads import rollup_bytes, worker_pids
from ringload import ops
from streams import run_parts

IMAGES, OBJECTS, ROUNDS = 118_287, 860_001, 3


def real_data() -> Path:
    return Path(os.environ["RINGLOAD_DATA"], "coco")


def write_large(root: Path) -> Path:
    """The real images under many ids, with their objects in a random order, as COCO has them."""
    given = json.loads((real_data() / "instances.json").read_bytes())
    originals, objects = given["images"], []
    for row in range(IMAGES):
        own = [
            a
            for a in given["annotations"]
            if a["image_id"] == originals[row % len(originals)]["id"]
        ]
        objects += [each | {"image_id": row} for each in own]
    chosen = np.random.default_rng(0).permutation(len(objects))[:OBJECTS].tolist()
    given["annotations"] = [objects[number] | {"id": number} for number in chosen]
    given["images"] = [originals[row % len(originals)] | {"id": row} for row in range(IMAGES)]
    (file := root / "instances.json").write_text(json.dumps(given, separators=(",", ":")))
    return file


def seconds_to_open(file: Path, cache: Path | None) -> float:
    """With pycocotools if there is no `cache`."""
    from pycocotools.coco import COCO

    os.environ["RINGLOAD_CACHE"], start = str(cache), time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        opened = rl.Coco(real_data() / "images", file, masks=True) if cache else COCO(file)
    seconds = time.perf_counter() - start
    del opened
    return seconds


def only_boxes(sample: dict[str, Any]) -> Any:
    return sample["boxes"].sum() + sample["masks"].sum()


def growth(file: Path, cache: Path) -> float:
    """The MB of a worker's own memory, from its first batch to the end of an epoch."""
    os.environ["RINGLOAD_CACHE"] = str(cache)
    source = rl.Coco(real_data() / "images", file, masks=True)
    steps = [ops.Decode(index=False), ops.RandomCrop(8), only_boxes]
    with rl.Loader(source, steps, batch_size=64, shuffle=True, num_workers=2) as loader:
        next(batches := iter(loader))
        pids = worker_pids()
        before = [rollup_bytes(pid, "Anonymous") for pid in pids]
        deque(batches, 0)
        return (
            max(rollup_bytes(p, "Anonymous") - b for p, b in zip(pids, before, strict=True)) / 1e6
        )


def measure_opening(root: Path) -> Iterator[str]:
    file, rounds = in_fresh_process(write_large, root), []
    yield f"{IMAGES:,} images and {OBJECTS:,} objects in {file.stat().st_size / 1e6:.0f} MB"
    for number in range(ROUNDS):
        caches = None, root / f"cache{number}", root / f"cache{number}"
        rounds.append([in_fresh_process(seconds_to_open, file, cache) for cache in caches])
    for column, what in enumerate(["pycocotools", "Coco, the first time", "Coco, later"]):
        ratio = median(times[0] / times[column] for times in rounds)
        yield f"{what}: {median(times[column] for times in rounds):.2f} s, {ratio:.2f}x (aim 1)"
    yield f"a worker grows by {in_fresh_process(growth, file, root / 'cache0'):.1f} MB (aim 20)"


def measure_overlap(root: Path) -> Iterator[str]:
    import torch
    from pycocotools.coco import COCO
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    with contextlib.redirect_stdout(io.StringIO()):
        reference = COCO(file := real_data() / "instances.json")
    source = rl.Coco(real_data() / "images", file, masks=True)
    cases = {
        "as stored, against pycocotools": ([], v2.Identity()),
        "resized to 800, against nearest-exact": (
            [ops.Resize(800)],
            v2.Resize(800, "nearest-exact"),
        ),
        "resized to 800, against the default": ([ops.Resize(800)], v2.Resize(800)),
        "resized to 300, against the default": ([ops.Resize(300)], v2.Resize(300)),
        "turned by 20 degrees": ([ops.RandomAffine((20, 20))], v2.RandomAffine((20, 20))),
    }
    for name, (steps, transform) in cases.items():
        shared, either = [], []
        for row, image_id in enumerate(source.image_ids.tolist()):
            drawn = np.stack([*map(reference.annToMask, reference.imgToAnns[image_id])])
            theirs = transform(tv_tensors.Mask(torch.from_numpy(drawn))).numpy()
            (batch,) = rl.Loader(source, [ops.Decode(), *steps], sampler=[row], num_workers=0)
            shared += (batch["masks"][0] & theirs).sum(axis=(1, 2)).tolist()
            either += (batch["masks"][0] | theirs).sum(axis=(1, 2)).tolist()
        each = [a / b for a, b in zip(shared, either, strict=True) if b]
        yield (
            f"IoU of masks {name}: {sum(shared) / sum(either):.4f} over all pixels, "
            f"{median(each):.4f} for the median object, {min(each):.4f} at least"
        )


if __name__ == "__main__":
    run_parts({"opening": measure_opening, "overlap": measure_overlap})
