"""Built-in ops. Any other function from a sample to a sample is an op as well.

Images are HWC and video clips are THWC, until `ToCHW`. Most ops share these arguments:

- `key` is the field to read. For an image op the default is "image" or else "video" of a dict, item
  0 of a tuple, or a bare array.
- `out` is the field to write. By default the result replaces the field that was read.
- `p` is the probability that a random op is applied to a sample.

A geometric op, such as a crop or a flip, also moves the boxes, masks and keypoints that the source
or `Targets` has named. It can name such fields itself too. If `key` has several fields, the first
is the image and the others are masks. `boxes` names fields of (N, 4) xyxy pixel coordinates. `fill`
may be a dict with a value for each field.
"""

from typing import TYPE_CHECKING

from ringload._core._lazy import lazily
from ringload._core._op import Compose

if TYPE_CHECKING:
    from ringload.ops._audio import DecodeAudio
    from ringload.ops._branches import RandomChoice, Views
    from ringload.ops._cache import Cache
    from ringload.ops._colour import (
        ColorJitter,
        GaussianBlur,
        RandomGrayscale,
        RandomPhotometricDistort,
        RandomSolarize,
    )
    from ringload.ops._counts import Filter, FlatMap
    from ringload.ops._decode import Decode
    from ringload.ops._detection import (
        Letterbox,
        RandomIoUCrop,
        RandomShortestSize,
        RandomZoomOut,
        ScaleJitter,
    )
    from ringload.ops._detection_batches import DetrBatch, TorchvisionBatch
    from ringload.ops._erasing import RandomErasing
    from ringload.ops._geometry import (
        CenterCrop,
        RandomAffine,
        RandomCrop,
        RandomHorizontalFlip,
        RandomResizedCrop,
        RandomRotation,
        RandomVerticalFlip,
        Resize,
    )
    from ringload.ops._map import Map
    from ringload.ops._masking import FrequencyMasking, TimeMasking
    from ringload.ops._mixing import CutMix, MixUp
    from ringload.ops._mosaic import Mosaic
    from ringload.ops._pack import Pack
    from ringload.ops._policies import RandAugment, TrivialAugmentWide
    from ringload.ops._spectrogram import LogMel
    from ringload.ops._targets import SanitizeBoundingBoxes, Targets
    from ringload.ops._tokenize import Tokenize
    from ringload.ops._values import ExpandDims, MinMax, Normalize, ToCHW
    from ringload.ops._video import DecodeVideo
else:
    __getattr__, __dir__ = lazily(
        __name__,
        Cache="._cache",
        CenterCrop="._geometry",
        ColorJitter="._colour",
        CutMix="._mixing",
        Decode="._decode",
        DecodeAudio="._audio",
        DecodeVideo="._video",
        DetrBatch="._detection_batches",
        ExpandDims="._values",
        Filter="._counts",
        FlatMap="._counts",
        FrequencyMasking="._masking",
        GaussianBlur="._colour",
        Letterbox="._detection",
        LogMel="._spectrogram",
        Map="._map",
        MinMax="._values",
        MixUp="._mixing",
        Mosaic="._mosaic",
        Normalize="._values",
        Pack="._pack",
        RandAugment="._policies",
        RandomAffine="._geometry",
        RandomChoice="._branches",
        RandomCrop="._geometry",
        RandomErasing="._erasing",
        RandomGrayscale="._colour",
        RandomHorizontalFlip="._geometry",
        RandomIoUCrop="._detection",
        RandomPhotometricDistort="._colour",
        RandomResizedCrop="._geometry",
        RandomRotation="._geometry",
        RandomShortestSize="._detection",
        RandomSolarize="._colour",
        RandomVerticalFlip="._geometry",
        RandomZoomOut="._detection",
        Resize="._geometry",
        SanitizeBoundingBoxes="._targets",
        ScaleJitter="._detection",
        Targets="._targets",
        TimeMasking="._masking",
        ToCHW="._values",
        Tokenize="._tokenize",
        TorchvisionBatch="._detection_batches",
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
    "DecodeAudio",
    "DecodeVideo",
    "DetrBatch",
    "ExpandDims",
    "Filter",
    "FlatMap",
    "FrequencyMasking",
    "GaussianBlur",
    "Letterbox",
    "LogMel",
    "Map",
    "MinMax",
    "MixUp",
    "Mosaic",
    "Normalize",
    "Pack",
    "RandAugment",
    "RandomAffine",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomIoUCrop",
    "RandomPhotometricDistort",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomShortestSize",
    "RandomSolarize",
    "RandomVerticalFlip",
    "RandomZoomOut",
    "Resize",
    "SanitizeBoundingBoxes",
    "ScaleJitter",
    "Targets",
    "TimeMasking",
    "ToCHW",
    "Tokenize",
    "TorchvisionBatch",
    "TrivialAugmentWide",
    "Views",
]
