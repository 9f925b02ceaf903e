"""Folders, lists and shards at URLs, on servers that fail as the real services do."""

import collections
import itertools
import json
import pickle
import threading
import time
import traceback
import zipfile

import pytest
from records import tar
from servers import ftp_folder, http_files, http_folder, s3_options
from support import same, wait_until

import ringload as rl
from ringload.sources.io import _retries

fsspec = pytest.importorskip("fsspec")
pytest.importorskip("aiohttp")


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(_retries, "_PAUSES_S", (0.01,) * 5)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


def epoch(source, **options):
    with rl.Loader(source, batch_size=5, **{"shuffle": True, "seed": 0, **options}) as loader:
        return list(loader)


def failing(name, *answers):
    """The requests for a file get these answers, and then the file."""
    answers = itertools.chain(answers, itertools.repeat(None))
    return lambda request: next(answers) if name in request.path else None


@pytest.mark.parametrize("serve", [http_folder, ftp_folder])
def test_a_folder_at_a_url_is_the_local_one(tmp_path, serve):
    names = "cat/1.jpg", "cat/a b+c%41.jpg", "cat/deep/é&#.png", "dog [2]/2.JPG", "dog [2]/.x.jpg"
    for name in names:
        (path := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    local = rl.ImageFolder(tmp_path / "data")
    with serve(tmp_path) as url:
        remote = rl.ImageFolder(f"{url}/data")
        assert remote.classes == local.classes == ["cat", "dog [2]"]
        assert same(epoch(pickle.loads(pickle.dumps(remote))), epoch(local))
        assert remote[-1] == local[-1]


def test_a_run_moves_between_a_local_copy_and_a_url(folder):
    with http_folder(folder) as url:
        options = {"batch_size": 5, "shuffle": True, "seed": 0}
        with rl.Loader(rl.ImageFolder(folder), **options) as first:
            next(iter(first))
            with rl.Loader(rl.ImageFolder(url), **options) as second:
                second.load_state_dict(first.state_dict())
                assert same(list(second), epoch(rl.ImageFolder(folder))[1:])


def test_folders_are_listed_and_files_are_read_side_by_side(tmp_path):
    for number in range(64):
        (tmp_path / f"{number % 8}").mkdir(exist_ok=True)
        (tmp_path / f"{number % 8}/{number}.jpg").write_text("x")
    under_way, most = set(), collections.Counter()

    def slowly(request):
        under_way.add(request)
        most[".jpg" in request.path] = max(most[".jpg" in request.path], len(under_way))
        time.sleep(0.05)
        under_way.remove(request)

    with http_folder(tmp_path, slowly) as url:
        assert len(epoch(rl.ImageFolder(url), num_workers=1)) == 13
    assert most[False] > 2 and most[True] > 4


def test_a_list_its_root_and_its_cells_may_each_be_urls(folder, tmp_path):
    (tmp_path / "images").symlink_to(folder)
    names = sorted(f"images/{path.relative_to(folder)}" for path in folder.rglob("*.jpg"))
    (listing := tmp_path / "list.csv").write_text("".join(f"{name},1\n" for name in names))
    expected = epoch(rl.ListFile(listing))
    with http_folder(tmp_path) as url:
        (tmp_path / "urls.csv").write_text("".join(f"{url}/{name}?v=1,1\n" for name in names))
        for arguments in [
            [f"{url}/list.csv"],
            [listing, url],
            [f"{url}/list.csv", tmp_path],
            [tmp_path / "urls.csv"],
        ]:
            assert same(epoch(rl.ListFile(*arguments)), expected)


def test_a_total_below_a_list_of_urls_is_no_sample(tmp_path):
    (tmp_path / "list.csv").write_text("s3://bucket/0,1\ns3://bucket/1,2\nTotal,3\n")
    with pytest.raises(rl.FormatError, match=r"line 3 .*'Total' is neither a URL"):
        rl.ListFile(tmp_path / "list.csv")


def test_a_lists_credentials_go_to_no_other_host_that_it_names():
    heard = {}

    def listening(name):
        return lambda request: heard.update({name: request.headers["Authorization"]})

    with (
        http_files(lambda _: b"image", listening("other")) as other,
        http_files(lambda _: f"{other}/0.jpg 1\n".encode(), listening("own")) as own,
    ):
        options = {"headers": {"Authorization": "Bearer abcdefg"}}
        assert rl.ListFile(f"{own}/list.txt", storage_options=options)[0]["image"] == b"image"
    assert heard == {"own": "Bearer abcdefg", "other": None}


@pytest.mark.parametrize("status", [408, 429, 500, 502, 503, 504, 522])
def test_throttling_and_outages_are_retried(folder, status):
    with (
        http_folder(folder, failing("07.jpg", status, status)) as url,
        rl.Loader(rl.ImageFolder(url), batch_size=24, num_workers=0) as loader,
    ):
        assert next(iter(loader))["image"][10] == (folder / "b/07.jpg").read_bytes()
        assert loader.stats().remote["retries"] == 2


def test_the_pause_that_a_server_asks_for_is_kept_and_others_vary(monkeypatch):
    pauses = []
    monkeypatch.setattr(_retries.time, "sleep", pauses.append)
    with http_files(lambda _: b"x", failing("0", (429, {"Retry-After": 7}), 503, 503)) as url:
        assert rl.ListFile({"path": [f"{url}/0.jpg"]})[0] == {"image": b"x"}
    assert 7 < pauses[0] < 8 and 0 < pauses[1] != pauses[2] <= 0.01


def test_a_missing_object_is_a_bad_sample(folder):
    with http_folder(folder, lambda request: "07.jpg" in request.path and 404) as url:
        with pytest.raises(rl.SampleError, match=r"Sample 10 \(http\S*/b/07\.jpg\).*404"):
            epoch(rl.ImageFolder(url))
        assert len(epoch(rl.ImageFolder(url), on_error="replace")) == 5


@pytest.mark.parametrize(
    ("status", "remedy", "requests"),
    [(401, "credentials", 1), (403, "credentials", 1), (503, "the network", 6)],
)
def test_a_refusal_or_a_lasting_outage_is_never_hidden(folder, status, remedy, requests):
    asked = []

    def fault(request):
        return "07.jpg" in request.path and (asked.append(1) or status)

    with http_folder(folder, fault) as url, pytest.raises(rl.SampleError, match=remedy):
        epoch(rl.ImageFolder(url), on_error="replace", num_workers=0)
    assert len(asked) == requests


def samples(count, nbytes=100_000, first=0):
    return tar((f"{n}.bin", bytes([n % 256]) * nbytes) for n in range(first, first + count))


@pytest.mark.parametrize(
    "later", [samples(40, first=1), samples(1), None], ids=["new", "cut", "gone"]
)
def test_a_shard_that_changes_in_mid_read_is_an_error(later):
    content, offsets = samples(40), threading.local()

    def note(request):
        offsets.is_first = "=0-" in (request.headers["Range"] or "=0-")

    with (
        http_files(lambda _: content if offsets.is_first else later, note) as url,
        pytest.raises(rl.RingloadError, match=r"0\.tar has changed while it was being read"),
    ):
        epoch(rl.TarShards(f"{url}/0.tar", skip_damaged=True))


@pytest.mark.parametrize(("shards", "count"), [(1, 200), (30, 3)])
def test_an_epoch_fetches_each_byte_once_and_side_by_side(shards, count):
    content, ranges, under_way, most = samples(count), [], set(), [0]

    def slowly(request):
        ranges.extend([(request.path, request.headers["Range"])] * (request.command == "GET"))
        under_way.add(request)
        most[0] = max(most[0], len(under_way))
        time.sleep(0.05)
        under_way.remove(request)

    with http_files(lambda _: content, slowly) as url:
        source = rl.TarShards([f"{url}/{n}.tar" for n in range(shards)])
        ranges.clear()
        with rl.Loader(source, [len], batch_size=10, num_workers=2) as loader:
            assert sum(map(len, loader)) == shards * count
            time.sleep(0.2)  # A second epoch would have been asked for by now.
            wait_until(lambda: loader.stats().remote["fetched_bytes"] == shards * len(content))
    assert len(ranges) == len(set(ranges)) and most[0] > 4


def everything_shown(source, log):
    """The reports and the state of a run in which one file is missing, and its error."""
    with rl.Loader(source, batch_size=4, on_error="replace") as loader:
        list(loader)
        stats = loader.stats()
        shown = [str(stats), stats._repr_html_(), json.dumps(stats.to_dict()), repr(source.paths)]
        shown += [repr(loader.state_dict()), repr(loader.errors), log.text]
    with pytest.raises(rl.SampleError) as error:
        epoch(source)
    return "\n".join([*shown, *traceback.format_exception(error.value), error.value.path])


@pytest.mark.parametrize("kind", ["folder", "cells"])
def test_no_credential_or_signature_is_ever_shown(folder, caplog, kind):
    secret = "hunter2hunter2"

    def fault(request):
        return 403 if secret not in request.path else "07.jpg" in request.path and 404

    with http_folder(folder, fault) as url:
        url, query = url.replace("//", f"//me:{secret}@"), f"?X-Amz-Signature={secret}"
        cells = [f"{url}/{path.relative_to(folder)}{query}" for path in folder.rglob("*.jpg")]
        source = rl.ImageFolder(url + query) if kind == "folder" else rl.ListFile({"path": cells})
        shown = everything_shown(source, caplog)
        with pytest.raises(rl.RingloadError, match="credentials") as refused:
            rl.ImageFolder(f"{url}?sig=expired{secret[:-1]}")
    shown += "".join(traceback.format_exception(refused.value)[-1:])
    assert "07.jpg" in shown and "hunter2" not in shown


@pytest.mark.parametrize("url", ["http://{}/it's.jpg?sig=hunter2", "http://me:hunter/2@{}/0.jpg"])
def test_odd_urls_are_shown_without_their_secrets_too(url):
    with http_files(lambda _: None) as server, pytest.raises(rl.SampleError) as error:
        epoch(rl.ListFile({"path": [url.format(server.removeprefix("http://"))]}))
    assert ".jpg" in str(error.value)
    assert "hunter" not in "".join(traceback.format_exception(error.value))


def test_a_state_outlives_the_signatures_of_its_urls(folder):
    def loader(signature):
        cells = [f"{url}/a/{n:02}.jpg?v=1&X-Amz-Signature={signature}" for n in range(0, 24, 3)]
        return rl.Loader(rl.ListFile({"path": cells}), batch_size=2, num_workers=0)

    with http_folder(folder) as url, loader("old") as first, loader("new") as second:
        next(iter(first))
        second.load_state_dict(first.state_dict())
        assert len(list(second)) == 3


def test_a_zip_at_a_url_is_read_by_ranges(folder, tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for path in folder.rglob("*.jpg"):
            archive.write(path, f"train/{path.relative_to(folder)}")
    (tmp_path / "data.tar").write_bytes(samples(1))
    with http_folder(tmp_path) as url:
        source = rl.ImageFolder(f"{url}/data.zip/train")
        assert same(epoch(source), epoch(rl.ImageFolder(folder)))
        with zipfile.ZipFile(tmp_path / "data.zip", "a") as archive:
            archive.writestr("train/a/new.jpg", "new")
        with pytest.raises(rl.SampleError, match=r"data\.zip has changed"):
            epoch(source, on_error="replace")
        with pytest.raises(rl.FormatError, match="a tar has no index"):
            rl.ImageFolder(f"{url}/data.tar")
    with (
        http_folder(tmp_path, lambda request: request.headers.__delitem__("Range")) as url,
        pytest.raises(rl.FormatError, match=r"data\.zip: its server does not send parts.*Download"),
    ):
        rl.ImageFolder(f"{url}/data.zip")


def test_a_lists_detours_are_no_part_of_an_objects_name():
    fsspec.filesystem("memory").pipe("/detours/cat/0.jpg", b"cat")
    names = ["./0.jpg", "../cat//0.jpg"]
    source = rl.ListFile({"path": names}, "memory://detours/cat")
    assert [source[0], source[1]] == [{"image": b"cat"}] * 2


@pytest.mark.frameworks
def test_a_folder_and_a_list_on_s3(folder):
    with s3_options() as options:
        s3 = fsspec.filesystem("s3", **options)
        s3.mkdir("bucket")
        s3.put(str(folder), "bucket/train", recursive=True)
        s3.pipe({"bucket/list.txt": b"train/b/07.jpg 4\n", "bucket/train/a/": b""})
        source = rl.ImageFolder("s3://bucket/train", storage_options=options)
        assert same(epoch(source), epoch(rl.ImageFolder(folder)))
        assert rl.ListFile("s3://bucket/list.txt", storage_options=options)[0]["label"] == 4
        s3.rm("bucket/train/b/07.jpg")
        with pytest.raises(rl.SampleError, match=r"s3://bucket/train/b/07\.jpg.*Check the address"):
            epoch(source)
        with pytest.raises(rl.RingloadError, match=r"s3://elsewhere/train.*Check the address"):
            rl.ImageFolder("s3://elsewhere/train", storage_options=options)


S3_ERRORS = [
    (503, "SlowDown", None),
    (500, "InternalError", None),
    (400, "RequestTimeout", None),
    (404, "NoSuchKey", "bad sample"),
    (403, "InvalidAccessKeyId", "credentials"),
    (400, "ExpiredToken", "credentials"),
    (404, "NoSuchBucket", "storage_options"),
]
GCS_ERRORS = [
    (429, "rateLimitExceeded", None),
    (503, "backendError", None),
    (404, "notFound", "bad sample"),
    (401, "authError", "credentials"),
    (403, "forbidden", "credentials"),
]


def check_outcome(source, outcome):
    if outcome is None:
        assert epoch(source, num_workers=0)[0]["image"] == [b"content"] * 2
    elif outcome == "bad sample":
        assert epoch(source, num_workers=0, on_error="skip")[0]["image"] == [b"content"]
    else:
        with pytest.raises(rl.SampleError, match=rf"(?s)bucket/0\.jpg.*{outcome}") as error:
            epoch(source, num_workers=0, on_error="replace")
        assert "hunter2" not in "".join(traceback.format_exception(error.value))


def answering(outcome, status, body):
    answer = status, {}, body.encode()
    return failing("0.jpg", *[answer] * (99 if outcome else 2))


@pytest.mark.frameworks
@pytest.mark.parametrize(("status", "code", "outcome"), S3_ERRORS)
def test_the_errors_that_s3_documents(status, code, outcome):
    body = f"<Error><Code>{code}</Code><Message>About hunter2</Message></Error>"
    with http_files(lambda _: b"content", answering(outcome, status, body)) as url:
        options = {"endpoint_url": url, "key": "hunter2", "secret": "test"}
        options["config_kwargs"] = {"retries": {"max_attempts": 0}}
        names = {"path": ["0.jpg", "1.jpg"]}
        check_outcome(rl.ListFile(names, "s3://bucket", storage_options=options), outcome)


@pytest.mark.frameworks
@pytest.mark.parametrize(("status", "reason", "outcome"), GCS_ERRORS)
def test_the_errors_that_google_cloud_storage_documents(status, reason, outcome, monkeypatch):
    def content_of(path):
        name = path.partition("?")[0].rpartition("/")[2]
        if name == "o":
            return b'{"kind": "storage#objects"}'
        info = {"bucket": "bucket", "name": name, "size": "7", "generation": "1"}
        return b"content" if "alt=media" in path else json.dumps(info).encode()

    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # That would ask Google.
    monkeypatch.setattr("gcsfs.retry.is_retriable", lambda error: False)
    monkeypatch.setattr("gcsfs.retry.logger.disabled", True)  # Its records would keep the loader.
    body = json.dumps({"error": {"code": status, "message": reason}})
    with http_files(content_of, answering(outcome, status, body)) as url:
        options = {"endpoint_url": url, "token": "anon", "project": "test"}
        names = {"path": ["0.jpg", "1.jpg"]}
        check_outcome(rl.ListFile(names, "gs://bucket", storage_options=options), outcome)
