"""`PIL.Image.open` for a user's own dataset, with an image that is computed as late as possible."""

import io
import os
from typing import Any

from PIL import Image

from ringload._native.decode_errors import DecodeError
from ringload._native.files import read_file
from ringload._native.image import Image as Plan
from ringload._native.image import open_array, open_encoded
from ringload.integrations._lazy_hooks import install_hooks
from ringload.integrations._lazy_image import FilePixels, LazyImage, warn_of_fallback
from ringload.ops._lent_index import lent_stores
from ringload.ops._pillow import rescued


class _Opened(LazyImage):
    """What concerns the file is left to Pillow's own image of it."""

    def __init__(self, plan: Plan, file: Image.Image, filename: Any) -> None:
        super().__init__(FilePixels(plan), file.mode, file.info)
        self._file, self.format, self.filename = file, file.format, filename

    def __getattr__(self, name: str) -> Any:
        if name == "_file":
            raise AttributeError(name)
        return getattr(self._file, name)

    def verify(self) -> None:
        self._file.verify()

    def draft(self, mode: Any, size: Any) -> Any:
        if self._pixels and (result := self._file.draft(mode, size)):
            warn_of_fallback("draft")
            self._file.load()
            self.im, self._size, self._mode = self._file.im, self._file.size, self._file.mode
            return result
        return None


def open_image(fp: Any) -> Image.Image:
    """Open an image as `PIL.Image.open` does, but compute its pixels only when they are needed.

    For an RGB or grey JPEG or PNG, the image records crops, resizes and other edits, and then runs
    them on ringload's kernels. So only the cropped part of a JPEG is decoded. torchvision's
    transforms make their usual random draws. A warning names any call that has no kernel. Other
    files are opened by Pillow.

    Args:
        fp: A path, or a file that is open in binary mode.

    Returns:
        A Pillow image.
    """
    is_path = isinstance(fp, str | bytes | os.PathLike)
    if not is_path and fp.seekable():
        fp.seek(0)
    data = read_file(os.fsencode(fp)) if is_path else fp.read()
    try:
        plan = open_encoded(data, "RGB", False, lent_stores(), lambda data: rescued(data, "RGB"))
        if plan and data.startswith(b"\x89PNG"):  # Only decoding shows whether it is damaged.
            plan = open_array(plan.interleaved())
    except DecodeError:  # Pillow raises its own errors, at its own time.
        plan = None
    header = Image.open(fp if plan is None and is_path else io.BytesIO(data))
    is_still = header.format == "MPO" or not getattr(header, "is_animated", False)
    if plan is None or header.mode not in ("RGB", "L") or not is_still:
        return header
    install_hooks()
    return _Opened(plan, header, os.fspath(fp) if is_path else "")


def uses_open_image(dataset: Any) -> bool:
    """Whether it shows among a dataset's attributes, or in the module of its class."""
    method = getattr(type(dataset), "__getitem__", None)
    names = getattr(method, "__globals__", {})
    known = (*getattr(dataset, "__dict__", {}).values(), *names.values())
    methods = [each for cls in type(dataset).__mro__ for each in vars(cls).values()]
    called = {
        name for each in methods for name in getattr(getattr(each, "__code__", 0), "co_names", ())
    }
    return any(each is open_image for each in known) or "open_image" in called
