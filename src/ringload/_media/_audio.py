"""The samples of an audio file or of a video's sound track, as float32 time x channels.

libsndfile reads the lossless formats. It would stop early in an MP3 without a Xing frame, and skip
a damaged Ogg page without a word, so FFmpeg reads all others.
"""

import contextlib
import io
import itertools
import os
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from ringload._core._extras import require
from ringload._media._demuxer import Demuxer, import_av, open_stream
from ringload._media._file import MediaError, MediaFile, damaged, open_media
from ringload._native.files import memory_file
from ringload._native.leaves import Array

MAX_VALUES = 1 << 29

_LOSSLESS = ("wav", "aiff", "flac")
_UNKNOWN_FRAMES = 1 << 62
_LEAD_SECONDS = 0.5  # A lossy decoder needs some earlier packets to reach its state.
_INT16_STEP = np.float32(2**-15)


class Track(Protocol):
    rate: int
    length: int | None
    """In samples, according to the header."""
    delay_seconds: float
    """From the start of the file to the first sample."""

    def read(self, start: int, count: int | None) -> Array:
        """Up to `count` samples, or all that are left."""


def check_values(count: float) -> None:
    if count > MAX_VALUES:
        raise MediaError(
            f"has more than {MAX_VALUES:,} samples in all its channels, which is the limit. "
            "Read a part of it with seconds=, or remove it."
        )


class _Lossless:
    delay_seconds = 0.0

    def __init__(self, file: Any) -> None:
        self._file, self.rate = file, file.samplerate
        self.length: int | None = file.frames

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
        if file.subtype in ("FLOAT", "DOUBLE") and not np.isfinite(samples).all():
            raise damaged("some samples are infinite or not a number")
        return samples * _INT16_STEP if is_plain else samples


class _Compressed:
    def __init__(self, demuxer: Demuxer) -> None:
        self._demuxer, self._is_at_start = demuxer, True
        self._frames = self._decoded()
        # Only a frame has the true rate: HE-AAC doubles that of the header.
        if (first := next(self._frames, None)) is None:
            raise damaged("it has no sound that can be decoded")
        self._first = first
        self.rate: int = first.sample_rate
        self._tick = float(demuxer.stream.time_base)
        self._first_seconds = (first.pts or 0) * self._tick
        self.delay_seconds = max(self._first_seconds - demuxer.start_seconds, 0)
        self.length = round(demuxer.seconds * self.rate) if demuxer.seconds else None

    def _decoded(self) -> Iterator[Any]:
        demuxer = self._demuxer
        codec, container = demuxer.stream.codec_context, demuxer.file.container
        if not codec.is_open:
            checks = {"err_detect": "crccheck+explode"} if codec.name == "flac" else {}
            codec.options = {"threads": "1", **checks}
        end = None
        while (packet := demuxer.read()) is not None:
            try:
                frames = codec.decode(packet)
            except import_av().FFmpegError as error:
                reason = f"near byte {packet.pos or 0:,}, {demuxer.reason(error)}"
                if container == "mp3" and demuxer.read() is None:  # Taggers append all sorts.
                    break
                raise damaged(reason) from None
            for frame in frames:
                if container == "flac" and end not in (None, frame.pts):
                    raise damaged(f"samples are missing near byte {packet.pos or 0:,}")
                end = (frame.pts or 0) + frame.samples
                yield frame
        yield from codec.decode(None)

    def read(self, start: int, count: int | None) -> Array:
        if (lead := start / self.rate - _LEAD_SECONDS) > 0:
            self._is_at_start = False
            if self._demuxer.seek(int((self._first_seconds + lead) / self._tick)):
                with contextlib.suppress(MediaError):  # The damage may be of the seek's making.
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
                    raise damaged(error.error_string.removeprefix("Error : ")) from None
        else:
            with open_stream(file, "audio", True) as demuxer:
                yield _Compressed(demuxer)


def _soundfile() -> Any:
    return require("soundfile", "Decoding WAV or FLAC")


def _open_lossless(file: MediaFile) -> Any:
    """None if its header has no length, or names a codec that libsndfile lacks."""
    soundfile = _soundfile()
    with contextlib.suppress(soundfile.LibsndfileError):
        opened = soundfile.SoundFile(_descriptor(file))  # It closes that, after an error too.
        if 0 < opened.frames < _UNKNOWN_FRAMES and not opened.subtype.startswith("MPEG"):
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
    """In seconds. Only a file whose header does not tell is decoded."""
    with open_track(given) as track:
        return (track.length or len(track.read(0, None))) / track.rate
