"""A video whose frames have the numbers that decoding from the start would give them.

Frames are stored in the order in which they are decoded, and shown in the order of their
timestamps. A frame's number is the count of the frames shown before its key frame, which the table
of packets tells, plus its rank among the timestamps from there on. So only those need be read.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ringload._media._decoder import MAX_HELD_PIXELS, REFRESH_KEYS, check_room, decode_run
from ringload._media._demuxer import MAX_FRAME_PIXELS, Demuxer
from ringload._media._file import MediaError, damaged
from ringload._media._packets import MAX_DELAY, ROW, UNKNOWN, Packets
from ringload._media._tables import TableMaker, has_stubs
from ringload._native.blobs import BlobStore
from ringload._native.leaves import Array

_NEAR_FRAMES = 2 * MAX_DELAY
_SLACK_SECONDS = 0.001  # Matroska rounds timestamps to it.


class _Run(NamedTuple):
    """Packets that are decoded in one go, and the number of each frame that is wanted of them."""

    key: int
    numbers: dict[int, int]


class Video:
    """For one sample. `store` keeps the tables that were costly to make, for all workers."""

    def __init__(self, demuxer: Demuxer, store: BlobStore | None = None) -> None:
        self._demuxer = demuxer
        codec = demuxer.stream.codec_context
        self._frame_pixels = codec.width * codec.height
        if self._frame_pixels > MAX_FRAME_PIXELS:
            raise MediaError(
                f"has frames of {codec.width:,} x {codec.height:,} pixels, and the limit is "
                f"{MAX_FRAME_PIXELS:,} pixels. Shrink or remove it."
            )
        self._tick, self._start = float(demuxer.stream.time_base), demuxer.start_seconds
        self._packets = Packets(demuxer, np.zeros(0, ROW))
        self._maker = TableMaker(self._packets, store)
        self._maker.make()
        self._number_frames()

    def __len__(self) -> int:
        return int(self._shown_before[-1])

    def recount(self) -> None:
        """After `Disorder`. A clip that does not meet it still uses the first table, so that no
        clip depends on which others came before it."""
        self._maker.count_frames(b"counted")
        self._number_frames()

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
            if not has_stubs(packets):  # With them, a frame may lie in the packet of another.
                return decode_run(packets, run.key, run.numbers, room, skips=True)
        except MediaError:
            # Some key frames only begin to refresh the picture, and in some streams frames that
            # are marked as no reference are one for other layers.
            pass
        earlier = packets.key_before(run.key, REFRESH_KEYS)
        return decode_run(packets, earlier, run.numbers, room, skips=False)

    def decode_all(self) -> None:
        """Raise if any frame is damaged."""
        places = np.flatnonzero(self._packets.table["is_shown"]).tolist()
        decode_run(self._packets, int(self._packets.keys[0]), {*places}, None, skips=False)
