"""How many cores this process may use, and keeping a worker to one of them."""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "RAYON_NUM_THREADS",
)
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def default_workers() -> int:
    """This rank's share of the cores that affinity and the cgroup quota allow."""
    cores = min([len(os.sched_getaffinity(0)), *_quotas()])
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    return max(1, cores // max(1, int(ranks) if ranks.isdecimal() else 1))


def _quotas() -> Iterator[int]:
    """The CPU quota of our cgroup and of each above it, in cores rounded up."""
    for folder in _cgroup_folders("cpu"):
        words = _read(folder / "cpu.max").split() or [
            _read(folder / "cpu.cfs_quota_us").strip(),
            _read(folder / "cpu.cfs_period_us").strip(),
        ]
        if len(words) == 2 and all(word.isdecimal() for word in words):
            yield math.ceil(int(words[0]) / int(words[1]))


def _cgroup_folders(controller: str) -> Iterator[Path]:
    for line in _read(_OWN_CGROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(group.lstrip("/"))
            for part in (relative, *relative.parents):
                yield _CGROUP_ROOT / controllers / part


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def use_one_thread() -> None:
    """Limit the thread pools that are loaded, and those that user code may load later.

    More threads would only compete with the other workers, and a pool that was started before a
    fork hangs in the child.
    """
    import threadpoolctl

    if "numba" in sys.modules:  # It refuses a change of the variable once it has read it.
        os.environ.update({name: "1" for name in _THREAD_VARIABLES if "NUMBA" not in name})
    else:
        os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    if cv2 := sys.modules.get("cv2"):
        cv2.setNumThreads(0)  # With 1, OpenCV would wait for threads that the fork left behind.
    threadpoolctl.threadpool_limits(1)
