"""`python -m ringload index`."""

from ringload import ops
from ringload._commands._sweep import outcomes
from ringload._disk_cache import cache_folder
from ringload._errors import RingloadError
from ringload._native.image import CAN_INDEX
from ringload.sources import open_path


def index(path: str, workers: int | None, folder: str | None) -> int:
    """Build the JPEG index on disk, so that the first epoch is as fast as the later ones.

    Loaders find it by themselves in the default folder. For another, pass Decode(index=FOLDER).
    """
    if not CAN_INDEX:
        raise RingloadError("The JPEG index needs AVX2, and a build with libjpeg-turbo.")
    source, has_images = open_path(path)
    if not has_images:
        raise RingloadError(f"There are no images in {path}.")
    decode = ops.Decode(index=folder or cache_folder())
    seen = bad = 0
    for error in outcomes(source, [decode, ops.CenterCrop(1)], workers):
        seen, bad = seen + 1, bad + (error is not None)
    file = decode._index_file()
    print(f"{seen - bad:,} images read; {file} has {file.stat().st_size / 1e6:,.1f} MB")
    if bad:
        print(f"{bad:,} could not be read. To list them: python -m ringload check")
    return 0
