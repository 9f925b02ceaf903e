"""DecodeAudio, LogMel and the masks, against FFmpeg, soundfile, soxr and Kaldi."""

import os

import numpy as np
import pytest
import soundfile
import soxr
from media import all_frames, all_samples, bytes_read, speech, write_sound, write_video

import ringload as rl
from ringload import ops

SOUND = speech(4, 48_000, 2)


def lossless(name, subtype, **options):
    def write(folder):
        soundfile.write(folder / name, SOUND.T, 48_000, subtype, **options)
        return folder / name

    return write


def encoded(name, codec, options=None, **muxing):
    return lambda folder: write_sound(folder / name, SOUND, 48_000, codec, options, muxing)


def patched(write, patch):
    def make(folder):
        (path := write(folder)).write_bytes(patch(path.read_bytes()))
        return path

    return make


def piped_wav(content):
    at = content.index(b"data") + 4
    return content[:4] + b"\xff" * 4 + content[8:at] + b"\xff" * 4 + content[at + 4 :]


def untagged(content):
    return content[content.index(b"\xff\xfb") :]


def piped_flac(content):
    return content[:22] + bytes(4) + content[26:]


wav, flac = lossless("a.wav", "PCM_16"), lossless("a.flac", "PCM_16")
mp3 = encoded("a.mp3", "libmp3lame")
covered = patched(mp3, lambda content: b"ID3\3\0\0\0\x08\0\0" + bytes(1 << 17) + untagged(content))
VARIABLE = {"global_quality": "400", "flags": "+qscale"}
FILES = {
    "wav": wav,
    "flac": flac,
    "mp3": mp3,
    "vorbis": lossless("a.ogg", "VORBIS"),
    "opus": encoded("a.opus", "libopus"),
    "m4a": encoded("a.m4a", "aac", {"aac_pns": "0"}, movflags="faststart"),
    "aiff": lossless("a.aiff", "PCM_16"),
    "rf64": lossless("a.wav", "PCM_24", format="RF64"),
    "webm": encoded("a.webm", "libopus"),
}
UNUSUAL = {
    "wav of 8 bits": lossless("a.wav", "PCM_U8"),
    "wav of floats": lossless("a.wav", "FLOAT"),
    "wav from a pipe": patched(wav, piped_wav),
    "flac of 24 bits": lossless("a.flac", "PCM_24"),
    "flac from a pipe": patched(flac, piped_flac),
    "flac with a tag": patched(flac, lambda content: b"ID3\3\0\0\0\0\0\x0a" + bytes(10) + content),
    "mp3 without a length": encoded("a.mp3", "libmp3lame", VARIABLE, write_xing="0"),
    "mp3 named wav": lambda folder: mp3(folder).rename(folder / "a.wav"),
    "mp3 with a cover": covered,
    "webm from a pipe": encoded("a.webm", "libopus", live="1"),
    "alac": encoded("a.m4a", "alac"),
}


@pytest.mark.parametrize("name", FILES | UNUSUAL)
def test_the_whole_and_any_part_are_as_ffmpeg_decodes_them(name, tmp_path):
    path = (FILES | UNUSUAL)[name](tmp_path)
    expected = all_samples(path)
    assert abs(expected.shape[1] - 4 * 48_000) < 2500
    for given in (path, path.read_bytes()):
        whole = ops.DecodeAudio(mono=False)(given)
        assert whole.dtype == np.float32 and np.array_equal(whole, expected)
    assert np.allclose(ops.DecodeAudio()(path), expected.mean(axis=0), atol=1e-7)
    for first in np.random.default_rng(0).integers(180_000, size=12).tolist():
        part = ops.DecodeAudio(None, 0.1, start=first / 48_000, mono=False)(path)
        shifts = range(-48, 49) if "webm" in name and first > 48 else [0]  # Its times are in ms.
        errors = [abs(part - expected[:, first + shift :][:, :4800]).max() for shift in shifts]
        assert min(errors) < 1e-4, first
    slack = 0.05 if "without" in name else 0.03  # Only a header tells of the encoder's silence.
    assert ops.DecodeAudio.duration(path) == pytest.approx(4, abs=slack)


def test_what_taggers_append_to_an_mp3_is_ignored(tmp_path):
    content = mp3(tmp_path).read_bytes()
    expected = ops.DecodeAudio()(content)
    for ending in (b"TAG" + bytes(125), b"LYRICSBEGIN" + b"la" * 400, bytes(999)):
        assert np.array_equal(ops.DecodeAudio()(content + ending)[:190_000], expected[:190_000])


@pytest.mark.parametrize(
    "name", ["librispeech.wav", "test_audio_44100.mp3", "test_audio_48000.opus"]
)
def test_real_files_are_as_libsndfile_and_soxr_give_them(name, data):
    samples, rate = soundfile.read(data / "audio" / name, dtype="float32", always_2d=True)
    expected = soxr.resample(samples.mean(axis=1), rate, 8000)
    assert abs(ops.DecodeAudio(8000)(data / "audio" / name) - expected).max() < 2e-3


def test_a_short_file_is_padded_and_gives_its_true_length(tmp_path):
    for number, seconds in enumerate([0.25, 2]):
        soundfile.write(tmp_path / f"{number}.flac", speech(seconds, 44_100)[0], 44_100)
    source = rl.AudioFolder(tmp_path)
    (batch,) = rl.Loader(source, [ops.DecodeAudio(16_000, 1)], batch_size=2, num_workers=0)
    assert batch["audio"].shape == (2, 16_000) and batch["audio_length"].tolist() == [4000, 16_000]
    assert np.array_equal(batch["audio"][0, :4000], ops.DecodeAudio(16_000)(source.paths[0]))
    assert not batch["audio"][0, 4000:].any()
    assert ops.DecodeAudio(None, 1, lengths=1, rates=2)((source.paths[0],))[1:] == (11_025, 44_100)


def test_a_random_or_central_part_lies_inside_the_file(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", np.arange(104, dtype=np.int16), 1000)
    assert ops.DecodeAudio(None, 0.1, start="center")(path)[0] * 2**15 == 2
    steps = [ops.DecodeAudio(None, 0.1, start="random")]
    (batch,) = rl.Loader([path] * 60, steps, batch_size=60, num_workers=0)
    assert set(batch[:, 0] * 2**15) == set(range(5)) and (np.diff(batch) == 2**-15).all()


def test_a_part_is_drawn_from_the_sound_if_the_video_is_longer(tmp_path):
    path = write_video(tmp_path / "a.mkv", 150, sound=speech(1)[0])
    steps = [ops.DecodeAudio(None, 0.5, start="random")]
    (batch,) = rl.Loader([{"video": path}] * 8, steps, batch_size=8, num_workers=0)
    assert batch["video_length"].tolist() == [8000] * 8


@pytest.mark.parametrize("name", ["wav", "flac", "m4a"])
def test_only_the_bytes_of_the_part_are_read(name, tmp_path):
    path, noise = tmp_path / f"a.{name}", np.random.default_rng(0).normal(0, 0.1, (1, 1 << 21))
    if name == "m4a":
        write_sound(path, noise.astype(np.float32), 16_000, "alac")
    else:
        soundfile.write(path, noise[0], 16_000)
    decode = ops.DecodeAudio(None, 1, start=100)
    decode(path)
    assert 0 < bytes_read(lambda: decode(path)) < path.stat().st_size / 10


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_sound_track_lines_up_with_its_clip(name, tmp_path):
    """The sound has one click, at frame 40."""
    sound = np.zeros(48_000, np.float32)
    sound[25_600 : 25_600 + 8] = 0.9
    path = write_video(tmp_path / name, 75, sound=sound)
    steps = [ops.DecodeVideo(2, 5, 35, times="times"), ops.DecodeAudio(None, 0.5, at="times")]
    sample = ops.Compose(steps)({"video": path, "audio": path})
    assert np.array_equal(sample["video"], all_frames(path)[0][[35, 40]])
    assert abs(sample["audio"].argmax() - 3204) < 24


def test_sound_that_is_missing_from_a_file_of_the_right_form_is_noticed(tmp_path):
    song, covered_song = mp3(tmp_path).read_bytes(), covered(tmp_path).read_bytes()
    pages = FILES["opus"](tmp_path).read_bytes().split(b"OggS")
    cases = {
        covered_song[:-9000]: "is cut short",
        song[:-9000] + bytes(9000): "ends after",
        b"OggS".join(pages[:4] + pages[5:]): "samples are missing at 1.0 s",
    }
    for content, message in cases.items():
        with pytest.raises(ValueError, match=message):
            ops.DecodeAudio()(content)


def test_joined_mp3s_and_telephone_wavs_are_good(tmp_path):
    joined = mp3(tmp_path).read_bytes() * 2
    assert len(ops.DecodeAudio(1000)(joined)) == pytest.approx(8000, abs=100)
    assert ops.DecodeAudio.duration(joined) == pytest.approx(8, abs=0.1)
    soundfile.write(path := tmp_path / "a.wav", speech(1, 8000)[0], 8000, "GSM610")
    assert np.array_equal(ops.DecodeAudio(None, 0.9)(path), soundfile.read(path, 7200)[0])


@pytest.mark.parametrize("name", FILES)
def test_a_cut_file_is_a_bad_sample_by_name(name, tmp_path):
    good = (path := FILES[name](tmp_path)).read_bytes()
    source = rl.AudioFolder(tmp_path, extensions=path.suffix)
    for share in (0.3, 0.6, 0.95):
        path.write_bytes(good[: int(len(good) * share)])
        with pytest.raises(rl.SampleError, match=rf"{path.name} is (cut short|damaged).*Fetch"):
            list(rl.Loader(source, [ops.DecodeAudio()], num_workers=0))


@pytest.mark.parametrize(
    "name", ["flac", "flac from a pipe", "mp3", "vorbis", "opus", "m4a", "webm"]
)
def test_a_hole_is_noticed(name, tmp_path):
    good = (FILES | UNUSUAL)[name](tmp_path).read_bytes()
    for start in (len(good) // 3, len(good) // 2):
        with pytest.raises(ValueError, match="is damaged"):
            ops.DecodeAudio()(good[:start] + bytes(2048) + good[start + 2048 :])


def test_random_damage_gives_an_error_or_a_waveform(tmp_path):
    rng, errors = np.random.default_rng(0), 0
    for write in FILES.values():
        good = np.fromfile(write(tmp_path), np.uint8)
        for _ in range(int(os.environ.get("RINGLOAD_CASES", 20))):
            content, reach = good.copy(), rng.choice([60, 600, len(good)])
            content[rng.integers(reach, size=3)] = rng.integers(256, size=3)
            try:
                assert ops.DecodeAudio(8000, 0.3, start="center")(content).shape == (2400,)
            except ValueError as error:
                assert type(error).__name__ == "MediaError"
                errors += 1
    assert errors > 10


def test_what_has_no_usable_sound_is_explained(tmp_path):
    def written(name, samples, rate, subtype=None):
        soundfile.write(tmp_path / name, samples, rate, subtype)
        return tmp_path / name

    cases = {
        written("nan.wav", [0, np.nan], 8000, "FLOAT"): "not a number",
        written("none.wav", [], 8000): "no sound",
        written("slow.wav", np.zeros(100_000), 1): "536,870,912 samples",
        write_video(tmp_path / "a.mp4", 2): "has no audio track",
        b"<html>Not found</html>": "in no known audio format",
    }
    for given, message in cases.items():
        with pytest.raises(ValueError, match=message):
            ops.DecodeAudio(16_000)(given)
    with pytest.raises(ValueError, match="no sound from 5 s on"):
        ops.DecodeAudio(start=5)(wav(tmp_path))


@pytest.mark.parametrize(("rate", "mels"), [(16_000, 80), (16_000, 100), (8000, 23), (44_100, 40)])
def test_the_kaldi_style_is_kaldis_fbank(rate, mels):
    fbank = pytest.importorskip("kaldi_native_fbank")
    samples = np.pad(speech(1, rate)[0], (0, 3000))
    samples[:rate] += np.random.default_rng(0).normal(0, 1e-3, rate)
    options = fbank.FbankOptions()
    options.frame_opts.dither, options.frame_opts.samp_freq = 0, rate
    options.mel_opts.num_bins = mels
    (kaldi := fbank.OnlineFbank(options)).accept_waveform(rate, (samples * 2**15).tolist())
    expected = np.stack([*map(kaldi.get_frame, range(kaldi.num_frames_ready))], axis=1)
    ours = ops.LogMel(mels, "kaldi", rate=rate)(samples)
    assert ours.dtype == np.float32 and abs(ours - expected).max() < 2e-3


def test_logmel_refuses_what_it_would_get_wrong(tmp_path):
    with pytest.raises(ValueError, match=r"48,000 samples a second.*DecodeAudio\(rate=16000\)"):
        ops.Compose([ops.DecodeAudio(), ops.LogMel()])(wav(tmp_path))
    with pytest.raises(ValueError, match="8,000 samples a second"):
        rl.Loader([b""], [ops.DecodeAudio(8000), np.negative, ops.LogMel()])
    for samples in (np.zeros(999, np.int16), np.zeros((2, 999), np.float32), np.zeros(399)):
        with pytest.raises(ValueError, match=r"one channel of floats|one frame takes 400"):
            ops.LogMel()(samples)
    with pytest.raises(TypeError, match="DecodeAudio before LogMel"):
        ops.LogMel()({"audio": "a.wav"})


def test_silence_has_the_floor():
    assert np.allclose(ops.LogMel()(np.zeros(1600, np.float32)), np.full((80, 10), -1.5))


@pytest.mark.parametrize(("cls", "axis"), [(ops.TimeMasking, 1), (ops.FrequencyMasking, 0)])
def test_a_mask_is_a_span_of_any_width_up_to_its_limit(cls, axis):
    def masked(op):
        given = np.ones((20, 20), np.float32)
        (batch,) = rl.Loader([{"audio": given}] * 300, [op], batch_size=300, num_workers=0)
        lines = np.moveaxis(batch["audio"], 1 + axis, 1)
        assert given.all() and (lines == lines[..., :1]).all()
        return lines[..., 0] != 1

    spans = masked(cls(5))
    assert set(spans.sum(axis=1)) == set(range(6)) and spans.any(axis=0).all()
    assert (np.diff(spans, prepend=False, append=False).sum(axis=1) <= 2).all()
    assert masked(cls(50, share=0.1)).sum(axis=1).max() == 2
    assert 5 < masked(cls(5, count=2)).sum(axis=1).max() <= 10
    assert 0.15 < masked(cls(20, p=0.3)).any(axis=1).mean() < 0.4
    assert not masked(cls(5, value="mean")).any()


@pytest.mark.parametrize("ending", ["wav", "au", "caf"])
def test_a_sample_that_is_no_number_is_noticed(ending, tmp_path):
    soundfile.write(path := tmp_path / f"a.{ending}", [0.5, np.nan, 0], 8000, "FLOAT")
    with pytest.raises(ValueError, match=rf"a\.{ending} is damaged.*not a number"):
        ops.DecodeAudio()(path)


def test_a_header_that_points_beyond_any_file_is_damage(tmp_path):
    caf = write_sound(tmp_path / "a.caf", speech(0.05), 16_000, "alac").read_bytes()
    at = caf.index(b"data") + 4
    far_chunk = caf[:at] + b"\x7f" + caf[at + 1 :]
    for content in (far_chunk, b"\x1a\x45\xdf\xa3\x01" + b"\x7f" * 40):
        (path := tmp_path / "a").write_bytes(content)
        with pytest.raises(ValueError, match=rf"{path} (is|has) "):
            ops.DecodeAudio()(path)
