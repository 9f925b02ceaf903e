"""torchcodec under PyTorch's DataLoader. It needs the system's FFmpeg."""

from __future__ import annotations

import functools
import random
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import torchcodec
from torchcodec.decoders import AudioDecoder, VideoDecoder
from torchvision.datasets import DatasetFolder
from torchvision.transforms import v2

from contenders import dataloader
from workloads import CLIP_FRAMES, CROP, Job

VERSIONS = dataloader.VERSIONS | {
    "torchcodec": version("torchcodec"),
    "ffmpeg": torchcodec.ffmpeg_major_version,
}


def video(job: Job, stride: int = 4) -> Iterator[Any]:
    def clip(path: str) -> Any:
        decoder = VideoDecoder(path, seek_mode=job.variant or "exact", num_ffmpeg_threads=1)
        span = (CLIP_FRAMES - 1) * stride + 1
        start = random.randint(0, len(decoder) - span)
        return decoder.get_frames_in_range(start, start + span, stride).data

    moves = v2.Compose([v2.RandomResizedCrop(CROP), v2.RandomHorizontalFlip()])
    return dataloader.batches_of(job, DatasetFolder(job.root, clip, (".mp4",), moves))


def whisper(job: Job, padding: str = "max_length") -> Iterator[Any]:
    from transformers import WhisperFeatureExtractor

    extract = WhisperFeatureExtractor()

    def features(path: str) -> Any:
        samples = AudioDecoder(path, sample_rate=16_000, num_channels=1).get_all_samples().data
        return extract(samples[0].numpy(), sampling_rate=16_000, padding=padding).input_features[0]

    return dataloader.batches_of(job, DatasetFolder(job.root, features, (".flac",)))


video_720p = video
dense_video = dense_video_720p = functools.partial(video, stride=1)
whisper_unpadded = functools.partial(whisper, padding="longest")
