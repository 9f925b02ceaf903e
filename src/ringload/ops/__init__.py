"""Built-in ops. Any other function from a sample to a sample is an op as well.

Each takes `key=`, the field to read (by default "image" of a dict, item 0 of a tuple, or a bare
array), and `out=`, the field to write (by default the same). Images are HWC until `ToCHW`.
"""

from typing import TYPE_CHECKING

from ringload._core._lazy import lazily
from ringload._core._op import Compose

if TYPE_CHECKING:
    from ringload.ops._branches import RandomChoice, Views
    from ringload.ops._cache import Cache
    from ringload.ops._colour import ColorJitter, GaussianBlur, RandomGrayscale
    from ringload.ops._counts import Filter, FlatMap
    from ringload.ops._decode import Decode
    from ringload.ops._erasing import RandomErasing
    from ringload.ops._geometry import (
        CenterCrop,
        RandomCrop,
        RandomHorizontalFlip,
        RandomResizedCrop,
        RandomRotation,
        RandomVerticalFlip,
        Resize,
    )
    from ringload.ops._map import Map
    from ringload.ops._mixing import CutMix, MixUp
    from ringload.ops._pack import Pack
    from ringload.ops._policies import RandAugment, TrivialAugmentWide
    from ringload.ops._tokenize import Tokenize
    from ringload.ops._values import ExpandDims, MinMax, Normalize, ToCHW
else:
    __getattr__, __dir__ = lazily(
        __name__,
        Cache="._cache",
        CenterCrop="._geometry",
        ColorJitter="._colour",
        CutMix="._mixing",
        Decode="._decode",
        ExpandDims="._values",
        Filter="._counts",
        FlatMap="._counts",
        GaussianBlur="._colour",
        Map="._map",
        MinMax="._values",
        MixUp="._mixing",
        Normalize="._values",
        Pack="._pack",
        RandAugment="._policies",
        RandomChoice="._branches",
        RandomCrop="._geometry",
        RandomErasing="._erasing",
        RandomGrayscale="._colour",
        RandomHorizontalFlip="._geometry",
        RandomResizedCrop="._geometry",
        RandomRotation="._geometry",
        RandomVerticalFlip="._geometry",
        Resize="._geometry",
        ToCHW="._values",
        Tokenize="._tokenize",
        TrivialAugmentWide="._policies",
        Views="._branches",
    )

__all__ = [
    "Cache",
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "CutMix",
    "Decode",
    "ExpandDims",
    "Filter",
    "FlatMap",
    "GaussianBlur",
    "Map",
    "MinMax",
    "MixUp",
    "Normalize",
    "Pack",
    "RandAugment",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "Resize",
    "ToCHW",
    "Tokenize",
    "TrivialAugmentWide",
    "Views",
]
