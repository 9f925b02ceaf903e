"""A clip as a plan: one image plan for each frame."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ringload._native.image import Image, as_array, open_array, seems_a_clip
from ringload._native.leaves import Array
from ringload._native.rows import Rng

_MAX_CHANNELS = 4


class Clip:
    """A deferred array. `counts` has the axes before a frame's own: (frames,) or (clips, frames).

    With `before_time`, the frames are planar, and their channels come before the axis of time.
    """

    def __init__(
        self, frames: list[Image], counts: tuple[int, ...], before_time: bool = False
    ) -> None:
        self.frames, self.counts, self._before_time = frames, counts, before_time

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.frames[0].dtype

    @property
    def shape(self) -> tuple[int, ...]:
        frame = self.frames[0].shape
        if any(each.shape != frame for each in self.frames):
            raise ValueError(
                "Random ops have given the clips of one video different sizes. "
                "Resize or crop them to one size afterwards."
            )
        if self._before_time:
            return *self.counts[:-1], frame[0], self.counts[-1], *frame[1:]
        return *self.counts, *frame

    def with_frames(self, frames: list[Image]) -> "Clip":
        return Clip(frames, self.counts, self._before_time)

    def edited(self, edit: Callable[[Image, Rng], Image], rng: Rng) -> "Clip":
        """All frames of a clip get the same draws, and each clip its own."""
        length = self.counts[-1]
        draws = [rng.bits() for _ in range(0, len(self.frames), length)]
        return self.with_frames(
            [edit(frame, Rng(draws[at // length])) for at, frame in enumerate(self.frames)]
        )

    def copy(self) -> "Clip":
        return self.with_frames([frame.copy() for frame in self.frames])

    def _render_into(self, address: int, owner: object) -> None:
        first, length = self.frames[0], self.counts[-1]
        nbytes = math.prod(self.shape) // len(self.frames) * self.dtype.itemsize
        row = first.width * self.dtype.itemsize
        for at, frame in enumerate(self.frames):
            if self._before_time:
                start = at // length * length * nbytes + at % length * first.height * row
                frame.write_inside(address + start, True, row, length * first.height * row)
            else:
                frame._render_into(address + at * nbytes, owner)

    def render(self) -> Array:
        out = np.empty(self.shape, self.dtype)
        self._render_into(out.ctypes.data, out)
        return out

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.render(), dtype)


def as_clip(value: Any) -> Clip | None:
    """None unless it is one, or an array that seems to be T x H x W x C or a stack of such."""
    if type(value) is Clip:
        return value
    if type(value) is Image or len(shape := tuple(getattr(value, "shape", ()))) not in (4, 5):
        return None
    if not (all(shape) and shape[-1] <= _MAX_CHANNELS and seems_a_clip(shape)):
        return None
    frames = as_array(value).reshape(-1, *shape[-3:])
    return Clip([*map(open_array, frames)], shape[:-3])
