"""When memory or disk space runs out, a loader raises. It never gives other or fewer samples."""

import gzip

import pytest
from records import framed, tar
from support import output_of, preloaded, script

import ringload as rl
from ringload._native.image import CAN_INDEX


@pytest.fixture(scope="module")
def scarcity(tmp_path_factory):
    return preloaded("scarcity", tmp_path_factory.mktemp("scarcity"))


FAIL_EACH_REQUEST = """
    import ctypes, itertools, sys, warnings
    from pathlib import Path
    import numpy as np
    import ringload as rl
    from ringload import ops
    from records import framed, tar
    from support import encoded, jpeg, photo, same

    job, workers, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
    rng, options, steps = np.random.default_rng(0), {"batch_size": 4}, []
    chunks = [rng.bytes(size) for size in [30, 2000, 150_000, 9, 70_000, 300_000, 1, 40_000]]
    if job == "records":
        (folder / "a").write_bytes(framed([b"%099d" % n for n in range(1500)] + chunks[:3]))
        source, options = rl.TFRecords(folder / "a", raw=True), {"batch_size": 500}
    elif job == "tar":
        (folder / "a").write_bytes(tar([(f"{n}.bin", chunk) for n, chunk in enumerate(chunks)]))
        source = rl.TarShards(folder / "a")
    elif job == "iterable":
        source = lambda: iter(chunks)
    elif job == "ragged":
        source = [{"a": np.frombuffer(chunk, "u1"), "b": chunk} for chunk in chunks]
        options |= {"pad_value": 0, "sampler": range(8)}
    elif job == "cache":
        source, steps = chunks, [ops.Cache(1 << 30)]
    else:
        pixels = photo(160, 120)
        source = [
            jpeg(pixels, quality=95),
            jpeg(pixels, quality=95)[:-2],
            jpeg(pixels, progressive=True),
            encoded(pixels, "PNG"),
            encoded(pixels[..., 0].astype("u2"), "PNG"),
        ]
        options, steps = {}, [ops.Decode(None), ops.Resize((60, 200)), ops.Resize((90, 50))]
        steps += [ops.Resize(20, "nearest"), lambda image: image.astype("u1"), ops.GaussianBlur(3)]

    def epochs(found):
        with rl.Loader(source, steps, num_workers=workers, on_error="skip", **options) as loader:
            for _ in range(2):
                for batch in loader:
                    found.append(batch)

    warnings.simplefilter("error")  # Such as that a worker has died.
    epochs(expected := [])
    shim, failures = ctypes.CDLL(None), 0
    for lasting in (False, True):
        for number in itertools.count(1):
            shim.fail_request(job != "images", ctypes.c_long(number), lasting)
            try:
                epochs(found := [])
                assert len(found) == len(expected), number
            except (MemoryError, rl.RingloadError) as error:
                assert "memory" in str(error).lower() and "damaged" not in str(error), error
                failures += 1
            reached = shim.has_failed()
            shim.fail_request(0, 0, 0)
            assert same(found, expected[: len(found)]), number
            if not reached:
                break
    print(failures)
"""


@pytest.mark.parametrize(
    ("job", "workers"),
    [
        *((job, 0) for job in ("records", "tar", "iterable", "ragged", "cache", "images")),
        ("records", 2),
        ("ragged", 2),
    ],
)
@pytest.mark.slow
def test_each_request_for_memory_may_fail(tmp_path, scarcity, job, workers):
    failures = output_of(tmp_path, FAIL_EACH_REQUEST, job, workers, tmp_path, LD_PRELOAD=scarcity)
    assert int(failures) >= 10


def test_a_file_size_limit_gives_an_error_whose_remedy_works(tmp_path):
    (tmp_path / "a").write_bytes(framed(b"%099d" % number for number in range(3000)))
    code = """
        import resource, sys, ringload as rl
        for limit in (10 << 30, resource.RLIM_INFINITY):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            found = []
            try:
                for batch in rl.Loader(rl.TFRecords(sys.argv[1], raw=True), batch_size=10):
                    found += map(int, batch)
            except rl.RingloadError as error:
                print("ulimit -f" in str(error))
            print(found == list(range(len(found))), len(found) == 3000)
    """
    assert output_of(tmp_path, code, tmp_path / "a").split() == [
        *("True", "True", "False"),
        *("True", "True"),
    ]


def raise_wrapped(sample):
    try:
        raise MemoryError
    except MemoryError:
        raise ValueError("Cannot read the sample.") from None


def test_a_shortage_that_user_code_wraps_is_no_bad_sample():
    loader = rl.Loader([1, 2], [raise_wrapped], on_error="skip", num_workers=0)
    with loader, pytest.raises(rl.SampleError, match=r"^Sample 0 .* MiB are available"):
        list(loader)
    assert not loader.errors


def test_a_shortage_while_inflating_is_not_called_damage(tmp_path, monkeypatch):
    (tmp_path / "a.tgz").write_bytes(gzip.compress(tar([("0.bin", b"x")])))
    source = rl.TarShards(tmp_path)

    class Short:
        eof = needs_input = False

        def decompress(self, *arguments):
            raise MemoryError

    monkeypatch.setattr("isal.igzip_lib.IgzipDecompressor", lambda flag: Short())
    with pytest.raises(MemoryError):
        list(source)


@pytest.mark.skipif(not CAN_INDEX, reason="needs the JPEG index")
def test_the_index_command_fails_on_a_full_disk_and_goes_on_once_there_is_room(
    folder, tmp_path, scarcity
):
    code = """
        import ctypes, runpy, sys
        ctypes.CDLL(None).fail_request(2, ctypes.c_long(int(sys.argv.pop())), True)
        runpy.run_module("ringload", run_name="__main__")
    """
    arguments = "index", folder, "--folder", tmp_path / "index", "--workers=1"
    with script(tmp_path, code, *arguments, 5, LD_PRELOAD=scarcity) as process:
        out, errors = process.communicate(timeout=100)
    assert (process.returncode, out) == (1, "") and "Its disk is full" in errors
    assert "24 images read" in output_of(tmp_path, code, *arguments, 0, LD_PRELOAD=scarcity)
    steps = [rl.ops.Decode(index=tmp_path / "index"), rl.ops.CenterCrop(4)]
    with rl.Loader(rl.ImageFolder(folder), steps, num_workers=0) as loader:
        list(loader)
        assert loader.stats().index["hits"] > 5 and not loader.stats().index["built"]
