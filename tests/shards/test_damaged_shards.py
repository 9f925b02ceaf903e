"""`skip_damaged=True`."""

import gzip
import itertools
import json

import pytest
from records import example, framed, tar
from servers import http_files
from support import labels, real_labels

import ringload as rl

FORMATS = {
    "jsonl": (
        rl.JsonLines,
        lambda part: "".join(json.dumps({"label": n}) + "\n" for n in part).encode(),
    ),
    "tfrecord": (rl.TFRecords, lambda part: framed(example(label=n) for n in part)),
    "tar": (
        lambda paths, **more: rl.TarShards(paths, {"label": "cls"}, **more),
        lambda part: tar((f"{n}.cls", b"%d" % n) for n in part),
    ),
}


@pytest.fixture(params=FORMATS)
def shards(request, tmp_path):
    """Six shards of ten records, and a function that makes their source."""
    source_of, write = FORMATS[request.param]
    paths = [tmp_path / f"{shard}.{request.param}.gz" for shard in range(6)]
    for shard, path in enumerate(paths):
        path.write_bytes(gzip.compress(write(range(10 * shard, 10 * shard + 10))))
    return paths, lambda **more: source_of(f"{tmp_path}/{{0..5}}.{request.param}.gz", **more)


def spoil(paths):
    paths[0].unlink()
    paths[3].write_bytes(paths[3].read_bytes()[:20])
    return [n for n in range(60) if n // 10 not in (0, 3)]


def test_they_are_left_out_logged_and_listed_only_if_asked(shards, caplog):
    paths, source_of = shards
    good = spoil(paths)
    with pytest.raises(FileNotFoundError):
        source_of()
    with rl.Loader(source_of(skip_damaged=True), batch_size=7, shuffle=True) as loader:
        assert sorted(labels(loader)) == sorted(labels(loader)) == good
        assert sorted(error.path for error in loader.errors) == [str(paths[0]), str(paths[3])]
        assert loader.state_dict()["epoch"] == 1
    assert ["damaged or missing" in record.message for record in caplog.records] == [True] * 2
    with pytest.warns(UserWarning, match="left out"):
        assert len(list(source_of(skip_damaged=True))) == 40


@pytest.mark.parametrize("counted_before", [False, True])
def test_ranks_stay_in_step(shards, counted_before):
    paths, source_of = shards
    if counted_before:
        (source := source_of(skip_damaged=True)).count()
    good = spoil(paths)
    source = source if counted_before else source_of(skip_damaged=True)
    ranks = [rl.Loader(source, batch_size=4, rank=n, world_size=3, num_workers=0) for n in range(3)]
    assert sorted(real_labels(ranks)) == good
    assert {error.path for each in ranks for error in each.errors} == {str(paths[0]), str(paths[3])}


def test_too_many_exceed_the_budget(shards):
    paths, source_of = shards
    spoil(paths)
    loader = rl.Loader(source_of(skip_damaged=True), error_budget=0.2, num_workers=0)
    with pytest.raises(rl.SampleError, match=r"2 of the 6 shards have failed.*error_budget=0\.2"):
        list(loader)


def test_a_run_that_met_damage_goes_on_with_the_option(shards):
    paths, source_of = shards
    first = rl.Loader(source_of(interleave=1), batch_size=5, num_workers=0)
    assert labels(itertools.islice(first, 3)) == list(range(15))
    state, good = first.state_dict(), spoil(paths)
    second = rl.Loader(source_of(interleave=1, skip_damaged=True), batch_size=5, num_workers=0)
    second.load_state_dict(state)
    assert labels(second) == good[5:]


def test_the_records_before_the_damage_are_kept(tmp_path):
    records = [example(label=n) for n in range(9)]
    (tmp_path / "part-0").write_bytes(framed(records)[:-3])
    (tmp_path / "part-1").write_bytes(framed(records))
    (tmp_path / "part-2").write_bytes(framed(records[:1]))
    source = rl.TFRecords(tmp_path, skip_damaged=True)
    assert labels(rl.Loader(source, num_workers=0)) == [*range(8), *range(9), 0]
    assert source.count() == 18
    with pytest.raises(rl.FormatError, match="ends inside it"):
        rl.TFRecords(tmp_path).count()


def test_a_missing_url():
    files = {f"/{n}.jsonl": b'{"label": %d}\n' % n for n in (1, 2, 3)}
    with http_files(files.get) as address:
        source = rl.JsonLines(f"{address}/{{0..3}}.jsonl", skip_damaged=True)
        with rl.Loader(source) as loader:
            assert labels(loader) == [1, 2, 3] and loader.errors[0].path == f"{address}/0.jsonl"
