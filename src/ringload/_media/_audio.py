"""The samples of an audio file or of a video's sound track, as float32 time x channels.

libsndfile reads the lossless formats. It would stop early in an MP3 without a Xing frame, and skip
a damaged Ogg page without a word, so FFmpeg reads all others.
"""

import collections
import contextlib
import io
import itertools
import math
import os
from collections.abc import Generator, Iterator
from typing import Any, Protocol

import numpy as np

from ringload._core._extras import require
from ringload._media._demuxer import Demuxer, import_av, open_stream
from ringload._media._file import MediaError, MediaFile, damaged, open_media
from ringload._media._headers import Xing, xing_of
from ringload._native.files import memory_file
from ringload._native.leaves import Array

MAX_VALUES = 1 << 29

_LOSSLESS = ("wav", "aiff", "flac")
_UNKNOWN_FRAMES, _BLOCK_SAMPLES = 1 << 62, 1 << 18
_HAS_LENGTH = ("mp4", "matroska", "ogg", "wav", "aiff")  # For others, FFmpeg guesses by the size.
_GAP_SAMPLES = {"flac": 0, "ogg": 4096}  # Timestamps may jump by so many, where none are lost.
_MP3_SLACK_SECONDS = 0.3  # For the silence that an encoder adds.
_LEAD_SECONDS = 0.5  # A lossy decoder needs some earlier packets to reach its state.
_INT16_STEP = np.float32(2**-15)


class Track(Protocol):
    rate: int
    delay_seconds: float
    """From the start of the file to the first sample."""

    def read(self, start: int, count: int | None) -> Array:
        """Up to `count` samples, or all that are left."""

    def length(self, is_checked: bool = False) -> int:
        """In samples. It decodes nothing, and unless `is_checked` it may believe the header."""

    def decode_all(self) -> None:
        """Raise if any part is damaged."""


def check_values(count: float) -> None:
    if count > MAX_VALUES:
        raise MediaError(
            f"has more than {MAX_VALUES:,} samples in all its channels, which is the limit. "
            "Read a part of it with seconds=, or remove it."
        )


def _check_finite(samples: Array) -> None:
    if not np.isfinite(samples).all():
        raise damaged("some samples are infinite or not a number")


class _Lossless:
    delay_seconds = 0.0

    def __init__(self, file: Any) -> None:
        self._file, self.rate = file, file.samplerate

    def length(self, is_checked: bool = False) -> int:
        return int(self._file.frames)

    def decode_all(self) -> None:
        for start in range(0, self._file.frames, _BLOCK_SAMPLES):
            self.read(start, _BLOCK_SAMPLES)

    def read(self, start: int, count: int | None) -> Array:
        file = self._file
        start = min(start, file.frames)
        count = min(file.frames if count is None else count, file.frames - start)
        check_values(count * file.channels)
        if count and start != file.tell():
            file.seek(start)
        is_plain = (file.format, file.subtype) == ("WAV", "PCM_16")  # NumPy converts far quicker.
        samples: Array = file.read(count, "int16" if is_plain else "float32", always_2d=True)
        if len(samples) < count:
            raise damaged(f"it ends after {start + len(samples):,} of {file.frames:,} samples")
        if file.subtype in ("FLOAT", "DOUBLE"):
            _check_finite(samples)
        return samples * _INT16_STEP if is_plain else samples


class _Compressed:
    def __init__(self, demuxer: Demuxer, xing: Xing) -> None:
        self._demuxer, self._is_at_start = demuxer, True
        self._tick, self._xing_seconds = float(demuxer.stream.time_base), 0.0
        self._frames = self._decoded()
        if (first := next(self._frames, None)) is None:
            raise MediaError("has no sound in it. Remove it from the data.")
        self._first, self._first_seconds = first, (first.pts or 0) * self._tick
        self.rate: int = first.sample_rate  # HE-AAC doubles that of the header.
        self._xing_seconds = xing.frames * demuxer.stream.codec_context.frame_size / self.rate
        self.delay_seconds = max(self._first_seconds - demuxer.start_seconds, 0) * demuxer.has_video

    def length(self, is_checked: bool = False) -> int:
        demuxer, seconds = self._demuxer, self._demuxer.seconds or 0
        is_stated = abs(seconds - self._xing_seconds) < _MP3_SLACK_SECONDS and self._xing_seconds
        if is_checked or not (seconds and (is_stated or demuxer.file.container in _HAS_LENGTH)):
            self._is_at_start, end = False, 0
            demuxer.open()
            while (packet := demuxer.read()) is not None:
                end = max(end, (end if packet.pts is None else packet.pts) + (packet.duration or 0))
            seconds = end * self._tick - self._first_seconds
        return max(round(seconds * self.rate), 0)

    def decode_all(self) -> None:
        collections.deque(self._frames, 0)

    def close(self) -> None:
        self._frames.close()

    def _decoded(self) -> Generator[Any, None, None]:
        demuxer = self._demuxer
        codec, container = demuxer.stream.codec_context, demuxer.file.container
        if not codec.is_open:
            checks = {"err_detect": "crccheck+explode"} if codec.name == "flac" else {}
            codec.options = {"threads": "1", **checks}
        end, gap = None, _GAP_SAMPLES.get(container, math.inf)
        stores_floats = codec.name.startswith("pcm_f")
        while (packet := demuxer.read()) is not None:
            try:
                frames = codec.decode(packet)
            except import_av().FFmpegError as error:
                reason = f"near byte {packet.pos or 0:,}, {demuxer.reason(error)}"
                # Tags look like a bad packet: at the end, or where two files have been joined.
                if container == "mp3" and (b"ID3" in bytes(packet)[:256] or demuxer.read() is None):
                    continue
                raise damaged(reason) from None
            for frame in frames:
                start = (frame.pts or 0) * self._tick
                if end is not None and round((start - end) * frame.sample_rate) > gap:
                    raise damaged(f"samples are missing at {end:.1f} s")
                end = start + frame.samples / frame.sample_rate
                if stores_floats:
                    _check_finite(frame.to_ndarray())
                yield frame
        if (end or 0) < self._xing_seconds - _MP3_SLACK_SECONDS:
            raise damaged(f"it ends after {end or 0:.1f} of {self._xing_seconds:.1f} s")
        yield from codec.decode(None)

    def read(self, start: int, count: int | None) -> Array:
        if (lead := start / self.rate - _LEAD_SECONDS) > 0:
            self._is_at_start = False
            if self._demuxer.seek(int((self._first_seconds + lead) / self._tick)):
                # A packet may need an earlier one. If so, decoding from the start succeeds.
                with contextlib.suppress(MediaError):
                    if (samples := self._after_seek(start, count)) is not None:
                        return samples
        if not self._is_at_start:
            self._demuxer.open()
            self._frames = self._decoded()
            self._first = next(self._frames)
        self._is_at_start = False
        return self._collect(self._first, self._frames, start, count)

    def _after_seek(self, start: int, count: int | None) -> Array | None:
        """None if the seek has gone too far."""
        frames, early = self._decoded(), []
        next(frames, None)  # Its timestamp may be a guess.
        for frame in frames:
            early.append(frame)
            if frame.pts is None or self._position(frame) >= start:
                break
        if not early or early[-1].pts is None:
            return None
        # In Vorbis, only a long frame between two long ones has its exact timestamp.
        sure = max(range(len(early)), key=lambda n: min(early[n].samples, early[n].duration or 0))
        at = self._position(early[sure]) - sum(frame.samples for frame in early[:sure])
        if at > start - _LEAD_SECONDS * self.rate / 2:
            return None
        return self._collect(early[0], itertools.chain(early[1:], frames), start - at, count)

    def _position(self, frame: Any) -> int:
        seconds: float = frame.pts * self._tick - self._first_seconds
        return round(seconds * self.rate)

    def _collect(self, frame: Any, later: Iterator[Any], skip: int, count: int | None) -> Array:
        av, channels, first = import_av(), frame.layout.nb_channels, frame
        queue, held = av.AudioFifo(), 0
        while frame is not None:
            if (frame.sample_rate, frame.layout.nb_channels) != (self.rate, channels):
                raise MediaError("changes its rate or channels midway. Convert it with ffmpeg.")
            if not held and frame.samples <= skip:
                skip -= frame.samples
            else:
                frame.pts = None
                queue.write(frame)
                check_values((held := held + frame.samples) * channels)
            if count is not None and held >= skip + count:
                break
            frame = next(later, None)
        if not held:
            return np.zeros((0, channels), np.float32)
        whole = queue.read()
        if first.format.name != "fltp":
            (whole,) = av.AudioResampler("flt").resample(whole)
        samples: Array = whole.to_ndarray()
        samples = samples.T if whole.format.is_planar else samples.reshape(-1, channels)
        return samples[skip:][:count]


@contextlib.contextmanager
def open_track(given: Any) -> Iterator[Track]:
    """`given` is a path or the bytes of a file."""
    with open_media(given) as file:
        if file.container in _LOSSLESS and (lossless := _open_lossless(file)) is not None:
            with lossless:
                try:
                    yield _Lossless(lossless)
                except _soundfile().LibsndfileError as error:
                    reason = error.error_string.removeprefix("Error : ")
                    raise damaged(f"a part of it cannot be read ({reason.rstrip('.')})") from None
        else:
            xing = xing_of(file.stream) if file.container == "mp3" else Xing()
            with (
                open_stream(file, "audio", True) as demuxer,
                contextlib.closing(_Compressed(demuxer, xing)) as track,
            ):
                yield track


def _soundfile() -> Any:
    return require("soundfile", "Decoding WAV or FLAC", "audio")


def _open_lossless(file: MediaFile) -> Any:
    """None if its header has no length, or names a codec in which libsndfile cannot seek."""
    soundfile = _soundfile()
    with contextlib.suppress(soundfile.LibsndfileError):
        opened = soundfile.SoundFile(_descriptor(file))  # It closes that, after an error too.
        is_plain = opened.seekable() and not opened.subtype.startswith("MPEG")
        if is_plain and 0 < opened.frames < _UNKNOWN_FRAMES:
            return opened
        opened.close()
    return None


def _descriptor(file: MediaFile) -> int:
    """A new one. A file object would be slower, and its callbacks would swallow a Ctrl-C."""
    if isinstance(file.stream, io.FileIO):
        return os.dup(file.stream.fileno())
    with open(memory_file(b"audio"), "wb") as copy:
        copy.write(file.stream.read())
        copy.seek(0)
        return os.dup(copy.fileno())


def duration_of(given: Any) -> float:
    """In seconds."""
    with open_track(given) as track:
        return track.length() / track.rate
