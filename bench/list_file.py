"""How long a large list takes to open, and how much private memory a worker needs to read it."""

import argparse
import os
import tempfile
import time
import timeit
from pathlib import Path

import psutil

import ringload as rl

# The header, and a row as a template of its number and its label.
FORMS = {
    "space": ("", "img{:07}.jpg {}\n"),
    "csv": ("path,label\n", "img{:07}.jpg,{}\n"),
    "string labels": ("path,label\n", "img{:07}.jpg,class_{}\n"),
    "quoted csv": ('"path","label"\n', '"img{:07}.jpg","{}"\n'),
    "spaces in paths": ("", "my pictures/img{:07}.jpg {}\n"),
}


def worker_growth_mb(source: rl.ListFile) -> float:
    """A forked process looks up a row on every page of the paths and labels."""
    read, write = os.pipe()
    if not (pid := os.fork()):
        before = psutil.Process().memory_full_info().uss
        for row in range(0, len(source), 20):
            source.paths[row], source.labels.item(row)
        os.write(write, str(psutil.Process().memory_full_info().uss - before).encode())
        os._exit(0)
    os.close(write)
    with open(read) as pipe:
        grown = int(pipe.read())
    os.waitpid(pid, 0)
    return grown / 1e6


def sample_us(source) -> float:
    return min(timeit.repeat(lambda: source[0], number=20_000, repeat=5)) / 20_000 * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "list.txt")
        for name, (header, row) in FORMS.items():
            with path.open("w") as file:
                file.write(header)
                file.writelines(row.format(number, number % 1000) for number in range(rows))
            start = time.perf_counter()
            source = rl.ListFile(path)
            seconds = time.perf_counter() - start
            assert len(source) == rows
            print(f"{name:16} opens in {seconds:.2f} s, worker +{worker_growth_mb(source):.1f} MB")
            del source

        Path(folder, "a").mkdir()
        Path(folder, "a/0.png").write_bytes(bytes(2300))
        path.write_text("a/0.png 0\n")
        for source in (rl.ListFile(path), rl.ImageFolder(folder)):
            print(f"{type(source).__name__:16} reads a sample in {sample_us(source):.2f} us")


if __name__ == "__main__":
    main()
