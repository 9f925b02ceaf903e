"""The size of an encoded image, to which its annotations refer."""

import contextlib
import io
from typing import NamedTuple

from ringload._core._extras import codecs_explained
from ringload._native.decode_errors import DecodeError

_ORIENTATION, _FIRST_SIDEWAYS = 0x0112, 5


class Header(NamedTuple):
    size: tuple[int, int]
    """The width and height as stored."""
    orientation: int = 1

    @property
    def upright_size(self) -> tuple[int, int]:
        return self.size[::-1] if _FIRST_SIDEWAYS <= self.orientation <= 8 else self.size


def may_have_exif(data: bytes) -> bool:
    return any(data.find(mark, 0, 1 << 14) >= 0 for mark in (b"Exif", b"eXIf"))


def quick_size(data: bytes) -> tuple[int, int] | None:
    """Of a common JPEG or PNG."""
    with codecs_explained():  # The commands import this module for any kind of data.
        from ringload._native.image import open_encoded
    with contextlib.suppress(DecodeError):
        if image := open_encoded(data, None, False, (), lambda _: None):
            return image.size()
    return None


def header_of(data: bytes) -> Header | None:
    """None if the image is unreadable. `Decode` says why."""
    from PIL import Image

    with contextlib.suppress(Exception), Image.open(io.BytesIO(data)) as image:
        # For a PNG without EXIF in front, Pillow would decode the pixels to look behind them.
        has_exif = "exif" in image.info or image.format != "PNG"
        return Header(image.size, int(image.getexif().get(_ORIENTATION, 1)) if has_exif else 1)
    return None
