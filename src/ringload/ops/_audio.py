"""From an audio file to a waveform."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ringload._core._extras import require
from ringload._core._field_op import Key
from ringload._media._audio import MAX_VALUES, Track, check_values, duration_of, open_track
from ringload._media._file import MediaError
from ringload._native.deferred import DeferredArray
from ringload._native.leaves import Array
from ringload._native.rows import Rng
from ringload._native.samples import get_field, set_field
from ringload.ops._arguments import as_count, as_numbers
from ringload.ops._media_op import MediaDecoder, times_in


class Waveform(DeferredArray):
    """`samples` and then zeros, up to `length` along the last axis. Later ops can see its rate."""

    def __init__(self, samples: Array, length: int, rate: int) -> None:
        def fill(out: Array) -> None:
            out[..., : samples.shape[-1]], out[..., samples.shape[-1] :] = samples, 0

        super().__init__((*samples.shape[:-1], length), np.float32, fill)
        self.rate = rate


@dataclass(frozen=True)
class DecodeAudio(MediaDecoder):
    """Decodes a path or the bytes of a file to a float32 waveform, with full scale at 1.

    The waveform has the shape (time,), or (channels, time) with `mono=False`. A file that is cut
    short, or whose damage the decoder notices, is a bad sample.

    Args:
        rate: Resample to this many samples a second. By default each file keeps its own rate.
        seconds: Read only this many seconds, and pad a shorter file with zeros.
        start: Where to start reading: a time in seconds, "random" or "center".
        at: A field that holds the start in seconds, and overrides `start`. If the field has several
            times, the first counts.
        mono: Take the mean of the channels.
        lengths: The name of a new field for the waveform's length before padding. With `seconds`, a
            dict gets such a field anyway, named after the waveform's field, as in "audio_length".
        rates: The name of a new field for the waveform's sample rate.
        key: The field to read. The default is "audio", or else the sound track of "video".
        out: The field to write. By default the waveform replaces the file.
    """

    rate: int | None = None
    seconds: float | None = None
    _: KW_ONLY
    start: float | str = 0
    at: Key = None
    mono: bool = True
    lengths: Key = None
    rates: Key = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rate is not None:
            self._set_argument("rate", as_count("rate", self.rate))
        if self.seconds is not None and not (
            len(span := as_numbers(self.seconds)) == 1
            and 0 < span[0] * (self.rate or 1) <= MAX_VALUES
        ):
            raise ValueError(f"seconds must be a positive number, not {self.seconds!r}.")
        if self.start in ("random", "center"):
            if self.seconds is None:
                raise ValueError(f"start={self.start!r} needs seconds=, the length of the part.")
        elif len(start := as_numbers(self.start)) != 1 or start[0] < 0:
            raise ValueError(f'start must be seconds, "random" or "center", not {self.start!r}.')
        for package in ("soundfile", "soxr", "av"):  # Once, before the workers fork.
            require(package, "DecodeAudio", "audio")

    @staticmethod
    def duration(file: Any) -> float:
        """Return the duration in seconds of `file`, a path or a file's bytes, from its header."""
        return duration_of(file)

    def draws_randomly(self) -> bool:
        return self.start == "random" and self.at is None

    def _decode(self, sample: Any, key: Key, out: Key, rng: Rng) -> Any:
        start = self.start if self.at is None else float(times_in(sample, self.at).flat[0])
        with open_track(get_field(sample, key)) as track:
            rate = self.rate or track.rate
            samples = self._part(track, start, rng)
            channels = 1 if self.mono else samples.shape[1]
            check_values(max(len(samples) / track.rate, self.seconds or 0) * rate * channels)
        samples = _mixed(samples) if self.mono else samples
        if rate != track.rate:
            samples = require("soxr", "DecodeAudio", "audio").resample(samples, track.rate, rate)
        length = len(samples) if self.seconds is None else max(round(self.seconds * rate), 1)
        samples = samples[:length]
        lengths = self.lengths
        if lengths is None and self.seconds is not None and isinstance(sample, Mapping):
            lengths = f"{out}_length"
        sample = set_field(sample, out, Waveform(samples.T, length, rate))
        for name, value in ((lengths, len(samples)), (self.rates, rate)):
            sample = sample if name is None else set_field(sample, name, value)
        return sample

    def _part(self, track: Track, start: float | str, rng: Rng) -> Array:
        count = None if self.seconds is None else math.ceil(round(self.seconds * track.rate, 6))
        if isinstance(start, str):
            assert count is not None
            share = 0.5 if start == "center" else rng.uniform(0, 1)

            for is_checked in (False, True):  # The header may have the length of a longer video.
                spare = max(track.length(is_checked) - count, 0)
                first = int(share * (spare + (start == "random")))
                if len(samples := track.read(first, count)) == count or not first:
                    break
            return samples
        first = round(
            (start - track.delay_seconds * (start > 0 or self.at is not None)) * track.rate
        )
        samples = track.read(max(first, 0), count)
        if not len(samples):
            raise MediaError(f"has no sound from {start:g} s on. Start earlier, or remove it.")
        if first < 0:  # The sound of a video starts after its picture.
            check_values(-first * samples.shape[1])
            samples = np.pad(samples, ((-first, 0), (0, 0)))[:count]
        return samples


class CheckAudio(DecodeAudio):
    """For the `check` command. It decodes all, and keeps nothing."""

    def _decode(self, sample: Any, key: Key, out: Key, rng: Rng) -> Any:
        with open_track(get_field(sample, key)) as track:
            track.decode_all()
        return sample

    def _name_in_stats(self) -> str:
        return "DecodeAudio"


def _mixed(samples: Array) -> Array:
    """NumPy's `mean` is slow along so short an axis."""
    first, *others = samples.T
    mono: Array = sum(others, first)
    if others:
        mono /= 1 + len(others)
    return mono
