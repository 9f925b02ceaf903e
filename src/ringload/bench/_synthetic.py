"""A labelled folder of generated JPEGs that cost about as much to decode as photos do.

Decoding time follows the pixel count, the bits per pixel and the chroma sampling. A sample of
250 ImageNet files averages 194,000 pixels and 4.4 bits per pixel (1.4 to 7.6 between the 10th and
90th percentiles); three quarters of them have full-resolution chroma, and most have quality 96.
"""

from pathlib import Path

import numpy as np
from PIL import Image

_COUNT = 256
_CLASSES = 8
_SIZES = (
    *[(500, 375)] * 6,
    *[(500, 333)] * 4,
    *[(375, 500)] * 2,
    (333, 500),
    (500, 500),
    (320, 240),
    (800, 600),
)
_TEXTURE_SIDE = 1024
_GRAIN_LEVELS = (0.2, 7.6)


def write_images(root: Path) -> None:
    """Fill `root` with class folders of JPEGs, the same ones on every call."""
    rng = np.random.default_rng(0)
    side = _TEXTURE_SIDE
    coarse = Image.fromarray(rng.integers(32, 224, (side // 32, side // 32, 3), dtype=np.uint8))
    scene = np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC), dtype=np.float32)
    # As in a photo, fine detail is mostly in brightness.
    grain = rng.standard_normal((side, side, 1), dtype=np.float32)
    grain = grain + 0.4 * rng.standard_normal((side, side, 3), dtype=np.float32)

    for index, level in enumerate(rng.permutation(np.linspace(*_GRAIN_LEVELS, _COUNT))):
        width, height = _SIZES[index % len(_SIZES)]
        top, left = rng.integers((side - height, side - width))
        window = np.s_[top : top + height, left : left + width]
        pixels = (scene[window] + float(level) * grain[window]).clip(0, 255).astype(np.uint8)
        folder = root / f"class{index * _CLASSES // _COUNT}"
        folder.mkdir(exist_ok=True)
        subsampling = "4:2:0" if rng.random() < 0.25 else "4:4:4"
        Image.fromarray(pixels).save(folder / f"{index}.jpg", quality=96, subsampling=subsampling)
