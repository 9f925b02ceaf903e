"""From encoded bytes to an image."""

import contextlib
import copy
import functools
import multiprocessing.context
import os
import sys
import warnings
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ringload._core._blob_stores import disk_blob_store
from ringload._core._disk_cache import cache_folder
from ringload._core._errors import RingloadError
from ringload._core._field_op import Edit
from ringload._core._launchers import local_ranks
from ringload._core._resources import available_memory
from ringload._core._targets import AsStored, Upright
from ringload._native import image as native
from ringload._native import meter
from ringload._native.blobs import BlobStore
from ringload._native.decode_errors import TRUNCATED, DecodeError
from ringload._native.edits import Open
from ringload._native.leaves import Array
from ringload.ops._endings import with_proper_end
from ringload.ops._kernel_op import KernelOp

_INDEX_FILE = "jpeg-index-v1"
_MEMORY_SHARE = 8  # The indexes of a node's ranks take at most this part of what is available.


class _Default(str):
    """A mode that the user has not asked for."""


@dataclass(frozen=True)
class Decode(KernelOp):
    """Decodes the bytes of an image file to an array, with the pixels of Pillow's `convert(mode)`.

    The bytes decide the format. Where the format allows it, only the part that later crops keep is
    decoded. A file that is cut short or is no image is a bad sample.

    Args:
        mode: "RGB" or "BGR" for uint8 of shape (H, W, 3), or "L" for uint8 of shape (H, W). None
            gives the stored values, such as 16 bits, palette indices or alpha.
        reduce: Decode a JPEG at 1/2, 1/4 or 1/8 scale if a later op shrinks it that much. This is
            faster on large photos, but the result is no longer within 2 grey levels of Pillow's.
        exif: Turn the image as its EXIF orientation says. torchvision does not.
        index: Remember where each part of a baseline JPEG starts, so that later decodes read only
            the crop's bits. The pixels are the same. True keeps the index in memory, and also uses
            what `python -m ringload index` has built. A folder's path keeps the index in that
            folder, for all ranks and later runs. False turns it off.
        key: The field to read. The default is the image.
        out: The field to write. By default the result replaces the input.
    """

    mode: str | None = _Default("RGB")
    _: KW_ONLY
    reduce: bool = False
    exif: bool = False
    index: bool | str | os.PathLike[str] = True

    _stores: ClassVar[tuple[BlobStore, ...]] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mode not in ("RGB", "BGR", "L", None):
            raise ValueError(f'mode must be "RGB", "BGR", "L" or None, not {self.mode!r}.')
        _warn_of_missing_codecs()

    def __reduce__(self) -> tuple[Any, ...]:
        # A spawned worker has not run the line that set Pillow's flag.
        spawning = multiprocessing.context.get_spawning_popen() is not None
        return _blank, (type(self), spawning and _takes_truncated()), vars(self)

    def _decoded_fields(self) -> tuple[Any, ...]:
        return tuple("image" if key is None else key for key, _ in self._key_pairs())

    def _index_file(self) -> Path:
        folder = cache_folder() if isinstance(self.index, bool) else Path(self.index).expanduser()
        return folder / _INDEX_FILE

    def _blob_store_bytes(self) -> int:
        if not (self.index and native.CAN_INDEX):
            return 0
        if self.index is True:
            return available_memory() // (_MEMORY_SHARE * local_ranks().size)
        try:
            disk_blob_store(self._index_file())
        except (OSError, ValueError) as error:
            raise RingloadError(
                f"Cannot keep the JPEG index in {self._index_file().parent}: {error}. "
                "Choose a folder that can be written."
            ) from error
        return 0

    def _bound_to_worker(self, store: BlobStore | None, identify: object) -> "Decode":
        stores = []
        if self.index and native.CAN_INDEX:
            with contextlib.suppress(OSError, ValueError):
                file = self._index_file()
                stores.append(BlobStore(file, 0) if self.index is True else disk_blob_store(file))
        bound = copy.copy(self)
        bound._set_argument("_stores", (*stores, store) if store else tuple(stores))
        return bound

    def make_edit(self) -> Edit:
        mode, reduce, exif, stores = self.mode, self.reduce, self.exif, self._stores
        is_default = isinstance(mode, _Default)

        def rescue(data: bytes) -> Array | None:
            from ringload.ops._pillow import rescued

            return rescued(data, mode)

        def decode(data: Any, _: Any) -> native.Image:
            turns = type(data) is not AsStored if exif else type(data) is Upright
            if type(data) is not bytes:
                data = _as_bytes(data)
            try:
                image = native.open_encoded(data, mode, reduce, stores, rescue)
            except DecodeError as error:
                if str(error) != TRUNCATED:
                    raise
                if (proper := with_proper_end(data)) is not None:
                    data = proper
                    image = native.open_encoded(data, mode, reduce, stores, rescue)
                elif _takes_truncated() or not native.HAS_JPEG:
                    image = None
                else:
                    raise
            if image is None or (turns and _is_turned(data)):
                meter.count(meter.Event.PILLOW)
                with meter.Stage("Decode"):
                    image = native.open_array(_with_pillow(data, mode, turns, is_default))
            return image

        return decode if exif else Open(mode, reduce, stores, rescue, decode)


# Importing Pillow takes as long as many images do, and most jobs never need it.
def _is_turned(data: bytes) -> bool:
    from ringload.ops._pillow import is_turned

    return is_turned(data)


def _with_pillow(data: bytes, mode: str | None, exif: bool, warns_of_depth: bool) -> Array:
    from ringload.ops._pillow import decoded

    return decoded(data, mode, exif, warns_of_depth)


def _blank(cls: type[Decode], takes_truncated: bool) -> Decode:
    if takes_truncated:
        from PIL import ImageFile

        ImageFile.LOAD_TRUNCATED_IMAGES = True
    return object.__new__(cls)


def _takes_truncated() -> bool:
    return bool(getattr(sys.modules.get("PIL.ImageFile"), "LOAD_TRUNCATED_IMAGES", False))


@functools.cache
def _warn_of_missing_codecs() -> None:
    if native.JPEG_DISPLACED:
        warnings.warn(
            "Another package has loaded an old libjpeg, as torchvision before 0.21 does, so "
            "ringload decodes JPEG more slowly through Pillow. Put `from ringload.ops import "
            "Decode` above the other imports.",
            stacklevel=4,
        )
    built = {
        "libjpeg-turbo": native.HAS_JPEG or native.JPEG_DISPLACED,
        "libdeflate": native.HAS_PNG,
    }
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
        "Read the file first or, if the image is already decoded, leave Decode out. "
        "For videos or sounds, use DecodeVideo or DecodeAudio. "
        "For a Hugging Face data set, use ringload.Arrow(dataset.with_format(None))."
    )
