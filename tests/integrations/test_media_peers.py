"""Clips against torchcodec, and features against Whisper's own."""

import numpy as np
import pytest
import soundfile
from media import speech, write_video

import ringload as rl
from ringload import ops

pytestmark = pytest.mark.frameworks


@pytest.fixture(scope="module")
def decoders():
    try:
        from torchcodec import decoders
    except (ImportError, RuntimeError, OSError):
        pytest.skip("needs torchcodec, and the system's FFmpeg")
    return decoders


@pytest.mark.parametrize(
    ("name", "mean"), [("kinetics_h264.mp4", 0), ("av1_video.mkv", 0), ("h265_10bits.mp4", 2)]
)
def test_frames_are_those_of_torchcodec(name, mean, data, decoders):
    decoder = decoders.VideoDecoder(path := data / "video" / name, dimension_order="NHWC")
    start = len(decoder) - 20
    theirs = decoder.get_frames_in_range(start, start + 20, 4)
    sample = ops.DecodeVideo(5, 4, start, times="times")({"video": path})
    assert abs(sample["video"].astype(int) - theirs.data.numpy()).mean() <= mean
    assert np.allclose(sample["times"], theirs.pts_seconds)


def test_a_turned_video_is_as_in_torchcodec(tmp_path, decoders):
    path = write_video(
        tmp_path / "a.mp4", 2, prepare=lambda stream: stream.set_display_rotation(90)
    )
    theirs = decoders.VideoDecoder(path, dimension_order="NHWC")[:].numpy()
    assert theirs.shape == (2, 96, 64, 3) and np.array_equal(ops.DecodeVideo(2)(path), theirs)


@pytest.mark.parametrize("mels", [80, 128])
def test_logmel_is_whispers_feature_extractor(mels, data):
    from transformers import WhisperFeatureExtractor

    extract, rng = WhisperFeatureExtractor(mels), np.random.default_rng(0)
    real = ops.DecodeAudio()(data / "audio" / "librispeech.wav")
    tone = np.sin(np.arange(48_000) * 0.3).astype(np.float32)
    for samples in (real, real * 1e-4, tone, rng.normal(size=999).astype("f4"), speech(30)[0]):
        for padding, length in (("max_length", 480_000), ("longest", len(samples))):
            (theirs,) = extract(samples, sampling_rate=16_000, padding=padding).input_features
            ours = ops.LogMel(mels)(np.pad(samples, (0, length - len(samples))))
            assert ours.shape == theirs.shape and abs(ours - theirs).max() < 1e-3


def test_whisper_gives_the_same_transcript_from_our_features(data, decoders, tmp_path):
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    try:
        processor = WhisperProcessor.from_pretrained("openai/whisper-tiny")
        model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    except OSError:
        pytest.skip("needs openai/whisper-tiny")
    samples = ops.DecodeAudio(44_100, 7)(data / "audio" / "librispeech.wav")
    soundfile.write(path := tmp_path / "a.flac", np.stack([samples] * 2, axis=1), 44_100)
    decoded = decoders.AudioDecoder(path, sample_rate=16_000, num_channels=1).get_all_samples()
    theirs = processor(decoded.data[0], sampling_rate=16_000, return_tensors="pt").input_features
    steps = [ops.DecodeAudio(16_000, 30), ops.LogMel()]
    (batch,) = rl.Loader(rl.AudioFolder(tmp_path), steps, output="torch", num_workers=0)
    ours, expected = (
        processor.batch_decode(model.generate(features, language="en"), skip_special_tokens=True)[0]
        for features in (batch["audio"], theirs)
    )
    assert ours == expected and len(ours.split()) > 10


def test_the_media_columns_of_a_hugging_face_data_set(tmp_path):
    import datasets

    video = write_video(tmp_path / "a.mp4", 8)
    soundfile.write(sound := tmp_path / "a.wav", speech(0.1)[0], 16_000)
    jobs = [
        ("video", datasets.Video(), video, ops.DecodeVideo(2, None)),
        ("audio", datasets.Audio(), sound, ops.DecodeAudio(8000)),
    ]
    for field, feature, path, op in jobs:
        cells = [{"bytes": path.read_bytes(), "path": None}, {"bytes": None, "path": str(path)}]
        dataset = datasets.Dataset.from_dict({field: cells}).cast_column(field, feature)
        (batch,) = rl.Loader(dataset, [op], batch_size=2, num_workers=0)
        assert np.array_equal(batch[field], [op(path)] * 2)
