"""Video and audio files for tests, and the plain way to decode them."""

import contextlib
import io
import os
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

os.environ["SVT_LOG"] = "0"
RATE = 25
X264 = "keyint=12:min-keyint=12:scenecut=0:bframes=3:b-adapt=0"
X265 = "keyint=12:scenecut=0:bframes=3:b-adapt=0:log-level=none:pools=none:frame-threads=1"
OPTIONS = {
    "libx264": {"x264-params": X264, "preset": "veryfast"},
    "libx265": {"x265-params": X265, "preset": "ultrafast"},
    "libvpx-vp9": {"g": "16", "cpu-used": "8", "auto-alt-ref": "1", "lag-in-frames": "16"},
    "libvpx": {"g": "16", "cpu-used": "8"},
    "libsvtav1": {"g": "16", "preset": "12", "svtav1-params": "lp=1"},
    "mpeg4": {"g": "12", "bf": "2", "b": "400k"},
}


def scenes(count, width=96, height=64, seed=0):
    """A texture that drifts and changes its colour, so that no two frames are alike."""
    rng = np.random.default_rng(seed)
    blocks = rng.integers(30, 200, (height // 8 + 1, (width + 2 * count) // 8 + 1, 3))
    texture = blocks.repeat(8, 0).repeat(8, 1)
    for number in range(count):
        part = texture[:height, 2 * number : 2 * number + width]
        yield (part + np.array([number % 50, 0, 7 * number % 50])).astype(np.uint8)


@contextlib.contextmanager
def _usual_priority_afterwards():
    """As root, SVT-AV1 gives its caller real-time priority, and does not take it back."""
    before = os.sched_getscheduler(0), os.sched_getparam(0)
    try:
        yield
    finally:
        os.sched_setscheduler(0, *before)


@_usual_priority_afterwards()
def write_video(
    path,
    count=50,
    codec="libx264",
    *,
    size=(96, 64),
    seed=0,
    pix_fmt="yuv420p",
    options=None,
    muxing=None,
    times=None,
    prepare=None,
    sound=None,
):
    """`times` are in frames. `prepare(stream)` may set tags. `sound` is at 16,000 Hz."""
    with av.open(str(path), "w", options=muxing or {}) as file:
        stream = file.add_stream(codec, RATE, options=OPTIONS.get(codec, {}) | (options or {}))
        encoder = stream.codec_context
        (encoder.width, encoder.height), encoder.pix_fmt, encoder.thread_count = size, pix_fmt, 1
        if prepare:
            prepare(stream)
        if sound is not None:
            # FFmpeg 9's default coder never returns from a click in silence.
            track = file.add_stream("aac", 16_000, {"aac_coder": "twoloop"}, layout="mono")
            _encode_sound(file, track, sound[None], 16_000)
        for number, pixels in enumerate(scenes(count, *size, seed)):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(format=pix_fmt, threads=1)
            frame.pts, frame.time_base = (
                number if times is None else times[number],
                Fraction(1, RATE),
            )
            frame.colorspace = stream.codec_context.colorspace
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def remux(source, path, change=lambda packets: packets, muxing=None):
    """The same packets in another file, as `change` leaves their list."""
    with av.open(str(source)) as given, av.open(str(path), "w", options=muxing or {}) as file:
        stream = file.add_stream_from_template(given.streams.video[0], opaque=True)
        for packet in change([each for each in given.demux(video=0) if each.size]):
            packet.stream = stream
            file.mux(packet)
    return path


def _opened(given):
    return av.open(io.BytesIO(given) if isinstance(given, bytes) else str(given))


def all_frames(given):
    """The pixels of each frame from the start, and its time."""
    with _opened(given) as file:
        file.streams.video[0].codec_context.thread_count = 1
        frames, start = list(file.decode(video=0)), max(file.start_time or 0, 0) / 1e6
        pixels = [
            each.to_ndarray(format="rgb24", interpolation="POINT", threads=1) for each in frames
        ]
        return np.stack(pixels), np.array([(frame.time or 0) - start for frame in frames])


def speech(seconds, rate=16_000, channels=1, seed=0):
    """Channels x time: gliding tones with sudden bursts of noise."""
    rng, time = np.random.default_rng(seed), np.arange(round(seconds * rate)) / rate
    pitch = rng.uniform(120, 400, (channels, 1))
    tones = sum(np.sin(2 * np.pi * n * pitch * (time + time**2 / 20)) / n for n in (1, 2, 5))
    bursts = rng.normal(size=(channels, len(time))) * (time % 0.37 < 0.03)
    return (0.2 * tones + 0.1 * bursts).astype(np.float32)


def _encode_sound(file, stream, samples, rate):
    layout = "mono" if len(samples) == 1 else "stereo"
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", layout)
    frame.sample_rate, frame.pts = rate, 0
    file.mux(stream.encode(frame))
    file.mux(stream.encode())


def write_sound(path, samples, rate, codec, options=None, muxing=None):
    with av.open(str(path), "w", options=muxing or {}) as file:
        layout = "mono" if len(samples) == 1 else "stereo"
        stream = file.add_stream(codec, rate, options=options or {}, layout=layout)
        _encode_sound(file, stream, samples, rate)
    return path


def all_samples(given):
    """Channels x time, from the start."""
    with _opened(given) as file:
        convert = av.AudioResampler("fltp")
        parts = [each for frame in file.decode(audio=0) for each in convert.resample(frame)]
        return np.concatenate([part.to_ndarray() for part in parts], axis=1)


def bytes_read(work):
    def so_far():
        return int(Path("/proc/thread-self/io").read_text().split()[1])

    before = so_far()
    work()
    return so_far() - before
