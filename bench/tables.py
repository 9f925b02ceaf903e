"""How Parquet scales: opening many files, memory at ten times the rows, and one huge row group.

It needs pyarrow and psutil. Name any of its parts to run only those.
"""

from __future__ import annotations

import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import psutil

import ringload as rl
from fresh import in_fresh_process

BATCH_SIZE, WORKERS, ROUNDS = 8192, 2, 5
ROWS = 1 << 20  # Of a file, and of the row groups that pyarrow writes.


def first_batch(folder: str) -> dict[str, float]:
    """It includes importing pyarrow."""
    start = time.perf_counter()
    source = rl.Parquet(folder, fill=0)
    opened = time.perf_counter()
    next(iter(rl.Loader(source, batch_size=BATCH_SIZE, shuffle=True, num_workers=WORKERS)))
    return {"open": opened - start, "first": time.perf_counter() - start}


def _memory(processes: list[psutil.Process]) -> int:
    """What they share counts once. The blob store is a file in memory that nobody maps."""
    files = (path for path in Path("/proc/self/fd").iterdir() if path.exists())
    stores = (path.stat() for path in files if "ringload-blobs" in os.readlink(path))
    stored = sum({store.st_ino: store.st_size for store in stores}.values())
    return stored + sum(process.memory_full_info().pss for process in processes)


def epochs(folder: str, batch_size: int, rows: int) -> dict[str, Any]:
    """Reads so many rows, and looks at the memory of all processes 50 times."""
    source = rl.Parquet(folder, fill=0)
    loader = rl.Loader(source, batch_size=batch_size, shuffle=True, num_workers=WORKERS)
    done = looks = peak = 0
    start = time.perf_counter()
    while done < rows:
        for batch in loader:
            done += len(batch["label"])
            if done >= looks * rows / 50:
                workers = psutil.Process().children()
                looks, peak = looks + 1, max(peak, _memory([psutil.Process(), *workers]))
    seconds = time.perf_counter() - start
    busy = [sum(worker.cpu_times()[:2]) / seconds for worker in workers]
    return {"peak": peak, "rate": done / seconds, "busy": busy}


def repeated(path: Path, folder: Path, files: int) -> str:
    folder.mkdir()
    for number in range(files):
        os.link(path, folder / f"part-{number:05}.parquet")
    return str(folder)


def measure_opening(scratch: Path) -> None:
    import parquet_data

    table = parquet_data.clicks(20_000)
    parquet_data.pq.write_table(table, scratch / "one", len(table) // 10)
    folder = repeated(scratch / "one", scratch / "files", 1000)
    found = [in_fresh_process(first_batch, folder) for _ in range(ROUNDS)]
    opened, first = (median(each[key] for each in found) for key in ("open", "first"))
    print(
        f"Opening 1,000 files of 40 columns and 10 row groups: {opened:.2f} s (aim 2); "
        f"until the first shuffled batch: {first:.2f} s"
    )


def _compare_memory(name: str, path: Path, files: int, batch_size: int, rows: int) -> None:
    """Both read equally many rows."""
    peaks = []
    for count in (files, 10 * files):
        folder = repeated(path, path.with_name(f"{path.name}-{count}"), count)
        peak = in_fresh_process(epochs, folder, batch_size, 10 * files * rows)["peak"]
        peaks.append(f"{peak / 1e6:,.0f} MB for {count * rows:,} rows")
    print(f"Memory of all processes, {name}: {', '.join(peaks)} (aim: unchanged)")


def measure_memory(scratch: Path) -> None:
    import parquet_data

    parquet_data.pq.write_table(parquet_data.clicks(ROWS), scratch / "clicks")
    _compare_memory("in windows", scratch / "clicks", 16, BATCH_SIZE, ROWS)
    cells = [{"bytes": os.urandom(2000), "path": f"{n:08}.jpg"} for n in range(10_000)]
    table = parquet_data.pa.table({"image": cells, "label": range(len(cells))})
    options = {"compression": "none", "use_dictionary": False}
    parquet_data.pq.write_table(table, scratch / "cells", 100, **options)
    _compare_memory("read directly", scratch / "cells", 10, 128, len(cells))


def measure_row_group(scratch: Path) -> None:
    import parquet_data

    table = parquet_data.pa.concat_tables([parquet_data.clicks(ROWS)] * 32)
    sizes = {"one row group": len(table), "32 row groups": ROWS}
    for name, rows in sizes.items():
        parquet_data.pq.write_table(table, scratch / name, rows)
    os.sync()
    found: dict[str, list[Any]] = {name: [] for name in sizes}
    for turn in range(3):
        for name in [*sizes][:: (-1) ** turn]:
            found[name].append(
                in_fresh_process(epochs, str(scratch / name), BATCH_SIZE, 2 * len(table))
            )
    for name, runs in found.items():
        run = sorted(runs, key=lambda each: each["rate"])[1]
        print(
            f"{table.nbytes / 1e9:.1f} GB in {name}: {run['rate']:,.0f} rows a second, "
            f"{run['peak'] / 1e6:,.0f} MB, workers busy {[round(b, 2) for b in run['busy']]}"
        )


PARTS = {"opening": measure_opening, "memory": measure_memory, "row-group": measure_row_group}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[part](Path(folder))
