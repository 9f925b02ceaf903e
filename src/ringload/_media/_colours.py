"""Decoded frames as image plans, which convert only the box that is read to RGB."""

import functools
import struct
from typing import Any, NamedTuple

import numpy as np

from ringload._media._demuxer import import_av
from ringload._media._file import MediaError
from ringload._native.image import Image, open_array
from ringload._native.layers import Computed
from ringload._native.leaves import Array

# A crop starts on a multiple of this, and has a margin, so that its colours are those of the whole.
_GRID, _MARGIN = 16, 8
# FFmpeg repeats the colour samples of 8-bit video. "POINT" makes it do so for all others too.
_TO_RGB = {"format": "rgb24", "interpolation": "POINT", "threads": 1}
_PIXEL = np.dtype("V3")


class _Turn(NamedTuple):
    """How a stored frame is shown: its axes are swapped first, and then reversed."""

    swaps: bool = False
    mirrors: bool = False
    inverts: bool = False


class _Box(NamedTuple):
    left: int
    top: int
    width: int
    height: int


def _turn_of(frame: Any) -> _Turn:
    """The nearest right angle to its display matrix, which maps (x, y) to (ax + cy, bx + dy)."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return _Turn()
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    return _Turn(True, c < 0, b < 0) if abs(b) > abs(a) else _Turn(False, a < 0, d < 0)


def _around(start: int, length: int, size: int) -> tuple[int, int]:
    """The start and the length of a span on the grid."""
    first = max(start - _MARGIN, 0) // _GRID * _GRID
    return first, min(-(-(start + length + _MARGIN) // _GRID) * _GRID, size) - first


def _can_be_cropped(frame: Any) -> bool:
    """Not if a side ends inside a colour sample. A crop would stretch those by another factor."""
    across, down = frame.format.chroma_width(_GRID), frame.format.chroma_height(_GRID)
    return not (frame.width % max(_GRID // across, 2) or frame.height % max(_GRID // down, 2))


class FrameImages:
    """For the frames of one sample, which share FFmpeg's cropper and converter."""

    def __init__(self, first: Any) -> None:
        self._turn = _turn_of(first)
        self._converter = import_av().video.reformatter.VideoReformatter()
        self._cropper: tuple[Any, Any] = None, None

    def image(self, frame: Any) -> Image:
        shape = (frame.width, frame.height) if self._turn.swaps else (frame.height, frame.width)
        part_of = functools.partial(self._shown_part, frame)
        return open_array(Computed((*shape, 3), np.dtype(np.uint8), part_of))

    def _shown_part(self, frame: Any, left: int, top: int, width: int, height: int) -> Array:
        swaps, mirrors, inverts = self._turn
        if mirrors:
            left = (frame.height if swaps else frame.width) - left - width
        if inverts:
            top = (frame.width if swaps else frame.height) - top - height
        box = _Box(top, left, height, width) if swaps else _Box(left, top, width, height)
        pixels = self._stored_part(frame, box)
        if not any(self._turn):
            return pixels
        whole = np.ascontiguousarray(pixels).view(_PIXEL)[..., 0]  # Quicker to move than bytes.
        turned = (whole.T if swaps else whole)[:: -1 if inverts else 1, :: -1 if mirrors else 1]
        return np.ascontiguousarray(turned).view(np.uint8).reshape(height, width, 3)

    def _stored_part(self, frame: Any, box: _Box) -> Array:
        left = top = 0
        try:
            if _can_be_cropped(frame):
                left, width = _around(box.left, box.width, frame.width)
                top, height = _around(box.top, box.height, frame.height)
                if (width, height) != (frame.width, frame.height):
                    frame = self._cropped(frame, _Box(left, top, width, height))
            pixels: Array = self._converter.reformat(frame, **_TO_RGB).to_ndarray()
        except import_av().FFmpegError as error:
            raise MediaError(
                f"The video's colours cannot be converted to RGB ({error.strerror}). "
                "Convert the file with ffmpeg, or remove it."
            ) from None
        return pixels[box.top - top :, box.left - left :][: box.height, : box.width]

    def _cropped(self, frame: Any, box: _Box) -> Any:
        """A view of the same memory."""
        source = (
            f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1:"
            f"colorspace={int(frame.colorspace)}:range={int(frame.color_range)}"
        )
        made_for, graph = self._cropper
        if made_for != (source, box):
            graph = import_av().filter.Graph()
            graph.threads = 1
            crop = graph.add("crop", f"{box.width}:{box.height}:{box.left}:{box.top}:exact=1")
            graph.link_nodes(graph.add("buffer", source), crop, graph.add("buffersink")).configure()
            self._cropper = (source, box), graph
        graph.vpush(frame)
        return graph.vpull()
