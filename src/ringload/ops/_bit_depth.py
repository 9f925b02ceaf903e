"""Images with more bits than Pillow keeps: it opens 16-bit colour as 8-bit, without a word."""

import io
import re
from typing import Any

import numpy as np
from PIL import Image

from ringload._native.decode_errors import DecodeError
from ringload._native.leaves import Array

_TIFF_BITS = 258
_wide_colour = re.compile(r"(RGB[AX]?|CMYK);16([BLN])").fullmatch


def lost_bits(image: Any, data: bytes) -> int:
    """The bits of a channel in the file, if an image that is not yet loaded will have fewer."""
    kept = 16 if image.mode.startswith("I;16") else 32 if image.mode in ("I", "F") else 8
    return stored if (stored := _stored_bits(image, data)) > kept else 0


def _stored_bits(image: Any, data: bytes) -> int:
    if image.format == "PNG":
        return data[24]
    if image.format == "TIFF":
        return int(np.max(image.tag_v2.get(_TIFF_BITS, 1)))
    if image.format == "SGI":
        return 8 * data[3]
    if image.format == "PPM" and image.tile[0][0] != "raw" and image.mode != "1":
        return int(image.tile[0][3][-1]).bit_length()  # Of its greatest value.
    if image.format == "JPEG2000" and (at := data.find(b"\xff\x4f\xff\x51")) >= 0:
        return (data[at + 42] & 127) + 1
    if image.format == "AVIF" and (at := data.find(b"av1C")) >= 0:
        return 12 if data[at + 6] & 0x20 else 10 if data[at + 6] & 0x40 else 8
    return 8


def full_depth(image: Any, data: bytes, bits: int) -> list[Any]:
    """Two loaded images, of the high and the low bytes. Pillow is told to take each in turn."""
    layouts = {_layout(tile) for tile in image.tile}
    layout = layouts.pop() if len(layouts) == 1 else ""
    if wide := _wide_colour(layout):
        return [_loaded(data, layout), _loaded(data, f"{wide[1]};16{'BL'[wide[2] == 'B']}")]
    if layout == "LA;16B":
        bands = _loaded(data, "RGBA").split()
        halves = [Image.merge("LA", bands[half::2]) for half in (0, 1)]
        for half in halves:
            half.info = image.info
        return halves
    raise DecodeError(
        f"The {image.format} image has {bits} bits a channel, and Pillow would keep fewer. "
        'Decode it in an op of your own, or accept 8 bits with Decode("RGB").'
    )


def joined(high: Any, low: Any) -> Array:
    pixels: Array = np.asarray(high).astype(np.uint16) << 8 | np.asarray(low)
    return pixels


def _layout(tile: Any) -> str:
    return str(tile[3] if isinstance(tile[3], str) else tile[3][0] if tile[3] else "")


def _loaded(data: bytes, layout: str) -> Any:
    image: Any = Image.open(io.BytesIO(data))
    tiles = []
    for tile in image.tile:
        changed = (*tile[:3], layout if isinstance(tile[3], str) else (layout, *tile[3][1:]))
        tiles.append(changed if type(tile) is tuple else type(tile)(*changed))
    image.tile = tiles
    image.load()
    return image
