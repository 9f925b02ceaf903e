"""Jobs for the public names that came with release 0.2, beside those of `jobs.py`.

Video pixels and spectrogram values are left out of the batches, since their last bits depend on
the CPU and on other libraries. What ringload itself chooses, such as frames and masks, stays in.
"""

import numpy as np

import ringload as rl
from release import jobs
from release.jobs import DATA, on_photos, photos, table
from ringload import ops

PUBLIC_MODULES = (*jobs.PUBLIC_MODULES, "ringload.extend")
MASKED = 77.0


def is_odd(sample):
    return sample["label"] % 2 == 1


def twice(sample):
    return [sample, sample]


def as_bytes(text):
    return list(text.encode())


def in_whole_pixels(boxes):
    return np.floor(boxes + 0.001)


def is_masked(spectrogram):
    return spectrogram == MASKED


def documents():
    return rl.JsonLines(f"{DATA}/documents.jsonl.gz")


def on_objects(*steps, source=None, **options):
    source = source or rl.Coco(f"{DATA}/yolo/images/train", f"{DATA}/coco.json", True, True)
    steps = [ops.Decode(), *steps, ops.ToCHW(), ops.Map(in_whole_pixels, key="boxes")]
    return {"source": source, "ops": steps, "batch_ops": [ops.TorchvisionBatch()], **options}


def on_videos(**options):
    decode = ops.DecodeVideo(3, stride=2, times="times", **options)
    return {
        "source": rl.VideoFolder(f"{DATA}/videos"),
        "ops": [decode, ops.Map(np.shape, key="video")],
    }


def on_sounds(*steps):
    decode = ops.DecodeAudio(seconds=0.2, start="random")
    return {"source": rl.AudioFolder(f"{DATA}/sounds"), "ops": [decode, *steps]}


def masked(op):
    return on_sounds(ops.LogMel(20), op(6, value=MASKED), ops.Map(is_masked, key="audio"))


def packed(mode):
    return {"source": documents(), "ops": [ops.Tokenize(as_bytes, eos=0), ops.Pack(24, mode=mode)]}


def with_own_targets():
    declared = ops.Targets(boxes="boxes", masks="mask")
    return on_photos(jobs.with_targets, declared, ops.RandomCrop(16))


JOBS = jobs.JOBS | {
    "Parquet": lambda: {"source": rl.Parquet(f"{DATA}/rows.parquet", fill=-1), "pad_value": 0},
    "Parquet of images": lambda: {"source": rl.Parquet(f"{DATA}/photos.parquet")},
    "Arrow": lambda: {"source": rl.Arrow(f"{DATA}/rows.arrow", ["label", "name"])},
    "JsonLines": lambda: {"source": documents()},
    "TextLines": lambda: {"source": rl.TextLines(f"{DATA}/photos.csv")},
    "TokenFile": lambda: {"source": rl.TokenFile(f"{DATA}/tokens.npy", 8, overlap=1)},
    "ImageFolder in a zip": lambda: {"source": rl.ImageFolder(f"{DATA}/photos.zip")},
    "Coco": on_objects,
    "Yolo": lambda: on_objects(source=rl.Yolo(f"{DATA}/yolo/images/train")),
    "VideoFolder": lambda: {
        "source": rl.VideoFolder(f"{DATA}/videos"),
        "ops": [ops.Map(len, key="video")],
    },
    "AudioFolder": lambda: {
        "source": rl.AudioFolder(f"{DATA}/sounds"),
        "ops": [ops.Map(len, key="audio")],
    },
    "Mix": lambda: {"source": rl.Mix([photos(), photos()], [2, 1])},
    "Pipeline": lambda: {"source": rl.Pipeline(photos(), [ops.Decode(), ops.RandomCrop(8)])},
    "Filter": lambda: {"source": table(), "ops": [ops.Filter(is_odd)]},
    "FlatMap": lambda: {"source": documents(), "ops": [ops.FlatMap(twice)]},
    "Tokenize": lambda: {"source": documents(), "ops": [ops.Tokenize(as_bytes)], "pad_value": 0},
    "Pack": lambda: packed("split"),
    "Pack to fit": lambda: packed("fit"),
    "Targets": with_own_targets,
    "RandomAffine": lambda: on_objects(ops.RandomAffine(20, (0.1, 0.1), (0.8, 1.2), 5)),
    "RandomIoUCrop": lambda: on_objects(ops.RandomIoUCrop()),
    "RandomZoomOut": lambda: on_objects(ops.RandomZoomOut(side_range=(1, 2))),
    "RandomShortestSize": lambda: on_objects(ops.RandomShortestSize((32, 48))),
    "ScaleJitter": lambda: on_objects(ops.ScaleJitter((64, 64))),
    "Letterbox": lambda: on_objects(ops.Letterbox(48)),
    "Mosaic": lambda: on_objects(ops.Mosaic(64)),
    "SanitizeBoundingBoxes": lambda: on_objects(ops.RandomCrop(48), ops.SanitizeBoundingBoxes()),
    "TorchvisionBatch": lambda: on_objects(ops.RandomHorizontalFlip()),
    "DetrBatch": lambda: on_objects(batch_ops=[ops.DetrBatch(8)]),
    "RandomPhotometricDistort": lambda: on_photos(ops.RandomPhotometricDistort()),
    "RandomSolarize": lambda: on_photos(ops.RandomSolarize(128)),
    "DecodeVideo": on_videos,
    "DecodeVideo in several clips": lambda: on_videos(clips=2, start="center"),
    "DecodeAudio": on_sounds,
    "LogMel": lambda: on_sounds(ops.LogMel(20, "kaldi"), ops.Map(np.shape, key="audio")),
    "TimeMasking": lambda: masked(ops.TimeMasking),
    "FrequencyMasking": lambda: masked(ops.FrequencyMasking),
}
