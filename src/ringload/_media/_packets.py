"""The packets of a video, by their *place*: their number in the order of the file."""

import collections
from collections.abc import Iterator
from typing import Any

import numpy as np

from ringload._media._demuxer import Demuxer
from ringload._media._file import damaged
from ringload._native.leaves import Array

UNKNOWN = np.iinfo(np.int64).min
MAX_DELAY = 16
"""At most so many frames are stored before a frame and shown after it."""

ROW = np.dtype(
    [
        ("offset", "i8"),
        ("nbytes", "i8"),
        ("dts", "i8"),  # When it is decoded, or else when it is shown.
        ("pts", "i8"),  # When it is shown. It is UNKNOWN in an index, until the packet is read.
        ("is_key", "?"),
        ("is_shown", "?"),
    ]
)
"""A video's table has such a row for each packet."""

_HELD_BYTES = 16 << 20
_VP8_SHOWS = 0x10  # A frame without this bit is only a reference for others.


def index_table(demuxer: Demuxer) -> Array:
    """From the container's index, which was read with its header."""
    rows = [
        (each.pos, each.size, each.timestamp, UNKNOWN, each.is_keyframe, not each.is_discard)
        for each in demuxer.stream.index_entries
        if each.size
    ]
    return np.array(rows, ROW)


class Packets:
    """It keeps those that were read last, so that looking ahead costs no second read."""

    def __init__(self, demuxer: Demuxer, table: Array) -> None:
        self.demuxer = demuxer
        self._held: collections.deque[Any] = collections.deque()
        self._held_bytes = self._next = 0
        self.use(table)
        self.first: Any = None

    def use(self, table: Array) -> None:
        self.table, self.keys = table, np.flatnonzero(table["is_key"])
        self._offsets, self._sizes, self._pts = table["offset"], table["nbytes"], table["pts"]

    def scan(self) -> None:
        """Make the table by reading all packets."""
        if self._next:
            self._rewind()
        rows, is_vp8 = [], self.demuxer.stream.codec_context.name == "vp8"
        while (packet := self.demuxer.read()) is not None:
            pts = UNKNOWN if packet.pts is None else packet.pts
            dts = pts if packet.dts is None else packet.dts
            offset = -1 if packet.pos is None else packet.pos
            is_hidden = packet.is_discard or (is_vp8 and not bytes(packet)[0] & _VP8_SHOWS)
            rows.append((offset, packet.size, dts, pts, packet.is_keyframe, not is_hidden))
            self._hold(packet)
        self.use(np.array(rows, ROW))

    def agrees_with_start(self, count: int) -> bool:
        """Whether the first packets are as the table says. None may have been read yet."""
        for place, row in enumerate(self.table[:count]):
            if (packet := self.demuxer.read()) is None:
                return False
            self._hold(packet)
            if (packet.size, packet.is_keyframe) != (row["nbytes"], row["is_key"]):
                return False
            self._note(place, packet)
        return True

    def between(self, start: int, stop: int) -> Iterator[tuple[int, Any]]:
        """Each packet with its place. A seek resets the decoder, so it happens in this call."""
        if self.first is None:
            next(self._from_here(0, 1))
        if start < self._next - len(self._held) or self.key_before(start) > self._next:
            self._seek(start)
        return self._from_here(start, stop)

    def key_before(self, place: int, further: int = 0) -> int:
        """The place of the last key frame up to there, or of one so many `further` back."""
        number = int(self.keys.searchsorted(place, "right")) - 1 - further
        return int(self.keys[max(number, 0)])

    def _from_here(self, start: int, stop: int) -> Iterator[tuple[int, Any]]:
        for place in range(start, stop):
            while place >= self._next:
                packet = self.demuxer.read()
                if packet is None or packet.size != self._sizes[self._next]:
                    raise damaged(f"a frame is missing at byte {self._offsets[self._next]:,}")
                self._note(self._next, packet)
                self._hold(packet)
            yield place, self._held[place - self._next]

    def _note(self, place: int, packet: Any) -> None:
        if self._pts[place] == UNKNOWN:
            self._pts[place] = self.table["dts"][place] if packet.pts is None else packet.pts

    def _hold(self, packet: Any) -> None:
        self.first = packet if self.first is None else self.first
        self._held.append(packet)
        self._held_bytes += packet.size
        self._next += 1
        while self._held_bytes > _HELD_BYTES and len(self._held) > 1:
            self._held_bytes -= self._held.popleft().size

    def _restart_at(self, place: int) -> None:
        self._held.clear()
        self._held_bytes, self._next = 0, place

    def _rewind(self) -> None:
        self.demuxer.open()
        self._restart_at(0)

    def _seek(self, place: int) -> None:
        """Go to the place or before it. A packet's offset tells where a seek has led."""
        known = np.flatnonzero(self._offsets >= 0)
        offsets = self._offsets[known]
        # An edit list may play a packet twice.
        for further in (0, 2) if (np.diff(offsets) > 0).all() else ():
            key = self.key_before(place, further)
            later = self.keys[self.keys > key][:1]
            # Some containers seek by the time of showing, so aim a little past the key frame.
            aim = self.table["dts"][key : min([key + MAX_DELAY + 1, *later])].max()
            if aim == UNKNOWN or not self.demuxer.seek(int(aim)):
                break
            if (packet := self.demuxer.read()) is None or packet.pos is None:
                continue
            found = int(known[max(offsets.searchsorted(packet.pos, "right") - 1, 0)])
            if found <= place and packet.size == self._sizes[found]:
                self._restart_at(found)
                self._note(found, packet)
                self._hold(packet)
                return
        self._rewind()
