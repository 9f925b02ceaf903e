"""With the index, in memory or on disk, every pixel is that of libjpeg-turbo, as Pillow runs it."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import all_workers, jpeg, photo, pillow, same

import ringload as rl
from ringload import ops
from ringload._native.image import CAN_INDEX

pytestmark = pytest.mark.skipif(not CAN_INDEX, reason="needs AVX2 and libjpeg-turbo")

# 20 crops of each. RINGLOAD_JPEGS=5000 makes that 100,000.
JPEGS = int(os.environ.get("RINGLOAD_JPEGS", 200))
RARE_SAMPLINGS = ["1x2", "4x1", "4x2", "1x4", "3x1", "2x2,2x1,1x2", "1x1,2x2,2x2"]


def random_jpeg(rng):
    pixels = photo(rng.randint(16, 400), rng.randint(1, 300), rng.randrange(99))
    if rng.random() < 0.2:
        pixels = np.random.default_rng(0).integers(2, size=pixels.shape, dtype=np.uint8) * 255
    options = {"quality": rng.randint(1, 100), "optimize": rng.random() < 0.5}
    if rng.random() < 0.1 and shutil.which("cjpeg"):
        header = b"P6 %d %d 255 " % pixels.shape[1::-1]
        command = [
            "cjpeg",
            "-quality",
            str(options["quality"]),
            "-sample",
            rng.choice(RARE_SAMPLINGS),
        ]
        return subprocess.run(command, input=header + pixels.tobytes(), capture_output=True).stdout
    if rng.random() < 0.3:
        options[rng.choice(["restart_marker_blocks", "restart_marker_rows"])] = rng.randint(1, 9)
    options["comment"] = b"-" * 5000  # Small files get no index.
    if rng.random() < 0.15:
        return jpeg(Image.fromarray(pixels).convert("L"), **options)
    try:
        return jpeg(pixels, subsampling=rng.randrange(3), **options)
    except OSError:  # Pillow's buffer is too small to optimise noise.
        return jpeg(pixels)


def crops_match(files, mode, epochs, size, **options):
    """Crops the reference with the same draws, as another field. Returns the index's counts."""
    flip = slice(None, None, -1 if mode == "BGR" else 1)
    references = [pillow(file, "L") if mode == "L" else pillow(file)[..., flip] for file in files]
    source = [{"image": file, "pillow": r} for file, r in zip(files, references, strict=True)]
    crop = ops.RandomCrop(size, pad_if_needed=True, key=("image", "pillow"))
    with rl.Loader(source, [ops.Decode(mode, **options), crop], num_workers=0) as loader:
        for _ in range(epochs):
            for batch in loader:
                assert np.array_equal(batch["image"], batch["pillow"]), loader.indices
        return loader.stats().to_dict()["index"]


@pytest.mark.timeout(120 + JPEGS)
@pytest.mark.parametrize("kernels", ["avx2", "avx512"], indirect=True)
def test_random_crops_of_random_jpegs(kernels):
    rng, hits = random.Random(0), 0
    for _ in range(JPEGS // 5):
        size = [round(400 ** rng.random() ** 0.5) for _ in range(2)]
        mode = rng.choice(["RGB", "RGB", "BGR", "L"])
        hits += crops_match([random_jpeg(rng) for _ in range(5)], mode, 20, size)["hits"]
    assert hits > 0.7 * 20 * JPEGS


def test_real_photos(data):
    files = [path.read_bytes() for path in sorted(data.glob("imagenet/*/*"))]
    assert crops_match(files, "RGB", 2, 150)["hits"] > 0.9 * len(files)


def with_one_set_of_tables(pixels):
    """An RGB JPEG has only one. Without Adobe's marker and its letters, it counts as YCbCr."""
    file = jpeg(pixels, keep_rgb=True, subsampling=0, quality=90, comment=b"-" * 5000)
    file = file.replace(b"Adobe", b"-----").replace(b"R\0G\0B\0", b"\1\0\2\0\3\0", 1)
    return file.replace(b"R\x11\0G\x11\0B\x11\0", b"\1\x11\0\2\x11\0\3\x11\0", 1)


def test_scans_in_which_a_guess_never_falls_into_step():
    """The index pass starts at several places at once. Bits that repeat can keep it mistaken."""
    files = [with_one_set_of_tables(photo(300 + 8 * extra, 200)) for extra in range(4)]
    for seed in range(12):
        pixels = np.tile(photo(16, 16, seed) // (255 if seed % 2 else 1), (20 + seed, 21, 1))
        pixels[: 16 * (seed % 4), :] = photo(336, 64)[: 16 * (seed % 4)]
        files.append(jpeg(pixels, subsampling=seed % 3, quality=95, comment=b"-" * 20_000))
    counts = crops_match(files, "RGB", 3, 190)
    assert (counts["built"], counts["hits"]) == (len(files), 2 * len(files))


def twice(files, index):
    steps = [ops.Decode(index=index), ops.CenterCrop(60)]
    with rl.Loader(files, steps, batch_size=50, on_error="skip", num_workers=0) as loader:
        return [list(loader), list(loader)], loader.stats().to_dict()["index"]


@pytest.mark.parametrize("kernels", ["avx2", "avx512"], indirect=True)
def test_damaged_files_decode_as_without_the_index(kernels):
    rng, files = random.Random(1), []
    for number in range(300):
        file = bytearray(jpeg(photo(120, 90), quality=97, restart_marker_rows=number % 2))
        for _ in range(rng.randint(1, 3)):
            file[rng.randrange(20, len(file) - 2)] = rng.choice([0, 255, rng.randrange(256)])
        files.append(bytes(file))
    (indexed, counts), (plain, none) = twice(files, True), twice(files, False)
    assert same(indexed, plain) and counts["hits"] and counts["unused"] and not any(none.values())


def test_a_short_code_for_a_coefficient_that_is_too_large_is_left_to_libjpeg():
    files = []
    for seed in range(30):
        file = jpeg(photo(120, 90, seed), quality=40 + 2 * seed, optimize=True, comment=b"-" * 5000)
        symbols = file.index(b"\xff\xc4", file.index(b"\xff\xc4") + 2) + 21  # Of luma's AC codes.
        files += [file[:at] + b"\x0c" + file[at + 1 :] for at in range(symbols, symbols + 10)]
    (indexed, counts), (plain, _) = twice(files, True), twice(files, False)
    assert same(indexed, plain) and counts["unused"] and not counts["hits"]


@pytest.fixture
def photos(tmp_path):
    for number in range(12):
        (tmp_path / f"{number:02}.jpg").write_bytes(jpeg(photo(200, 160, number), quality=95))
    return tmp_path


def one_run(root, epochs=1, index=True, between=None, **options):
    """Two workers that store at the same moment may lose an entry, so exact counts need one."""
    steps = [ops.Decode(index=index), ops.RandomResizedCrop(32)]
    options = {"batch_size": 4, "sampler": range(12), "num_workers": 1, **options}
    with rl.Loader(rl.ImageFolder(root), steps, **options) as loader:
        batches = []
        for _ in range(epochs):
            batches += loader
            if between:
                between()
        return batches, loader.stats().to_dict()["index"]


@pytest.mark.filterwarnings("ignore:Worker .* take over")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_index_is_shared_and_outlives_the_workers(photos, method):
    def kill():
        for worker in all_workers(2):
            worker.kill()

    batches, counts = one_run(photos, 3, between=kill, start_method=method, num_workers=2)
    assert 12 <= counts["built"] == 36 - counts["hits"] < 18
    assert same(batches, one_run(photos, 3, index=False)[0])


def test_a_full_index_changes_nothing_and_is_reported(photos, monkeypatch):
    monkeypatch.setattr("ringload.ops._decode.available_memory", lambda: 8 * 3000)
    batches, counts = one_run(photos, 2, num_workers=2)
    assert counts["full"] and counts["hits"] and same(batches, one_run(photos, 2, index=False)[0])


def test_the_command_builds_a_small_index_that_loaders_find(photos):
    before = {path: path.stat().st_mtime_ns for path in [photos, *photos.iterdir()]}
    subprocess.run([sys.executable, "-m", "ringload", "index", photos, "--workers=1"], check=True)
    (file,) = Path(os.environ["RINGLOAD_CACHE"]).iterdir()
    assert file.stat().st_size <= 0.03 * sum(path.stat().st_size for path in photos.iterdir()) + 512
    assert one_run(photos)[1]["hits"] == 12
    assert before == {path: path.stat().st_mtime_ns for path in [photos, *photos.iterdir()]}


def test_a_changed_file_is_indexed_again(photos, tmp_path_factory):
    cache = tmp_path_factory.mktemp("index")
    one_run(photos, index=cache)
    (photos / "03.jpg").write_bytes(jpeg(photo(200, 160, 77), quality=95))
    batches, counts = one_run(photos, index=cache)
    assert (counts["built"], counts["hits"]) == (1, 11)
    assert same(batches, one_run(photos, index=False)[0])


@pytest.mark.parametrize("seed", range(12))
def test_a_damaged_or_foreign_index_is_rebuilt(photos, tmp_path_factory, seed):
    cache, rng = tmp_path_factory.mktemp("index"), random.Random(seed)
    expected, _ = one_run(photos, index=cache, num_workers=2)
    (file,) = cache.iterdir()
    content = bytearray(file.read_bytes())
    for _ in range(3**seed % 200):
        content[rng.randrange(len(content))] = rng.randrange(256)
    file.write_bytes([content, content[: rng.randrange(len(content))], b"foreign"][seed % 3])
    for _ in range(2):
        batches, counts = one_run(photos, index=cache, num_workers=0)
        assert same(batches, expected)
    assert counts["hits"] == 12


def test_a_folder_that_cannot_hold_an_index_is_named(photos):
    with pytest.raises(rl.RingloadError, match=r"JPEG index in .*00\.jpg"):
        one_run(photos, index=photos / "00.jpg")


def test_an_index_of_version_1_still_serves(tmp_path):
    """These files are never written again: they stand for users' caches."""
    fixtures = Path(__file__).parents[1] / "fixtures"
    shutil.copy(fixtures / "jpeg-index-v1", tmp_path)
    counts = crops_match([(fixtures / "indexed.jpg").read_bytes()], "RGB", 9, 20, index=tmp_path)
    assert counts["hits"] == 9
