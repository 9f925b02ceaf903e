"""Makes the files that the workloads read, in a scratch folder, from real ones.

Peers import this file in their own environments, so the writers are imported only when needed.
"""

from __future__ import annotations

import json
import os
import tarfile
from collections.abc import Callable
from pathlib import Path

SERIES = (
    {f"scalar{n}": ((), "int64") for n in range(6)}
    | {f"code{n}": ((155,), "int64") for n in range(6)}
    | {f"long{n}": ((155,), "float32") for n in range(4)}
    | {f"short{n}": ((93,), "float32") for n in range(6)}
    | {"label": ((62,), "float32")}
)


def read_through(root: Path) -> None:
    """Bring a folder, or a list and its neighbours, into the page cache. Virtual machines drop what
    has lain idle for a minute or two."""
    for path in (root if root.is_dir() else root.parent).rglob("*.*"):
        if path.is_file():
            with path.open("rb") as file:
                while file.read(1 << 20):
                    pass


def _flush(folder: Path) -> None:
    """Otherwise the first contender would run beside the kernel's writes, and pay for recording
    each file's first access."""
    read_through(folder)
    os.sync()


def copied_imagenet(data: Path, scratch: Path, count: int) -> Path:
    """Return a labelled folder of `count` copies of the JPEGs under `data`/imagenet.

    A small sample is repeated, so that epoch ends stay out of the measurement. Each copy ends in
    its own number, so that no index or cache takes it for another. A large set is thinned evenly.
    """
    root = scratch / "imagenet"
    if root.exists():
        return root
    files = sorted(
        path.resolve()
        for path in (data / "imagenet").rglob("[!.]*")
        if path.suffix.lower() in (".jpg", ".jpeg")
    )
    if not files:
        raise FileNotFoundError(f"No JPEG files under {data / 'imagenet'}.")
    files = files[:: max(1, len(files) // count)][:count]
    for label in range(10):
        (root / str(label)).mkdir(parents=True)
    for row in range(count):
        (root / str(row % 10) / f"{row}.jpg").write_bytes(
            files[row % len(files)].read_bytes() + b"%d" % row
        )
    _flush(root)
    return root


def copied_coco(data: Path, scratch: Path, count: int) -> Path:
    """Return a folder with instances.json and images/: distinct copies of those in `data`/coco."""
    root = scratch / "coco"
    if root.exists():
        return root
    (root / "images").mkdir(parents=True)
    given = json.loads((data / "coco" / "instances.json").read_bytes())
    content = {"images": [], "annotations": [], "categories": given["categories"]}
    for row in range(count // 3):  # A sample costs more than three of ImageNet's.
        image, name = given["images"][row % len(given["images"])], f"{row}.jpg"
        original = data / "coco" / "images" / image["file_name"]
        (root / "images" / name).write_bytes(original.read_bytes() + b"%d" % row)
        content["images"].append(image | {"id": row, "file_name": name})
        for each in given["annotations"]:
            if each["image_id"] == image["id"]:
                content["annotations"].append(
                    each | {"image_id": row, "id": len(content["annotations"])}
                )
    (root / "instances.json").write_text(json.dumps(content))
    _flush(root)
    return root


def listed_cifar(data: Path, scratch: Path, count: int) -> Path:
    """Return a "path label" list of 50,000 files: copies of the PNGs in `data`/cifar10.tar.gz."""
    listing = scratch / "cifar" / "train.txt"
    with tarfile.open(data / "cifar10.tar.gz") as archive:
        files = [archive.extractfile(member) for member in archive if member.name.endswith(".png")]
        images = [file.read() for file in files if file]
    listing.parent.mkdir()
    for row in range(50_000):
        listing.with_name(f"{row}.png").write_bytes(images[row % len(images)])
    listing.write_text("".join(f"{row}.png {row % 10}\n" for row in range(50_000)))
    _flush(listing.parent)
    return listing


def time_series(data: Path, scratch: Path, count: int) -> Path:
    """Return a folder of 8 gzip TFRecord files, whose rows have 23 features and 6.4 KB."""
    import shards

    return shards.write_time_series(scratch / "records", SERIES, files=8, rows=16_384)


def image_shards(kind: str, files: int) -> Callable[[Path, Path, int], Path]:
    """The images of `copied_imagenet` in shards. One file is compressed, and several are not."""

    def prepare(data: Path, scratch: Path, count: int) -> Path:
        import shards

        images = sorted(copied_imagenet(data, scratch, count).glob("*/*"))
        return shards.write_images(scratch / f"{kind}{files}", images, kind, files)

    return prepare


def image_parquet(data: Path, scratch: Path, count: int) -> Path:
    """The images of `copied_imagenet`, as `datasets` writes them."""
    import parquet_data

    if not (root := scratch / "parquet").exists():
        images = sorted(copied_imagenet(data, scratch, count).glob("*/*"))
        _flush(parquet_data.write_images(root, images))
    return root


def rewritten_parquet(data: Path, scratch: Path, count: int) -> Path:
    import parquet_data

    _flush(root := parquet_data.rewrite(scratch / "snappy", image_parquet(data, scratch, count)))
    return root


def click_table(as_text: bool) -> Callable[[Path, Path, int], Path]:
    def prepare(data: Path, scratch: Path, count: int) -> Path:
        import parquet_data

        folder, rows = (scratch / "text", 1 << 18) if as_text else (scratch / "table", 1 << 20)
        _flush(parquet_data.write_clicks(folder, 8, rows, as_text))
        return folder

    return prepare


def media(name: str) -> Callable[[Path, Path, int], Path]:
    def prepare(data: Path, scratch: Path, count: int) -> Path:
        import media_data

        if not (root := scratch / name).exists():
            _flush(media_data.write_folder(name, data, root))
        return root

    return prepare
