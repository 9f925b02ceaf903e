"""`ringload index`."""

from typing import Any

from ringload import ops
from ringload._cli._sweep import Sweep
from ringload._core._disk_cache import cache_folder
from ringload._core._errors import RingloadError, printable
from ringload.sources._detect import open_medium


def index(path: str, workers: int | None, folder: str | None, options: dict[str, Any]) -> int:
    """Build the JPEG index on disk, so that the first epoch is as fast as the later ones.

    Loaders find it by themselves in the default folder. For another, pass Decode(index=FOLDER).
    The exit status is 1 if the index cannot be written, or no image can be read.
    """
    from ringload._native.image import CAN_INDEX

    if not CAN_INDEX:
        raise RingloadError("The JPEG index needs AVX2, and a build with libjpeg-turbo.")
    source, medium = open_medium(path, options)
    if medium != "image":
        raise RingloadError(f"There are no images in {path}.")
    decode = ops.Decode("RGB", index=folder or cache_folder())
    sweep, file = Sweep(source, [decode, ops.CenterCrop(1)], workers), decode._index_file()
    bad = sum(1 for _ in sweep.errors())
    good = sweep.good
    if sweep.unindexed:
        raise RingloadError(
            f"Cannot write the index of {sweep.unindexed:,} images to {file}. Its disk is full, "
            "or it is read-only. Make room and run this again, or choose another --folder."
        )
    print(printable(f"{good:,} images read; {file} has {file.stat().st_size / 1e6:,.1f} MB"))
    if bad:
        print(f"{bad:,} could not be read. To list them, run `check` in place of `index`.")
    return int(not good)
