"""What the manual's pages on images, video and audio assume that the reader has."""

import shutil
from pathlib import Path


def validation_videos(monkeypatch, stack):
    shutil.copytree("kinetics/train", "kinetics/val")


def transcripts(monkeypatch, stack):
    rows = [f"{path},Some words.\n" for path in sorted(Path("speech/train").glob("*/*.flac"))]
    Path("speech/transcripts.csv").write_text("".join(["audio,sentence\n", *rows]))


def offline_albumentations(monkeypatch, stack):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")  # Or the import asks PyPI for news.


SETUPS = {
    "how-to/video.md": validation_videos,
    "how-to/audio.md": transcripts,
    "augmentation.md": offline_albumentations,
}
NEEDS_FRAMEWORKS = {"augmentation.md"}
