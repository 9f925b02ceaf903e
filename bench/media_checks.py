"""Whether decoding clips and sounds leaks, and how far the results are from their references.

It needs the frameworks extra, the system's FFmpeg, and video/ and audio/ in $RINGLOAD_DATA. Name
any of its parts to run only those.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import media_data
import ringload as rl
from fresh import in_fresh_process
from overheads import rollup_bytes, worker_pids
from ringload import ops
from streams import run_parts

SAMPLES, BATCH_SIZE = 10_000, 10


def real(name: str) -> Path:
    return Path(os.environ["RINGLOAD_DATA"], name)


def usage(source: Any, steps: list[Any]) -> list[tuple[float, int]]:
    """The MB of the workers' own memory, and their descriptors, after each tenth of the run."""
    steps_per_epoch, found = SAMPLES // BATCH_SIZE, []
    options = {"batch_size": BATCH_SIZE, "shuffle": True, "num_workers": 2, "on_error": "skip"}
    with rl.Loader(source, steps, steps_per_epoch=steps_per_epoch, **options) as loader:
        for number, _ in enumerate(loader, 1):
            if number % (steps_per_epoch // 10) == 0:
                pids = worker_pids()
                nbytes = sum(rollup_bytes(pid, "Anonymous") for pid in pids)
                found.append((nbytes / 1e6, sum(len(os.listdir(f"/proc/{p}/fd")) for p in pids)))
    return found


def measure_leaks(root: Path) -> Iterator[str]:
    """Every format, as a path and as bytes, and one damaged file of each medium."""
    speech = real("audio/librispeech.wav")
    videos, sounds = sorted(real("video").iterdir()), sorted(real("audio").iterdir())
    sounds.append(media_data.write_flac(speech, root / "a.flac", 0))
    clips = [ops.DecodeVideo(4, 2, 3), ops.RandomResizedCrop(112), ops.ToCHW()]
    features = [ops.DecodeAudio(16_000, 1, start="random"), ops.LogMel()]
    for name, files, steps in (("clips", videos, clips), ("sounds", sounds, features)):
        contents = [file.read_bytes() for file in files]
        damaged = contents[-1][:2000] + bytes(len(contents[-1]) - 9000) + contents[-1][-7000:]
        found = in_fresh_process(usage, [*files, *contents] * 8 + [damaged], steps)
        megabytes, descriptors = zip(*found, strict=True)
        yield f"{SAMPLES:,} {name}, MB after each tenth: " + " ".join(f"{n:.0f}" for n in megabytes)
        yield f"{SAMPLES:,} {name}, descriptors: " + " ".join(map(str, descriptors))


def _error(ours: Any, theirs: Any) -> str:
    errors = abs(np.asarray(ours, np.float64) - np.asarray(theirs))
    return f"mean {errors.mean():.2g}, median {np.median(errors):.2g}, at most {errors.max():.3g}"


def measure_errors(root: Path) -> Iterator[str]:
    import kaldi_native_fbank as fbank
    from torchcodec.decoders import AudioDecoder, VideoDecoder
    from transformers import WhisperFeatureExtractor

    for path in sorted(real("video").iterdir()):
        theirs = VideoDecoder(path, dimension_order="NHWC")[::3]
        ours = ops.DecodeVideo(len(theirs), 3, 0)(path)
        yield f"{path.name} against torchcodec: {_error(ours, theirs)}"
    for path in sorted(real("audio").iterdir()):
        theirs = AudioDecoder(path).get_all_samples().data
        yield f"{path.name} against torchcodec: {_error(ops.DecodeAudio(mono=False)(path), theirs)}"

    samples = ops.DecodeAudio(16_000, 30)(real("audio/librispeech.wav"))
    (theirs,) = WhisperFeatureExtractor()(samples, sampling_rate=16_000).input_features
    yield f"LogMel against WhisperFeatureExtractor: {_error(ops.LogMel()(samples), theirs)}"
    samples, options = ops.DecodeAudio(16_000)(real("audio/librispeech.wav")), fbank.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80
    (kaldi := fbank.OnlineFbank(options)).accept_waveform(16_000, (samples * 2**15).tolist())
    theirs = np.stack([*map(kaldi.get_frame, range(kaldi.num_frames_ready))], axis=1)
    yield f"LogMel against kaldi-native-fbank: {_error(ops.LogMel(80, 'kaldi')(samples), theirs)}"


if __name__ == "__main__":
    run_parts({"leaks": measure_leaks, "errors": measure_errors})
