"""Decoding against Pillow, on good and bad files."""

import io
import random
import shutil
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from support import encoded, jpeg, photo, pillow, through

import ringload as rl
from ringload import ops


def opened(path):
    try:
        image = Image.open(path)
        image.load()
    except Exception:
        return None
    return image


def as_in_pillow(ours, theirs, mode):
    if mode == "L" and "post" in Image.__version__:  # Pillow-SIMD rounds grey differently.
        return ours.shape == theirs.shape and np.abs(ours - theirs.astype(int)).max() <= 1
    return np.array_equal(ours, theirs)


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize("mode", ["RGB", "BGR", "L", None])
def test_every_sample_file_decodes_as_in_pillow(data, mode):
    paths = [path for path in sorted((data / "formats").rglob("*")) if path.is_file()]
    assert len(paths) > 300
    for path in paths + sorted((data / "imagenet").rglob("*.JPEG"))[::5]:
        image, content = opened(path), path.read_bytes()
        if image is None or (mode and image.mode[0] == "I"):
            with pytest.raises(rl.SampleError, match="mode=None" if image else "in Decode"):
                through(content, ops.Decode(mode))
            continue
        expected = np.asarray(image.convert(mode.replace("BGR", "RGB")) if mode else image)
        expected = expected[..., ::-1] if mode == "BGR" else expected
        found = through(content, ops.Decode(mode))
        if found.ndim == 3 and found.dtype == np.uint16:  # Pillow keeps only the high bytes.
            found = (found[..., [0, 0, 0, 1]] if found.shape[2] == 2 else found) >> 8
        assert as_in_pillow(found, expected, mode), path


def assert_crops_equal_the_whole(content, count):
    whole = pillow(content)
    height, width = whole.shape[:2]
    rng = random.Random(len(content))
    for _ in range(count):
        size = rng.randint(1, height), rng.choice([rng.randint(1, width), min(2, width)])
        steps = [ops.Decode(), ops.RandomCrop(size, key=("image", "whole"))]
        source = [{"image": content, "whole": whole}]
        with rl.Loader(source, steps, sampler=[0] * 4, batch_size=4, num_workers=0) as loader:
            (batch,) = loader
        assert np.array_equal(batch["image"], batch["whole"])


@pytest.mark.parametrize("subsampling", [0, 1, 2])
@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"restart_marker_blocks": 3}, {"optimize": True}]
)
def test_a_region_equals_that_part_of_the_whole(subsampling, options):
    for width, height in [(97, 70), (16, 33), (3, 50), (130, 5)]:
        noise = np.random.default_rng(width).integers(256, size=(height, width, 3), dtype=np.uint8)
        assert_crops_equal_the_whole(jpeg(noise, subsampling=subsampling, **options), 25)


def test_regions_of_the_sample_files_equal_the_whole(data):
    for path in sorted((data / "formats").rglob("*.jpg")):
        if opened(path):
            assert_crops_equal_the_whole(path.read_bytes(), 3)


PIXELS = photo(120, 90)
GOOD = jpeg(PIXELS)


@pytest.mark.parametrize(
    "content",
    [
        jpeg(PIXELS[..., 0]),
        jpeg(Image.fromarray(PIXELS).convert("CMYK")),
        jpeg(PIXELS, progressive=True),
        GOOD + b"\0trailing \xff\xd8\xff bytes",
        GOOD[:20] + b"\0junk" + GOOD[20:],
        encoded(PIXELS, "PNG"),
        encoded(PIXELS, "BMP"),
        encoded(PIXELS, "GIF"),
    ],
    ids=["grey", "cmyk", "progressive", "trailing", "junk", "png", "bmp", "gif"],
)
def test_unusual_files_just_work_under_any_name(tmp_path, content):
    (tmp_path / "x.JPEG").write_bytes(content)
    (batch,) = rl.Loader(rl.ImageFolder(tmp_path), [ops.Decode()])
    assert np.array_equal(batch["image"][0], pillow(content))


def with_size(content, width, height):
    at = content.index(b"\xff\xc0") + 5
    return content[:at] + struct.pack(">HH", height, width) + content[at + 4 :]


def with_scans(count):
    content = jpeg(PIXELS, progressive=True)
    return content[:-2] + content[content.rindex(b"\xff\xda") : -2] * count + content[-2:]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not an image.*<html>"),
        (GOOD[: len(GOOD) // 2], "truncated"),
        (GOOD[:-4], "truncated"),
        (GOOD[:100], "truncated"),
        (GOOD.replace(b"\xff\xdb", b"\xff\xfe"), "damaged: "),
        (encoded(PIXELS, "PNG")[:5000], "truncated"),
        (with_size(GOOD, 60_000, 60_000), "60,000 x 60,000 pixels, and the limit is"),
        (b"P5 60000 60000 255 ", "limit"),
        (with_scans(600), "610 scans, and the limit is 500"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_after_the_good_batches(folder, tmp_path, content, reason):
    root = shutil.copytree(folder, tmp_path / "copy")
    (root / "b/11.jpg").write_bytes(content)
    steps = [ops.Decode(), ops.RandomResizedCrop(8)]
    with rl.Loader(rl.ImageFolder(root), steps, batch_size=4, num_workers=2) as loader:
        batches = iter(loader)
        assert [len(next(batches)["image"]) for _ in range(3)] == [4, 4, 4]
        with pytest.raises(rl.SampleError, match=f"Sample 12 .*b/11.jpg.*{reason}") as caught:
            next(batches)
        assert len(list(batches)) == 3
    error = caught.value
    assert (error.index, error.path, error.stage) == (12, str(root / "b/11.jpg"), "Decode")
    assert "Traceback" in str(error)


def test_a_truncated_jpeg_fails_whichever_crop_is_drawn():
    thumbnail = b"\xff\xe1" + struct.pack(">H", len(GOOD) + 2) + GOOD
    content = (GOOD[:2] + thumbnail + GOOD[2:])[:-40]
    with rl.Loader([content] * 50, [ops.Decode(), ops.RandomCrop(4)], num_workers=0) as loader:
        batches = iter(loader)
        for _ in range(50):
            with pytest.raises(rl.SampleError, match="truncated"):
                next(batches)


def test_a_missing_file_and_a_failing_op_name_their_stage(folder, tmp_path):
    def my_blur(sample):
        raise KeyError("radius")

    with pytest.raises(
        rl.SampleError, match=r"(?s)00\.jpg\) failed in my_blur.*raise Key"
    ) as caught:
        list(rl.Loader(rl.ImageFolder(folder), [my_blur]))
    assert isinstance(caught.value.__cause__, KeyError)
    del caught
    (tmp_path / "gone.jpg").symlink_to("nowhere")
    with pytest.raises(rl.SampleError, match=r"gone\.jpg\) failed in read: FileNotFoundError"):
        list(rl.Loader(rl.ImageFolder(tmp_path)))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_opt_in(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = jpeg(PIXELS, exif=exif)
    turned = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content))))
    assert np.array_equal(through(content, ops.Decode(exif=True)), turned)
    assert np.array_equal(through(content, ops.Decode()), pillow(content))


@pytest.mark.parametrize("size", [400, 200, 100, 40])
@pytest.mark.parametrize("subsampling", [0, 2])
def test_reduced_decoding_stays_close(size, subsampling):
    content = jpeg(photo(1203, 907), subsampling=subsampling, quality=90)
    steps = [ops.CenterCrop((801, 1001)), ops.Resize(size), ops.CenterCrop(size - 3)]
    exact, quick = (through(content, ops.Decode(reduce=flag), *steps) for flag in (False, True))
    assert np.abs(exact.astype(int) - quick).mean() < 2


@pytest.mark.parametrize("stored", ["RGB", "RGBA", "L", "LA", "P", "1"])
@pytest.mark.parametrize("size", [(1, 1), (33, 20), (300, 400)])
def test_png_equals_pillow_whole_and_cropped(stored, size):
    image = Image.fromarray(photo(*size)).convert(stored)
    content = encoded(image, "PNG")
    assert np.array_equal(through(content, ops.Decode(None)), np.asarray(image))
    assert as_in_pillow(through(content, ops.Decode("L")), pillow(content, "L"), "L")
    assert np.array_equal(through(content, ops.Decode("BGR")), pillow(content)[..., ::-1])
    assert_crops_equal_the_whole(content, 3)


def png_of(lines, width, colour):
    """A PNG of `lines`, each of which starts with the number of its filter."""
    header = struct.pack(">IIBB3x", width, len(lines), 8, colour)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(lines.tobytes()), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


@pytest.mark.parametrize(("colour", "channels"), [(0, 1), (4, 2), (2, 3), (6, 4)])
def test_png_rows_with_any_mix_of_filters_equal_pillow(colour, channels, kernels):
    rng = np.random.default_rng(colour)
    for _ in range(200):
        width, height = rng.integers(1, 20, 2)
        levels = rng.choice([3, 256])  # Few levels make Paeth's distances tie.
        lines = rng.integers(levels, size=(height, 1 + width * channels), dtype=np.uint8)
        lines[:, 0] = rng.choice([0, 1, 2, 3, 4, 4], height)
        content = png_of(lines, width, colour)
        assert np.array_equal(ops.Decode(None)(content), Image.open(io.BytesIO(content)))
        lines[rng.integers(height), 0] = rng.integers(5, 256)
        with pytest.raises(ValueError, match="unknown filter"):
            ops.Decode(None)(png_of(lines, width, colour))


@pytest.mark.parametrize("stored", ["RGB", "1"])
def test_no_changed_byte_of_a_png_goes_unnoticed(stored):
    content = encoded(Image.fromarray(photo(9, 7)).convert(stored), "PNG")
    for at in range(len(content) - 12):
        changed = content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :]
        with pytest.raises(ValueError, match=r"truncated|damaged|not an image|limit"):
            ops.Decode()(changed)
