"""A video whose frames have the numbers that decoding from the start would give them.

Frames are stored in the order in which they are decoded, and shown in the order of their
timestamps. A frame's number is the count of the frames shown before its key frame, which the table
of packets tells, plus its rank among the timestamps from there on. So only those need be read.

The table comes from the container's index, or else from reading all packets. If the timestamps
cannot be trusted, or a packet need not give one frame, the whole video is decoded to count them.
"""

import hashlib
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ringload._media._decoder import MAX_HELD_PIXELS, check_room, decode_run, shown_places
from ringload._media._demuxer import MAX_FRAME_PIXELS, Demuxer
from ringload._media._file import MediaError, damaged
from ringload._media._headers import mp4_boxes
from ringload._media._packets import MAX_DELAY, ROW, UNKNOWN, Packets, index_table
from ringload._native.blobs import BlobStore
from ringload._native.leaves import Array

_COLUMNS = ROW.names or ()
_A_FRAME_A_PACKET = ("h264", "hevc", "vp9", "av1", "mpeg4", "mjpeg", "prores", "ffv1", "rawvideo")
_STUB_BYTES = 8
_PROGRESSIVE = (0, 1)  # Of FFmpeg's field orders. In others, each field may have its own packet.
_FIRST_PACKETS = 3
_QUICK_ROWS = 2000  # A shorter index is read as quickly as a stored table.
_NEAR_FRAMES = 2 * MAX_DELAY
_SLACK_SECONDS = 0.001  # Matroska rounds timestamps to it.


class _Run(NamedTuple):
    """Packets that are decoded in one go, and the number of each frame that is wanted of them."""

    key: int
    numbers: dict[int, int]


class Video:
    """For one sample. `store` keeps the tables that were costly to make, for all workers."""

    def __init__(self, demuxer: Demuxer, store: BlobStore | None = None) -> None:
        self._demuxer, self._store = demuxer, store
        codec = demuxer.stream.codec_context
        self._frame_pixels = codec.width * codec.height
        if self._frame_pixels > MAX_FRAME_PIXELS:
            raise MediaError(
                f"has frames of {codec.width:,} x {codec.height:,} pixels, and the limit is "
                f"{MAX_FRAME_PIXELS:,} pixels. Shrink or remove it."
            )
        self._tick, self._start = float(demuxer.stream.time_base), demuxer.start_seconds
        self._packets = Packets(demuxer, np.zeros(0, ROW))
        if not self._recall(b"table"):
            is_indexed = self._take_index()
            if not is_indexed:
                self._packets.scan()
            if not self._is_regular():
                self._count_frames()
            elif is_indexed and len(self._packets.table) < _QUICK_ROWS:
                self._store = None
            self._keep(b"table")
        self._store = store
        self._number_frames()

    def __len__(self) -> int:
        return int(self._shown_before[-1])

    def recount(self) -> None:
        """After `Disorder`. Other clips may not notice that, so they keep the earlier table."""
        if not self._recall(b"counted"):
            self._count_frames()
            self._keep(b"counted")
        self._number_frames()

    def _name(self, kind: bytes) -> bytes:
        return hashlib.blake2b(kind + (self._demuxer.file.identity or b""), digest_size=16).digest()

    def _recall(self, kind: bytes) -> bool:
        if not (self._store and (content := self._store.get(self._name(kind)))):
            return False
        steps = np.frombuffer(zlib.decompress(content), np.int64).reshape(len(_COLUMNS), -1)
        self._packets.use(np.rec.fromarrays(steps.cumsum(axis=1), dtype=ROW).view(np.ndarray))
        return True

    def _keep(self, kind: bytes) -> None:
        if self._store and self._demuxer.file.identity:
            columns = np.array([self._packets.table[name] for name in _COLUMNS], np.int64)
            self._store.put(self._name(kind), zlib.compress(np.diff(columns, prepend=0).data, 1))

    def _take_index(self) -> bool:
        file, stream = self._demuxer.file, self._demuxer.stream
        if file.container == "mp4":  # The index of a fragmented one may cover only its start.
            at = file.stream.tell()
            boxes = mp4_boxes(file.stream, file.stream.seek(0, 2))
            is_whole = not any(kind == b"moof" for kind, _ in boxes)
            file.stream.seek(at)
        else:
            is_whole = file.container == "avi" and len(stream.index_entries) == stream.frames
        if not (is_whole and len(table := index_table(self._demuxer))):
            return False
        self._packets.use(table)
        return self._packets.agrees_with_start(_FIRST_PACKETS)

    def _is_regular(self) -> bool:
        """Whether each packet that is shown gives one frame, in the order of the timestamps."""
        table, codec = self._packets.table, self._demuxer.stream.codec_context
        name, container = codec.codec.canonical_name, self._demuxer.file.container
        if not table["is_key"].any():
            raise damaged("it has no key frame")
        if name not in _A_FRAME_A_PACKET or codec.field_order not in _PROGRESSIVE:
            return False
        if self._has_stubs() or _is_spliced(table):
            return False
        has_times = container in ("mp4", "matroska")
        if not (
            table["is_key"][0] and (has_times or (container == "avi" and not codec.has_b_frames))
        ):
            return False
        # Frames that are shown before the first key frame may need one that was cut off.
        for place, _ in self._packets.between(0, len(table)):
            if table["pts"][place] > table["pts"][0]:
                break
            if place and table["is_shown"][place]:
                return False
        times = table["pts"][table["is_shown"] & (table["pts"] != UNKNOWN)]
        return len(np.unique(times)) == len(times)

    def _has_stubs(self) -> bool:
        """MPEG-4 packets without a frame. DivX has them for B-frames that it stored earlier."""
        is_mpeg4 = self._demuxer.stream.codec_context.name == "mpeg4"
        return bool(is_mpeg4 and self._packets.table["nbytes"].min() <= _STUB_BYTES)

    def _count_frames(self) -> None:
        """Decode all. The frames get the timestamps of their packets, sorted."""
        table, order = self._packets.table, shown_places(self._packets)
        if len(set(order)) < len(order):
            raise MediaError("has several frames in one packet. Convert it with ffmpeg.")
        has_times = self._demuxer.file.container != "avi" and UNKNOWN not in table["pts"][order]
        times = table["pts" if has_times else "dts"][order]
        ranks = np.arange(len(order))
        times = np.sort(np.where(times == UNKNOWN, times.max(initial=0), times))
        table["is_shown"] = False
        table["is_shown"][order] = True
        table["pts"] = UNKNOWN + 1
        table["pts"][order] = np.maximum.accumulate(times - ranks) + ranks

    def _number_frames(self) -> None:
        self._shown_before = np.concatenate([[0], self._packets.table["is_shown"].cumsum()])
        self._shown_before_keys = self._shown_before[self._packets.keys]
        if not len(self):
            raise damaged("it has no frame that can be decoded")

    def _key_of(self, number: int) -> int:
        """The place of the last key frame that has at most so many frames stored before it."""
        return int(self._packets.keys[self._shown_before_keys.searchsorted(number, "right") - 1])

    def _place_of(self, number: int) -> int:
        table, key = self._packets.table, self._key_of(number)
        stop = min(int(self._shown_before.searchsorted(number + 1 + MAX_DELAY)), len(table))
        if len(unread := np.flatnonzero(table["pts"][key:stop] == UNKNOWN)):
            for _ in self._packets.between(key + int(unread[0]), stop):
                pass
        places = key + np.flatnonzero(table["is_shown"][key:stop])
        ranking = table["pts"][places].argsort(kind="stable")
        return int(places[ranking[number - self._shown_before[key]]])

    def time_of(self, number: int) -> float:
        """When a frame appears, in seconds from the start of the file."""
        return int(self._packets.table["pts"][self._place_of(number)]) * self._tick - self._start

    def number_at(self, seconds: float) -> int:
        """The frame that is on the screen then."""
        table, limit, last = self._packets.table, seconds + _SLACK_SECONDS, len(self) - 1
        decoded = table["is_shown"] & (table["dts"] * self._tick - self._start <= limit)
        number = min(max(int(decoded.sum()) - 1, 0), last)
        while number and self.time_of(number) > limit:
            number -= 1
        while number < last and self.time_of(number + 1) <= limit:
            number += 1
        if number == last:
            interval = self.time_of(last) - self.time_of(max(last - 1, 0))
            end = max(self.time_of(last) + interval, self._demuxer.seconds or 0)
            if seconds > end + _SLACK_SECONDS:
                raise MediaError(
                    f"ends at {end:.3f} s, and a frame at {seconds:.3f} s is wanted. "
                    "Give times in seconds from the start of the file."
                )
        return number

    def frames(self, numbers: Iterable[int]) -> dict[int, Any]:
        """The decoded frame for each number."""
        wanted = sorted(set(numbers))
        room = MAX_HELD_PIXELS // len(wanted)
        check_room(self._frame_pixels, room)
        groups: list[list[int]] = []
        for number in wanted:
            if (
                not groups
                or self._shown_before[self._key_of(number)] > groups[-1][-1] + _NEAR_FRAMES
            ):
                groups.append([])
            groups[-1].append(number)
        return dict(pair for near in groups for pair in self._near_frames(near, room))

    def _near_frames(self, numbers: list[int], room: int) -> Iterator[tuple[int, Any]]:
        """Their packets are read once, first for the timestamps and then for the decoder."""
        pts: Array = self._packets.table["pts"]
        runs: list[_Run] = []
        for number in numbers:
            key = self._packets.key_before(place := self._place_of(number))
            if pts[place] < pts[key]:  # In an open GOP, it also refers to earlier frames.
                key = self._packets.key_before(place, 1)
            if not runs or key > max(runs[-1].numbers) + 1:
                runs.append(_Run(key, {}))
            runs[-1].numbers[place] = number
        for run in runs:
            for place, frame in self._decoded(run, room).items():
                yield run.numbers[place], frame

    def _decoded(self, run: _Run, room: int) -> dict[int, Any]:
        packets = self._packets
        try:
            if not self._has_stubs():  # With them, a frame may lie in the packet of another.
                return decode_run(packets, run.key, run.numbers, room, skips=True)
        except MediaError:
            # Some key frames only begin to refresh the picture, and in some streams frames that
            # are marked as no reference are one for other layers.
            pass
        return decode_run(packets, packets.key_before(run.key, 2), run.numbers, room, skips=False)

    def decode_all(self) -> None:
        """Raise if any frame is damaged."""
        places = np.flatnonzero(self._packets.table["is_shown"]).tolist()
        decode_run(self._packets, int(self._packets.keys[0]), {*places}, None, skips=False)


def _is_spliced(table: Array) -> bool:
    """Whether an edit list joins several parts, whose timestamps may then overlap."""
    shown = np.flatnonzero(table["is_shown"])
    inner = table["is_shown"][shown[0] : shown[-1]][MAX_DELAY:-MAX_DELAY] if len(shown) else shown
    return bool((np.diff(table["offset"]) < 0).any() or not inner.all())
