"""Making the table of a video's packets, which says which of them give frames, and when.

It comes from the container's index, or else from reading all packets. If the timestamps cannot be
trusted, or a packet need not give one frame, the whole video is decoded to count the frames.
"""

import hashlib
import io
import zlib
from typing import Any

import numpy as np

from ringload._media._decoder import shown_places
from ringload._media._file import MediaError, damaged
from ringload._media._headers import mp4_boxes
from ringload._media._packets import MAX_DELAY, ROW, UNKNOWN, Packets, index_table
from ringload._native.blobs import BlobStore
from ringload._native.leaves import Array

_COLUMNS = ROW.names or ()
_A_FRAME_A_PACKET = ("h264", "hevc", "vp8", "vp9", "av1", "mpeg4")
_STUB_BYTES = 8
_FIRST_PACKETS = 3
_QUICK_ROWS = 2000  # A shorter index is read as quickly as a stored table.
_NAL_TYPE, _NAL_SLICE, _NAL_IDR = 0x1F, 1, 5


class TableMaker:
    """It gives `packets` their table. `store` keeps the costly ones, for all workers."""

    def __init__(self, packets: Packets, store: BlobStore | None) -> None:
        self._packets, self._demuxer, self._store = packets, packets.demuxer, store
        self._identity = self._demuxer.file.identity

    def make(self) -> None:
        if self._recall(b"table"):
            return
        if not (is_indexed := self._take_index()):
            self._packets.scan()
        self._drop_false_keys()
        if not self._is_regular():
            return self.count_frames(b"table")
        if not (is_clean := self._starts_cleanly()):
            order, stop = shown_places(self._packets, only_start=True)
            self._packets.table["is_shown"][:stop] = np.isin(np.arange(stop), order)
        if not (is_indexed and is_clean and len(self._packets.table) < _QUICK_ROWS):
            self._keep(b"table")

    def count_frames(self, kind: bytes) -> None:
        """Decode all, unless a table of this `kind` is stored."""
        if self._store and isinstance(stream := self._demuxer.file.stream, io.BytesIO):
            self._identity = hashlib.blake2b(stream.getvalue()).digest()
        if self._recall(kind):
            return
        table, (order, _) = self._packets.table, shown_places(self._packets)
        if len(set(order)) < len(order):
            raise MediaError("has several frames in one packet. Convert it with ffmpeg.")
        has_times = self._demuxer.file.container != "avi" and UNKNOWN not in table["pts"][order]
        times = table["pts" if has_times else "dts"][order]
        # The frames get the timestamps of their packets, sorted and made distinct.
        ranks = np.arange(len(order))
        times = np.sort(np.where(times == UNKNOWN, times.max(initial=0), times))
        table["is_shown"] = False
        table["is_shown"][order] = True
        table["pts"] = UNKNOWN + 1
        table["pts"][order] = np.maximum.accumulate(times - ranks) + ranks
        self._keep(kind)

    def _name(self, kind: bytes) -> bytes:
        return hashlib.blake2b(kind + (self._identity or b""), digest_size=16).digest()

    def _recall(self, kind: bytes) -> bool:
        if not (self._store and self._identity and (content := self._store.get(self._name(kind)))):
            return False
        steps = np.frombuffer(zlib.decompress(content), np.int64).reshape(len(_COLUMNS), -1)
        self._packets.use(np.rec.fromarrays(steps.cumsum(axis=1), dtype=ROW).view(np.ndarray))
        return True

    def _keep(self, kind: bytes) -> None:
        if self._store and self._identity:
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

    def _drop_false_keys(self) -> None:
        table = self._packets.table
        if has_stubs(self._packets):  # XviD marks the stub of a key frame as one too.
            table["is_key"] &= table["nbytes"] > _STUB_BYTES
        if not table["is_key"].any():
            raise damaged("it has no key frame")
        if self._packets.first.has_sidedata("palette"):  # Later frames do not repeat it.
            table["is_key"][1:] = False
        self._packets.use(table)

    def _is_regular(self) -> bool:
        """Whether each packet that is shown gives one frame, in the order of the timestamps."""
        table, codec = self._packets.table, self._demuxer.stream.codec_context
        container = self._demuxer.file.container
        if not (codec.codec.intra_only or codec.codec.canonical_name in _A_FRAME_A_PACKET):
            return False
        has_times = container in ("mp4", "matroska") or (
            container == "avi" and not codec.has_b_frames
        )
        if not has_times or has_stubs(self._packets) or _is_spliced(table):
            return False
        times = table["pts"][table["is_shown"] & (table["pts"] != UNKNOWN)]
        return len(np.unique(times)) == len(times)

    def _starts_cleanly(self) -> bool:
        """Not if it was cut from a longer video, so that its first frames may lack a reference."""
        table, codec = self._packets.table, self._demuxer.stream.codec_context
        if not table["is_key"][0] or (codec.name == "h264" and not _is_idr(self._packets.first)):
            return False
        for place, _ in self._packets.between(1, len(table)):
            if table["pts"][place] > table["pts"][0]:
                break
            if table["is_shown"][place]:
                return False
        return True


def has_stubs(packets: Packets) -> bool:
    """MPEG-4 packets without a frame. DivX and XviD have them for B-frames stored earlier."""
    is_mpeg4 = packets.demuxer.stream.codec_context.name == "mpeg4"
    return bool(is_mpeg4 and packets.table["nbytes"].min(initial=_STUB_BYTES + 1) <= _STUB_BYTES)


def _is_idr(packet: Any) -> bool:
    """Whether an H.264 packet, of units that each follow their length, starts the picture anew."""
    content, at = bytes(packet), 4
    while at < len(content) and content[at] & _NAL_TYPE not in (_NAL_SLICE, _NAL_IDR):
        at += 4 + int.from_bytes(content[at - 4 : at], "big")
    return at < len(content) and content[at] & _NAL_TYPE == _NAL_IDR


def _is_spliced(table: Array) -> bool:
    """Whether an edit list joins several parts, whose timestamps may then overlap."""
    shown = np.flatnonzero(table["is_shown"])
    inner = table["is_shown"][shown[0] : shown[-1]][MAX_DELAY:-MAX_DELAY] if len(shown) else shown
    return bool((np.diff(table["offset"]) < 0).any() or not inner.all())
