"""An image with all its pixels decodes, whatever follows them, and keeps its bits if asked to."""

import io
import random
import struct
import warnings
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageFile
from support import encoded, jpeg, photo, pillow, through

import ringload as rl
from ringload import ops

PIXELS = photo(120, 90)
JPEGS = {
    "baseline": jpeg(PIXELS, quality=95),
    "grey": jpeg(PIXELS[..., 0], optimize=True),
    "progressive": jpeg(PIXELS, progressive=True),
    "restarts": jpeg(PIXELS, restart_marker_blocks=3),
    "cmyk": jpeg(Image.fromarray(PIXELS).convert("CMYK")),
}
PNGS = {
    "colour": encoded(PIXELS, "PNG"),
    "4 bits": encoded(Image.fromarray(PIXELS).quantize(16), "PNG"),
}
TRAILERS = [
    b"",
    b"\xff",
    b"<html>Gateway timeout</html>",
    bytes(60) + b"SEFT",
    bytes(50_000),
    b"\xff" * 99,
    b"\xff\xe1\x7f\x00 a segment that is cut off",
    JPEGS["grey"],
    b"\xff\x02\xff\xd9",
    random.Random(0).randbytes(20_000),
]


def assert_decodes_as(content, intact):
    expected = pillow(intact)
    assert np.array_equal(through(content, ops.Decode()), expected)
    crop = ops.CenterCrop((20, 30))
    assert np.array_equal(through(content, ops.Decode(exif=True), crop), crop(expected))
    assert np.array_equal(through(content, ops.Decode("BGR"), crop), crop(expected)[..., ::-1])


@pytest.mark.parametrize("kind", JPEGS)
def test_anything_may_stand_in_place_of_a_jpegs_end_marker(kind):
    for trailer in TRAILERS:
        assert_decodes_as(JPEGS[kind][:-2] + trailer, JPEGS[kind])


def test_a_flat_jpeg_of_zero_bytes_needs_no_end_marker():
    content = jpeg(np.zeros((72, 200), np.uint8), optimize=True)
    assert bytes(40) in content
    for trailer in TRAILERS:
        assert_decodes_as(content[:-2] + trailer, content)


@pytest.mark.parametrize("kind", PNGS)
def test_anything_may_be_missing_or_added_after_a_pngs_pixels(kind):
    content = PNGS[kind]
    for missing in range(21):
        assert_decodes_as(content[: len(content) - missing], content)
    wrong_text = b"\0\0\0\3tEXta\0b" + bytes(4)
    for trailer in [*TRAILERS, wrong_text + content[-12:], wrong_text[:9]]:
        assert_decodes_as(content[:-12] + trailer, content)
        assert_decodes_as(content + trailer, content)


def test_an_interlaced_png_needs_no_end(data):
    for path in sorted((data / "formats/pngsuite").glob("*i[0-9][a-z]0[1248].png")):
        content = path.read_bytes()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            assert np.array_equal(through(content[:-12], ops.Decode()), pillow(content)), path


@pytest.mark.parametrize("content", [*JPEGS.values(), *PNGS.values()], ids=[*JPEGS, *PNGS])
def test_missing_pixels_are_an_error_also_behind_zeros_or_text(content):
    rng, last = random.Random(0), len(content) - (30 if content in PNGS.values() else 6)
    scans = [at for at in range(len(content)) if content.startswith(b"\xff\xda", at)]
    for cut in [last, *scans, *(rng.randrange(200, last) for _ in range(25))]:
        trailer = b"SEFT" * (cut < last - 20)  # It could stand in for the very last bytes.
        page = b"<html>Gateway timeout</html>\r\n" * 3000 * (cut < last - 100)
        for filling in (b"", trailer, page, bytes(len(content) - cut), bytes(1 << 20)):
            with pytest.raises(ValueError, match=r"truncated|damaged"):
                ops.Compose([ops.Decode(), ops.CenterCrop(2)])(content[:cut] + filling)


def png_of(rows, width, height, depth, colour):
    header = struct.pack(">IIBB3x", width, height, depth, colour)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


@pytest.mark.parametrize("depth", [1, 8, 16])
def test_a_png_that_ends_properly_but_lacks_rows_is_an_error(depth):
    row = b"\0" + b"\xff" * depth
    assert through(png_of(row * 40, 8, 4, depth, 0), ops.Decode(None)).all()
    for ending in (slice(None), slice(-12)):
        with pytest.raises(ValueError, match="truncated"):
            ops.Decode(None)(png_of(row * 3, 8, 4, depth, 0)[ending])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_pillows_flag_gives_pillows_pixels_as_the_message_says(monkeypatch, method):
    files = [content[: len(content) * 2 // 3] for content in (*JPEGS.values(), *PNGS.values())]
    with pytest.raises(ValueError, match=r"PIL\.ImageFile\.LOAD_TRUNCATED_IMAGES = True"):
        ops.Decode()(files[0])
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    steps = [ops.Decode(), ops.RandomHorizontalFlip(1)]
    with rl.Loader(files, steps, batch_size=9, num_workers=1, start_method=method) as loader:
        assert np.array_equal(next(iter(loader)), [pillow(file)[:, ::-1] for file in files])


DEEP = np.random.default_rng(0).integers(1 << 16, size=(9, 11, 4), dtype=np.uint16)


def by_opencv(ending, channels, *options):
    ordered = DEEP[..., [2, 1, 0, 3][:channels]]
    return cv2.imencode(ending, ordered, options)[1].tobytes()


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize(
    "how", [[".png"], [".tiff"], [".tiff", cv2.IMWRITE_TIFF_COMPRESSION, 1]], ids=str
)
def test_16_bit_colour_keeps_its_bits(how, channels):
    found = through(by_opencv(how[0], channels, *how[1:]), ops.Decode(None))
    assert found.dtype == np.uint16 and np.array_equal(found, DEEP[..., :channels])


def test_16_bit_grey_with_alpha_keeps_its_bits():
    rows = b"".join(b"\0" + row[:, :2].astype(">u2").tobytes() for row in DEEP)
    assert np.array_equal(through(png_of(rows, 11, 9, 16, 4), ops.Decode(None)), DEEP[..., :2])


@pytest.mark.parametrize("ending", [".png", ".ppm"])
def test_bits_are_lost_without_a_word_only_if_that_was_asked_for(ending):
    content = by_opencv(ending, 3)
    with pytest.warns(UserWarning, match="keeps 8 of the 16 bits"):
        ops.Decode()(content)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert np.array_equal(ops.Decode("RGB")(content), pillow(content))
    if ending == ".ppm":
        with pytest.raises(ValueError, match=r'16 bits a channel.*Decode\("RGB"\)'):
            ops.Decode(None)(content)


@pytest.mark.parametrize("format", ["PPM", "TIFF", "JPEG2000", "AVIF", "SGI"])
def test_8_bit_files_are_not_taken_for_deep_ones(format):
    Image.init()
    if format not in Image.SAVE or (format == "JPEG2000" and "post" in Image.__version__):
        pytest.skip("This Pillow cannot write it")
    content = encoded(PIXELS, format)
    assert np.array_equal(ops.Decode(None)(content), Image.open(io.BytesIO(content)))


@pytest.mark.parametrize(
    "op",
    [
        ops.Resize((6, 9), key=("image", "masks")),
        ops.RandomResizedCrop((6, 9), key=("image", "masks")),
        ops.CenterCrop((30, 9), key=("image", "masks")),
        ops.RandomCrop((6, 9), 2, padding_mode="reflect", key=("image", "masks")),
        ops.RandomHorizontalFlip(1, key=("image", "masks")),
        ops.RandomRotation(40, expand=True, key=("image", "masks")),
    ],
    ids=lambda op: type(op).__name__,
)
def test_an_image_without_objects_has_masks_without_channels(op):
    sample = through({"image": PIXELS[:20, :24], "masks": np.zeros((20, 24, 0), bool)}, op)
    assert sample["masks"].shape == (*sample["image"].shape[:2], 0)
    assert sample["masks"].dtype == bool


@pytest.mark.parametrize("counts", [(0, 2, 0), (2, 0), (0, 0)])
def test_masks_without_channels_are_padded_like_others(counts):
    source = [{"image": PIXELS, "masks": np.ones((90, 120, count), "u1")} for count in counts]
    steps = [ops.Resize((6, 9), key=("image", "masks")), ops.ToCHW(key="masks")]
    (batch,) = rl.Loader(source, steps, batch_size=3, pad_value=0, num_workers=0)
    assert batch["masks"].shape == (len(counts), max(counts), 6, 9)
    assert batch["masks"].sum(axis=(1, 2, 3)).tolist() == [54 * count for count in counts]
