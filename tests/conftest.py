import gc
import os
import signal
from pathlib import Path

import psutil
import pytest
from support import jpeg, photo, ring_descriptors, ring_mappings, unpinning_threads

from ringload._native import image
from ringload.ops import Decode  # noqa: F401  Before an old torchvision brings its own libjpeg.
from ringload.outputs._pins import unpin_left

# A background job ignores SIGINT, and so would the programs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# torch.compile's pool of processes would count as left behind.
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"


def pytest_collection_finish():
    """With torch and the others loaded, each full collection of garbage would take 0.3 s."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def data():
    """The folder of public sample files, which is not part of the repository."""
    folder = os.environ.get("RINGLOAD_DATA")
    if not folder:
        pytest.skip("RINGLOAD_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """24 JPEGs of different sizes in three classes."""
    root = tmp_path_factory.mktemp("folder")
    for number in range(24):
        path = root / "abc"[number % 3] / f"{number:02}.jpg"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(jpeg(photo(90 + 7 * number, 200 - 5 * number, number)))
    return root


@pytest.fixture(params=["portable", "avx2", "avx512"])
def kernels(request):
    """Each level that this processor has. On Arm, NEON takes the place of AVX2."""
    try:
        name = image.select_kernels(request.param.replace("portable", "0"))
        if name.replace("neon", "avx2") != request.param:
            pytest.skip(f"no {request.param} here")
        yield
    finally:
        image.select_kernels(image.KERNELS.replace("portable", "0"))


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    import gpus

    with gpus.simulated() if request.param == "simulated" else gpus.real() as found:
        yield found


@pytest.fixture
def usual_depth(monkeypatch):
    """For a bound on the ring. It would deepen for workers that other programs keep off a core."""
    monkeypatch.setattr("ringload._runtime._tuner._STALL_NS", 10**15)


def _leftovers():
    helpers = ("resource_tracker", "forkserver")
    children = [
        child
        for child in psutil.Process().children()
        if child.status() == psutil.STATUS_ZOMBIE
        or not any(name in " ".join(child.cmdline()) for name in helpers)
    ]
    return children, ring_descriptors(), ring_mappings()


@pytest.fixture(autouse=True)
def nothing_is_left_behind(request):
    failures = request.session.testsfailed
    yield
    if any(_leftovers()):
        gc.collect()
        for thread in unpinning_threads() if not failures else ():
            thread.join(1)
        unpin_left(5)
    if not failures and not request.session.testsfailed:  # A traceback keeps a loader alive.
        assert _leftovers() == ([], [], [])


@pytest.fixture(autouse=True)
def scheduling_is_left_alone():
    """Every process of every later test would inherit a change."""

    process = psutil.Process()
    before = os.sched_getscheduler(0), process.nice(), process.cpu_affinity()
    yield
    assert (os.sched_getscheduler(0), process.nice(), process.cpu_affinity()) == before


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RINGLOAD_CACHE", f"{tmp_path}-cache")
