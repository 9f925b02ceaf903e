"""Tokenising and packing against the bare tokeniser and `datasets`; and token files.

It needs the frameworks extra, RINGLOAD_DATA, and 1 GB of disk. Name any of its parts to run only
those. Each measurement is a fresh process.
"""

from __future__ import annotations

import collections
import itertools
import json
import logging
import multiprocessing
import os
import random
import signal
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil
from tokenizers import Tokenizer

import ringload as rl
from fresh import in_fresh_process
from measure import consume
from ringload import ops
from run import ratio
from streams import linked, run_parts, zstd
from workload_files import read_through

OPENWEBTEXT = Path(os.environ["RINGLOAD_DATA"], "text", "openwebtext_gpt2")
GPT2, EOS, LENGTH = "openai-community/gpt2", 50256, 2048
WORKERS, ROUNDS, SHARDS = 2, 5, 24
PACKED_BATCH, WINDOW_BATCH, TEXTS_IN_CALL = 8, 32, 250
SLICE_SECONDS = 0.25

Work = Callable[[], int]
"""One epoch, with its start. It returns the number of tokens."""


def _with_forks(function: Callable[..., Any], *arguments: Any) -> Any:
    logging.getLogger("ringload").setLevel(logging.ERROR)  # Each epoch has a remainder.
    multiprocessing.set_start_method("fork", force=True)
    return function(*arguments)


def in_turns(contenders: dict[str, tuple[Any, ...]], before: Path) -> dict[str, list[float]]:
    """Each contender's figure in each round."""
    figures: dict[str, list[float]] = {name: [] for name in contenders}
    for turn in range(ROUNDS):
        for name in list(contenders)[:: (-1) ** turn]:
            read_through(before)
            figures[name].append(in_fresh_process(_with_forks, *contenders[name]))
    return figures


def _on_signal(connection: Connection, prepare: Callable[..., Work], *arguments: Any) -> None:
    os.setpgid(0, 0)
    work = _with_forks(prepare, *arguments)
    connection.send(None)
    connection.recv()
    connection.send(work())


def rates_in_slices(contenders: dict[str, tuple[Any, ...]]) -> dict[str, float]:
    """Each does its whole work in short turns, while the others' processes are stopped.

    The work takes many seconds, over which the machine's speed drifts by more than they differ.
    """
    context, running = multiprocessing.get_context("spawn"), {}
    seconds, rates = dict.fromkeys(contenders, 0.0), {}
    try:
        for name, call in contenders.items():
            here, there = context.Pipe()
            (process := context.Process(target=_on_signal, args=(there, *call))).start()
            there.close()
            here.recv()
            os.killpg(process.pid, signal.SIGSTOP)
            running[name] = process.pid, here
            here.send(None)
        while len(rates) < len(running):
            for name in [name for name in running if name not in rates]:
                (group, connection), start = running[name], time.perf_counter()
                os.killpg(group, signal.SIGCONT)
                if connection.poll(SLICE_SECONDS):
                    rates[name] = connection.recv() / (seconds[name] + time.perf_counter() - start)
                os.killpg(group, signal.SIGSTOP)
                seconds[name] += time.perf_counter() - start
    finally:
        for group, _ in running.values():
            os.killpg(group, signal.SIGKILL)
    return rates


def shard_of(seed: int) -> bytes:
    """The 1,000 OpenWebText documents, as text and in an order of their own."""
    source, tokenizer = rl.TokenFile(OPENWEBTEXT), Tokenizer.from_pretrained(GPT2)
    order = random.Random(seed).sample(range(len(source)), len(source))
    texts = (tokenizer.decode(source[number]["input_ids"].tolist()) for number in order)
    return zstd.compress("".join(json.dumps({"text": text}) + "\n" for text in texts).encode())


def packing(folder: Path, tokenizer: Tokenizer, mode: str = "split", **options: Any) -> rl.Loader:
    steps = [ops.Tokenize(tokenizer, eos=EOS), ops.Pack(LENGTH, mode=mode)]
    options |= {"batch_size": PACKED_BATCH, "shuffle": True, "num_workers": WORKERS}
    return rl.Loader(rl.JsonLines(folder), steps, **options)


def ours(folder: Path, mode: str) -> Work:
    tokenizer = Tokenizer.from_pretrained(GPT2)

    def epoch() -> int:
        with packing(folder, tokenizer, mode) as loader:
            return sum(int(np.count_nonzero(batch["segment_ids"])) for batch in loader)

    return epoch


def count_tokens(tokenizer: Tokenizer, texts: list[str]) -> int:
    calls = (texts[at : at + TEXTS_IN_CALL] for at in range(0, len(texts), TEXTS_IN_CALL))
    return sum(len(each.ids) + 1 for call in calls for each in tokenizer.encode_batch_fast(call))


def bare(folder: Path, processes: int) -> Work:
    """The texts are in memory already. One process has a thread on each core."""
    os.environ["TOKENIZERS_PARALLELISM"] = str(processes == 1).lower()
    os.environ["RAYON_NUM_THREADS"] = str(WORKERS)
    tokenizer = Tokenizer.from_pretrained(GPT2)
    texts, counts = [line["text"] for line in rl.JsonLines(folder)], multiprocessing.SimpleQueue()

    def share(number: int) -> None:
        counts.put(count_tokens(tokenizer, texts[number::processes]))

    def epoch() -> int:
        for number in range(processes):
            multiprocessing.Process(target=share, args=[number]).start()
        return sum(counts.get() for _ in range(processes))

    return epoch


def hugging_face(folder: Path) -> Work:
    """As transformers' run_clm.py does it, but in one map."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    import datasets
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)

    def rows(batch: dict[str, list[str]]) -> dict[str, Any]:
        found = tokenizer(batch["text"], return_attention_mask=False, verbose=False)["input_ids"]
        ids = np.fromiter(itertools.chain.from_iterable([*each, EOS] for each in found), np.int64)
        return {"input_ids": ids[: len(ids) - len(ids) % LENGTH].reshape(-1, LENGTH)}

    lines = datasets.IterableDataset.from_json(sorted(map(str, folder.iterdir()))).shuffle(0)
    packed = lines.map(rows, batched=True, remove_columns="text")
    assert packed.num_shards >= WORKERS
    loader = torch.utils.data.DataLoader(packed, PACKED_BATCH, num_workers=WORKERS)
    return lambda: sum(batch["input_ids"].numel() for batch in loader)


def measure_tokenize(folder: Path) -> Iterator[str]:
    for number in range(SHARDS):
        (folder / f"{number}.jsonl.zst").write_bytes(shard_of(number))
    contenders = {
        "split": (ours, folder, "split"),
        "threads": (bare, folder, 1),
        "processes": (bare, folder, WORKERS),
        "fit": (ours, folder, "fit"),
        "datasets": (hugging_face, folder),
    }
    rounds = [rates_in_slices(contenders) for _ in range(ROUNDS)]
    rates = {name: [each[name] for each in rounds] for name in contenders}
    for mode in ("split", "fit"):
        yield (
            f"{mode}: {median(rates[mode]):,.0f} tokens a second; of the bare tokeniser, "
            f"{ratio(rates[mode], rates['threads']):.2f} on threads and "
            f"{ratio(rates[mode], rates['processes']):.2f} in processes (aim 0.85); "
            f"{ratio(rates[mode], rates['datasets']):.2f} of datasets (aim 1)"
        )


def cpu_of_rank(folder: Path, rank: int, world_size: int) -> float:
    """Of all its processes, for 4,000 rows, with the start and all that is read ahead."""
    tokenizer, before = Tokenizer.from_pretrained(GPT2), sum(os.times()[:4])
    options = {"rank": rank, "world_size": world_size, "steps_per_epoch": 4000 // PACKED_BATCH}
    with packing(folder, tokenizer, **options) as loader:
        collections.deque(loader, 0)
    return sum(os.times()[:4]) - before


def measure_share(root: Path) -> Iterator[str]:
    shard = shard_of(0)
    layouts = {"2.4 GB in 512 shards": (shard, 512), "0.3 GB in one file": (shard * 64, 1)}
    for name, (content, shards) in layouts.items():
        folder = linked(root / name, content, shards, ".jsonl.zst")
        cpu = in_turns({"8": (cpu_of_rank, folder, 3, 8), "1": (cpu_of_rank, folder, 0, 1)}, folder)
        yield f"{name}: one rank of 8 takes {ratio(cpu['8'], cpu['1']):.2f} of the CPU (aim 1.25)"


def measure_padding(_: Path) -> Iterator[str]:
    source = rl.TokenFile([OPENWEBTEXT] * 8)
    for length in (512, LENGTH, 8192, 32_768):
        pack = ops.Pack(length, mode="fit")
        with rl.Loader(source, pack, batch_size=PACKED_BATCH, shuffle=True) as loader:
            collections.deque(loader, 0)
            yield f"{loader.stats().packs[0]}{' (aim 2%)' * (length == LENGTH)}"


class MappedWindows:
    def __init__(self, path: Path) -> None:
        self.tokens = np.memmap(path, np.uint16, "r")

    def __len__(self) -> int:
        return (len(self.tokens) - 1) // LENGTH

    def __getitem__(self, index: int) -> dict[str, Any]:
        import torch

        window = self.tokens[index * LENGTH : (index + 1) * LENGTH + 1]
        return {"input_ids": torch.from_numpy(window.astype(np.int64))}


def windows_a_second(path: Path, is_ours: bool, batch_size: int) -> float:
    import torch

    options = {"batch_size": batch_size, "shuffle": True, "num_workers": WORKERS, "drop_last": True}
    loader: Any = (
        rl.Loader(rl.TokenFile(path, LENGTH, "uint16", overlap=1), output="torch", **options)
        if is_ours
        else torch.utils.data.DataLoader(MappedWindows(path), persistent_workers=True, **options)
    )
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    first = next(batches)["input_ids"]
    assert (first.shape, first.dtype) == ((batch_size, LENGTH + 1), torch.int64)
    del first
    consume(batches, 2, WORKERS)
    count, seconds = consume(batches, 3, WORKERS)
    return count * batch_size / seconds


def measure_windows(folder: Path) -> Iterator[str]:
    path = folder / "train.bin"
    path.write_bytes(OPENWEBTEXT.with_suffix(".bin").read_bytes() * 380)
    os.sync()
    for size in (PACKED_BATCH, WINDOW_BATCH):
        contenders = {str(flag): (windows_a_second, path, flag, size) for flag in (True, False)}
        rates = in_turns(contenders, folder)
        yield (
            f"batches of {size}: {median(rates['True']):,.0f} windows a second; "
            f"{ratio(rates['True'], rates['False']):.1f} times a memory map under the DataLoader "
            "(aim 10)"
        )


def start_in(path: Path, share: float, batches: int) -> tuple[float, int]:
    """The seconds to a first batch from so far into the file, and the memory after some more."""
    start = time.perf_counter()
    source = rl.TokenFile(path, LENGTH, "uint16", overlap=1)
    with rl.Loader(source, batch_size=WINDOW_BATCH, shuffle=True, num_workers=WORKERS) as loader:
        if share:
            loader.load_state_dict(loader.state_dict() | {"position": int(share * len(source))})
        next(running := iter(loader))
        seconds = time.perf_counter() - start
        collections.deque(itertools.islice(running, batches), 0)
        family = [psutil.Process(), *psutil.Process().children()]
        return seconds, sum(process.memory_full_info().pss for process in family)


def measure_sparse(folder: Path) -> Iterator[str]:
    for name, nbytes, batches in (
        ("1 GB", 10**9, 500),
        ("1 TB", 10**12, 500),
        ("1 TB", 10**12, 5000),
    ):
        with (path := folder / f"{name}.bin").open("wb") as file:
            file.truncate(nbytes)
        tries = [
            [in_fresh_process(_with_forks, start_in, path, at, batches) for at in (0, 0.9)]
            for _ in "123"
        ]
        (opening, memory), (resuming, _) = np.median(tries, axis=0)
        yield (
            f"{name}: first batch after {opening:.2f} s, or {resuming:.2f} s on a resume at 90% "
            f"(aim 1); {memory / 1e6:,.0f} MB after {batches:,} batches (aim: the same)"
        )


PARTS = {
    "tokenize": measure_tokenize,
    "share": measure_share,
    "padding": measure_padding,
    "windows": measure_windows,
    "sparse": measure_sparse,
}

if __name__ == "__main__":
    run_parts(PARTS)
