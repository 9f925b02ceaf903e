"""Jobs on streams whose saved states are frozen, one file for each version of their format.

    PYTHONPATH=RELEASE:tests python tests/release/streams.py tests/fixtures/streams_vVERSION.json

A case has the states of all ranks after some steps, and the samples that each rank then delivered.
"""

import functools
import gzip
import itertools
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from records import megatron, numbered_shards
from support import labels

import ringload as rl
from ringload import ops


def records(folder):
    return rl.TFRecords(numbered_shards(folder / "records", [17, 3, 29, 4, 11], 900))


def counted(folder):
    return lambda: ({"label": label} for label in range(50))


def rows_of(shards):
    return ({"label": 20 * shard + row} for shard in shards for row in range(20))


def hub(folder):
    import datasets

    return datasets.IterableDataset.from_generator(rows_of, gen_kwargs={"shards": [0, 1, 2]})


def by_worker(folder):
    torch_data = pytest.importorskip("torch.utils.data")

    class Rows(torch_data.IterableDataset):
        def __iter__(self):
            return rows_of([torch_data.get_worker_info().id])

    return rl.ShardedIterable(Rows(), 3)


def twice(sample):
    return [{"label": int(sample["label"]) + offset} for offset in (0, 1000)]


def combined(folder):
    lines = "".join(json.dumps({"label": 100 + n, "pad": " " * 900}) + "\n" for n in range(90))
    (folder / "a.jsonl").write_text(lines)
    (folder / "b.jsonl.gz").write_bytes(gzip.compress(lines.encode(), 0, mtime=0))
    text = rl.JsonLines([folder / "a.jsonl", folder / "b.jsonl.gz"], "label")
    rows = rl.Pipeline(
        [{"label": n} for n in range(300, 340)], ops.Filter(lambda s: s["label"] % 3)
    )
    return rl.Mix([rl.Pipeline(records(folder), ops.FlatMap(twice)), rl.Mix([text, rows], [3, 1])])


def table(folder, read):
    """The file is frozen too, since a state knows its footer."""
    parquet = pytest.importorskip("pyarrow.parquet")
    path = Path(__file__).parents[1] / "fixtures" / "rows.parquet"
    return (
        parquet.read_table(path) if read == "Arrow" else rl.Parquet(path, direct=read == "direct")
    )


def document(sample):
    label = int(sample["label"])
    return {"input_ids": range(100 * label, 100 * label + 7 * label % 23)}


def first_token(row):
    return {"label": row["input_ids"][0]}


def packed(folder):
    split = rl.Pipeline(records(folder), [document, ops.Pack(8)])
    rows = [{"label": n} for n in range(300, 500)]
    fit = rl.Pipeline(rows, [document, ops.Pack(16, mode="fit")])
    books = [[range(10**5 * n, 10**5 * n + 9000)] for n in range(1, 61)]
    long = rl.Pipeline(rl.TokenFile(megatron(folder / "books", books, "<i4", 4)), ops.Pack(5000))
    return rl.Pipeline(rl.Mix([split, fit, long], [2, 1, 2000]), first_token)


def token_windows(folder):
    np.save(folder / "tokens.npy", np.arange(999, dtype=np.uint16))
    return rl.Pipeline(rl.TokenFile(folder / "tokens.npy", 8, overlap=1), first_token)


# A source, its steps_per_epoch, and the world size and the steps of each job in turn.
CASES = {
    "one rank": (records, None, [(1, 13)]),
    "counted ranks": (records, None, [(3, 4)]),
    "carrying on": (records, 5, [(2, 43)]),
    "after other ranks": (records, 5, [(2, 5), (3, 2)]),
    "long after other ranks": (records, 5, [(3, 5), (2, 37)]),
    "an iterable": (counted, 5, [(2, 18)]),
    "Hugging Face": (hub, None, [(1, 9)]),
    "Hugging Face on ranks": (hub, 5, [(2, 7)]),
}
CASES_SINCE_2 = {
    "other ranks in an epoch": (records, None, [(2, 3), (3, 2)]),
    "sharded iterable": (by_worker, 5, [(3, 8), (2, 3)]),
    "combined": (combined, 5, [(3, 8), (2, 3)]),
    "packed": (packed, 5, [(3, 8), (2, 3)]),
    "token windows": (token_windows, None, [(2, 3), (3, 2)]),
    **{
        f"table {read}": (functools.partial(table, read=read), None, [(2, 3), (3, 2)])
        for read in ("windows", "direct", "Arrow")
    },
}
LATER_STEPS = 20


def ranks_of(source, steps, world_size):
    options = {"batch_size": 2, "shuffle": True, "shuffle_bytes": 12_000, "num_workers": 0}
    return [
        rl.Loader(source, rank=rank, world_size=world_size, steps_per_epoch=steps, **options)
        for rank in range(world_size)
    ]


def run(loader, steps):
    return labels(itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), steps))


def record(case, folder, takes_lists):
    make, steps, jobs = case
    source, states = make(folder), None
    for world_size, done in jobs:
        ranks = ranks_of(source, steps, world_size)
        for loader in ranks:
            if states:
                loader.load_state_dict(states if takes_lists else states[0])
            run(loader, done)
        states = [loader.state_dict() for loader in ranks]
    for loader, state in zip(ranks, states, strict=True):
        loader.load_state_dict(state)
    return {"states": states, "rest": [run(loader, LATER_STEPS) for loader in ranks]}


if __name__ == "__main__":
    is_later = hasattr(rl, "Mix")
    with tempfile.TemporaryDirectory() as scratch:
        cases = CASES | CASES_SINCE_2 if is_later else CASES
        found = {name: record(case, Path(scratch), is_later) for name, case in cases.items()}
    entries = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in found.items())
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(entries) + "\n}\n")
