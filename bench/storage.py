"""Slow storage and slow samples, with default settings, beside the peers at their best.

Name some of the parts at the end of this file to run only those. It needs RINGLOAD_DATA.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import multiprocessing
import os
import random
import sys
import time
import warnings
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import ringload as rl
from fresh import in_fresh_process
from measure import consume
from ringload import ops
from ringload.bench._pipeline import endless
from ringload.bench._usage import cpu_seconds, descendants
from run import ratio
from shards import write_images
from slow_server import Network, serving
from streams import run_parts
from workload_files import copied_imagenet, read_through
from workloads import CROP

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from scenarios import SCENARIOS, run_scenario
from support import preloaded, ring_bytes

ROUNDS, BATCH, WORKERS = 5, 64, 2
OPEN_MS, WAIT_S = 20, 0.02
NETWORK = Network(latency_s=0.05, link_rate=200e6, connection_rate=25e6)
WINDOW_BYTES = 256 << 20

warnings.filterwarnings("ignore", "This DataLoader will create")


def images_in(scratch: Path, count: int) -> Path:
    return copied_imagenet(Path(os.environ["RINGLOAD_DATA"]), scratch, count)


def training(source: Any, **options: Any) -> rl.Loader:
    steps = [ops.Decode(), ops.RandomResizedCrop(CROP), ops.RandomHorizontalFlip(), ops.ToCHW()]
    return rl.Loader(source, steps, batch_size=BATCH, **{"shuffle": True, **options})


def rate_of(batches: Iterator[Any], lead_s: float, seconds: float, burst: int = 1) -> float:
    consume(batches, lead_s, burst)
    count, elapsed = consume(batches, seconds, burst)
    return count * BATCH / elapsed


def in_turns(loaders: dict[str, rl.Loader], turns: int = 15) -> dict[str, list[float]]:
    """Short turns of loaders that all stay open, after two epochs of each."""
    rates = collections.defaultdict(list)
    with contextlib.ExitStack() as stack:
        batches = {name: endless(stack.enter_context(each)) for name, each in loaders.items()}
        for name, loader in loaders.items():
            collections.deque(itertools.islice(batches[name], 2 * len(loader)), maxlen=0)
        for _, name in itertools.product(range(turns), loaders):
            time.sleep(0.3)  # The one before fills its ring.
            rates[name].append(rate_of(batches[name], 0.3, 0.5))
    return rates


def transformed() -> Any:
    from torchvision import transforms

    crop, flip = transforms.RandomResizedCrop(CROP), transforms.RandomHorizontalFlip()
    return transforms.Compose([crop, flip, transforms.PILToTensor()])


def dataloader_rate(dataset: Any, workers: int, seconds: float = 4) -> float:
    """`dataset` may be an image folder. Its sampler has no end, at which prefetching would stop."""
    from torch.utils.data import DataLoader, RandomSampler
    from torchvision.datasets import ImageFolder

    dataset = ImageFolder(dataset, transformed()) if isinstance(dataset, Path) else dataset
    sampler = RandomSampler(dataset, num_samples=1 << 30)
    options = {"num_workers": workers, "multiprocessing_context": "fork"}
    return rate_of(
        iter(DataLoader(dataset, BATCH, sampler=sampler, **options)), 1, seconds, workers
    )


def best_of(rate: Callable[[int], float], counts: list[int]) -> tuple[int, str]:
    rates = {count: rate(count) for count in counts}
    listed = ", ".join(f"{count}: {each:,.0f}" for count, each in rates.items())
    return max(rates, key=rates.__getitem__), listed


def fresh(function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    return functools.partial(in_fresh_process, function, *arguments)


def open_rates(images: Path, slow: Path) -> dict[str, list[float]]:
    listing = images.parent / "list.txt"
    files = sorted(path.relative_to(images) for path in images.rglob("*.jpg"))
    listing.write_text("".join(f"{path} {path.parent}\n" for path in files))
    sources = {
        "local": rl.ImageFolder(images),
        "folder": rl.ImageFolder(slow),
        "list": rl.ListFile(listing, slow),
    }
    return in_turns({name: training(each, num_workers=WORKERS) for name, each in sources.items()})


def measure_opens(root: Path) -> Iterator[str]:
    images = images_in(root, 4000)
    (slow := root / "slow").symlink_to(images)
    os.environ.update(LD_PRELOAD=preloaded("slow_open", root), SLOW_OPEN_MS=str(OPEN_MS))
    rates = in_fresh_process(open_rates, images, slow)
    for name in ("folder", "list"):
        yield (
            f"A {name} with opens of {OPEN_MS} ms: {median(rates[name]):,.0f} samples a second, "
            f"{ratio(rates[name], rates['local']):.2f} of the local rate (aim 0.8)"
        )
    yield f"  DataLoader, by workers: {best_of(fresh(dataloader_rate, slow), [2, 16, 32, 64])[1]}"
    del os.environ["LD_PRELOAD"]


def measure_archives(root: Path) -> Iterator[str]:
    import tarfile

    images = images_in(root, 4000)
    with tarfile.open(root / "a.tar", "w") as archive:
        archive.add(images, ".")
    for name, method in ("stored", zipfile.ZIP_STORED), ("deflated", zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(root / f"{name}.zip", "w", method) as packed:
            for path in images.rglob("*.jpg"):
                packed.write(path, path.relative_to(images))
    read_through(root)
    names = images.name, "a.tar", "stored.zip", "deflated.zip"
    rates = in_turns({name: training(rl.ImageFolder(root / name)) for name in names}, 9)
    for name in names[1:]:
        yield f"{name}: {ratio(rates[name], rates[images.name]):.2f} of the folder's rate"


class Waiting:
    """Each sample waits, and a `share` of them waits for half a second."""

    def __init__(self, wait_s: float, side: int, share: float = 0) -> None:
        self._image = np.zeros((side, side, 3), np.uint8)
        self.waits_s = np.full(200_000, wait_s)
        self.waits_s[random.Random(0).sample(range(len(self)), int(share * len(self)))] = 0.5

    def __len__(self) -> int:
        return len(self.waits_s)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        time.sleep(self.waits_s[index])
        return self._image.copy(), index


def waiting_rate(workers: int | None) -> float:
    with rl.Loader(Waiting(WAIT_S, 32), batch_size=BATCH, num_workers=workers) as loader:
        return rate_of(endless(loader), 5, 3)


def time_to_grow() -> str:
    with rl.Loader(Waiting(WAIT_S, 32), batch_size=BATCH) as loader:
        started, grown, workers = time.monotonic(), 0.0, 0
        for _ in itertools.takewhile(lambda _: time.monotonic() < started + 8, endless(loader)):
            if (count := loader._coordinator.executor._pool.tuner.workers) > workers:
                grown, workers = time.monotonic() - started, count
        return f"{workers} workers after {grown:.1f} s"


def idle_cost(workers: int) -> float:
    """The workers' cores while a model takes 100 samples a second."""
    with rl.Loader(Waiting(0, CROP), batch_size=10, num_workers=workers) as loader:
        readings = []
        for step, _ in zip(range(121), loader, strict=False):
            time.sleep(0.1)
            readings += [cpu_seconds(descendants())] if step in (40, 120) else []
        return (readings[1] - readings[0]) / 8


def measure_dataset(_: Path) -> Iterator[str]:
    best, listed = best_of(fresh(waiting_rate), [2, 32, 128, 256, 512, 1024])
    yield f"A __getitem__ that waits {1000 * WAIT_S:.0f} ms, by fixed workers: {listed}"
    pairs = [[in_fresh_process(waiting_rate, n) for n in (None, best)] for _ in range(3)]
    ours, fixed = map(list, zip(*pairs, strict=True))
    yield f"  by default {median(ours):,.0f}, {ratio(ours, fixed):.2f} of the best (aim 0.7)"
    yield f"  {in_fresh_process(time_to_grow)}"
    peer = fresh(dataloader_rate, Waiting(WAIT_S, 32))
    yield f"  DataLoader, by workers: {best_of(peer, [32, 128, 256, 512])[1]}"
    costs = ", ".join(f"{n}: {in_fresh_process(idle_cost, n):.3f}" for n in (2, 64))
    yield f"Cores used under a slow model, by workers: {costs}"


def uneven_rate(seconds: float) -> tuple[float, float]:
    """As a share of what the delivered samples' waits allow, and the ring's MiB."""
    dataset, waited_s = Waiting(0.01, CROP, 0.01), 0.0
    with rl.Loader(dataset, batch_size=BATCH, num_workers=16) as loader:
        started, row = time.monotonic(), 0
        for _, indices in loader:
            assert indices.tolist() == list(range(row, row := row + BATCH))
            waited_s += dataset.waits_s[indices].sum()
            if (elapsed := time.monotonic() - started) > seconds:
                break
        return waited_s / 16 / elapsed, ring_bytes() / 2**20


def measure_uneven(_: Path) -> Iterator[str]:
    share, mebibytes = in_fresh_process(uneven_rate, 60)
    yield (
        f"1% of slow samples, over the first minute: {share:.0%} of the ideal rate (aim 90%), "
        f"in a ring of {mebibytes:.0f} MiB (limit 256)"
    )
    dataset = Waiting(0.01, CROP, 0.01)
    rate = in_fresh_process(dataloader_rate, dataset, 16, 30)
    yield f"  DataLoader: {rate * dataset.waits_s.mean() / 16:.0%}"


def our_shards(urls: str, shuffle: bool) -> Iterator[Any]:
    source = rl.TarShards(urls, {"image": "jpg", "label": "cls"})
    yield None
    with training(source, shuffle=shuffle) as loader:
        yield from loader


def webdataset_shards(urls: str, workers: int) -> Iterator[Any]:
    import webdataset
    from torch.utils.data import DataLoader

    samples = webdataset.WebDataset(urls, shardshuffle=100, empty_check=False).shuffle(1000)
    samples = samples.decode("pil").to_tuple("jpg", "cls").map_tuple(transformed(), None)
    yield None
    yield from DataLoader(samples, BATCH, num_workers=workers, multiprocessing_context="fork")


def one_epoch(make: Callable[..., Iterator[Any]], *arguments: Any) -> tuple[float, float]:
    """The seconds to its first batch and to its end, from when the source has been made."""
    next(batches := make(*arguments))
    started = time.monotonic()
    next(batches)
    first_s = time.monotonic() - started
    collections.deque(batches, maxlen=0)
    return first_s, time.monotonic() - started


def undecoded(url: str) -> Iterator[Any]:
    source = rl.TarShards(url, {"label": "cls"})
    yield None
    with rl.Loader(source, batch_size=BATCH) as loader:
        yield from loader


def measure_http(root: Path) -> Iterator[str]:
    files = sorted(images_in(root, 8000).rglob("*.jpg"))
    sample_bytes = sum(path.stat().st_size for path in files) / len(files)
    sets = {"large": (files, 100), "small": (files[:1200], 400), "one": (files, 2)}
    for name, (members, shards) in sets.items():
        write_images(root / name, members, "tar", shards)
    read_through(root)
    with serving(root, NETWORK) as (url, counts):
        for name, shuffle in itertools.product(("large", "small"), (True, False)):
            (members, shards), total = (
                sets[name],
                sum(p.stat().st_size for p in (root / name).iterdir()),
            )
            urls, counts[1] = f"{url}/{name}/{{0..{shards - 1}}}.tar", 0
            runs = [in_fresh_process(one_epoch, our_shards, urls, shuffle) for _ in range(ROUNDS)]
            first_s, all_s = map(median, zip(*runs, strict=True))
            needed = min(total, WINDOW_BYTES) if shuffle else BATCH * sample_bytes
            trips = (first_s - needed / NETWORK.link_rate) / NETWORK.latency_s
            yield (
                f"{shards} shards of {total / shards / 1e6:.1f} MB, shuffle={shuffle}: first batch "
                f"after {first_s:.2f} s, {trips:.1f} round trips beyond its {needed / 1e6:.0f} MB "
                f"(limit 5); {counts[1] / ROUNDS / total:.2f}x the bytes (limit 1.1); "
                f"{len(members) / all_s:,.0f} samples a second"
            )
        for workers in (2, 4, 8):
            first_s, all_s = in_fresh_process(
                one_epoch, webdataset_shards, f"{url}/large/{{0..99}}.tar", workers
            )
            yield (
                f"  webdataset on the 100 shards with {workers} workers: first batch after "
                f"{first_s:.2f} s, {len(files) / all_s:,.0f} samples a second"
            )
        runs = [in_fresh_process(one_epoch, undecoded, f"{url}/one/0.tar") for _ in range(ROUNDS)]
        rate = (size := (root / "one/0.tar").stat().st_size) / median(all_s for _, all_s in runs)
        yield (
            f"One shard of {size / 1e6:.0f} MB: {rate / 1e6:.0f} MB a second, "
            f"{rate / NETWORK.link_rate:.2f} of the link"
        )


def evict(files: list[Path]) -> None:
    for path in files:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_all(threads: int, files: list[Path]) -> None:
    def read_some(first: int) -> None:
        for path in files[first::threads]:
            path.read_bytes()

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read_some, range(threads)))


def bare_rate(files: list[Path], threads: int) -> float:
    evict(files)
    with multiprocessing.get_context("fork").Pool(WORKERS) as pool:
        started = time.monotonic()
        pool.map(functools.partial(read_all, threads), [files[n::WORKERS] for n in range(WORKERS)])
        return len(files) / (time.monotonic() - started)


def size_of(sample: dict[str, Any]) -> int:
    return len(sample["image"])


def epoch_rate(loader: rl.Loader) -> float:
    with loader:
        started = time.monotonic()
        collections.deque(loader, maxlen=0)
        return len(loader.source) / (time.monotonic() - started)


def measure_cold(root: Path) -> Iterator[str]:
    source = rl.ImageFolder(images_in(root, 8000))
    files = random.Random(0).sample([*map(Path, source.paths)], len(source))
    threads, listed = best_of(functools.partial(bare_rate, files), [1, 4, 16, 64])
    yield f"Bare reads from a cold page cache, by threads in each of {WORKERS} processes: {listed}"
    rates = collections.defaultdict(list)
    for _ in range(ROUNDS + 2):
        rates["bare"].append(bare_rate(files, threads))
        evict(files)
        rates["read"].append(
            epoch_rate(rl.Loader(source, [size_of], batch_size=BATCH, shuffle=True))
        )
        rates["warm"].append(epoch_rate(training(source)))
        evict(files)
        rates["cold"].append(epoch_rate(training(source)))
    allowed = [*map(min, rates["bare"], rates["warm"])]
    yield f"  {', '.join(f'{name} {median(each):,.0f}' for name, each in rates.items())}"
    yield f"  only reading: {ratio(rates['read'], rates['bare']):.2f} of bare reads (aim 0.8)"
    yield f"  training: {ratio(rates['cold'], allowed):.2f} of bare or warm, the slower (aim 0.8)"


def measure_verdicts(root: Path) -> Iterator[str]:
    for number, (name, scenario) in enumerate(SCENARIOS.items()):
        (folder := root / str(number)).mkdir()
        runs = [
            [run_scenario(scenario, folder, cured, 2) for cured in (False, True)] for _ in range(3)
        ]
        before, after = (
            [stats.samples_per_second for stats in side] for side in zip(*runs, strict=True)
        )
        found = [(stats.verdict.limit, stats.verdict.stage) for stats, _ in runs]
        yield (
            f"{name}: named in {found.count((scenario.limit, scenario.stage))} of 3 runs, and "
            f"{ratio(after, before):.1f}x with the remedy. {runs[0][0].verdict.text}"
        )


PARTS = {
    "opens": measure_opens,
    "dataset": measure_dataset,
    "http": measure_http,
    "uneven": measure_uneven,
    "cold": measure_cold,
    "archives": measure_archives,
    "verdicts": measure_verdicts,
}

if __name__ == "__main__":
    run_parts(PARTS)
