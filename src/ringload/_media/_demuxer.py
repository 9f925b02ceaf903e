"""One stream of a file, as FFmpeg reads it, with no way out of that file."""

import contextlib
import errno
import os
import threading
from collections.abc import Iterator
from typing import Any, BinaryIO

from ringload._core._extras import require
from ringload._media._file import MediaError, MediaFile, damaged

MAX_FRAME_PIXELS = 8192 * 8192

# Playlists and concat lists are formats too, and would open the files that they name.
_FORMATS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mp3,aac,flac,wav,aiff,w64,caf,au,nistsphere"
_OPTIONS = {
    "format_whitelist": _FORMATS,
    "protocol_whitelist": "none",
    "max_pixels": str(MAX_FRAME_PIXELS),
    "threads": "1",
}
# FFmpeg decodes some frames to learn about a file, even where the header says enough.
_NO_TRIAL = {"codec_whitelist": "none", "fpsprobesize": "0", "analyzeduration": "1"}
_MICROSECOND = 1e-6


def import_av() -> Any:
    return require("av", "Decoding video or compressed audio", "video")


def _explained(reason: str) -> MediaError:
    if "replace stream" in reason:
        return MediaError("is a chain of several Ogg streams. Convert it with ffmpeg.")
    return damaged(reason)


class _Log:
    """FFmpeg reports some damage only in its log, whose settings belong to the whole process."""

    def __init__(self) -> None:
        self._lock, self._listeners, self._before = threading.Lock(), 0, (None, True)

    @contextlib.contextmanager
    def errors(self) -> Iterator[list[tuple[int, str, str]]]:
        """A list that grows by the level, the origin and the text of this thread's messages."""
        log = import_av().logging
        with self._lock:
            if not self._listeners:
                self._before = log.get_level(), log.get_skip_repeated()
                log.set_level(log.ERROR)
                log.set_skip_repeated(False)
            self._listeners += 1
        try:
            with log.Capture() as messages:
                yield messages
        finally:
            with self._lock:
                self._listeners -= 1
                if not self._listeners:
                    log.set_level(self._before[0])
                    log.set_skip_repeated(self._before[1])


_LOG = _Log()


class _Input:
    """A file for PyAV. A damaged header may name an offset to which no file can seek."""

    def __init__(self, stream: BinaryIO) -> None:
        self.read, self.tell, self._seek = stream.read, stream.tell, stream.seek
        self.name = getattr(stream, "name", "")  # Its ending helps FFmpeg to tell the format.

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """FFmpeg expects a failure as a negative number. PyAV would raise an exception later."""
        try:
            return self._seek(offset, whence)
        except (OSError, ValueError, OverflowError) as error:
            if getattr(error, "errno", None) not in (None, errno.EINVAL):
                raise
            return -errno.EINVAL


class Demuxer:
    """The main stream of a `kind`, "video" or "audio". `open_stream` makes one, for one thread."""

    def __init__(
        self, file: MediaFile, kind: str, is_timed: bool, messages: list[tuple[int, str, str]]
    ) -> None:
        self.file, self._kind, self._messages = file, kind, messages
        is_described = file.container == "mp4" or (file.container == "matroska" and not is_timed)
        self._options = _OPTIONS | (_NO_TRIAL if is_described else {})
        self._container: Any = None
        self._packets: Any = None
        self.stream: Any = None
        self.has_video = False

    def open(self) -> None:
        """Start at the beginning. `stream` is then a new one."""
        av = import_av()
        self.close()
        self.file.stream.seek(0)
        # Before PyAV 19, a tag that is not UTF-8 would fail the file. 19 has no such argument.
        tags = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
        try:
            self._container = av.open(_Input(self.file.stream), "r", options=self._options, **tags)
        except av.FFmpegError as error:
            if self.file.container:
                raise damaged(self.reason(error)) from None
            self.file.stream.seek(0)
            head = self.file.stream.read(16)
            raise MediaError(
                f"is in no known {self._kind} format: it begins with {head!r}. "
                "Playlists are not followed. Convert it with ffmpeg, or remove it."
            ) from None
        marks = av.stream.Disposition
        tracks = [
            each for each in self._container.streams if not each.disposition & marks.attached_pic
        ]
        self.has_video = any(each.type == "video" for each in tracks)
        if not (streams := [each for each in tracks if each.type == self._kind]):
            has_sound = any(each.type == "audio" for each in tracks)
            other = ", or read its sound with AudioFolder and DecodeAudio" * has_sound
            raise MediaError(f"has no {self._kind} track. Remove it from the data{other}.")
        self.stream = max(streams, key=lambda each: bool(each.disposition & marks.default))
        if self.stream.codec_context is None:
            raise MediaError(f"has {self._kind} that PyAV cannot decode. Convert it with ffmpeg.")
        for other in self._container.streams:
            if other.index != self.stream.index:
                other.discard = av.stream.Discard.all
        # Opening has read some packets already, and may have skipped damage among them.
        self._messages[:] = self._complaints() * (self.file.container in ("matroska", "ogg"))
        self._packets = self._container.demux(self.stream)

    @property
    def start_seconds(self) -> float:
        """The timestamp at which a player would show 0:00."""
        return max(float(self._container.start_time or 0) * _MICROSECOND, 0)

    @property
    def seconds(self) -> float | None:
        """The stream's duration according to the header, or else that of the longest."""
        if self.stream.duration:
            return float(self.stream.duration * self.stream.time_base)
        return self._container.duration and float(self._container.duration) * _MICROSECOND

    def seek(self, timestamp: int) -> bool:
        """To a key frame at or before it, if that is possible. It resets the decoder."""
        try:
            self._container.seek(timestamp, stream=self.stream)
        except import_av().FFmpegError:
            return False
        finally:
            self._messages.clear()
        self._packets = self._container.demux(self.stream)
        return True

    def read(self) -> Any:
        """The next packet, or None at the end."""
        packet = next((each for each in self._packets if each.size), None)
        if self._messages and (complaints := self._complaints()):
            raise _explained(complaints[0][2])
        if packet is not None and packet.is_corrupt and self._kind == "video":
            raise damaged(f"the packet at byte {packet.pos or 0:,} is incomplete")
        return packet

    def _complaints(self) -> list[tuple[int, str, str]]:
        """The demuxer's own. It has skipped what it could not read."""
        return [each for each in self._messages if each[1] == self._container.format.name]

    def take_messages(self) -> list[str]:
        """The errors that were logged since the last call."""
        texts = [text for _, _, text in self._messages]
        self._messages.clear()
        return texts

    def reason(self, error: Any) -> str:
        return str(next(iter(self.take_messages()), error.strerror))

    def close(self) -> None:
        if self._container is not None:
            self._container.close()
        self._container = self.stream = self._packets = None


@contextlib.contextmanager
def open_stream(file: MediaFile, kind: str, is_timed: bool = False) -> Iterator[Demuxer]:
    """FFmpeg's errors come out of it as `MediaError`s. `start_seconds` needs `is_timed`."""
    with _LOG.errors() as log, contextlib.closing(Demuxer(file, kind, is_timed, log)) as demuxer:
        try:
            demuxer.open()
            yield demuxer
        except import_av().FFmpegError as error:
            raise _explained(demuxer.reason(error)) from None
