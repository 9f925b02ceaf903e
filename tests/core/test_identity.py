"""Different data never shares a cache entry, a count, an error or a saved place."""

import json
import os
import shutil
import signal
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
import torch
import torchvision
from records import framed, tar
from servers import http_files
from support import jpeg, labels, photo
from torch.utils import data

import ringload as rl
from ringload import ops


@pytest.fixture
def by_query():
    """URLs that differ only in what messages hide. Shard n has records of the letter n."""
    shards = {"a": [b"a" * 24], "b": [b"b" * 4] * 2, "c": [b"c" * 24]}
    with http_files(lambda path: framed(shards[parse_qs(urlsplit(path).query)["id"][0]])) as url:
        yield lambda name, rest="": f"{url}/shard?id={name}{rest}"


def test_the_cache_tells_shards_apart(by_query):
    source = rl.TFRecords([by_query("a"), by_query("c")], raw=True)
    with rl.Loader(source, [ops.Cache(1 << 20)], batch_size=2, num_workers=0) as loader:
        assert [*loader, *loader] == [[b"a" * 24, b"c" * 24]] * 2
        assert loader.stats().cache["hits"] == 2


def test_counts_tell_shards_apart_but_outlast_a_signature(by_query, caplog):
    assert [rl.TFRecords(by_query(name), raw=True).count() for name in "ab"] == [1, 2]
    caplog.clear()
    assert rl.TFRecords(by_query("b", "&X-Amz-Signature=7"), raw=True).count() == 2
    assert "Counting" not in caplog.text


def test_each_bad_sample_is_listed(by_query):
    source = rl.TFRecords([by_query(name) for name in "abc"], raw=True)
    steps = [lambda record: 1 / (len(record) == 4)]
    with rl.Loader(source, steps, batch_size=4, on_error="skip", num_workers=0) as loader:
        list(loader), list(loader)
        assert len(loader.errors) == 2


@pytest.mark.filterwarnings("ignore:.*New workers take over")
def test_a_sample_that_kills_its_worker_quarantines_no_other_in_its_place():
    class Turning:
        def set_epoch(self, epoch):
            self.epoch = epoch

        def __iter__(self):
            return ({"label": (label + self.epoch) % 3} for label in range(3))

    def deadly(sample):
        if sample["label"] == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return sample

    with rl.Loader(Turning(), [deadly], batch_size=3, on_error="skip", num_workers=1) as loader:
        assert [labels(loader), labels(loader)] == [[0, 2], [2, 0]]


def test_a_count_that_turns_out_wrong_is_not_used_again(tmp_path):
    path = tmp_path / "x.tar"
    path.write_bytes(tar([("0.a", b""), ("1.a", b"")]))
    written = path.stat().st_mtime_ns
    rl.TarShards(path).count()
    path.write_bytes(tar([("0.a", b""), ("0.b", b"")]))
    os.utime(path, ns=(written, written))
    with pytest.raises(rl.FormatError, match="make a new source and loader"):
        list(rl.Loader(rl.TarShards(path), num_workers=0))
    assert len(list(rl.Loader(rl.TarShards(path), num_workers=0))) == 1


def images(root, first):
    for number in range(3):
        (root / "a").mkdir(parents=True, exist_ok=True)
        (root / "a" / f"{number}.jpg").write_bytes(jpeg(photo(8, 8, first + number)))
    return root


def shards(root, letter):
    root.mkdir(exist_ok=True)
    (root / "0.tar").write_bytes(tar([("0.txt", b"same")]))
    (root / "1.tar").write_bytes(tar([("1.txt", letter)]))
    return root


class Filtered(rl.TarShards):
    def __iter__(self):
        return filter(None, super().__iter__())


def listed(paths, label=(0, 1)):
    return rl.ListFile({"path": paths, "label": label})


def renamed(root, name):
    images(root, 0).joinpath("a/2.jpg").rename(root / "a" / name)
    return torchvision.datasets.ImageFolder(root)


PAIRS = {
    "digits": lambda _, n: [[1, 23], [12, 3]][n],
    "nested rows": lambda _, n: [{"ids": [1, 2, n]}],
    "tensor rows": lambda _, n: [torch.full((2,), n)],
    "shapes": lambda _, n: np.zeros([(4, 2, 3), (4, 3, 2)][n]),
    "ragged column": lambda _, n: rl.Arrays({"x": [[n], [1, 2]]}),
    "TensorDataset": lambda _, n: data.TensorDataset(torch.full((3,), n)),
    "parts": lambda _, n: data.ConcatDataset([[None] * (1 + n), [None] * (2 - n)]),
    "labels": lambda _, n: listed(["0.jpg", "1.jpg"], [n, 1 - n]),
    "folders": lambda _, n: listed([f"/d/{n}/0.jpg", f"/d/{1 - n}/0.jpg"]),
    "files": lambda root, n: rl.ImageFolder(images(root, 3 * n)),
    "torchvision": lambda root, n: renamed(root, f"x{n}.jpg"),
    "shards": lambda root, n: rl.TarShards(shards(root, b"%d" % n)),
    "subclass of shards": lambda root, n: Filtered(shards(root, b"%d" % n)),
}


@pytest.mark.parametrize("kind", PAIRS)
def test_a_state_is_refused_by_other_data_of_the_same_size(tmp_path, kind):
    def loader(name, variant):
        return rl.Loader(PAIRS[kind](tmp_path / name, variant))

    state = json.loads(json.dumps(loader("first", 0).state_dict()))
    loader("moved", 0).load_state_dict(state)
    with pytest.raises(ValueError, match="other data"):
        loader("other", 1).load_state_dict(state)


def test_a_state_is_refused_by_other_remote_shards(by_query):
    state = rl.Loader(rl.TFRecords(by_query("a", "&key=1"), raw=True)).state_dict()
    rl.Loader(rl.TFRecords(by_query("a", "&key=2"), raw=True)).load_state_dict(state)
    with pytest.raises(ValueError, match="other data"):
        rl.Loader(rl.TFRecords(by_query("c"), raw=True)).load_state_dict(state)


def test_a_state_outlasts_the_repair_of_a_file(tmp_path):
    state = rl.Loader(rl.ImageFolder(images(tmp_path, 0))).state_dict()
    shutil.copy(tmp_path / "a/1.jpg", tmp_path / "a/0.jpg")
    loader = rl.Loader(rl.ImageFolder(tmp_path), num_workers=0)
    loader.load_state_dict(state)
    assert len(labels(loader)) == 3
