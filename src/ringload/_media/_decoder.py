"""Decoding a run of a video's packets, with no damage concealed."""

from collections.abc import Collection
from typing import Any

import numpy as np

from ringload._media._demuxer import MAX_FRAME_PIXELS, import_av
from ringload._media._file import MediaError, damaged
from ringload._media._packets import MAX_DELAY, UNKNOWN, Packets

MAX_HELD_PIXELS = 1 << 30
REFRESH_KEYS = 2
"""After so many key frames that each only begin to refresh the picture, it is whole."""

_OPTIONS = {"err_detect": "crccheck+explode", "max_pixels": str(MAX_FRAME_PIXELS), "threads": "1"}
# The H.264 decoder marks each frame that it has patched, and with "explode" it would also raise
# after any seek into an open GOP. Unless it is strict, it guesses how far frames are reordered, and
# drops some until it has found out.
_H264_OPTIONS = {"err_detect": "0", "strict": "strict"}
_INTRA = (0, 1)  # Of FFmpeg's picture types. Some intra codecs name none.
# A hole in a file reads as zeros. These codecs never write so many, but would decode them.
_HOLES = {"h264": bytes(16), "hevc": bytes(16), "vp8": bytes(1024), "vp9": bytes(1024)}


class Disorder(MediaError):
    """The decoder has no complaint, but its frames are not those that the table promises."""


def _decoder(packets: Packets) -> Any:
    codec = packets.demuxer.stream.codec_context
    if codec.is_open:
        codec.flush_buffers()
    else:
        codec.options = _OPTIONS | (_H264_OPTIONS if codec.name == "h264" else {})
        codec.open()
        if codec.name == "mpeg4" and packets.first.is_keyframe:
            # The first packet may name an encoder whose faults the decoder then imitates.
            codec.decode(packets.first)
            codec.flush_buffers()
    return codec


class _Feeder:
    """Gives packets to the decoder, and notes which of them gave a complaint but no frame."""

    def __init__(self, packets: Packets) -> None:
        self._packets, self.codec = packets, _decoder(packets)
        self._hole, self._place = _HOLES.get(self.codec.name), 0
        self.is_interlaced = False
        self.intra_places: set[int] = set()
        self.complaints: dict[int, str] = {}
        packets.demuxer.take_messages()

    def damage(self, detail: str, place: int | None = None) -> MediaError:
        offset = self._packets.table["offset"][self._place if place is None else place]
        return damaged(f"near byte {max(int(offset), 0):,}, {detail}")

    def inspect(self, place: int, packet: Any) -> None:
        self._place = place
        if self._hole and _has_hole(bytes(packet), self._hole):
            raise self.damage("a frame has a hole of zeros")

    def feed(self, place: int, packet: Any, may_skip: bool) -> list[Any]:
        """Each frame comes out with its packet's place for a timestamp."""
        self.inspect(place, packet)
        if packet.is_discard:  # The decoder would drop its frame, and any mark of damage with it.
            packet = _plain_copy(packet)
        packet.pts, packet.dts = place, None
        self.codec.skip_frame = "NONREF" if may_skip else "DEFAULT"
        frames = self._decoded(packet)
        if (messages := self._packets.demuxer.take_messages()) and not may_skip:
            self.complaints[place] = messages[0]
        return self._checked(frames)

    def finish(self) -> list[Any]:
        return self._checked(self._decoded(None))

    def _decoded(self, packet: Any) -> list[Any]:
        try:
            return list(self.codec.decode(packet))
        except import_av().FFmpegError as error:
            raise self.damage(self._packets.demuxer.reason(error)) from None

    def _checked(self, frames: list[Any]) -> list[Any]:
        for frame in frames:
            if frame.pts is None:
                raise MediaError("has several frames in one packet. Convert it with ffmpeg.")
            if frame.is_corrupt:
                raise self.damage("a frame is incomplete", frame.pts)
            self.is_interlaced |= frame.interlaced_frame
            if frame.pict_type in _INTRA:
                self.intra_places.add(frame.pts)
            self.complaints.pop(frame.pts, None)
        return [frame for frame in frames if self._packets.table["is_shown"][frame.pts]]


def _has_hole(content: bytes, hole: bytes) -> bool:
    """Encoders may pad a packet with zeros, but none begins with them."""
    return content.startswith(hole[:8]) or hole in content.rstrip(b"\0")


def _plain_copy(packet: Any) -> Any:
    twin = import_av().Packet(bytes(packet))
    for data in packet.iter_sidedata():
        twin.set_sidedata(data)
    return twin


def shown_places(packets: Packets, only_start: bool = False) -> tuple[list[int], int]:
    """Decode from the first key frame on: all, or `only_start` until frames come out steadily.

    Returns the place of each frame, in the order of showing, and the place after the last packet.
    """
    start, times = int(packets.keys[0]), packets.table["pts"]
    run = packets.between(0, len(times))
    feeder, order = _Feeder(packets), []
    for place, packet in run:
        if place < start:
            feeder.inspect(place, packet)  # Damage may have hidden a key frame here.
        else:
            order += [frame.pts for frame in feeder.feed(place, packet, False)]
        if only_start and order and place > order[0] + 2 * MAX_DELAY:
            break
    order += [frame.pts for frame in feeder.finish()]
    stop, first = place + 1, min(order, default=start)
    for place, complaint in feeder.complaints.items():
        # Frames that are shown before the first whole one may need one that was cut off.
        if place > first + MAX_DELAY or UNKNOWN < times[first] < times[place]:
            raise feeder.damage(complaint, place)
    if start not in feeder.intra_places and feeder.codec.name == "h264":
        # It begins amid an intra refresh, so its frames are partly blank for up to two rounds.
        whole = int(packets.keys[REFRESH_KEYS]) if len(packets.keys) > REFRESH_KEYS else len(times)
        order, stop = [place for place in order if place >= whole], max(stop, whole)
    return order, stop


def check_room(pixels: int, room: int) -> None:
    """`room` is one frame's share of the limit."""
    if pixels > room:
        raise MediaError(
            f"has frames of {pixels:,} pixels, and a sample's frames may have {MAX_HELD_PIXELS:,} "
            f"in all. Take at most {MAX_HELD_PIXELS // pixels:,} frames, or shrink the video."
        )


def decode_run(
    packets: Packets, start: int, wanted: Collection[int], room: int | None, skips: bool
) -> dict[int, Any]:
    """The frames of the `wanted` places, decoded from the key frame at `start`.

    With `skips`, a frame that is neither wanted nor a reference for others is not decoded, and the
    key frame must be a whole, progressive picture. Without `room`, the frames are only checked.
    """
    table, stop = packets.table, max(wanted) + 1
    if stop < len(table) and not table["is_shown"][stop]:  # It may be the last frame's other field.
        stop += 1
    run = packets.between(start, min(stop + 1, len(table)))
    feeder, times, missing = _Feeder(packets), table["pts"], set(wanted)
    # If the timestamps show no reordering, they may be wrong. Only the decoder's order would tell,
    # with no frame skipped, and with one more if the stream allows for B-frames.
    known = times[start : stop + MAX_DELAY]
    reorders = bool((np.diff(known[known > UNKNOWN + 1]) < 0).any())
    frames, order = {}, []

    def take(decoded: list[Any]) -> None:
        for frame in decoded:
            order.append(frame.pts)
            if room and frame.pts in wanted:
                check_room(frame.width * frame.height, room)  # The header may understate it.
                frames[frame.pts] = frame

    for place, packet in run:
        if place == stop:
            if reorders or not (feeder.codec.has_b_frames and table["is_shown"][place]):
                break
            missing.add(place)
        take(feeder.feed(place, packet, skips and reorders and place not in wanted))
    take(feeder.finish())
    for place, complaint in feeder.complaints.items():
        if place > min(order, default=stop) and times[place] >= times[start]:
            raise feeder.damage(complaint, place)
    if skips and (start not in feeder.intra_places or feeder.is_interlaced):
        raise feeder.damage("frames cannot be skipped here", start)
    if feeder.is_interlaced:  # Each field may have a packet of its own, which then gives no frame.
        places = range(min(order, default=stop), stop)
        missing.update(n for n in places if table["is_shown"][n] and times[n] >= times[start])
    missing.difference_update(order)
    if (np.diff(times[order]) <= 0).any() or (missing and feeder.is_interlaced):
        raise Disorder(str(feeder.damage("frames are missing or out of order")))
    if missing:
        raise feeder.damage("a frame is missing", min(missing))
    return frames
