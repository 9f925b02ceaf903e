"""Random mixes of packed sources, through resumes, deaths and other world sizes.

RINGLOAD_STREAMS sets the number of seeds.
"""

import itertools
import json
import os
import random
from collections import Counter

import pytest
from contract.loading import (
    after_other_world_sizes,
    check_cuts_and_kills,
    check_resume_from_every_position,
    endless,
    usual_options,
    whole_passes,
)
from records import megatron, zstd

import ringload as rl
from ringload import ops

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Worker .* take over")]

SEEDS = range(int(os.environ.get("RINGLOAD_STREAMS", 8)))
PART = 1_000_000  # A token is its part's number times this, plus its place in the part.


def numbers(text):
    return [*map(int, text.split())]


def halves(sample):
    ids = sample["input_ids"]
    return [{"input_ids": ids[: len(ids) // 2]}, {"input_ids": ids[len(ids) // 2 :]}]


def drawn(row):
    return {**row, "draw": random.random()}


def some_part(rng, folder, number, length, most):
    """The source, and its tokens."""
    sizes = [
        rng.randint(0, rng.choice([3, length, 4 * length])) for _ in range(rng.randint(30, most))
    ]
    ends = list(itertools.accumulate(sizes, initial=number * PART + 1))
    documents = [range(start, stop) for start, stop in itertools.pairwise(ends)]
    kind, steps = rng.choice(["lines", "lines", "Megatron", "generator"]), []
    if kind == "Megatron":
        source = rl.TokenFile(megatron(folder / f"{number}", [[x] for x in documents], "<i4", 4))
    elif kind == "generator":
        source = lambda: ({"input_ids": each} for each in documents)  # noqa: E731
    else:
        paths = [folder / f"{number}-{shard}.jsonl.zst" for shard in range(rng.randint(1, 4))]
        for shard, path in enumerate(paths):
            texts = (" ".join(map(str, each)) for each in documents[shard :: len(paths)])
            lines = (json.dumps({"text": text, "pad": " " * 300}) + "\n" for text in texts)
            path.write_bytes(zstd("".join(lines).encode()))
        source, steps = rl.JsonLines(paths), [ops.Tokenize(numbers)]
    steps += [ops.FlatMap(halves)] * (rng.random() < 0.2)
    steps += [ops.Pack(length, mode=rng.choice(["split", "split", "fit"]))]
    return rl.Pipeline(source, steps), range(ends[0], ends[-1])


def some_source(rng, folder, most):
    length = rng.choice([4, 16, 50])
    made = [some_part(rng, folder, n, length, most) for n in range(rng.choice([1, 1, 2, 3]))]
    parts, tokens = map(list, zip(*made, strict=True))
    weights, stop = [rng.uniform(1, 3) for _ in parts], rng.choice(["first", "all"])
    return rl.Mix(parts, weights, stop) if len(parts) > 1 else parts[0], tokens


def tokens_in(batches):
    return [n for batch in batches for n in batch["input_ids"][batch["segment_ids"] > 0].tolist()]


@pytest.mark.parametrize("mode", ["split", "fit"])
@pytest.mark.parametrize(("shuffle", "steps"), [(False, None), (True, None), (True, 3)])
def test_resume_from_every_position(mode, shuffle, steps):
    samples = [{"input_ids": range(100 * n, 100 * n + 7 * n % 19)} for n in range(11)]
    options = {"batch_size": 2, "shuffle": shuffle, "steps_per_epoch": steps}

    def make(count):
        return rl.Loader(samples, [ops.Pack(8, mode=mode), drawn], num_workers=count, **options)

    check_resume_from_every_position(make, workers=1, later_workers=2)


@pytest.mark.parametrize("seed", SEEDS)
def test_an_epoch_has_every_token_but_the_remainders(tmp_path, seed):
    rng = random.Random(seed)
    source, tokens = some_source(rng, tmp_path, 900)
    source = rl.Mix(source.sources, source.weights, "all") if len(tokens) > 1 else source
    with rl.Loader(source, batch_size=9, num_workers=seed % 3, **usual_options(rng)) as loader:
        found, packs = tokens_in(loader), loader.stats().packs
    for wanted, counts in zip(tokens, packs, strict=True):
        first = [token for token in found if token in wanted][: len(wanted) - counts.remainder]
        assert len(set(first)) == len(wanted) - counts.remainder > len(wanted) - 50
    assert len(tokens) > 1 or len(found) == len(first)


@pytest.mark.parametrize("seed", SEEDS)
def test_cuts_kills_and_workers_change_no_row(tmp_path, seed):
    rng = random.Random(seed + 1000)
    (source, _), steps = some_source(rng, tmp_path, 900), rng.choice([None, 5])
    world_size = rng.randint(1, 3) if steps else 1
    options = {"batch_size": rng.randint(2, 40), "steps_per_epoch": steps, **usual_options(rng)}
    options |= {"rank": rng.randrange(world_size), "world_size": world_size}
    check_cuts_and_kills(rng, rl.Pipeline(source, drawn), options)


@pytest.mark.parametrize("seed", SEEDS)
def test_other_world_sizes_lose_and_repeat_no_token(tmp_path, seed, caplog):
    """In the end one rank reads on, until every token has come equally often."""
    rng = random.Random(seed + 2000)
    options = {"steps_per_epoch": rng.choice([3, 1000]), **usual_options(rng)}
    source, tokens = some_source(rng, tmp_path, 300)
    found, last = after_other_world_sizes(rng, source, options, tokens_in)
    most = max(Counter(found).values(), default=0)
    with last(200) as loader:
        batches = endless(loader)
        for wanted in tokens:
            while whole_passes(own := [n for n in found if n in wanted], wanted) <= most:
                assert len(own) < (most + 200) * len(wanted)
                found += tokens_in(itertools.islice(batches, 3))
    assert not caplog.records


def test_a_mix_of_documents_is_packed_and_resumed():
    parts = [[{"input_ids": [n] * (1 + n % 5)} for n in range(at, at + 9)] for at in (1, 100)]

    def make(count):
        options = {"batch_size": 3, "shuffle": True, "steps_per_epoch": 4, "num_workers": count}
        return rl.Loader(rl.Mix(parts, [2, 1]), ops.Pack(7), **options)

    check_resume_from_every_position(make, workers=1, later_workers=2)
