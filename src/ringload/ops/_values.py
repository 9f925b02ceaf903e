"""Ops that change the values or the axes of an array."""

import functools
import sys
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ringload._core._field_op import Edit
from ringload._core._op import Step
from ringload._native import edits
from ringload._native.image import as_array
from ringload._native.leaves import Array, bfloat16, is_bfloat16
from ringload._native.rows import Rng
from ringload.ops._kernel_op import KernelOp


@dataclass(frozen=True)
class Normalize(KernelOp):
    """Converts an image to floats, as `(x * scale - mean) / std`.

    It also works in a loader's `device_ops`.

    Args:
        mean: The mean of each channel, or one number for all channels.
        std: The standard deviation of each channel, or one number for all channels.
        scale: The factor that is applied first. The default is 1/255 for uint8 and 1 for floats.
            You must give it for other integers, and for uint8 with a mean above 1.
        dtype: The type of the result: "float32", "float16" or "bfloat16".
        key: The field to read. The default is the image.
        out: The field to write. By default the result replaces the input.
    """

    mean: Any
    std: Any
    scale: float | None = None
    dtype: Any = "float32"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("mean", "std"):
            self._set_argument(
                name, tuple(np.asarray(getattr(self, name), np.float64).ravel().tolist())
            )
        sizes = {len(self.mean), len(self.std)}
        if 0 in sizes or len(sizes - {1}) > 1:
            raise ValueError("mean and std need one value, or one for each channel.")
        if not all(self.std):
            raise ValueError("std must not be 0. Use 1 to leave the spread as it is.")
        name = getattr(self.dtype, "__name__", str(self.dtype)).removeprefix("torch.")
        if name not in ("float32", "float16", "bfloat16"):
            raise ValueError(f'dtype must be "float32", "float16" or "bfloat16", not {name!r}.')
        self._set_argument("dtype", name)

    def _scale_for(self, dtype: np.dtype[Any]) -> float:
        if self.scale is not None:
            return self.scale
        if dtype.kind == "f" or is_bfloat16(dtype):
            return 1
        if dtype != np.uint8:
            raise ValueError(
                f"The range of {dtype} values is unknown. Pass scale=, such as 1 / 65535, or 1."
            )
        if max(self.mean) > 1:
            raise ValueError(
                f"A mean of {max(self.mean):g} does not suit pixels scaled to [0, 1]. "
                "Pass scale=1 if mean and std are in grey levels, or else scale=1 / 255."
            )
        return 1 / 255

    def _affine(self, dtype: np.dtype[Any], channels: int) -> Array:
        if (given := max(len(self.mean), len(self.std))) not in (1, channels):
            raise ValueError(
                f"mean and std have {given} values, but the image has {channels} channels. "
                "Give one value for each, or one for all."
            )
        affine = np.empty((2, channels), np.float32)
        affine[0] = self._scale_for(dtype) / np.array(self.std)
        affine[1] = -np.array(self.mean) / np.array(self.std)
        return affine

    def make_edit(self) -> Edit:
        dtype = bfloat16() if self.dtype == "bfloat16" else np.dtype(self.dtype)
        uniform = len(self.mean) == len(self.std) == 1
        return edits.Rescale(functools.lru_cache(16)(self._affine), dtype, uniform)

    def _make_device_step(self) -> Callable[[Any], Any]:
        torch: Any = sys.modules.get("torch")

        @functools.lru_cache(16)
        def constants(name: str, shape: tuple[int, ...], device: Any) -> Any:
            channels = max(len(self.mean), len(self.std))
            dtype = bfloat16() if name == "bfloat16" else np.dtype(name)
            affine = self._affine(dtype, channels).reshape(2, *shape)
            return affine if device is None else torch.from_numpy(affine).to(device)

        def normalize(value: Any, _: Any) -> Any:
            name, shape = str(value.dtype).removeprefix("torch."), self._channel_shape(value.shape)
            if torch and isinstance(value, torch.Tensor):
                gain, bias = constants(name, shape, value.device)
                value = value if name == "uint8" else value.float()
                return (value * gain).add_(bias).to(getattr(torch, self.dtype))
            gain, bias = constants(name, shape, None)
            dtype = bfloat16() if self.dtype == "bfloat16" else self.dtype
            return (value.astype(np.float32) * gain + bias).astype(dtype)

        return functools.partial(_without_draws, self._on_fields(normalize))

    def _channel_shape(self, batch: tuple[int, ...]) -> tuple[int, ...]:
        """The shape in which one value for each channel broadcasts over a batch."""
        channels = max(len(self.mean), len(self.std))
        of_clips = range(2, len(batch) - 2)
        places = (1, *of_clips, len(batch) - 1)
        axes = {axis for axis in places if batch[axis : axis + 1] == (channels,)}
        if channels > 1 and len(axes) != 1:
            raise ValueError(
                f"Cannot tell which axis of a batch of shape {tuple(batch)} holds the {channels} "
                "channels. Normalize it in the list of ops instead."
            )
        return (channels, *[1] * (len(batch) - 1 - max(axes, default=len(batch))))


@dataclass(frozen=True)
class ToCHW(KernelOp):
    """Moves an image's channels first, from (H, W, C) to (C, H, W).

    An image of shape (H, W) becomes (1, H, W). The op also works in a loader's `device_ops`.

    Args:
        layout: The order of a video clip's axes: "TCHW" or "CTHW".
        key: The field to read. The default is the image.
        out: The field to write. By default the result replaces the input.
    """

    _: KW_ONLY
    layout: str = "TCHW"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.layout not in ("TCHW", "CTHW"):
            raise ValueError(f'layout must be "TCHW" or "CTHW", not {self.layout!r}.')

    def make_edit(self) -> Edit:
        return edits.ToPlanar(self.layout == "CTHW")

    def _make_device_step(self) -> Callable[[Any], Any]:
        def to_nchw(value: Any, _: Any) -> Any:
            if not 3 <= value.ndim <= 6:
                raise ValueError(
                    f"ToCHW needs a batch of images or clips, not {tuple(value.shape)}."
                )
            if value.ndim == 3:
                return value[:, None]
            *order, channels = range(value.ndim)
            order.insert(-3 if value.ndim > 4 and self.layout == "CTHW" else -2, channels)
            # No pixel moves, so a tensor comes out in torch's channels-last format.
            return (value.permute if hasattr(value, "permute") else value.transpose)(*order)

        return functools.partial(_without_draws, self._on_fields(to_nchw))


@dataclass(frozen=True)
class ExpandDims(KernelOp):
    """Inserts an axis of size 1, as `numpy.expand_dims` does.

    Args:
        axis: The position of the new axis.
        key: The field to read. The default is the image.
        out: The field to write. By default the result replaces the input.
    """

    axis: int = -1

    def make_edit(self) -> Edit:
        if self.axis == -1:
            return edits.AddLastAxis()
        return lambda value, _: np.expand_dims(as_array(value), self.axis)


@dataclass(frozen=True)
class MinMax(KernelOp):
    """Rescales an array to float32, so that its least value is 0 and its greatest is 1.

    Each sample is rescaled by its own values. A constant array becomes all 0.

    Args:
        key: The field to read. The default is the image.
        out: The field to write. By default the result replaces the input.
    """

    def make_edit(self) -> Edit:
        return edits.ToUnitRange()


def _without_draws(step: Step, batch: Any) -> Any:
    return step(batch, Rng())
