"""A resume, and a worker's death, read only what is left."""

import gzip
import io
import itertools
import json
import tarfile
from pathlib import Path

import pytest
from contract.loading import through_json
from records import example, framed, tar, zstd
from support import all_workers, labels, ring_bytes

import ringload as rl
from ringload import ops
from ringload.extend import Parser, ShardedSource

pytestmark = pytest.mark.slow

WINDOW = {"shuffle": True, "shuffle_bytes": 60_000, "batch_size": 10, "num_workers": 0}


def as_lines(numbers):
    return "".join(json.dumps({"label": n, "pad": "#" * 2000}) + "\n" for n in numbers).encode()


def as_records(numbers):
    return framed(example(label=n, pad=b"#" * 2000) for n in numbers)


def as_tar(numbers):
    members = [
        [(f"{'é' * 99}{n}.cls", b"%d" % n), (f"{'é' * 99}{n}.bin", b"#" * 2000)] for n in numbers
    ]
    return tar(itertools.chain(*members))


FORMATS = {
    "lines": (as_lines, lambda paths, **more: rl.JsonLines(paths, "label", **more)),
    "records": (
        as_records,
        lambda paths, **more: rl.TFRecords(paths, {"label": rl.Feature((), "int64")}, **more),
    ),
    "tar": (as_tar, lambda paths, **more: rl.TarShards(paths, {"label": "cls"}, **more)),
}


@pytest.mark.parametrize("steps", [[], [ops.Filter(lambda sample: sample["label"] % 9)]])
@pytest.mark.parametrize(
    ("kind", "pack"), [*itertools.product(FORMATS, [bytes, gzip.compress, zstd])]
)
def test_what_is_finished_is_neither_opened_nor_parsed(tmp_path, kind, pack, steps):
    write, source_of = FORMATS[kind]
    paths = [tmp_path / f"{shard}.gz" for shard in range(3)]
    for shard, path in enumerate(paths):
        path.write_bytes(pack(write(range(200 * shard, 200 * shard + 200))))
    first, second = (rl.Loader(source_of(paths, interleave=1), steps, **WINDOW) for _ in "12")
    batches = iter(first)
    done = labels(itertools.islice(batches, 32))
    state, expected = through_json(first), labels(batches)
    second.load_state_dict(state)

    paths[done[0] // 200].unlink()
    is_open = expected[0] // 200
    content = write(range(200 * is_open, 200 * is_open + 200))
    ruined = content[:1024] + b"?" * 100_000 + content[101_024:]
    paths[is_open].write_bytes(pack(ruined))
    assert labels(second) == expected


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.parametrize("kind", FORMATS)
def test_one_plain_file_resumes_by_offset(tmp_path, kind):
    write, source_of = FORMATS[kind]
    (path := tmp_path / "0").write_bytes(write(range(3000)))
    first, second = (rl.Loader(source_of(path), **WINDOW) for _ in "12")
    batches = iter(first)
    list(itertools.islice(batches, 270))
    second.load_state_dict(through_json(first))
    before = bytes_read()
    found = labels(itertools.islice(second, 3))
    assert bytes_read() - before < path.stat().st_size // 2
    assert found == labels(itertools.islice(batches, 3))


def test_a_rank_reads_only_its_share_of_one_plain_file(tmp_path):
    (path := tmp_path / "0").write_bytes(as_lines(range(16_000)))
    loader = job(rl.JsonLines(path, "label"), 8, steps_per_epoch=900)[5]
    before = bytes_read()
    assert len(set(labels(loader))) == 1800
    assert bytes_read() - before < path.stat().st_size // 3


class Logged(ShardedSource):
    """It notes each record that it reads in a file."""

    def __init__(self, log):
        self.log = log

    def count_shards(self):
        return 8

    def shards_at_once(self, shuffle):
        return 2

    def read_shard(self, shard, block):
        return self.seek_shard(shard, block, 0)

    def seek_shard(self, shard, block, mark):
        for record in range(mark, 1000):
            if block.is_full:
                yield record
            with self.log.open("ab") as log:
                log.write(b".")
            block.add(b"%1000d" % (1000 * shard + record))

    def open_parser(self):
        return Parser(lambda record: {"label": int(bytes(record))})


@pytest.mark.usefixtures("usual_depth")
def test_new_workers_and_new_ranks_read_only_what_is_left(tmp_path):
    source = Logged(log := tmp_path / "log")
    with rl.Loader(source, **WINDOW | {"num_workers": 2}) as loader:
        batches = iter(loader)
        found = labels(itertools.islice(batches, 700))
        for worker in all_workers(2):
            worker.kill()
        log.write_bytes(b"")
        with pytest.warns(RuntimeWarning, match="take over"):
            found += labels(batches)
    assert sorted(found) == list(range(8000)) and log.stat().st_size < 2000

    def job(world_size):
        ranks = ({"rank": rank, "world_size": world_size} for rank in range(world_size))
        return [rl.Loader(source, steps_per_epoch=999, **WINDOW, **rank) for rank in ranks]

    before = job(2)
    found = [n for loader in before for n in labels(itertools.islice(loader, 360))]
    log.write_bytes(b"")
    for loader in job(4):
        loader.load_state_dict([*map(through_json, before)])
        found += labels(itertools.islice(loader, 10))
    assert len(set(found)) == len(found) == 7600 and log.stat().st_size < 2000


def test_a_tar_with_links_resumes_at_every_sample(tmp_path):
    with tarfile.open(tmp_path / "0.tar", "w") as archive:
        for number in range(12):
            member, content = tarfile.TarInfo(f"{number}.bin"), bytes([number]) * 5000
            if number % 3 == 2:
                member.type, member.linkname = tarfile.LNKTYPE, f"{number - 1}.bin"
            member.size = 0 if member.islnk() else len(content)
            archive.addfile(member, io.BytesIO(content))
    options = WINDOW | {"shuffle_bytes": 1, "batch_size": 1}
    first = rl.Loader(rl.TarShards(tmp_path), **options)
    seen = [(batch, through_json(first)) for batch in first]
    for done, (_, state) in enumerate(seen[:-1], 1):
        second = rl.Loader(rl.TarShards(tmp_path), **options)
        second.load_state_dict(state)
        assert list(second) == [batch for batch, _ in seen[done:]]


@pytest.fixture(scope="module")
def tiny_shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    for shard in range(10_000):
        (folder / f"{shard}.jsonl").write_bytes(b'{"label": %d}\n' % shard * (1 + shard % 3))
    return rl.JsonLines(folder)


@pytest.mark.usefixtures("usual_depth")
def test_many_tiny_shards_take_little_memory_and_a_small_state(tiny_shards):
    options = {"shuffle": True, "shuffle_bytes": 4 << 20, "batch_size": 100, "steps_per_epoch": 99}
    states = None
    for world_size in (3, 2, 1):
        saved = []
        for rank in range(world_size):
            with rl.Loader(tiny_shards, rank=rank, world_size=world_size, **options) as loader:
                if states:
                    loader.load_state_dict(states)
                list(itertools.islice(loader, 12))
                assert ring_bytes() < 4 * options["shuffle_bytes"] + (8 << 20)  # With the slots.
                saved.append(through_json(loader))
        states = saved
        assert max(len(json.dumps(state)) for state in states) < 100_000


@pytest.mark.usefixtures("usual_depth")
def test_memory_does_not_pile_up_where_small_and_large_records_take_turns(tmp_path):
    for shard in range(60):
        (tmp_path / f"{shard:02}.txt.gz").write_bytes(
            gzip.compress(b"x" * (6 << 20 if shard % 20 == 0 else 9))
        )
    options = {"shuffle": True, "steps_per_epoch": 1500, "shuffle_bytes": 1 << 20, "num_workers": 2}
    with rl.Loader(rl.TextLines(tmp_path), [len], **options) as loader:
        assert max(ring_bytes() for _ in loader) < 80 << 20


def job(source, world_size, steps=(), **options):
    options = {"steps_per_epoch": 50, "batch_size": 2, "num_workers": 0, **options}
    return [
        rl.Loader(source, steps, rank=n, world_size=world_size, **options)
        for n in range(world_size)
    ]


def test_lists_of_states_that_do_not_belong_together_are_refused():
    source, steps = [{"label": n} for n in range(99)], [ops.Filter(lambda sample: True)]
    before = job(source, 3, steps)
    for loader in before:
        list(itertools.islice(loader, 2))
    states, after = [*map(through_json, before)], job(source, 2, steps)[0]
    for some in (states[0], states[:2], [states[0]] * 3):
        with pytest.raises(ValueError, match=r"of 3 ranks, and there are now 2.*pass the list"):
            after.load_state_dict(some)
    next(iter(before[1]))
    with pytest.raises(ValueError, match=r"states differ.*same step"):
        after.load_state_dict([*map(through_json, before)])
    states[2]["bookmark"]["stream"][1] = "nonsense"
    with pytest.raises(ValueError, match="damaged"):
        after.load_state_dict(states)
    with pytest.raises(ValueError, match=r"saved with Filter\(rows\)"):
        job(lambda: iter(source), 3)[0].load_state_dict(states[0])


def test_a_resumed_loader_goes_on_saving_places_in_later_epochs():
    seen, source = [], [{"label": n} for n in range(4000)]
    steps = [ops.Filter(lambda sample: not seen.append(sample))]
    first, second, third = (rl.Loader(source, steps, batch_size=10, num_workers=0) for _ in "123")
    next(iter(first))
    second.load_state_dict(through_json(first))
    list(second), list(itertools.islice(second, 390))
    third.load_state_dict(through_json(second))
    seen.clear()
    assert labels(itertools.islice(third, 1)) == list(range(3900, 3910)) and len(seen) < 1000


def test_a_state_from_the_end_of_an_epoch_serves_any_rank(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(as_lines(range(24)))
    source = rl.JsonLines(tmp_path)
    before, after, last = (job(source, size, steps_per_epoch=None) for size in (2, 3, 3))
    for loader in before:
        next(iter(loader))
    for loader in after:
        loader.load_state_dict([*map(through_json, before)])
        list(loader)
    last[1].load_state_dict(through_json(after[0]))
    assert labels(last[1]) == labels(after[1]) == list(range(8, 16))


def test_states_may_be_loaded_before_the_ranks_are_known(monkeypatch):
    source, steps = [{"label": n} for n in range(99)], [ops.Filter(lambda sample: True)]
    running = [*map(iter, before := job(source, 2, steps))]
    for batches in running:
        next(batches)
    early = rl.Loader(source, steps, steps_per_epoch=50, batch_size=2, num_workers=0)
    early.load_state_dict([*map(through_json, before)])
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert labels(early) == labels(running[1])
