"""Sample data and probes that several test modules share."""

import contextlib
import io
import itertools
import os
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

ROW = 20_000  # float32 values: rows this long are views of a slot, not copies.


class Numbered:
    """Sample i is a row filled with i, and the label i."""

    def __init__(self, size, row=ROW):
        self.size, self.row = size, row

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return {"x": np.full(self.row, index, np.float32), "label": index}


class Calls:
    """Sample i is `function(i)`."""

    def __init__(self, size, function):
        self.size, self.function = size, function

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.function(index)


def intact(batch):
    return bool((np.asarray(batch["x"]) == np.asarray(batch["label"])[:, None]).all())


def labels(batches):
    return [label for batch in batches for label in batch["label"].tolist()]


def real_labels(loaders, steps=None):
    """Of all ranks, which must have equally many batches of equal sizes, without the repeats."""
    found, sizes = [], set()
    for loader in loaders:
        batches = [(b["label"], loader.indices) for b in itertools.islice(loader, steps)]
        sizes.add(tuple(len(label) for label, _ in batches))
        found += [n for label, indices in batches for n in label[indices >= 0].tolist()]
    assert len(sizes) == 1
    return found


def same(a, b):
    """Equal in structure, types and bytes."""
    if type(a) is not type(b):
        return False
    if isinstance(a, dict):
        return list(a) == list(b) and all(same(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, np.ndarray):
        return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
    return a == b


def photo(width, height, seed=0):
    """Smooth colour with noise and a hard edge, as uint8 HWC."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(256, size=(5, 5, 3), dtype=np.uint8))
    pixels = np.asarray(coarse.resize((width, height))) + rng.normal(0, 12, (height, width, 3))
    pixels[height // 3 :, width // 2 :] *= 0.4
    return pixels.clip(0, 255).astype(np.uint8)


def encoded(image, format, **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(
        file, format, **options
    )
    return file.getvalue()


def jpeg(image, **options):
    return encoded(image, "JPEG", **options)


def pillow(data, mode="RGB"):
    return np.asarray(Image.open(io.BytesIO(data)).convert(mode))


def through(sample, *steps):
    """One sample after a loader has run these ops on it, fused as in training."""
    import ringload as rl

    with rl.Loader([sample], steps, num_workers=0) as loader:
        batch = next(iter(loader))
    return {key: value[0] for key, value in batch.items()} if isinstance(batch, dict) else batch[0]


def ring_descriptors():
    found = []
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if "memfd:ringload" in os.readlink(f"/proc/self/fd/{name}"):
                found.append(int(name))
    return found


def ring_mappings():
    ranges = []
    for line in Path("/proc/self/maps").read_text().splitlines():
        if "memfd:ringload" in line:
            ranges.append(range(*(int(end, 16) for end in line.split()[0].split("-"))))
    return ranges


def in_ring(array):
    address = array.data_ptr() if hasattr(array, "data_ptr") else array.ctypes.data
    return any(address in mapping for mapping in ring_mappings())


def ring_bytes():
    return sum(os.fstat(fd).st_blocks * 512 for fd in ring_descriptors())


def workers():
    """The processes below this one that have a ring mapped."""
    found = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(OSError):
            if "memfd:ringload" in Path(f"/proc/{child.pid}/maps").read_text():
                found.append(child)
    return found


def unpinning_threads():
    return [thread for thread in threading.enumerate() if thread.name == "ringload-unpin"]


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)


def all_workers(count):
    """The batches can begin before the last worker has started."""
    wait_until(lambda: len(workers()) == count)
    return workers()


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def script(folder, code, *arguments, **environment):
    """A running Python program in a process group of its own, with these helpers importable."""
    path = Path(folder, "program.py")
    path.write_text(textwrap.dedent(code))
    search = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")]))
    with subprocess.Popen(
        [sys.executable, "-u", path, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        env={**os.environ, "PYTHONPATH": search, **environment},
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def output_of(folder, code, *arguments, **environment):
    with script(folder, code, *arguments, **environment) as process:
        out, errors = process.communicate(timeout=110)
        assert process.returncode == 0, errors
        return out


def torchrun(ranks, *arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command = [
        *launcher,
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={ranks}",
        *map(str, arguments),
    ]
    return subprocess.run(command, capture_output=True, text=True)


def preloaded(name, folder):
    """A library of tests/native, built in `folder`, for LD_PRELOAD."""
    library, source = Path(folder, f"{name}.so"), Path(__file__).parent / "native" / f"{name}.c"
    subprocess.run(["cc", "-O1", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    return str(library)
