"""`ringload doctor`."""

import platform
import warnings
from importlib import metadata

import numpy as np

from ringload._core._disk_cache import cache_folder
from ringload._core._errors import printable
from ringload._core._resources import available_memory, default_workers
from ringload._core._version import __version__
from ringload._loader import Loader
from ringload.outputs import describe_gpu, missing_gpu

_HEADERS = "through Pillow, which is slower: install {}, and build ringload again"


def _version(*names: str) -> str:
    for name in names:
        try:
            return f"{name} {metadata.version(name)}"
        except metadata.PackageNotFoundError:
            continue
    return f"no {names[-1]}"


def _pinning() -> str:
    if reason := missing_gpu(None, may_start=True):
        return f"no: {reason}"
    rows = [np.zeros(1 << 20, np.uint8)]
    with (
        warnings.catch_warnings(),
        Loader(rows, output="torch", pin_memory=True, num_workers=1, world_size=1) as loader,
    ):
        warnings.simplefilter("ignore")
        pinned, fallbacks = next(iter(loader)).is_pinned(), loader.stats().warnings
    return "works" if pinned and not fallbacks else f"no: {' '.join(fallbacks)}"


def doctor() -> int:
    """Show what this installation and this machine can do."""
    from ringload._native import image

    system = f"Python {platform.python_version()} on {platform.machine()}"
    packages = (
        _version("numpy"),
        _version("Pillow-SIMD", "pillow"),
        _version("isal"),
        _version("torch"),
    )
    facts = {
        "version": f"ringload {__version__}, {system}",
        "packages": ", ".join(packages),
        "SIMD": image.KERNELS,
        "JPEG": "native, libjpeg-turbo" if image.HAS_JPEG else _HEADERS.format("libjpeg-dev"),
        "JPEG index": "yes" if image.CAN_INDEX else "no: it needs AVX2 and native JPEG",
        "PNG": "native, libdeflate" if image.HAS_PNG else _HEADERS.format("libdeflate-dev"),
        "usable cores": default_workers(),
        "memory": f"{available_memory() / 2**30:.1f} GiB available",
        "cache folder": cache_folder(),
        "GPU": describe_gpu(),
        "pinning": _pinning(),
    }
    for name, fact in facts.items():
        print(printable(f"{name:<14}{fact}"))
    return 0
