"""Masks that are drawn only once it is known which of them survive, and at what size.

Crops, padding, flips and nearest resizes all just pick rows and columns. So they edit two lists:
which of the original's columns and rows each of the result's shows, with -1 for padding.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ringload._core._errors import FormatError
from ringload._native.deferred import DeferredArray
from ringload._native.leaves import Array, to_tensor
from ringload._native.masks import draw_shape, pick_pixels

Draw = Callable[[Array, Array, Any, Array], None]
"""`draw(columns, rows, fill, out)` writes one mask."""

_MAX_SIDE, _MAX_PIXELS = 1 << 20, 1 << 31


class _Plan(NamedTuple):
    draws: Sequence[Draw]
    columns: Array
    rows: Array
    dtype: np.dtype[Any]
    fill: Any = 0
    is_single: bool = False
    """It is H x W, and not N x H x W."""
    is_tv_tensor: bool = False

    def write(self, out: Array) -> None:
        for draw, mask in zip(self.draws, out[None] if self.is_single else out, strict=True):
            draw(self.columns, self.rows, self.fill, mask)

    def one(self, draw: Draw) -> Array:
        mask = np.empty((len(self.rows), len(self.columns)), self.dtype)
        draw(self.columns, self.rows, self.fill, mask)
        return mask


class Masks(DeferredArray):
    """N x H x W, or H x W. Each method returns new masks."""

    _marks_targets = True

    def __init__(self, plan: _Plan) -> None:
        count = () if plan.is_single else (len(plan.draws),)
        super().__init__((*count, len(plan.rows), len(plan.columns)), plan.dtype, plan.write)
        self._plan = plan

    @classmethod
    def of_array(cls, masks: Array, is_tv_tensor: bool = False) -> "Masks":
        masks = np.require(masks, masks.dtype.newbyteorder("="), ("C", "A"))
        draws = [functools.partial(_pick, mask) for mask in ([masks] if masks.ndim == 2 else masks)]
        grid = _grid(masks.shape[-1], masks.shape[-2])
        return cls(_Plan(draws, *grid, masks.dtype, 0, masks.ndim == 2, is_tv_tensor))

    @classmethod
    def of_shapes(
        cls, shapes: Sequence[Array], width: int, height: int, is_tv_tensor: bool = False
    ) -> "Masks":
        """Of polygons or runs, as ext/image/shapes.h has them."""
        if max(width, height) > _MAX_SIDE or width * height >= _MAX_PIXELS:
            raise FormatError(
                f"The image is said to have {width:,} x {height:,} pixels, which is too large for "
                "masks. Check the image and its annotations, or remove it."
            )
        draws = [functools.partial(_draw_shape, shape, width, height) for shape in shapes]
        return cls(_Plan(draws, *_grid(width, height), np.dtype(np.uint8), 0, False, is_tv_tensor))

    @classmethod
    def joined(cls, parts: Sequence["Masks"]) -> "Masks":
        """All masks of the parts, which have one size and type."""
        plans = [part._plan for part in parts]
        draws = [functools.partial(_through, plan, draw) for plan in plans for draw in plan.draws]
        return parts[0]._anew(draws, parts[0].shape[-1], parts[0].shape[-2])

    def render(self) -> Any:
        masks = super().render()
        if not self._plan.is_tv_tensor:
            return masks
        return sys.modules["torchvision.tv_tensors"].Mask(to_tensor(masks))

    def _anew(self, draws: Sequence[Draw], width: int, height: int) -> "Masks":
        columns, rows = _grid(width, height)
        return Masks(self._plan._replace(draws=draws, columns=columns, rows=rows, fill=0))

    def _showing(self, columns: Array, rows: Array) -> "Masks":
        return Masks(self._plan._replace(columns=columns, rows=rows))

    def like(self, masks: Array) -> "Masks":
        return Masks.of_array(masks, self._plan.is_tv_tensor)

    def kept(self, numbers: Array) -> "Masks":
        return Masks(self._plan._replace(draws=[self._plan.draws[n] for n in numbers.tolist()]))

    def cropped(self, left: int, top: int, width: int, height: int, fill: Any) -> "Masks":
        plan = self._plan
        if min(left, top, len(plan.columns) - left - width, len(plan.rows) - top - height) < 0:
            if fill != plan.fill and min(plan.columns.min(), plan.rows.min()) < 0:
                plan = Masks.joined([self])._plan
            plan = plan._replace(fill=fill)
        columns, rows = _window(plan.columns, left, width), _window(plan.rows, top, height)
        return Masks(plan._replace(columns=columns, rows=rows))

    def padded(self, left: int, top: int, right: int, bottom: int, mode: Any) -> "Masks":
        columns, rows = self._plan.columns, self._plan.rows
        return self._showing(
            np.pad(columns, (left, right), mode), np.pad(rows, (top, bottom), mode)
        )

    def resized(self, width: int, height: int) -> "Masks":
        return self._showing(_nearest(self._plan.columns, width), _nearest(self._plan.rows, height))

    def flipped(self, horizontal: bool) -> "Masks":
        columns, rows = self._plan.columns, self._plan.rows
        if horizontal:
            return self._showing(columns[::-1].copy(), rows)
        return self._showing(columns, rows[::-1].copy())

    def changed(self, change: Callable[[Array], Array], width: int, height: int) -> "Masks":
        """Each after `change(mask)`, which gives one of that size."""
        plan = self._plan

        def after(draw: Draw, *arguments: Any) -> None:
            _pick(change(plan.one(draw)), *arguments)

        return self._anew([functools.partial(after, draw) for draw in plan.draws], width, height)


def _grid(width: int, height: int) -> tuple[Array, Array]:
    return np.arange(width, dtype=np.int32), np.arange(height, dtype=np.int32)


def _window(inputs: Array, start: int, count: int) -> Array:
    window, inside = np.full(count, -1, np.int32), inputs[max(start, 0) : max(start + count, 0)]
    window[max(-start, 0) :][: len(inside)] = inside
    return window


def _nearest(inputs: Array, count: int) -> Array:
    """The steps are added up, so that ties fall as they do for an image."""
    steps = np.full(count, len(inputs) / count)
    steps[0] /= 2
    return inputs.take(steps.cumsum().astype(np.intp), mode="clip")


def _pick(mask: Array, columns: Array, rows: Array, fill: Any, out: Array) -> None:
    bits = f"u{mask.itemsize}"
    level = np.array(fill, mask.dtype).view(bits).item()
    pick_pixels(mask.view(bits), columns, rows, level, out.view(bits))


def _draw_shape(
    shape: Array, width: int, height: int, columns: Array, rows: Array, fill: Any, out: Array
) -> None:
    draw_shape(shape, width, height, columns, rows, out)
    if fill:
        out[rows < 0] = out[:, columns < 0] = fill


def _through(plan: _Plan, draw: Draw, columns: Array, rows: Array, fill: Any, out: Array) -> None:
    """Draw one of a plan's masks as the original of another plan."""
    if fill != plan.fill:
        return _pick(plan.one(draw), columns, rows, fill, out)
    padding = np.array([-1], np.int32)
    draw(np.append(plan.columns, padding)[columns], np.append(plan.rows, padding)[rows], fill, out)
