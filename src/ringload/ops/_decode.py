"""From encoded bytes to an image."""

import functools
import io
import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ringload._errors import DecodeError
from ringload._leaves import Array
from ringload._native import image as native
from ringload._native import meter
from ringload.ops._field import Edit, FieldOp

_ORIENTATION = 0x0112


@dataclass(frozen=True)
class Decode(FieldOp):
    """Decodes an image to the pixels of Pillow's `convert(mode)`. The bytes decide the format.

    Only the part that later crops keep is decoded, where the format allows it.

    Args:
        mode: "RGB" or "BGR" for uint8 HWC, "L" for uint8 HW, or None for the stored values:
            16-bit grey, palette indices, alpha.
        reduce: Let a JPEG that is about to shrink to half or less be decoded at 1/2, 1/4 or 1/8
            scale. Faster on large photos, but no longer within 2 grey levels of Pillow.
        exif: Turn the image as its EXIF orientation says. torchvision does not.
    """

    mode: str | None = "RGB"
    _: KW_ONLY
    reduce: bool = False
    exif: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mode not in ("RGB", "BGR", "L", None):
            raise ValueError(f'mode must be "RGB", "BGR", "L" or None, not {self.mode!r}.')
        _warn_of_missing_codecs()

    def _editor(self, shared: bool) -> Edit:
        mode, reduce, exif = self.mode, self.reduce, self.exif

        def decode(data: Any, _: Any) -> native.Image:
            if type(data) is not bytes:
                data = _as_bytes(data)
            image = native.open_encoded(data, mode, reduce)
            if image is None or (exif and _is_turned(data)):
                meter.count(meter.Event.PILLOW)
                caller = meter.enter(meter.Stage.DECODE)
                image = native.open_array(_with_pillow(data, mode, exif))
                meter.enter(caller, 0)
            return image

        return decode


@functools.cache
def _warn_of_missing_codecs() -> None:
    built = {"libjpeg-turbo": native.HAS_JPEG, "libdeflate": native.HAS_PNG}
    if missing := " and ".join(name for name, found in built.items() if not found):
        warnings.warn(
            f"ringload was built without {missing}, and decodes more slowly through Pillow. Run "
            "`apt-get install libjpeg-dev libdeflate-dev`, and then, in ringload's source folder, "
            "`pip install --force-reinstall --no-deps .`",
            stacklevel=4,
        )


def _as_bytes(data: Any) -> bytes:
    raw = isinstance(data, np.ndarray) and data.ndim == 1 and data.dtype == np.uint8
    if raw or isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    raise TypeError(
        f"Decode needs encoded bytes, and the field is of type {type(data).__name__}. "
        "Read the file first or, if the image is already decoded, leave Decode out."
    )


def _is_turned(data: bytes) -> bool:
    from PIL import Image

    with Image.open(io.BytesIO(data)) as image:
        return bool(image.getexif().get(_ORIENTATION, 1) != 1)


def _with_pillow(data: bytes, mode: str | None, exif: bool) -> Array:
    from PIL import Image, ImageOps, UnidentifiedImageError

    if not data:
        raise DecodeError("The file is empty. Fetch it again, or remove it.")
    try:
        image: Image.Image = Image.open(io.BytesIO(data))
        native.check_pixels(*image.size)
        if image.format == "PNG":  # Loading skips the checksums of the pixel data.
            Image.open(io.BytesIO(data)).verify()
        image.load()
    except UnidentifiedImageError:
        raise DecodeError(
            f"The bytes are not an image that Pillow can read; they start with {data[:16]!r}. "
            "Convert the file, or remove it."
        ) from None
    except Image.DecompressionBombError as error:
        raise DecodeError(f"{error} Shrink or remove the file.") from None
    except (DecodeError, MemoryError):
        raise
    except Exception as error:  # Pillow's plugins raise many types.
        raise DecodeError(
            f"The image is damaged: {error}. Fetch the file again, or remove it."
        ) from error
    if exif:
        image = ImageOps.exif_transpose(image) or image
    if mode is None:
        return np.asarray(image.convert("L")) // 255 if image.mode == "1" else np.asarray(image)
    if image.mode[0] in "IF":
        raise DecodeError(
            f"The image has more than 8 bits a pixel (mode {image.mode}), and {mode} would clip "
            "them. Use Decode(mode=None), and scale with Normalize or MinMax."
        )
    image.info.pop("transparency", None)  # It changes no colour, but makes `convert` warn.
    wanted = "L" if mode == "L" else "RGB"
    pixels = np.asarray(image if image.mode == wanted else image.convert(wanted))
    return pixels[..., ::-1] if mode == "BGR" else pixels
