"""Keeping a worker to one core."""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Iterator

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "RAYON_NUM_THREADS",
)


_TOKENIZERS = "TOKENIZERS_PARALLELISM"


def tokenize_serially() -> None:
    """For Hugging Face's `tokenizers`. Before 1.0 it reads the variable at each call."""
    os.environ[_TOKENIZERS] = "false"
    if set_max_threads := getattr(sys.modules.get("tokenizers"), "set_max_threads", None):
        set_max_threads(1)


@contextlib.contextmanager
def tokenizers_quiet_at_fork() -> Iterator[None]:
    """Unless the variable is set, some versions print a warning before any code of ours runs."""
    is_needed = "tokenizers" in sys.modules and _TOKENIZERS not in os.environ
    if is_needed:
        os.environ[_TOKENIZERS] = "true"  # As by default.
    try:
        yield
    finally:
        if is_needed:
            os.environ.pop(_TOKENIZERS, None)


@functools.cache  # The workers of a spare inherit what it has done.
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
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    if arrow := sys.modules.get("pyarrow"):
        arrow.set_cpu_count(1)
    if cv2 := sys.modules.get("cv2"):
        cv2.setNumThreads(0)  # With 1, OpenCV would wait for threads that the fork left behind.
    pools = threadpoolctl.ThreadpoolController()
    pools.limit(limits=1)
    # Setting its limit makes OpenBLAS start a thread for each core, and each spins for 0.1 s. This
    # is how it ends them before a fork.
    for library in pools.select(internal_api="openblas").info():
        if library.get("threading_layer") == "pthreads":
            with contextlib.suppress(AttributeError, OSError):
                ctypes.CDLL(library["filepath"]).blas_thread_shutdown_()
