"""Reads overlap while storage is slow, and nothing else changes."""

import errno
import itertools
import json
import multiprocessing
import os
import random
import shutil
import signal
import threading
import time

import numpy as np
import pytest
from support import all_workers, output_of, preloaded, same, wait_until

import ringload as rl
from ringload import ops
from ringload.extend import IndexedSource, Reader

pytestmark = pytest.mark.slow


class Storage(IndexedSource):
    """Counts its reads, in all processes."""

    pure = True

    def __init__(self, size, wait_s=0.003, nbytes=8, thread_safe=True, fails=lambda index: None):
        self.size, self.nbytes, self.thread_safe, self.fails = size, nbytes, thread_safe, fails
        self.wait_s = multiprocessing.RawValue("d", wait_s)
        self.reads = np.frombuffer(multiprocessing.RawArray("i", size), np.int32)
        self.most_at_once, self.at_once = multiprocessing.RawValue("i"), set()

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        self.reads[index] += 1
        self.at_once.add(threading.get_ident())
        try:
            self.most_at_once.value = max(self.most_at_once.value, len(self.at_once))
            if self.wait_s.value:
                time.sleep(self.wait_s.value)
            if error := self.fails(index):
                raise error
            return {"label": index, "content": bytes(self.nbytes)}
        finally:
            self.at_once.remove(threading.get_ident())

    def open_reader(self):
        return Reader(self.__getitem__, thread_safe=self.thread_safe)


def label(sample):
    return sample["label"]


def drawn(sample):
    return sample["label"], random.random()


SHAPES = {
    "plain": lambda source: source,
    "filtered": lambda source: rl.Pipeline(source, ops.Filter(lambda sample: sample["label"] % 3)),
    "mixed": lambda source: rl.Mix([source, [{"label": -1}] * 50], [3, 1]),
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("shape", SHAPES)
def test_reads_overlap_and_the_batches_stay_the_same(shape, workers):
    def two_epochs(source):
        options = {"batch_size": 25, "shuffle": True, "seed": 1, "num_workers": workers}
        with rl.Loader(SHAPES[shape](source), [drawn], **options) as loader:
            return [*loader, *loader], loader.stats()

    slow, plain = Storage(200), Storage(200, 0, thread_safe=False)
    (batches, stats), (expected, _) = two_epochs(slow), two_epochs(plain)
    assert same(batches, expected)
    assert slow.most_at_once.value > 4 and plain.most_at_once.value == 1
    assert stats.tuning.samples_read_ahead > 100 and "reads at once" in str(stats)


def test_reading_ahead_stays_on_between_the_chunks_of_a_filter():
    source = rl.Pipeline(Storage(2000), ops.Filter(lambda sample: True))
    with rl.Loader(source, [label], batch_size=8, num_workers=1) as loader:
        assert len(list(loader)) == 250 and loader.stats().tuning.samples_read_ahead > 1800


def test_a_reader_that_is_not_thread_safe_is_never_called_twice_at_once():
    source = Storage(60, thread_safe=False)
    with rl.Loader(source, [label], batch_size=20, num_workers=2) as loader:
        assert len(list(loader)) == 3
    assert source.most_at_once.value == 1


def test_a_sample_is_read_once_and_not_at_all_if_it_is_cached():
    source = Storage(300)
    with rl.Loader(source, [ops.Cache(1 << 20)], batch_size=30, num_workers=1) as loader:
        next(batches := iter(loader))
        assert source.reads[:30].tolist() == [1] * 30
        for _ in itertools.chain(batches, loader):
            pass
        before = source.reads.copy()
        assert len(list(loader)) == 10 and (source.reads == before).all()


def test_threads_come_and_go_with_the_speed_of_storage(monkeypatch):
    monkeypatch.setattr("ringload._runtime._read_ahead._PROBE_SPACING", 5)
    source = Storage(1000, 0)
    with rl.Loader(source, [label], batch_size=50, num_workers=1) as loader:
        batches = itertools.chain.from_iterable(itertools.repeat(loader))
        for wait_s in (0, 0.002, 0, 0.002):
            source.wait_s.value = wait_s
            wait_until(
                lambda slow=wait_s > 0: (
                    len(next(batches)) and (loader.stats().tuning.reads_at_once > 1) == slow
                )
            )
            wait_until(lambda slow=wait_s > 0: (all_workers(1)[0].num_threads() > 8) == slow)


def test_large_samples_are_read_ahead_only_within_the_budget():
    source = Storage(60, 0.01, 16 << 20)
    with rl.Loader(source, [label], batch_size=30, num_workers=1) as loader:
        assert len(list(loader)) == 2
    assert 2 <= source.most_at_once.value <= 12


def test_a_failed_read_is_that_samples_error_in_its_turn():
    source = Storage(200, fails=lambda index: index == 130 and OSError("worn out"))
    with rl.Loader(source, [label], batch_size=20, num_workers=2) as loader:
        got = []
        with pytest.raises(rl.SampleError, match=r"Sample 130 failed in read.*worn out"):
            got.extend(loader)
        assert np.concatenate(got).tolist() == list(range(120))


def test_reads_that_run_out_of_descriptors_together_are_made_fewer():
    def fails(index):
        return len(source.at_once) > 3 and OSError(errno.EMFILE, "Too many open files")

    source = Storage(150, fails=fails)
    with rl.Loader(source, [label], batch_size=30, num_workers=1) as loader:
        assert np.concatenate(list(loader)).tolist() == list(range(150))


def test_a_kill_or_a_resume_loses_none_of_the_rows_that_were_read_ahead():
    """It dies in a read, so a batch waits for it. Nothing waits for a worker that dies idle."""

    def loader(source):
        return rl.Loader(source, [label], batch_size=20, shuffle=True, seed=2, num_workers=2)

    def die_once(index):
        if index == expected[30][10] and source.reads[index] == 1:
            os.kill(os.getpid(), signal.SIGKILL)

    with loader(Storage(2000, 0, thread_safe=False)) as plain:
        expected = [batch.tolist() for batch in plain]
    source = Storage(2000, fails=die_once)
    with loader(source) as first, loader(source) as second:
        with pytest.warns(RuntimeWarning, match="killed"):
            got = [batch.tolist() for batch in itertools.islice(first, 65)]
        assert first.stats().tuning.samples_read_ahead > 1000
        second.load_state_dict(first.state_dict())
        got += [batch.tolist() for batch in second]
    assert got == expected


def test_a_read_that_hangs_is_named_and_does_not_keep_the_program_alive(tmp_path):
    code = """
        import time, ringload as rl
        from runtime.test_read_ahead import Storage
        source = Storage(200, fails=lambda index: index == 70 and time.sleep(1000))
        with rl.Loader(source, batch_size=20, num_workers=1, timeout=1) as loader:
            try:
                list(loader)
            except rl.WorkerError as error:
                print(error)
    """
    assert "sample 70" in output_of(tmp_path, code)


@pytest.fixture
def slowed(folder, tmp_path):
    """The environment in which `tmp_path / "slow"` is a copy of the folder on a slow disk."""
    shutil.copytree(folder, tmp_path / "slow")
    libraries = f"{os.environ.get('LD_PRELOAD', '')} {preloaded('slow_open', tmp_path)}"
    return {"LD_PRELOAD": libraries.strip(), "SLOW_OPEN_MS": "10"}


def test_folders_and_lists_on_a_slow_file_system(folder, tmp_path, slowed):
    code = """
        import json, sys, ringload as rl
        for source in rl.ImageFolder(sys.argv[1]), rl.ListFile(sys.argv[2], sys.argv[1]):
            with rl.Loader(source, [lambda sample: len(sample["image"])], batch_size=24) as loader:
                sizes = [batch.tolist() for _ in range(3) for batch in loader]
                print(json.dumps([sizes, loader.stats().tuning.samples_read_ahead]))
    """
    files = sorted(folder.rglob("*.jpg"))
    (tmp_path / "list.txt").write_text("".join(f"{f.relative_to(folder)} 0\n" for f in files))
    printed = output_of(tmp_path, code, tmp_path / "slow", tmp_path / "list.txt", **slowed)
    from_folder, from_list = map(json.loads, printed.splitlines())
    for sizes, ahead in from_folder, from_list:
        assert sizes == [[file.stat().st_size for file in files]] * 3 and ahead > 36


def test_bad_files_on_a_slow_file_system_fail_as_on_a_fast_one(tmp_path, slowed):
    code = """
        import sys, ringload as rl
        names = ["a/00.jpg"] * 9 + ["gone.jpg", "a", "huge.jpg", "empty.jpg"]
        source = rl.ListFile({"path": names}, sys.argv[1], extension="")
        with rl.Loader(source, batch_size=13, num_workers=0, on_error="skip") as loader:
            print([len(image) for batch in loader for image in batch["image"]])
            print(*(str(error).splitlines()[0] for error in loader.errors))
            print(loader.stats().tuning.samples_read_ahead)
    """
    for name, nbytes in ("huge", 2 << 30), ("empty", 0):
        with open(tmp_path / f"slow/{name}.jpg", "wb") as file:
            file.truncate(nbytes)
    slow, ahead = output_of(tmp_path, code, tmp_path / "slow", **slowed).rsplit(maxsplit=1)
    assert slow == output_of(tmp_path, code, tmp_path / "slow").rsplit(maxsplit=1)[0] and int(ahead)
    assert all(words in slow for words in ("No such file", "Is a directory", "the limit", ", 0]"))


def test_ctrl_c_ends_the_wait_for_a_file_that_hangs(tmp_path, slowed):
    code = """
        import signal, sys, ringload as rl
        source = rl.ListFile({"path": ["a/00.jpg"] * 9 + ["pipe.jpg"]}, sys.argv[1])
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with rl.Loader(source, batch_size=10, num_workers=0) as loader:
            try:
                signal.setitimer(signal.ITIMER_REAL, 1)
                list(loader)
            except KeyboardInterrupt:
                print("interrupted")
    """
    os.mkfifo(tmp_path / "slow/pipe.jpg")
    assert output_of(tmp_path, code, tmp_path / "slow", **slowed) == "interrupted\n"
