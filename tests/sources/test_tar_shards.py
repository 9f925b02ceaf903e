"""Tar shards against the webdataset package, and shards at URLs."""

import bz2
import gzip
import hashlib
import http.server
import io
import itertools
import lzma
import pickle
import random
import re
import subprocess
import sys
import tarfile
import threading

import numpy as np
import pytest
import webdataset
from records import framed, tar
from support import jpeg, output_of, photo, pillow

import ringload as rl
from ringload import ops


def theirs(path):
    for sample in webdataset.WebDataset(str(path), shardshuffle=False):
        del sample["__url__"]
        sample.pop("__local_path__", None)
        decoded = {name: int(value) for name, value in sample.items() if name.endswith("cls")}
        yield sample | decoded


def ours(*arguments):
    return list(
        itertools.chain(*rl.Loader(rl.TarShards(*arguments), batch_size=7, collate_fn=list))
    )


@pytest.mark.parametrize("name", ["sample.tgz", "mpdata.tar"])
def test_public_shards_give_webdatasets_samples(data, name):
    expected = list(theirs(data / "wds" / name))
    for sample in expected:
        sample.update({k: v.decode() for k, v in sample.items() if k.endswith("txt")})
    assert ours(data / "wds" / name) == expected and len(expected) >= 90


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_names_group_as_in_webdataset(tmp_path, format, pack):
    long = "ü" * 90 + "/v1.2/" + "n" * 120
    members = [
        ("a/b.seg.PNG", b"1" * 512),
        ("a/b.cls", b"3\n"),
        ("README", b"no dot"),
        ("a/b.link", None),
        ("__meta__/x.y", b"skipped"),
        ("a/b.empty", b""),
        (f"{long}.bin", bytes(range(256)) * 9000),
        ("a/b.pkl", pickle.dumps("never loaded")),
    ]
    (tmp_path / "x.tar").write_bytes(pack(tar(members, format)))
    assert ours(tmp_path) == list(theirs(tmp_path / "x.tar")) and len(ours(tmp_path)) == 3


def test_members_are_decoded_renamed_and_flow_into_ops(tmp_path):
    array, content = io.BytesIO(), jpeg(photo(9, 8))
    np.save(array, np.arange(3))
    members = {"json": b'{"k": 2}', "npy": array.getvalue(), "txt": "é".encode(), "jpeg": content}
    junk = [("d/._0.jpeg", b"macOS")]
    (tmp_path / "x.tar").write_bytes(
        tar([p for k, v in members.items() for p in [(f"d/0.{k}", v), *junk]])
    )
    fields = {"image": "jpg;jpeg", "j": "json", "n": "npy", "t": "txt"}
    (batch,) = rl.Loader(rl.TarShards(tmp_path, fields), [ops.Decode()])
    assert np.array_equal(batch["image"][0], pillow(content)) and batch["n"].tolist() == [[0, 1, 2]]
    assert (batch["__key__"], batch["t"], batch["j"]["k"].tolist()) == (["d/0"], ["é"], [2])


def test_npy_members_are_never_unpickled(tmp_path):
    array = io.BytesIO()
    np.save(array, np.array([{}]), allow_pickle=True)
    (tmp_path / "x.tar").write_bytes(tar([("0.npy", array.getvalue())]))
    with pytest.raises(rl.SampleError, match=r"x\.tar.*Cannot decode 0\.npy"):
        ours(tmp_path)


def test_a_long_name_ends_at_its_first_nul(tmp_path):
    (tmp_path / "x.tar").write_bytes(tar([("0.bin\0" + "x" * 100, b"a")], tarfile.GNU_FORMAT))
    assert ours(tmp_path) == [{"__key__": "0", "bin": b"a"}]


def with_pax_size(size):
    info = tarfile.TarInfo("0.bin")
    info.pax_headers = {"size": size}
    return info.tobuf() + bytes(2048)


WHOLE = tar([(f"{number}.bin", bytes(1000)) for number in range(5)])


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (WHOLE[: 3 * 1536 + 700], r"cut off inside 3\.bin"),
        (WHOLE[: 3 * 1536], "cut off"),
        (gzip.compress(WHOLE)[:-4], "cut off"),
        (WHOLE[:1536] + b"x" + WHOLE[1537:], "header is invalid"),
        (tar([("0.a", b""), ("0.A", b"")]), "twice"),
        (tar([("0.__key__", b"other")]), "replace the sample's key"),
        (b"", "cut off"),
        (with_pax_size("0").replace(b"size=0", b"path.0"), "extended header is invalid"),
        (with_pax_size("5x"), "extended header is invalid"),
        (with_pax_size("0" * 30 + "5"), "extended header is invalid"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_archives_are_named(tmp_path, content, reason):
    (tmp_path / "x.tar").write_bytes(content)
    with pytest.raises(rl.FormatError, match=rf"record \d of .*x\.tar: .*{reason}"):
        ours(tmp_path)


RECORDS = [np.random.default_rng(seed).bytes(60_000) for seed in range(40)]
FETCH = """
    import hashlib, json, sys, ringload as rl
    source = rl.TFRecords(sys.argv[1], raw=True, storage_options=json.loads(sys.argv[2]))
    records = sum(rl.Loader(source, batch_size=9, num_workers=2), [])
    print(len(records), source.count(), hashlib.md5(b"".join(sorted(records))).hexdigest())
"""


def fetched(copies):
    digest = hashlib.md5(b"".join(sorted(RECORDS * copies))).hexdigest()
    return f"{40 * copies} {40 * copies} {digest}\n"


@pytest.mark.parametrize("ranges", [True, False])
def test_http_resumes_after_dropped_connections(tmp_path, ranges):
    content, starts = gzip.compress(framed(RECORDS)), []
    dropped = set()

    class Flaky(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if "missing" not in self.path else 404)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            if "missing" in self.path:
                return self.send_error(404)
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            body = content[first : last + 1] if ranges else content
            starts.append(first)
            is_dropped = (self.path, first) not in dropped
            dropped.add((self.path, first))
            self.send_response(206 if ranges else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:100] if is_dropped else body)

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Flaky) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            assert output_of(tmp_path, FETCH, f"{url}/{{a,b}}.gz?key=1", "{}") == fetched(2)
            with pytest.raises(AssertionError, match=r"Cannot read http://127\S*/missing \("):
                output_of(tmp_path, FETCH, f"{url}/missing?key=secret", "{}")
        finally:
            server.shutdown()
    assert not ranges or starts.count(1536 << 10) > 4


@pytest.mark.frameworks
def test_a_folder_on_s3_with_dropped_connections(tmp_path):
    import boto3

    code = """
import itertools, os
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server
s3, reads = create_backend_app("s3"), itertools.count(1)
def flaky(request, respond):
    body = b"".join(s3(request, respond))
    drops = "HTTP_RANGE" in request and next(reads) % 4 == 0
    yield body[:100] if drops else body
    if drops:
        os.write(1, b"dropped\\n")
        request["werkzeug.socket"].shutdown(2)
server = make_server("127.0.0.1", 0, flaky, threaded=True)
print(server.port, flush=True)
server.serve_forever()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", code], text=True, **pipes) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}"
            keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
            client = boto3.client("s3", "us-east-1", endpoint_url=url, **keys)
            client.create_bucket(Bucket="bucket")
            for name in ("part-0", "part-1", "part-2", "_SUCCESS"):
                client.put_object(Bucket="bucket", Key=f"out/{name}", Body=framed(RECORDS))
            options = f'{{"endpoint_url": "{url}", "key": "test", "secret": "test"}}'
            printed = output_of(
                tmp_path, FETCH, "s3://bucket/out", options, AWS_EC2_METADATA_DISABLED="true"
            )
            assert printed == fetched(3)
        finally:
            server.kill()
        assert "dropped" in server.stdout.read()


def test_a_subclass_decides_what_is_iterated(tmp_path):
    class Even(rl.TarShards):
        def __iter__(self):
            return (sample["cls"] for sample in super().__iter__() if sample["cls"] % 2 == 0)

    (tmp_path / "x.tar").write_bytes(tar([(f"{n}.cls", b"%d" % n) for n in range(5)]))
    assert next(iter(rl.Loader(Even(tmp_path), batch_size=9))).tolist() == [0, 2, 4]


def test_plain_and_compressed_archives_shuffle_alike(tmp_path):
    """Only a plain file is read by the short cut. The order depends on every record's size."""
    rng = random.Random(0)
    for number in range(12):
        path = tmp_path / f"{number}.tar"
        style = rng.choice([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
        with tarfile.open(path, "w", format=style) as archive:
            for sample in range(150):
                key = rng.choice(["", "", "", "é/", "a.b/" * 40]) + str(sample)
                names = [f"{key}.bin", f"{key}.x.RAW", f"._{sample}", f"{key}.link"]
                for name in names[: rng.choice([1, 2, 2, 2, 2, 3, 4])]:
                    content = rng.randbytes(rng.choice([0, 1, 512, 3000, 20_000, 70_000]))
                    member = tarfile.TarInfo(name)
                    member.size, member.mtime = len(content), rng.choice([0, 0.5])
                    if name.endswith("link"):
                        member.type, member.linkname, member.size = tarfile.LNKTYPE, names[0], 0
                    archive.addfile(member, io.BytesIO(content))
        packed = path.with_suffix(".tgz")
        packed.write_bytes(gzip.compress(path.read_bytes(), 0))
        options = {"shuffle": True, "shuffle_bytes": 1 << 20, "collate_fn": list, "num_workers": 0}
        with rl.Loader(rl.TarShards(path), **options) as plain:
            batches = [*plain]
        with rl.Loader(rl.TarShards(packed), **options) as compressed:
            assert batches == [*compressed] and len(batches) == 150
