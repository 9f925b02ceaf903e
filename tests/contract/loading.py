"""Makes the same loader from any row's source."""

import itertools
import json
import random
import weakref
from collections import Counter
from collections.abc import Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from support import same
from support import workers as living_workers

import ringload as rl
from contract.sources import Kind, Row

SMALL_WINDOW = 9000  # Even a few samples of a stream are shuffled in several windows.


@dataclass
class Labelled:
    """The first op. It gives every source the same samples: their number, and a row full of it."""

    number: Any
    width: int

    def __call__(self, sample):
        label = int(self.number(sample))
        return {"x": np.full(self.width, label, np.float32), "label": label}


def noisy(sample):
    return {**sample, "noise": [random.random(), np.random.random()]}


class Sampler:
    def __init__(self, size, shuffle):
        self.size, self.shuffle, self.epoch = size, shuffle, 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return self.size

    def __iter__(self):
        order = range(self.size)
        return iter(random.Random(self.epoch).sample(order, self.size) if self.shuffle else order)


class BatchSampler(Sampler):
    def __init__(self, size, shuffle, batch_size, drop_last):
        super().__init__(size, shuffle)
        self.batch_size, self.drop_last = batch_size, drop_last

    def __len__(self):
        return self.size // self.batch_size if self.drop_last else -(-self.size // self.batch_size)

    def __iter__(self):
        order = super().__iter__()
        return (list(itertools.islice(order, self.batch_size)) for _ in range(len(self)))


@dataclass
class Written:
    """A row's source, with `size` samples in `folder`."""

    row: Row
    folder: Path
    size: int
    source: Any
    loaders: weakref.WeakSet
    """They are closed after the test."""

    @property
    def is_unsized(self):
        return self.row.kind in (Kind.ITERABLE, Kind.COMBINED) and not isinstance(
            self.source, Sized
        )

    @property
    def has_rows(self):
        """Whether a sample's number is its row, as `indices` and errors give it."""
        return self.row.kind not in (Kind.MIXED, Kind.COMBINED)

    def count(self):
        """Shards have a length and `indices` only once they are counted."""
        if self.row.kind is Kind.SHARDS and not isinstance(self.source, Sized):
            assert self.source.count() == self.size

    def plain_loader(self, ops=(), *, batch_size=1, shuffle=False, drop_last=False, **options):
        """It has no workers unless it is told so. Under a sampler, that is what shuffles."""
        if self.row.kind is Kind.BATCH_SAMPLER:
            order = {"batch_sampler": BatchSampler(self.size, shuffle, batch_size, drop_last)}
        elif self.row.kind is Kind.SAMPLER:
            sampler = Sampler(self.size, shuffle) if shuffle else range(self.size)
            order = {"sampler": sampler, "batch_size": batch_size, "drop_last": drop_last}
        else:
            order = {"shuffle": shuffle, "batch_size": batch_size, "drop_last": drop_last}
        defaults = {"num_workers": 0, "shuffle_bytes": SMALL_WINDOW}
        loader = rl.Loader(self.source, ops, **defaults | order | options)
        self.loaders.add(loader)
        return loader

    def loader(self, *ops, width=1, **options):
        """Its samples are `Labelled` before `ops` get them."""
        return self.plain_loader([Labelled(self.row.number, width), *ops], **options)

    def on_ranks(self, count, *ops, state=None, **options):
        """A loader for each rank, resumed from `state` if there is one."""
        ranks = [self.loader(*ops, rank=rank, world_size=count, **options) for rank in range(count)]
        for loader in ranks if state else ():
            loader.load_state_dict(state)
        return ranks

    def numbers(self, batches):
        """Of the samples in batches from a loader without ops."""
        return [
            int(self.row.number(dict(zip(batch, values, strict=True))))
            for batch in batches
            for values in zip(*batch.values(), strict=True)
        ]


def endless(loader):
    return itertools.chain.from_iterable(itertools.repeat(loader))


def through_json(loader):
    return json.loads(json.dumps(loader.state_dict()))


def whole_passes(found, wanted):
    """The most passes over `wanted` that some start of `found` consists of, in any order."""
    wanted, counts, most = Counter(wanted), Counter(), 0
    for number, item in enumerate(found, 1):
        counts[item] += 1
        passes, rest = divmod(number, wanted.total())
        if not rest and counts == {each: count * passes for each, count in wanted.items()}:
            most = passes
    return most


def check_resume_from_every_position(make, workers, later_workers):
    """Twice in a row, against one run on `workers`. `make(workers)` gives a fresh loader."""

    def resumed(workers, state):
        loader = make(workers)
        loader.load_state_dict(state)
        return loader

    with make(workers) as loader:
        states, expected = [through_json(loader)], []
        for batch in itertools.islice(endless(loader), 14):
            states.append(through_json(loader))
            expected.append(batch)
    for done, state in enumerate(states[:10]):
        with resumed(0, state) as first:
            assert through_json(first) == state
            found = list(itertools.islice(endless(first), 2))
        with resumed(later_workers * (done % 2), through_json(first)) as second:
            found += itertools.islice(endless(second), 12 - done)
        assert same(found, expected[done:]), done


def usual_options(rng):
    return {"shuffle": rng.random() < 0.6, "shuffle_bytes": rng.choice([1, 20_000, 1 << 26])}


def check_cuts_and_kills(rng, source, options):
    """Resumes and dead workers at random steps, against one run without workers."""
    with rl.Loader(source, num_workers=0, **options) as loader:
        expected = list(itertools.islice(endless(loader), 45))
    found, state = [], None
    while len(found) < len(expected):
        with rl.Loader(source, num_workers=rng.choice([0, 0, 1, 3]), **options) as loader:
            if state:
                loader.load_state_dict(state)
            for batch in itertools.islice(endless(loader), rng.randint(0, 15)):
                found.append(batch)
                if rng.random() < 0.1 and (alive := living_workers()):
                    rng.choice(alive).kill()
            state = through_json(loader)
    assert same(found[: len(expected)], expected)


def after_other_world_sizes(rng, source, options, items_in):
    """What three short jobs deliver, and a function from a batch size to one rank that goes on."""
    found, states = [], None

    def resumed(batch_size, rank=0, world_size=1, count=0):
        ranks = {"rank": rank, "world_size": world_size, "num_workers": count}
        loader = rl.Loader(source, batch_size=batch_size, **ranks, **options)
        if states:
            loader.load_state_dict(rng.sample(states, len(states)))
        return loader

    for _ in range(3):
        steps, saved = rng.randint(0, 9), []
        world_size, batch_size, count = (
            rng.randint(1, 4),
            rng.randint(1, 5),
            rng.choice([0, 0, 0, 2]),
        )
        for rank in range(world_size):
            with resumed(batch_size, rank, world_size, count) as loader:
                found += items_in(itertools.islice(endless(loader), steps))
                saved.append(through_json(loader))
        states = saved
    return found, resumed
