"""Log-mel spectrograms, as Whisper and as Kaldi define them."""

import functools
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ringload._core._field_op import Edit
from ringload._core._op import AnyOp
from ringload._native.leaves import Array
from ringload.ops._arguments import as_count
from ringload.ops._audio import DecodeAudio
from ringload.ops._media_op import MediaOp

_WINDOW_MS, _HOP_MS = 25, 10
_BLOCK_FRAMES = 256  # So many stay in the processor's cache.

_LN_10 = math.log(10)
_WHISPER_FLOOR, _WHISPER_RANGE = 1e-10, 8  # The second is in powers of ten below the peak.
_KALDI_LOW_HZ, _KALDI_EMPHASIS, _KALDI_FULL_SCALE = 20, np.float32(0.97), 2**15


@dataclass(frozen=True)
class LogMel(MediaOp):
    """Turns a mono float waveform into a log-mel spectrogram.

    The result is float32 of shape (mels, time), with a frame for every 10 ms.

    Args:
        mels: The number of mel bands.
        style: "whisper" gives the values of Hugging Face's `WhisperFeatureExtractor`. "kaldi" gives
            those of Kaldi's fbank with its default options and no dither.
        rate: The waveform's sample rate. Another rate from an earlier `DecodeAudio` is an error.
        key: The field to read. The default is "audio".
        out: The field to write. By default the result replaces the input.
    """

    mels: int = 80
    style: str = "whisper"
    _: KW_ONLY
    rate: int = 16_000

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_argument("mels", as_count("mels", self.mels))
        self._set_argument("rate", as_count("rate", self.rate, 1000))
        if self.style not in ("whisper", "kaldi"):
            raise ValueError(f'style must be "whisper" or "kaldi", not {self.style!r}.')

    def draws_randomly(self) -> bool:
        return False

    def _check_earlier_ops(
        self, earlier: Sequence[AnyOp], own_source: bool, iterable: bool
    ) -> None:
        """A function in between would hide the rate from the check of each sample."""
        for op in earlier:
            if isinstance(op, DecodeAudio) and (op.key if op.out is None else op.out) == self.key:
                self._check_rate(op.rate or self.rate)

    def _check_rate(self, rate: int) -> None:
        if rate != self.rate:
            raise ValueError(
                f"The audio has {rate:,} samples a second, and LogMel expects {self.rate:,}. "
                f"Use DecodeAudio(rate={self.rate})."
            )

    def make_edit(self) -> Edit:
        spectrogram = _style(self.style, self.mels, self.rate)

        def edit(value: Any, _: Any) -> Array:
            self._check_rate(getattr(value, "rate", self.rate))
            if isinstance(value, str | bytes):
                raise TypeError(
                    "The field holds a file. Put ops.DecodeAudio before LogMel, and point key= at "
                    "its result."
                )
            samples = np.asarray(value)
            if samples.ndim != 1 or samples.dtype.kind != "f":
                raise ValueError(
                    f"LogMel needs one channel of floats, and this is {samples.dtype} of shape "
                    f"{samples.shape}. Give it one mono sound at a time, scaled to [-1, 1]."
                )
            if len(samples) < spectrogram.width:
                raise ValueError(
                    f"The audio has {len(samples)} samples, and one frame takes "
                    f"{spectrogram.width}. Pad it with DecodeAudio(seconds=...), or remove it."
                )
            return spectrogram.of(samples.astype(np.float32, copy=False))

        return edit


class _Spectrogram:
    """Frames of `width` samples, each padded to `size` for the Fourier transform."""

    def __init__(self, rate: int) -> None:
        self.width, self._hop = rate * _WINDOW_MS // 1000, rate * _HOP_MS // 1000
        self._size = self.width
        self._filters: list[tuple[slice, Array]] = []

    def _set_filters(self, edges: Array, bins: Array, heights: Array) -> None:
        """Each is a triangle over three neighbouring `edges`. `bins` are on the same scale."""
        for number, height in enumerate(heights):
            weights = np.interp(bins, edges[number : number + 3], (0, height, 0))
            used = np.flatnonzero(weights)
            span = slice(used[0], used[-1] + 1) if len(used) else slice(0)
            self._filters.append((span, weights[span].astype(np.float32)))

    def _windowed(self, frames: Array) -> Array:
        raise NotImplementedError

    def of(self, samples: Array) -> Array:
        raise NotImplementedError

    def _log_energies(self, samples: Array, count: int, floor: float) -> Array:
        """The natural logarithms, of the first `count` frames. Padding costs next to nothing."""
        sounding = (samples != 0).tobytes().rfind(1) + 1
        frames = sliding_window_view(samples, self.width)[: sounding : self._hop][:count]
        power = np.empty((self._size // 2 + 1, len(frames)), np.float32)
        for start in range(0, len(frames), _BLOCK_FRAMES):
            block = slice(start, start + _BLOCK_FRAMES)
            # Without a norm, NumPy would compute in float64. The windows undo its 1 / size.
            spectrum = np.fft.rfft(self._windowed(frames[block]), self._size, norm="forward")
            power[:, block] = np.square(np.abs(spectrum)).T
        levels = np.empty((len(self._filters), count), np.float32)
        heard, silent = levels[:, : len(frames)], levels[:, len(frames) :]
        # A product of matrices would mostly add zeros, and on a pool of threads.
        for row, (span, weights) in zip(heard, self._filters, strict=True):
            np.einsum("b,bt->t", weights, power[span], out=row)
        np.log(np.maximum(heard, floor, out=heard), out=heard)
        silent[...] = np.log(np.float32(floor))
        return levels


class _Whisper(_Spectrogram):
    """Slaney's scale is linear up to 1,000 Hz, which is 15 mels, and logarithmic above."""

    def __init__(self, mels: int, rate: int) -> None:
        super().__init__(rate)
        self._window = (np.hanning(self.width + 1)[:-1] * self._size).astype(np.float32)
        step, top_hz = np.log(6.4) / 27, 8000
        scale = np.linspace(0, 15 + np.log(min(top_hz, rate / 2) / 1000) / step, mels + 2)
        edges = np.where(scale < 15, scale * 1000 / 15, 1000 * np.exp((scale - 15) * step))
        self._set_filters(
            edges, np.fft.rfftfreq(self._size, 1 / rate), 2 / (edges[2:] - edges[:-2])
        )

    def _windowed(self, frames: Array) -> Array:
        waves: Array = frames * self._window
        return waves

    def of(self, samples: Array) -> Array:
        centred = np.pad(samples, self.width // 2, "reflect")
        levels = self._log_energies(centred, len(samples) // self._hop, _WHISPER_FLOOR)
        np.maximum(levels, levels.max() - _WHISPER_RANGE * _LN_10, out=levels)
        levels *= 1 / (4 * _LN_10)  # It is (log10 + 4) / 4.
        levels += 1
        return levels


class _Kaldi(_Spectrogram):
    def __init__(self, mels: int, rate: int) -> None:
        super().__init__(rate)
        self._size = 1 << (self.width - 1).bit_length()
        self._window = (np.hanning(self.width) ** 0.85).astype(np.float32)
        self._window *= _KALDI_FULL_SCALE * self._size
        low, high = np.log1p(np.array([_KALDI_LOW_HZ, rate / 2]) / 700)
        bins = np.log1p(np.fft.rfftfreq(self._size, 1 / rate) / 700)
        self._set_filters(np.linspace(low, high, mels + 2), bins, np.ones(mels))

    def _windowed(self, frames: Array) -> Array:
        waves: Array = frames - frames.mean(axis=1, keepdims=True)
        waves[:, 1:] -= _KALDI_EMPHASIS * waves[:, :-1]  # The window is 0 at the first sample.
        waves *= self._window
        return waves

    def of(self, samples: Array) -> Array:
        count = 1 + (len(samples) - self.width) // self._hop
        return self._log_energies(samples, count, float(np.finfo(np.float32).eps))


@functools.lru_cache(8)
def _style(name: str, mels: int, rate: int) -> _Spectrogram:
    return _Whisper(mels, rate) if name == "whisper" else _Kaldi(mels, rate)
