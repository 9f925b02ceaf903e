"""Check that models get the same from ringload as from PyTorch's DataLoader.

`cifar` trains the network of examples/train.py through both, over several seeds. `resnet` runs a
pretrained ResNet-18 through both evaluation pipelines; it needs timm, and downloads the weights.
`detr` does so with a pretrained DETR on COCO's images, and needs transformers too.
"""

from __future__ import annotations

import argparse
import os
import runpy
import sys
import tarfile
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import mean, median, stdev
from typing import Any

import torch
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

import ringload as rl
from ringload import ops
from workloads import CROP, EVAL_RESIZE, MEAN, STD

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "train.py"))
SEEDS, EPOCHS, BATCH_SIZE, WORKERS = 15, 10, 64, 2


def ours(root: Path, steps: list[Any], scaling: Any, **options: Any) -> rl.Loader:
    steps = [ops.Decode(), *steps, ops.Normalize(*scaling), ops.ToCHW()]
    options |= {"batch_size": BATCH_SIZE, "num_workers": WORKERS}
    return rl.Loader(rl.ImageFolder(root), steps, output="torch", **options)


def theirs(root: Path, steps: list[Any], scaling: Any, **options: Any) -> DataLoader:
    steps = [*steps, transforms.ToTensor(), transforms.Normalize(*scaling)]
    options |= {"num_workers": WORKERS, "persistent_workers": True}
    return DataLoader(ImageFolder(root, transforms.Compose(steps)), BATCH_SIZE, **options)


def pairs(loader: Any) -> Any:
    return (batch.values() if isinstance(batch, dict) else batch for batch in loader)


def predictions(model: Any, loader: Any) -> tuple[Any, Any]:
    with torch.no_grad():
        found = [(model.eval()(images).argmax(1), labels) for images, labels in pairs(loader)]
    return tuple(map(torch.cat, zip(*found, strict=True)))


def train(root: Path, make: Any, seed: int) -> tuple[float, float]:
    torch.manual_seed(seed)
    library, extra = (ops, {"seed": seed}) if make is ours else (transforms, {})
    augment = [library.RandomCrop(32, padding=4), library.RandomHorizontalFlip()]
    model, scaling = EXAMPLE["network"](10), (EXAMPLE["MEAN"], EXAMPLE["STD"])
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
    start = time.perf_counter()
    loader = make(root / "train", augment, scaling, shuffle=True, **extra)
    for _ in range(EPOCHS):
        for images, labels in pairs(loader):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
    seconds = time.perf_counter() - start
    predicted, labels = predictions(model, make(root / "test", [], scaling))
    score = float((predicted == labels).float().mean())
    print(f"seed {seed}, {make.__name__}: {score:.1%}, {seconds:.1f} s", file=sys.stderr)
    return score, seconds


def cifar(data: Path) -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(data / "cifar10.tar.gz") as archive:
        archive.extractall(scratch, filter="data")
        root = next(Path(scratch).rglob("train")).parent
        runs = [[train(root, make, seed) for make in (ours, theirs)] for seed in range(SEEDS)]
    for name, results in zip(("ringload", "DataLoader"), zip(*runs, strict=True), strict=True):
        scores, seconds = zip(*results, strict=True)
        print(f"{name}: {mean(scores):.1%} ± {stdev(scores):.1%}, {median(seconds):.1f} s")


def resnet(data: Path) -> None:
    import timm

    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True)
    found = [
        predictions(
            model, make(data / "imagenet", [t.Resize(EVAL_RESIZE), t.CenterCrop(CROP)], (MEAN, STD))
        )[0]
        for make, t in ((ours, ops), (theirs, transforms))
    ]
    print(f"top-1 agrees on {int((found[0] == found[1]).sum())} of {len(found[0])} images")


def detr(data: Path) -> None:
    """An object is one of the model's 100 queries with a score over 0.7."""
    from PIL import Image
    from torchvision.ops import box_convert, box_iou
    from transformers import AutoImageProcessor, DetrForObjectDetection

    name, least_score = "facebook/detr-resnet-50", 0.7
    model, processor = (
        cls.from_pretrained(name) for cls in (DetrForObjectDetection, AutoImageProcessor)
    )
    source = rl.Coco(data / "coco" / "images", data / "coco" / "instances.json", crowds=False)
    steps = [ops.Decode(), ops.Resize(800, max_size=1333), ops.Normalize(MEAN, STD), ops.ToCHW()]
    loader = rl.Loader(source, steps, batch_size=2, batch_ops=[ops.DetrBatch()], output="torch")
    counts, overlaps, losses = Counter(), [], []
    for batch in loader:
        photos = [Image.open(path).convert("RGB") for path in source.paths[loader.indices]]
        with torch.no_grad():
            outputs = model.eval()(**batch), model(**processor(photos, return_tensors="pt"))
        losses.append(outputs[0].loss.item())
        scores, labels = (
            torch.stack([each.logits for each in outputs]).softmax(-1)[..., :-1].max(-1)
        )
        boxes = [box_convert(each.pred_boxes, "cxcywh", "xyxy") for each in outputs]
        is_object = scores > least_score
        is_same = is_object.all(0) & (labels[0] == labels[1])
        counts.update(ringload=int(is_object[0].sum()), processor=int(is_object[1].sum()))
        overlaps += box_iou(boxes[0][is_same], boxes[1][is_same]).diagonal().tolist()
    print(f"objects found: {dict(counts)}; by both, with the same class: {len(overlaps)}")
    print(f"IoU of their boxes: {median(overlaps):.4f} in the median, {min(overlaps):.4f} at least")
    print(f"the model's loss on ringload's labels: {mean(losses):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["cifar", "detr", "resnet"])
    default = os.environ.get("RINGLOAD_DATA")
    parser.add_argument("--data", type=Path, default=default, required=not default, metavar="DIR")
    args = parser.parse_args()
    {"cifar": cifar, "detr": detr, "resnet": resnet}[args.check](args.data)
