"""Several fields that one draw moves together."""

from collections.abc import Mapping
from typing import Any

from ringload._native.image import Image


class Scene:
    """An image and its masks, with the geometric methods of a single image."""

    def __init__(self, images: dict[Any, Image]) -> None:
        self.images = images
        (first, self._image), *masks = images.items()
        for key, mask in masks:
            if (mask.width, mask.height) != (self.width, self.height):
                raise ValueError(
                    f"Field {key!r} has {mask.width} x {mask.height} pixels, but {first!r} has "
                    f"{self.width} x {self.height}. Resize each by itself first."
                )

    @property
    def width(self) -> int:
        return self._image.width

    @property
    def height(self) -> int:
        return self._image.height

    def crop(self, left: int, top: int, width: int, height: int, fill: Any = 0) -> None:
        for key, image in self.images.items():
            image.crop(left, top, width, height, _fill_for(key, fill))

    def pad(self, left: int, top: int, right: int, bottom: int, mode: str) -> None:
        for image in self.images.values():
            image.pad(left, top, right, bottom, mode)

    def resize(self, width: int, height: int, filter: str) -> None:
        for image in self.images.values():
            image.resize(width, height, filter if image is self._image else "nearest")

    def flip(self, horizontal: bool) -> None:
        for image in self.images.values():
            image.flip(horizontal)


def _fill_for(key: Any, fill: Any) -> Any:
    return fill.get("image" if key is None else key, 0) if isinstance(fill, Mapping) else fill
