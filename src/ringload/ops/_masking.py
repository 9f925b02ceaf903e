"""SpecAugment: masks over spans of a spectrogram's time or frequency."""

import numbers
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from ringload._core._field_op import Edit
from ringload._native.leaves import Array
from ringload._native.rows import Rng
from ringload.ops._arguments import as_count, check_probability
from ringload.ops._media_op import MediaOp


@dataclass(frozen=True)
class _Masking(MediaOp):
    width: int
    _: KW_ONLY
    count: int = 1
    share: float = 1.0
    value: float | str = 0.0
    p: float = 1.0

    _axis: ClassVar[int]

    def __post_init__(self) -> None:
        super().__post_init__()
        check_probability(self._name_in_stats(), self.p)
        for name in ("width", "count"):
            self._set_argument(name, as_count(name, getattr(self, name), 0))
        if not (isinstance(self.share, numbers.Real) and 0 <= self.share <= 1):
            raise ValueError(f"share must be between 0 and 1, not {self.share!r}.")
        if not (isinstance(self.value, numbers.Real) or self.value == "mean"):
            raise ValueError(f'value must be a number or "mean", not {self.value!r}.')

    def make_edit(self) -> Edit:
        def edit(value: Any, rng: Rng) -> Array:
            levels: Array = np.asarray(value)
            if levels.ndim < 2 or levels.dtype.kind != "f":
                raise ValueError(
                    f"{self._name_in_stats()} needs floats of shape mels x time, and this is "
                    f"{levels.dtype} of shape {levels.shape}. Put it after LogMel."
                )
            if not rng.chance(self.p):
                return levels
            fill, levels = levels.mean() if self.value == "mean" else self.value, levels.copy()
            along = np.moveaxis(levels, self._axis, 0)
            for _ in range(self.count):
                width = rng.below(min(self.width, int(self.share * len(along))) + 1)
                start = rng.below(len(along) - width + 1)
                along[start : start + width] = fill
            return levels

        return edit


@dataclass(frozen=True)
class TimeMasking(_Masking):
    """Masks random spans of time in a float spectrogram of shape (mels, time), as in SpecAugment.

    Args:
        width: The most frames that a span covers. Each span's width is drawn from 0 up to this.
        count: The number of spans.
        share: The greatest share of all frames that one span covers.
        value: What a span is set to: a number, or "mean" for the spectrogram's mean.
        p: The probability that the op is applied to a sample.
        key: The field to read. The default is "audio".
        out: The field to write. By default the result replaces the input.
    """

    _axis = -1


@dataclass(frozen=True)
class FrequencyMasking(_Masking):
    """Masks random spans of mels in a float spectrogram of shape (mels, time), as in SpecAugment.

    Args:
        width: The most mels that a span covers. Each span's width is drawn from 0 up to this.
        count: The number of spans.
        share: The greatest share of all mels that one span covers.
        value: What a span is set to: a number, or "mean" for the spectrogram's mean.
        p: The probability that the op is applied to a sample.
        key: The field to read. The default is "audio".
        out: The field to write. By default the result replaces the input.
    """

    _axis = -2
