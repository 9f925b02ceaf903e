"""Records what the installed ringload does with `jobs`, in a new folder for `test_releases.py`.

    PYTHONPATH=RELEASE:tests python tests/release/freeze.py tests/fixtures/release-VERSION

A folder is never written again: it stands for users' programs, checkpoints and caches.
"""

import gzip
import importlib
import json
import os
import pickle
import sys
from pathlib import Path

import numpy as np
from records import numbered_shards, tar
from support import encoded, jpeg, photo

import ringload as rl


def write_data(root):
    rows = ["path,label"]
    for number in range(8):
        pixels, name = photo(44 + 3 * number, 56 - 2 * number, number), "ab"[number % 2]
        path = root / "photos" / name / (f"{number}.jpg" if number else "0.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(jpeg(pixels, subsampling=number % 3) if number else encoded(pixels, "PNG"))
        rows.append(f"{path.relative_to(root)},{name}")
    (root / "photos.csv").write_text("\n".join([*rows, ""]))
    (root / "large").mkdir()
    (root / "large" / "0.jpg").write_bytes(jpeg(photo(200, 160), quality=95))
    numbered_shards(root / "records", [5, 2, 4], padding=2, pack=gzip.compress)
    (root / "tars").mkdir()
    for shard, labels in enumerate(np.split(np.arange(11), [4, 6])):
        members = [(f"{n}.{end}", b"%d" % n) for n in labels for end in ("cls", "bin")]
        (root / "tars" / f"{shard}.tar.gz").write_bytes(gzip.compress(tar(members)))


def lines(mapping):
    """JSON with one entry on each line."""
    entries = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in mapping.items())
    return "{\n" + ",\n".join(entries) + "\n}\n"


def main(folder):
    folder.mkdir()
    os.chdir(folder)
    os.environ["RINGLOAD_CACHE"] = os.path.abspath("cache")
    write_data(Path("data"))
    for path in Path("data").rglob("*"):
        os.utime(path, ns=(0, 0))
    from release import jobs

    runs = {}
    for name, arguments in jobs.JOBS.items():
        with jobs.loader_of(arguments()) as loader:
            batches = jobs.digests(loader)
        with jobs.loader_of(arguments()) as loader:
            next(iter(loader))
            runs[name] = {"batches": batches, "state after one": loader.state_dict()}
    Path("runs.json").write_text(lines(runs))
    pickles = {name: pickle.dumps(arguments()) for name, arguments in jobs.JOBS.items()}
    Path("arguments.pickle").write_bytes(pickle.dumps(pickles))

    modules = map(importlib.import_module, jobs.PUBLIC_MODULES)
    found = {f"{m.__name__}:{k}": v for m in modules for k, v in jobs.signatures(m).items()}
    Path("signatures.json").write_text(lines(found))

    rl.TFRecords(f"{jobs.DATA}/records").count()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
