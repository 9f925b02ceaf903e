"""COCO's three kinds of segmentation, as the shapes that `Masks` draws."""

from typing import Any

import numpy as np

from ringload._native.leaves import Array
from ringload._native.masks import RUNS, pack_polygons, run_lengths


def packed_shape(segmentation: Any) -> bytes:
    """int32, as ext/image/shapes.h has it. Runs have their image's height and width in front.

    Raises ValueError with a phrase that says what is wrong.
    """
    try:
        if isinstance(segmentation, list):
            is_flat = segmentation and not isinstance(segmentation[0], list)
            return pack_polygons([segmentation] if is_flat else segmentation)
        counts, (height, width) = segmentation["counts"], segmentation["size"]
        counts = counts.encode() if isinstance(counts, str) else counts
        runs = run_lengths(counts) if isinstance(counts, bytes) else np.array(counts, np.int64)
        pixels = int(height) * int(width)
        is_sound = runs.ndim == 1 and pixels > 0 and ((runs >= 0) & (runs <= pixels)).all()
        if not (is_sound and runs.sum() == pixels < 1 << 31):
            raise ValueError(f"its RLE does not add up to {width} x {height} pixels")
        return np.concatenate([[height, width, RUNS], runs]).astype(np.int32).tobytes()
    except (TypeError, LookupError, OverflowError):
        raise ValueError("its segmentation is neither polygons nor an RLE") from None


def shape_for(packed: Array, width: int, height: int) -> Array:
    """What `Masks` takes, for an image of that size. Raises ValueError likewise."""
    if not len(packed):
        raise ValueError("it has no segmentation")
    if not packed[0]:
        return packed
    if packed[:2].tolist() != [height, width]:
        raise ValueError(f"its RLE is for {packed[1]} x {packed[0]} pixels, not {width} x {height}")
    return packed[2:]
