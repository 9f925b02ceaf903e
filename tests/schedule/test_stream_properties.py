"""Random trees of sources, mixes and filters, against plain Python.

RINGLOAD_STREAMS sets the number of seeds.
"""

import gzip
import itertools
import json
import os
import random
from collections import Counter
from dataclasses import dataclass, field

import pytest
from contract.loading import (
    after_other_world_sizes,
    check_cuts_and_kills,
    endless,
    usual_options,
    whole_passes,
)
from records import example, framed, tar, zstd
from support import labels

import ringload as rl
from ringload import ops

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Worker .* take over")]

SEEDS = range(int(os.environ.get("RINGLOAD_STREAMS", 20)))
LEAF = 1000  # A label is (100 * its copy's number + its leaf's) * LEAF + its place in the leaf.


def only_label(sample):
    return {"label": int(sample["label"])}


def drawn(sample):
    return {**sample, "draw": sample.get("draw", 0) + random.random()}


@dataclass
class Unless:
    divisor: int

    def __call__(self, sample):
        return sample["label"] % LEAF % self.divisor != 1


@dataclass
class Copies:
    step: int

    def __call__(self, sample):
        for copy in range((sample["label"] % LEAF + 1) % 4):
            yield {**sample, "label": sample["label"] + copy * self.step}


class Resumable:
    def __init__(self, numbers):
        self.numbers, self.start, self.done = numbers, 0, 0

    def __iter__(self):
        self.done, self.start = self.start, 0
        for label in self.numbers[self.done :]:
            self.done += 1
            yield {"label": label}

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.start = state["done"]


def as_lines(numbers, padding):
    return "".join(json.dumps({"label": n, "pad": " " * padding}) + "\n" for n in numbers).encode()


def as_records(numbers, padding):
    return framed(example(label=n, pad=bytes(padding)) for n in numbers)


def as_tar(numbers, padding):
    members = [[(f"{n}.cls", b"%d" % n), (f"{n}.bin", bytes(padding))] for n in numbers]
    return tar(itertools.chain(*members))


@dataclass
class Tree:
    """A random source. `expected` has, for each leaf, the labels of one pass in their order."""

    rng: random.Random
    folder: object
    in_order: bool = False
    multiplies_mixes: bool = True
    expected: dict = field(default_factory=dict)
    copies: int = 0

    def leaf(self):
        rng, number = self.rng, len(self.expected)
        numbers = self.expected[number] = [number * LEAF + n for n in range(rng.randint(20, 70))]
        kind = rng.choice(["list", "generator", "resumable", "lines", "lines", "records", "tar"])
        if kind == "list":
            return [{"label": n} for n in numbers]
        if kind == "generator":
            return lambda: ({"label": n} for n in numbers)
        if kind == "resumable":
            return Resumable(numbers)
        cuts = sorted(rng.sample(range(1, len(numbers) // 5), rng.randint(0, 3)))
        padding, pack = rng.choice([0, 900, 5000]), rng.choice([bytes, bytes, gzip.compress, zstd])
        write, paths = {"lines": as_lines, "records": as_records, "tar": as_tar}[kind], []
        for start, stop in itertools.pairwise([0, *(5 * cut for cut in cuts), None]):
            paths.append(self.folder / f"{number}-{start}")
            paths[-1].write_bytes(pack(write(numbers[start:stop], padding)))
        interleave = 1 if self.in_order else rng.choice([None, 2])
        if kind == "tar":
            return rl.TarShards(paths, {"label": "cls"}, interleave=interleave)
        return (rl.JsonLines if kind == "lines" else rl.TFRecords)(paths, interleave=interleave)

    def node(self, depth=0):
        rng, first = self.rng, len(self.expected)
        if is_mix := depth < 2 and rng.random() < 0.5 - 0.2 * depth:
            parts = [self.node(depth + 1) for _ in range(rng.randint(2, 3))]
            weights = [rng.uniform(1, 3) for _ in parts]
            source, steps = rl.Mix(parts, weights, rng.choice(["first", "all"])), []
        else:
            source, steps = self.leaf(), [only_label]
        for _ in range(rng.choice([0, 0, 1, 1, 2])):
            if rng.random() < 0.6 or (is_mix and not self.multiplies_mixes):
                function = Unless(rng.randint(3, 6))
                steps += [ops.Filter(function)]
                change = lambda n, keeps=function: [n] * keeps({"label": n})  # noqa: E731
            else:
                self.copies += 1
                function = Copies(100 * LEAF * 4**self.copies)
                steps += [ops.FlatMap(function)]
                change = lambda n, copies=function: [s["label"] for s in copies({"label": n})]  # noqa: E731
            for leaf in range(first, len(self.expected)):
                self.expected[leaf] = [m for n in self.expected[leaf] for m in change(n)]
        return rl.Pipeline(source, [drawn, *steps] if is_mix else [steps[0], drawn, *steps[1:]])


def by_leaf(found, tree):
    return {leaf: [n for n in found if n // LEAF % 100 == leaf] for leaf in tree.expected}


@pytest.mark.parametrize("seed", SEEDS)
def test_unshuffled_each_source_comes_as_plain_python_gives_it(tmp_path, seed):
    rng = random.Random(seed)
    tree = Tree(rng, tmp_path, in_order=True)
    steps = rng.choice([None, 40])
    options = {"batch_size": rng.randint(1, 9), "steps_per_epoch": steps}
    with rl.Loader(tree.node(), num_workers=seed % 3, **options) as loader:
        batches = list(loader)
    assert {len(batch["label"]) for batch in batches[:-1]} <= {options["batch_size"]}
    found = by_leaf(labels(batches), tree)
    if len(found) == 1 and not steps:
        assert found == tree.expected
    for leaf, numbers in found.items() if steps else ():
        assert numbers == list(itertools.islice(itertools.cycle(tree.expected[leaf]), len(numbers)))
    for leaf, numbers in found.items():  # A part may start again before it has reached its end.
        following = dict(itertools.pairwise([None, *tree.expected[leaf]]))
        pairs = itertools.pairwise([None, *numbers])
        assert all(b in (following.get(a), following[None]) for a, b in pairs)


@pytest.mark.parametrize("seed", SEEDS)
def test_cuts_kills_and_workers_change_no_batch(tmp_path, seed):
    rng = random.Random(seed + 1000)
    source, steps = Tree(rng, tmp_path).node(), rng.choice([None, 5])
    world_size = rng.randint(1, 3) if steps else 1
    options = {"batch_size": rng.randint(2, 9), "steps_per_epoch": steps, **usual_options(rng)}
    options |= {"rank": rng.randrange(world_size), "world_size": world_size}
    check_cuts_and_kills(rng, source, options)


@pytest.mark.parametrize("seed", SEEDS)
def test_other_world_sizes_lose_and_repeat_nothing(tmp_path, seed):
    """In the end one rank reads on, until every sample has come equally often."""
    rng = random.Random(seed + 2000)
    options = {"steps_per_epoch": rng.choice([3, 1000]), **usual_options(rng)}
    # Shuffled copies of a mix's samples reach across its parts' passes.
    tree = Tree(rng, tmp_path, multiplies_mixes=not options["shuffle"])
    found, last = after_other_world_sizes(rng, tree.node(), options, labels)
    most = max(Counter(found).values(), default=0)
    with last(50) as loader:
        batches, leaves = endless(loader), set(tree.expected)
        while leaves:
            found += labels(itertools.islice(batches, 10))
            for leaf in list(leaves):
                numbers, wanted = by_leaf(found, tree)[leaf], tree.expected[leaf]
                if whole_passes(numbers, wanted) > most:
                    leaves.remove(leaf)
                assert len(numbers) < (most + 60) * len(wanted) or leaf not in leaves
