"""The clips and spectrograms of a batch, as pictures."""

from typing import Any

import numpy as np
from PIL import Image

from ringload import ops
from ringload._native.leaves import Array

_FRAMES, _HEIGHT, _MAX_WIDTH = 6, 160, 960
_HEAT = np.array([(0, 0, 4), (80, 18, 123), (183, 55, 121), (252, 137, 97), (252, 253, 191)])


def some_frames(clip: Array, steps: tuple[Any, ...]) -> Array:
    """Evenly spaced ones, each as it would be in a batch of images."""
    clip = clip[0] if clip.ndim == 5 else clip
    if any(isinstance(op, ops.ToCHW) and op.layout == "CTHW" for op in steps):
        clip = clip.swapaxes(0, 1)
    frames: Array = clip[np.unique(np.linspace(0, len(clip) - 1, _FRAMES).round().astype(int))]
    return frames


def strip(frames: Array) -> Image.Image:
    picture = Image.fromarray(np.concatenate(list(frames), axis=1))
    picture.thumbnail((_MAX_WIDTH, _HEIGHT))
    return picture


def spectrogram(sound: Array, is_waveform: bool) -> Image.Image:
    """Time runs to the right, and frequency up."""
    levels = np.nan_to_num(sound.astype(np.float32))
    if is_waveform:
        mono = levels.reshape(-1, levels.shape[-1]).mean(axis=0)
        levels = ops.LogMel()(np.pad(mono, (0, max(1000 - len(mono), 0))))
    shares = (levels[::-1] - levels.min()) / (float(np.ptp(levels)) or 1)
    stops = np.linspace(0, 1, len(_HEAT))
    colours = np.stack([np.interp(shares, stops, channel) for channel in _HEAT.T], axis=-1)
    return Image.fromarray(colours.astype(np.uint8)).resize((_MAX_WIDTH, _HEIGHT))
