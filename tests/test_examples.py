"""The programs in examples/ do what they say."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import photo

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


class Blob:
    def reshape(self, *shape):
        self.data = np.zeros(shape, np.float32)


def test_caffe_layer_fills_its_blobs_for_ever(tmp_path):
    images = [photo(32, 32, seed) for seed in range(10)]
    for label, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{label}.png")
    listing = tmp_path / "train.txt"
    listing.write_text("".join(f"{label}.png {label}\n" for label in range(10)))
    layer, top = runpy.run_path(str(EXAMPLES / "caffe_layer.py"))["CifarLayer"](), [Blob(), Blob()]
    layer.param_str = "__import__('os').getpid()"
    with pytest.raises(ValueError, match="malformed"):
        layer.setup([], top)

    layer.param_str = repr({"list": str(listing), "batch_size": 4})
    layer.setup([], top)
    seen, flips = [], 0
    for _ in range(1100):
        layer.reshape([], top), layer.forward([], top), layer.backward(top, [], [])
        seen += top[1].data.tolist()
        expected = (images[int(seen[-1])] - (125.30, 123.05, 114.06)).transpose(2, 0, 1)[::-1]
        flipped = not np.allclose(top[0].data[-1], expected, atol=1e-4)
        assert np.allclose(top[0].data[-1], expected[..., :: -1 if flipped else 1], atol=1e-4)
        flips += flipped
    assert (np.sort(np.reshape(seen, (-1, 10))) == np.arange(10)).all() and 450 < flips < 650
    assert run("caffe_layer.py", listing).startswith("(64, 3, 32, 32) float32")


def test_arrays_example_gives_exact_means(tmp_path):
    x = np.stack([photo(32, 32, seed) for seed in range(300)])
    np.save(tmp_path / "x.npy", x)
    assert run("arrays.py", tmp_path / "x.npy").splitlines() == [
        "means: {:.3f} {:.3f} {:.3f}".format(*x.mean(axis=(0, 1, 2))),
        "rotated: (4, 32, 32, 3, 1) float32",
        "one sample: (32, 32, 3, 1)",
        "padded: [[4, 5, 0], [1, 2, 6], [3, 0, 0]] [2 3 1]",
    ]


@pytest.mark.parametrize("medium", ["video", "audio"])
def test_the_media_classifiers_learn_and_skip_a_bad_file(medium, tmp_path, monkeypatch):
    """Each class has its own texture or pitch."""
    media = pytest.importorskip("media", exc_type=ImportError)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    for label in range(3):
        (folder := tmp_path / str(label)).mkdir()
        for number in range(2):
            if medium == "video":
                media.write_video(folder / f"{number}.mp4", 30 + number, size=(32, 32), seed=label)
            else:
                samples = media.speech(0.5 + number, seed=label)
                media.write_sound(folder / f"{number}.flac", samples, 16_000, "flac")
    (folder / ("bad.mp4" if medium == "video" else "bad.wav")).touch()
    size = ["--size=24"] * (medium == "video")
    output = run(f"{medium}_classifier.py", tmp_path, tmp_path, "--epochs=30", *size)
    assert "accuracy 1.000" in output and "; 0 bad" not in output
