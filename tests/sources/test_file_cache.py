"""Remote data is fetched once, whatever happens to the cache or to those who write it."""

import itertools
import multiprocessing
import random
import resource
import shutil
import time
from pathlib import Path

import pytest
from records import tar
from servers import http_files
from support import same

import ringload as rl

pytest.importorskip("fsspec")
pytest.importorskip("aiohttp")

FILES, NBYTES = 40, 20_000
FORK = multiprocessing.get_context("fork")


class Server:
    """Its files hold their name and `version`. `sent` has the paths of the requests for data."""

    def __init__(self):
        self.version, self.requests, self.sent, self.wait_s = 0, 0, [], 0

    def content_of(self, path):
        content = f"{path.partition('?')[0]} {self.version}".encode().ljust(NBYTES)
        return tar((f"{n}.bin", content) for n in range(100)) if ".tar" in path else content

    def note(self, request):
        self.requests += 1
        if request.command == "GET" and request.headers["Range"] != "bytes=0-0":
            self.sent.append(request.path)
        time.sleep(self.wait_s)

    def files(self, cache, prefix="", query=""):
        urls = [f"{self.url}/{prefix}{n}.jpg{query}" for n in range(FILES)]
        return rl.ListFile({"path": urls}, cache=cache)

    def check(self, source):
        for index, url in enumerate(source.paths):
            assert source[index]["image"] == self.content_of(url.removeprefix(self.url))


@pytest.fixture
def server():
    server = Server()
    with http_files(server.content_of, server.note) as server.url:
        yield server


def entries(folder):
    return sorted(Path(folder).glob("*/*/*"))


def bytes_in(folder):
    return sum(path.stat().st_size for path in entries(folder))


@pytest.mark.parametrize("kind", ["files", "shards"])
def test_later_epochs_make_no_request(server, tmp_path, kind):
    def source(cache):
        shards = f"{server.url}/{{0..2}}.tar"
        return server.files(cache) if kind == "files" else rl.TarShards(shards, cache=cache)

    options = {"batch_size": 10, "shuffle": True, "seed": 0, "num_workers": 2}
    with rl.Loader(source(None), **options) as plain:
        expected = [*plain, *plain, *plain]
    with rl.Loader(source(rl.FileCache(tmp_path, 1e9)), **options) as loader:
        got, requests = list(loader), server.requests
        assert same([*got, *loader, *loader], expected)
        assert server.requests == requests and loader.stats().remote["cached_bytes"]


def test_a_later_run_fetches_only_what_has_changed(server, tmp_path):
    for signature, version, fetched in (0, 0, FILES), (1, 0, 0), (2, 1, FILES), (3, 1, 0):
        server.version, server.sent = version, []
        query = f"?X-Amz-Signature=hunter{signature}"
        server.check(server.files(rl.FileCache(tmp_path, 1 << 30), query=query))
        assert len(server.sent) == fetched
    assert not any(b"hunter" in path.read_bytes() for path in entries(tmp_path))


@pytest.mark.parametrize("query", ["sku=", "st=", "token=", "sig=", "X-Amz-Signature=1&skip="])
def test_objects_that_only_their_query_tells_apart_stay_apart(tmp_path, query):
    with http_files(str.encode) as url:
        paths = [f"/0.jpg?{query}{n}" for n in range(2)]
        cache = rl.FileCache(tmp_path, 1 << 20)
        source = rl.ListFile({"path": [url + path for path in paths]}, cache=cache)
        assert [source[n]["image"].decode() for n in range(2)] == paths


def test_a_cache_that_is_being_filled_is_not_asked_for(server, tmp_path):
    server.wait_s = 0.1
    source = server.files(rl.FileCache(tmp_path, 1 << 20))
    with rl.Loader(source, batch_size=10, num_workers=0) as loader:
        list(loader)
        assert "cache=" not in loader.stats().verdict.text


def test_ranks_that_read_at_the_same_time_fetch_each_file_once(server, tmp_path):
    server.wait_s = 0.01
    sources = [server.files(rl.FileCache(tmp_path, 1 << 30)) for _ in range(3)]
    ranks = [FORK.Process(target=server.check, args=[source]) for source in sources]
    for step in ("start", "join"):
        for rank in ranks:
            getattr(rank, step)()
    assert [rank.exitcode for rank in ranks] == [0] * 3 and len(server.sent) == FILES


def test_a_small_cache_serves_its_share_of_each_epoch_and_gives_way_to_a_later_run(
    server, tmp_path
):
    limit = FILES * NBYTES // 2
    for prefix in ("first", "second"):
        source = server.files(rl.FileCache(tmp_path, limit), prefix)
        with rl.Loader(source, batch_size=10, shuffle=True, num_workers=0) as loader:
            list(loader)
            server.sent = []
            list(loader)
            assert "Raise its max_bytes" in loader.stats().warnings[0]
        assert 0.9 * limit < bytes_in(tmp_path) <= limit and len(server.sent) == FILES // 2 + 1


def test_writers_may_be_killed_at_any_moment(server, tmp_path):
    limit, rng = 30 * NBYTES, random.Random(0)

    def write(number, started):
        for round in itertools.count():
            source = server.files(rl.FileCache(tmp_path, limit), f"{(number + round) % 3}")
            for index in range(FILES):
                source[index]
                started.set()

    for number in range(8):
        writer = FORK.Process(target=write, args=[number, started := FORK.Event()])
        writer.start()
        started.wait()
        time.sleep(rng.uniform(0, 0.05))
        writer.kill()
        writer.join()
        assert bytes_in(tmp_path) <= limit
    for prefix in "012":
        server.check(server.files(rl.FileCache(tmp_path, limit), prefix))
    assert limit // 2 < bytes_in(tmp_path) <= limit


def test_whatever_a_writer_or_a_cleaner_leaves_is_fetched_again(server, tmp_path):
    server.check(source := server.files(rl.FileCache(tmp_path, 1 << 30)))
    spoilers = [
        lambda stored: b"",
        lambda stored: stored[:10],
        lambda stored: stored[:-1],
        lambda stored: bytes(len(stored)),
        lambda stored: stored[:-100] + bytes(100),
    ]
    for path, spoil in zip(entries(tmp_path), spoilers, strict=False):
        path.write_bytes(spoil(path.read_bytes()))
    (tmp_path / "remote-1/used").write_bytes(b"x")
    for fetched in (len(spoilers), 0, FILES):
        if fetched == FILES:
            shutil.rmtree(tmp_path / "remote-1")
        server.sent = []
        server.check(source)
        assert len(server.sent) == fetched


def test_a_full_disk_costs_only_speed(server, tmp_path):
    def read_on_a_full_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (NBYTES // 2, NBYTES // 2))
        server.check(source)

    source = server.files(rl.FileCache(tmp_path, 1 << 30))
    (reader := FORK.Process(target=read_on_a_full_disk)).start()
    reader.join()
    assert reader.exitcode == 0 and bytes_in(tmp_path) == 0
    server.check(source)
    server.sent = []
    server.check(source)
    assert not server.sent


def test_the_format_of_version_1_is_read(tmp_path):
    """The server's object has the stored version, and other bytes, which must not be fetched."""
    import fsspec

    class Frozen(fsspec.AbstractFileSystem):
        protocol = "frozen"

        def info(self, path):
            return {"type": "file", "size": 6, "ETag": "v1"}

        def cat_file(self, path, start=None, end=None):
            return b"server"[start:end]

    fsspec.register_implementation("frozen", Frozen, clobber=True)
    shutil.copytree(Path(__file__).parents[1] / "fixtures/file-cache-v1", tmp_path / "cache")
    cache = rl.FileCache(tmp_path / "cache", 1 << 20)
    source = rl.ListFile({"path": ["frozen://a/0.jpg", "frozen://a/1.jpg"]}, cache=cache)
    assert [source[0], source[1]] == [{"image": b"cached"}, {"image": b"server"}]


def test_wrong_arguments_are_named(tmp_path):
    with pytest.raises(TypeError, match=r"cache= takes ringload\.FileCache"):
        rl.ImageFolder(tmp_path, cache=str(tmp_path))
    with pytest.raises(ValueError, match="max_bytes"):
        rl.FileCache(tmp_path, 0)
