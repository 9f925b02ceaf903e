"""User functions as ops on one field."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ringload._core._field_op import Edit, FieldOp
from ringload._core._op import Step, name_of, returned
from ringload._native.clips import as_clip
from ringload._native.image import as_array
from ringload._native.rows import Rng
from ringload._native.samples import realize, set_field


@dataclass(frozen=True)
class Map(FieldOp):
    """Applies your function to one field, or to the whole sample.

    Args:
        fn: Gets the value, and returns the new value. It may change the arrays that it gets.
        pil: Pass `fn` a PIL image, as torchvision's transforms need. A PIL result becomes an array
            again.
        rng: Call `fn(value, generator)`, with a `numpy.random.Generator` seeded for this sample.
        key: The field to pass to `fn`. The default is the whole sample, or the image with `pil`.
        out: The field to write. By default the result replaces the input.
    """

    fn: Callable[..., Any]
    _: KW_ONLY
    pil: bool = False
    rng: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.fn):
            raise TypeError(f"Map needs a function, and {self.fn!r} is not one.")

    def draws_randomly(self) -> bool:
        return self.rng

    def make_edit(self) -> Edit:
        return self._editor(True)

    def make_step(self) -> Step:
        return self._make_loader_step(True)

    def _lends_arrays(self) -> bool:
        return False  # As with a plain function, the result is handed on as it is.

    def _name_in_stats(self) -> str:
        return name_of(self.fn)

    def _editor(self, shared: bool) -> Edit:
        if self.pil:
            from PIL import Image

        def apply(value: Any, rng: Rng) -> Any:
            if not self.pil:
                value = realize(value, shared)
            elif isinstance(value, Image.Image):
                value = value.copy() if shared else value
            elif clip := as_clip(value):
                raise TypeError(
                    f"pil=True takes one image, and this is a clip of shape {clip.shape}. "
                    "Leave it out, and loop over the frames in your function."
                )
            else:
                pixels = as_array(value)
                value = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
            extra = (np.random.default_rng(rng.bits()),) if self.rng else ()
            result = returned(self.fn(value, *extra))
            return np.array(result) if self.pil and isinstance(result, Image.Image) else result

        return apply

    def _make_loader_step(self, shared: bool) -> Step:
        # With out=, the input stays in the sample and must survive whatever `fn` does to it.
        shared = shared or self.out is not None
        if self.key is not None or self.pil:
            return self._on_fields(self._editor(shared))
        apply = self._editor(shared)
        if self.out is None:
            return apply
        return lambda sample, rng: set_field(sample, self.out, apply(sample, rng))
