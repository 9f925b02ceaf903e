"""From a video file to a clip."""

import copy
import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from ringload._core._field_op import Key
from ringload._core._launchers import local_ranks
from ringload._core._resources import available_memory
from ringload._media._colours import FrameImages
from ringload._media._decoder import Disorder
from ringload._media._demuxer import import_av, open_stream
from ringload._media._file import MediaError, open_media
from ringload._media._video import Video
from ringload._native.blobs import BlobStore
from ringload._native.clips import Clip
from ringload._native.leaves import Array
from ringload._native.rows import Rng
from ringload._native.samples import get_field, set_field
from ringload.ops._arguments import as_count
from ringload.ops._media_op import MediaDecoder, times_in

_TABLE_BYTES, _MEMORY_SHARE = 256 << 20, 16


@dataclass(frozen=True)
class DecodeVideo(MediaDecoder):
    """Decodes a clip from a path or the bytes of a video, as uint8 RGB of shape (frames, H, W, 3).

    Frames are numbered from 0, as decoding from the start would give them. Only the part that later
    crops keep is converted to RGB. A file that is cut short, or whose damage the decoder notices,
    is a bad sample.

    Args:
        frames: The number of frames in a clip.
        stride: The step from one frame to the next. None spreads the frames evenly over the whole
            video, or over one part of the video for each of several clips.
        start: "random", "center", or the number of the first frame.
        at: A field of times, in seconds from the start of the file. It holds a time for each frame,
            or the one time at which the clip starts. It overrides `start`.
        clips: Take this many clips, stacked along a new first axis. With `start="center"` they are
            spread evenly. With a number for `start` they follow each other.
        short: What to do if the video ends before the clip: "repeat" the last frame, "loop" to the
            first frame, or raise an "error".
        times: The name of a new field for the time of each frame, in seconds as float64.
        key: The field to read. The default is "video".
        out: The field to write. By default the clip replaces the file.
    """

    frames: int
    stride: int | None = 1
    start: int | str = "random"
    _: KW_ONLY
    at: Key = None
    clips: int | None = None
    short: str = "repeat"
    times: Key = None

    _fields = ("video", "image")
    _store: ClassVar[BlobStore | None] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("frames", "stride", "clips"):
            if getattr(self, name) is not None or name == "frames":
                self._set_argument(name, as_count(name, getattr(self, name)))
        if self.start not in ("random", "center"):
            self._set_argument(
                "start", as_count('start, unless "random" or "center",', self.start, 0)
            )
            if self.stride is None:
                raise ValueError("stride=None spreads the frames over the video. Leave out start=.")
        if self.short not in ("repeat", "loop", "error"):
            raise ValueError(f'short must be "repeat", "loop" or "error", not {self.short!r}.')
        import_av()  # Once, before the workers fork.

    def draws_randomly(self) -> bool:
        return self.start == "random" and self.stride is not None and self.at is None

    def _blob_store_bytes(self) -> int:
        return min(_TABLE_BYTES, available_memory() // (_MEMORY_SHARE * local_ranks().size))

    def _bound_to_worker(self, store: BlobStore | None, identify: object) -> "DecodeVideo":
        bound = copy.copy(self)
        bound._set_argument("_store", store)
        return bound

    def _decode(self, sample: Any, key: Key, out: Key, rng: Rng) -> Any:
        at = None if self.at is None else times_in(sample, self.at)
        given, is_timed = get_field(sample, key), (self.at, self.times) != (None, None)
        with open_media(given) as file, open_stream(file, "video", is_timed) as demuxer:
            video, draw = Video(demuxer, self._store), rng.bits()
            try:
                clip, times = self._clip(video, at, Rng(draw))
            except Disorder:
                video.recount()
                clip, times = self._clip(video, at, Rng(draw))
        sample = set_field(sample, out, clip)
        return sample if self.times is None else set_field(sample, self.times, times)

    def _clip(self, video: Video, at: Array | None, rng: Rng) -> tuple[Clip, Array]:
        """With the time of each frame."""
        counts = (self.frames,) if self.clips is None else (self.clips, self.frames)
        numbers = self._numbers(video, counts, at, rng).ravel().tolist()
        frames = video.frames(numbers)
        plans = FrameImages(frames[numbers[0]])
        images = [plans.image(frames[number]) for number in numbers]
        for image in images[1:]:  # A stream may change its size.
            image.resize(*images[0].size(), "bilinear")
        times = [video.time_of(number) for number in numbers] if self.times is not None else []
        return Clip(images, counts), np.reshape(times, counts if times else 0)

    def _numbers(self, video: Video, counts: tuple[int, ...], at: Array | None, rng: Rng) -> Array:
        total = len(video)
        if at is not None:
            starts_clips = at.size == (self.clips or 1) and at.ndim < 2 and self.stride is not None
            if at.shape != counts and not starts_clips:
                raise ValueError(
                    f"Field {self.at!r} has shape {at.shape}. Give a time for each frame, in shape "
                    f"{counts}, or with a stride one for the start of each clip."
                )
            numbers = np.array([video.number_at(time) for time in at.ravel().tolist()])
            return numbers if at.shape == counts else self._from_starts(numbers, total)
        if self.stride is not None:
            return self._from_starts(self._starts(total, rng), total)
        if total < (wanted := math.prod(counts)) and self.short == "error":
            raise _too_short(total, wanted)
        if wanted == 1:
            return np.array([total // 2])
        return np.linspace(0, total - 1, wanted).round().astype(np.int64)

    def _starts(self, total: int, rng: Rng) -> Array:
        clips, stride = self.clips or 1, self.stride or 1
        spare = max(total - (self.frames - 1) * stride - 1, 0)
        if self.start == "random":
            return np.array([rng.below(spare + 1) for _ in range(clips)])
        if self.start == "center":
            return np.arange(clips) * spare // (clips - 1) if clips > 1 else np.array([spare // 2])
        if int(self.start) >= total:
            raise MediaError(f"has {total:,} frames, and start={self.start}. Lower start.")
        return int(self.start) + np.arange(clips) * self.frames * stride

    def _from_starts(self, starts: Array, total: int) -> Array:
        numbers: Array = starts[:, None] + np.arange(self.frames) * (self.stride or 1)
        if self.short == "error" and numbers.max() >= total:
            raise _too_short(total, int(numbers.max()) + 1)
        return numbers % total if self.short == "loop" else np.minimum(numbers, total - 1)


class CheckVideo(DecodeVideo):
    """For the `check` command. It decodes the whole video, and converts the first frame."""

    def _clip(self, video: Video, at: Array | None, rng: Rng) -> tuple[Clip, Array]:
        video.decode_all()
        return super()._clip(video, at, rng)

    def _name_in_stats(self) -> str:
        return "DecodeVideo"


def _too_short(total: int, needed: int) -> MediaError:
    return MediaError(
        f"has {total:,} frames, and the clip needs {needed:,}. "
        'Remove it, or pass short="repeat" to DecodeVideo.'
    )
