"""Decoding through Pillow: rarer formats, and damaged files if the user has allowed them."""

import io
import warnings
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from ringload._core._resources import shortage_behind
from ringload._native import image as native
from ringload._native.decode_errors import TRUNCATED, DecodeError
from ringload._native.leaves import Array
from ringload.ops._bit_depth import full_depth, joined, lost_bits
from ringload.ops._endings import PNG_START, with_proper_end

_UNWRITTEN = 171  # Any level that few pixels have.

# What a file has from its fifth byte on, the format, and how Pillow gets its codec.
_CODECS = {
    b"ftypavi": ("AVIF", 'pip install "pillow>=11.3"'),
    b"ftyphei": ("HEIC", "pip install pillow-heif, and call pillow_heif.register_heif_opener()"),
    b"JXL \r\n": ("JPEG XL", "pip install pillow-jxl-plugin, and import pillow_jxl"),
}


def is_turned(data: bytes) -> bool:
    try:
        with Image.open(io.BytesIO(data)) as image:
            return bool(image.getexif().get(ExifTags.Base.Orientation, 1) != 1)
    except (OSError, SyntaxError, ValueError):  # Decoding it here will say what is wrong.
        return True


def rescued(data: bytes, mode: str | None) -> Array | None:
    """The pixels of a file that has failed to decode, if it has them all or need not."""
    proper = with_proper_end(data)
    if proper is None and not ImageFile.LOAD_TRUNCATED_IMAGES:
        return None
    try:
        return decoded(proper or data, mode, exif=False)
    except DecodeError:
        return None


def decoded(data: bytes, mode: str | None, exif: bool, warns_of_depth: bool = False) -> Array:
    if not data:
        raise DecodeError("The file is empty. Fetch it again, or remove it.")
    try:
        images = _loaded(data, mode, warns_of_depth)
    except DecodeError:
        if (proper := with_proper_end(data)) is None:
            raise
        images = _loaded(proper, mode, warns_of_depth)
    if exif:
        images = [ImageOps.exif_transpose(image) or image for image in images]
    image = images[0]
    if mode is None:
        if image.mode == "1":
            bits: Array = np.asarray(image.convert("L")) // 255
            return bits
        return joined(*images) if len(images) == 2 else np.asarray(image)
    if image.mode[0] in "IF":
        raise DecodeError(
            f"The image has more than 8 bits a pixel (mode {image.mode}), and {mode} would clip "
            "them. Use Decode(mode=None), and scale with Normalize or MinMax."
        )
    image.info.pop("transparency", None)  # It changes no colour, but makes `convert` warn.
    wanted = "L" if mode == "L" else "RGB"
    pixels = np.asarray(image if image.mode == wanted else image.convert(wanted))
    return pixels[..., ::-1] if mode == "BGR" else pixels


def _loaded(data: bytes, mode: str | None, warns_of_depth: bool) -> list[Any]:
    """The image or, for 16-bit colour, its high and its low bytes."""
    try:
        image = Image.open(io.BytesIO(data))
        native.check_pixels(*image.size)
        strict = data.startswith(PNG_START) and not ImageFile.LOAD_TRUNCATED_IMAGES
        if strict:  # Loading skips the checksums of the pixel data.
            Image.open(io.BytesIO(data)).verify()
        if (bits := lost_bits(image, data)) and mode is None:
            images, is_whole = full_depth(image, data, bits), not strict
        elif strict:
            images, is_whole = [image], _load_to_the_end(image)
        else:
            image.load()
            images, is_whole = [image], True
        if not is_whole and with_proper_end(data) is None:
            raise DecodeError(TRUNCATED)
    except UnidentifiedImageError:
        raise DecodeError(_unidentified(data)) from None
    except Image.DecompressionBombError as error:
        raise DecodeError(f"{error} Shrink or remove the file.") from None
    except Exception as error:  # Pillow's plugins raise many types.
        if isinstance(error, DecodeError) or shortage_behind(error):
            raise
        if "truncated" in str(error).lower():
            raise DecodeError(TRUNCATED) from error
        if "not available" in str(error):
            raise DecodeError(f"{error}. Run: pip install --force-reinstall pillow") from error
        raise DecodeError(
            f"The image is damaged: {error}. Fetch the file again, or remove it."
        ) from error
    if bits and warns_of_depth:
        warnings.warn(
            f"Decode() keeps 8 of the {bits} bits a channel of some images. To keep all, use "
            'Decode(mode=None). To accept the loss, say Decode("RGB").',
            stacklevel=1,
        )
    return images


def _load_to_the_end(png: Any) -> bool:
    """False if its last pixels may be missing. Pillow takes data that ends properly, but early."""
    right, bottom = png.width - 1, png.height - 1
    # Which of these comes last depends on the interlacing.
    corner = (right, bottom), (max(right - 1, 0), bottom), (right, max(bottom - 1, 0))
    png.im = pixels = Image.new(png.mode, png.size, None).im
    for place in corner:
        pixels.putpixel(place, _UNWRITTEN)
    unwritten = pixels.getpixel(corner[0])
    png.load()
    return unwritten not in map(png.im.getpixel, corner)


def _unidentified(data: bytes) -> str:
    for mark, (name, remedy) in _CODECS.items():
        if data[4:].startswith(mark):
            return f"Pillow cannot read this {name} image. If it lacks that codec: {remedy}."
    return (
        f"The bytes are not an image that Pillow can read; they start with {data[:16]!r}. "
        "Convert the file, or remove it."
    )
