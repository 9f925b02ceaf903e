"""The contenders, and the environment that each one runs in.

To add a peer, add a row to CONTENDERS and a module under contenders/, and list the peer in the
workloads that it runs.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Contender:
    module: str
    requirements: tuple[str, ...] = ()
    """Arguments of `pip install`. Without any, the current environment is used."""
    overlay: bool = False
    """Install in front of the current environment instead of into a new one."""
    variables: dict[str, str] = field(default_factory=dict)
    build_variables: dict[str, str] = field(default_factory=dict)
    libraries: dict[str, str] = field(default_factory=dict)
    """What the build looks up with pkg-config, and the Debian package that provides each."""
    environment: str = ""
    """Another contender whose environment this one shares."""
    note: str = ""


CONTENDERS = {
    "ringload": Contender("ringload"),
    "ringload-indexed": Contender("ringload", note="from the second epoch on"),
    "ringload-libjpeg": Contender("ringload", note="index=False"),
    "ringload-cached": Contender("ringload", note="Resize(256), then Cache; second epoch"),
    "ringload-import": Contender("ringload_torch", note="ringload.torch.DataLoader"),
    "ringload-native": Contender("ringload_torch", note="the same, with native=True"),
    "ringload-own": Contender("ringload_torch", note="native=True, and a dataset with open_image"),
    "dataloader": Contender("dataloader"),
    "dataloader-tensors": Contender("dataloader", note="its transforms on tensors, not PIL images"),
    "dataloader-simd": Contender(
        "dataloader",
        # A wheel from pip's cache may have been built without AVX2.
        ("--no-cache-dir", "--no-binary=pillow-simd", "pillow-simd"),
        overlay=True,
        build_variables={"CC": "cc -mavx2"},
    ),
    "dataloader-opencv": Contender("dataloader_opencv", ("opencv-python-headless",), overlay=True),
    "dataloader-batched": Contender("dataloader_batched", note="in process, one gather a batch"),
    "tfdata": Contender(
        "tfdata", ("tensorflow-cpu", "numpy"), note="any resize is not antialiased"
    ),
    "tfdata-usual": Contender("tfdata_usual", ("tensorflow-cpu", "numpy"), environment="tfdata"),
    "inflate": Contender("inflate", note="ISA-L alone on every core; it parses nothing"),
    "bare-copy": Contender("bare_copy", note="NumPy into shared memory on every core"),
    "webdataset": Contender("webdataset", ("webdataset", "braceexpand", "pyyaml"), overlay=True),
    "ringload-folder": Contender("ringload", note="the same images as files"),
    "ringload-folder-indexed": Contender("ringload", note="those, from the second epoch on"),
    "datasets": Contender("datasets", note="from its own converted copy; a table is not shuffled"),
    "pyarrow": Contender("pyarrow", note="it shuffles a file at a time"),
    "pyarrow-threads": Contender("pyarrow", note="the same, with a file on each core"),
    "torchcodec": Contender("torchcodec", note="under the DataLoader"),
    "torchcodec-approximate": Contender("torchcodec", note="it trusts the header's frame count"),
    "ringload-alone": Contender("ringload", note="one worker"),
    "dali": Contender("dali", ("nvidia-dali-cuda120", "numpy"), note="on the CPU"),
    "ffcv": Contender(
        "ffcv",
        # An overlay, so that it shares torch and cv2 with the dev extra.
        ("ffcv", "numba", "llvmlite", "assertpy", "terminaltables", "tqdm"),
        overlay=True,
        # Numba prefers TBB, which comes with Debian's OpenCV and leaves one of two workers idle.
        variables={"NUMBA_THREADING_LAYER": "omp"},
        libraries={"opencv4": "libopencv-dev", "libturbojpeg": "libturbojpeg0-dev"},
        note="own re-encoded copy (JPEG 90, at most 500 px); not antialiased",
    ),
}


class MissingLibraryError(subprocess.CalledProcessError):
    """pkg-config, or a library that it was asked for, is not installed."""

    def __str__(self) -> str:
        return str(self.output)


def check_libraries(name: str) -> None:
    libraries = CONTENDERS[name].libraries
    query = ["pkg-config", "--exists", *libraries]
    if libraries and (not shutil.which("pkg-config") or subprocess.run(query).returncode):
        raise MissingLibraryError(
            1,
            query,
            f"Building {name} needs pkg-config to find {' and '.join(libraries)}. On Debian: "
            f"apt-get install pkg-config {' '.join(libraries.values())}",
        )


@dataclass(frozen=True)
class Environment:
    python: str
    variables: dict[str, str]


def ensure_environment(name: str, cache: Path) -> Environment:
    """Return the contender's environment, installing it under `cache` on first use.

    Raises CalledProcessError if the installation fails.
    """
    contender = CONTENDERS[name]
    variables = dict(os.environ) | contender.variables
    if not contender.requirements:
        return Environment(sys.executable, variables)

    folder = cache / (contender.environment or name)
    if contender.overlay:
        python = sys.executable
        search_path = [str(folder), variables.get("PYTHONPATH")]
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
    else:
        python = str(folder / "bin" / "python")
        variables.pop("PYTHONPATH", None)

    # Written last, so that an interrupted installation is started again.
    receipt = folder / "installed.txt"
    wanted = f"{sys.implementation.cache_tag} {' '.join(contender.requirements)}\n"
    if not receipt.exists() or receipt.read_text() != wanted:
        check_libraries(name)
        print(f"Installing {name} into {folder}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        install = [python, "-m", "pip", "install", "--quiet", *contender.requirements]
        if contender.overlay:
            install += ["--no-deps", "--target", str(folder)]
        else:
            subprocess.run([sys.executable, "-m", "venv", str(folder)], check=True)
        subprocess.run(install, env=variables | contender.build_variables, check=True)
        receipt.write_text(wanted)
    return Environment(python, variables)
