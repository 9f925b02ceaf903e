"""Records what the installed ringload does with `jobs_0_2`, in a new folder for `test_releases.py`.

    PYTHONPATH=RELEASE:tests python tests/release/freeze.py tests/fixtures/release-VERSION

A folder is never written again: it stands for users' programs, checkpoints and caches.
"""

import gzip
import importlib
import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
from annotated import write_coco, write_yolo
from media import speech, write_video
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


def write_tables_and_text(root):
    numbers = range(11)
    rows = pa.table(
        {
            "label": numbers,
            "count": [n if n % 3 else None for n in numbers],
            "name": [f"row {n}" for n in numbers],
            "x": [[n] * (n % 4 + 1) for n in numbers],
        }
    )
    pq.write_table(rows, root / "rows.parquet", 4)
    with pa.ipc.new_file(root / "rows.arrow", rows.schema) as file:
        file.write_table(rows, 4)
    cells = [{"bytes": jpeg(photo(8, 8, n)), "path": None} for n in numbers]
    images = pa.table({"image": cells, "label": numbers})
    pq.write_table(images, root / "photos.parquet", 4, compression="none", use_dictionary=False)
    documents = "".join(json.dumps({"text": f"{n} " * (1 + 5 * n % 17)}) + "\n" for n in numbers)
    (root / "documents.jsonl.gz").write_bytes(gzip.compress(documents.encode()))
    np.save(root / "tokens.npy", np.arange(99, dtype=np.uint16))


def write_media(root):
    shutil.make_archive(root / "photos", "zip", root / "photos")
    write_coco(write_yolo(root / "yolo", 5), root / "coco.json", 5)
    for number in range(4):
        videos, sounds = (root / kind / "ab"[number % 2] for kind in ("videos", "sounds"))
        videos.mkdir(parents=True, exist_ok=True)
        sounds.mkdir(parents=True, exist_ok=True)
        write_video(videos / f"{number}.mp4", 14 + number, size=(32, 32), seed=number)
        soundfile.write(sounds / f"{number}.flac", speech(0.25, seed=number)[0] / 2, 16_000)


def lines(mapping):
    """JSON with one entry on each line."""
    entries = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in mapping.items())
    return "{\n" + ",\n".join(entries) + "\n}\n"


def main(folder):
    folder.mkdir()
    os.chdir(folder)
    os.environ["RINGLOAD_CACHE"] = os.path.abspath("cache")
    for write in (write_data, write_tables_and_text, write_media):
        write(Path("data"))
    for path in Path("data").rglob("*"):
        os.utime(path, ns=(0, 0))
    from release import jobs, jobs_0_2

    runs = {}
    for name, arguments in jobs_0_2.JOBS.items():
        with jobs.loader_of(arguments()) as loader:
            batches = jobs.digests(loader)
        with jobs.loader_of(arguments()) as loader:
            next(iter(loader))
            runs[name] = {"batches": batches, "state after one": loader.state_dict()}
    Path("runs.json").write_text(lines(runs))
    pickles = {name: pickle.dumps(arguments()) for name, arguments in jobs_0_2.JOBS.items()}
    Path("arguments.pickle").write_bytes(pickle.dumps(pickles))

    modules = map(importlib.import_module, jobs_0_2.PUBLIC_MODULES)
    found = {f"{m.__name__}:{k}": v for m in modules for k, v in jobs.signatures(m).items()}
    Path("signatures.json").write_text(lines(found))

    rl.TFRecords(f"{jobs.DATA}/records").count()
    shutil.rmtree("cache/coco-v1")  # It is valid for no copy of the data. See fixtures/coco-v1.


if __name__ == "__main__":
    main(Path(sys.argv[1]))
