"""The samples of a loader's first batch, as captioned pictures in HTML."""

import base64
import io
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import ringload as rl
from ringload import ops
from ringload._core._op import Op
from ringload._core._targets import COCO
from ringload._loader import coordinator_of
from ringload._native.leaves import Array
from ringload._stats._chart import escaped
from ringload.bench._annotated import annotated, has_targets, images_and_targets
from ringload.bench._media import some_frames, spectrogram, strip
from ringload.sources._folder import ClassFolders

_PICTURES, _STRIPS, _ANNOTATED_SIDE = 24, 8, 400


def _on_host(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _on_host(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_on_host, value)]
    if hasattr(value, "cpu"):
        return (value.float() if value.is_floating_point() else value).cpu().numpy()
    return np.asarray(value) if hasattr(value, "__array__") else value


def _as_pictures(field: Any, steps: tuple[Any, ...]) -> Array | None:
    """A batch of images as uint8 NHWC, with the normalisation undone."""
    if not isinstance(field, np.ndarray) or field.ndim not in (3, 4):
        return None
    images = field[:_PICTURES].astype(np.float32)
    images = images[..., None] if images.ndim == 3 else images
    images = images if images.shape[-1] <= 4 else images.transpose(0, 2, 3, 1)
    if images.shape[-1] > 4 or min(images.shape[1:3]) < 8:
        return None
    normalizers = [op for op in steps if isinstance(op, ops.Normalize)]
    if field.dtype != np.uint8:
        if len(normalizers) == 1 and len(normalizers[0].mean) in (1, images.shape[-1]):
            images = images * normalizers[0].std + normalizers[0].mean
        images = np.nan_to_num(images)
        images = (images - images.min()) * (255 / (float(np.ptp(images)) or 1))
    pictures: Array = (images[..., :3] if images.shape[-1] >= 3 else images[..., 0]).round()
    bgr = any(isinstance(op, ops.Decode) and op.mode == "BGR" for op in steps)
    return (pictures[..., ::-1] if bgr else pictures).astype(np.uint8)


def _label(value: Any, classes: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"array of shape {value.shape}"
    named = classes and isinstance(value, np.integer) and 0 <= value < len(classes)
    return f"{value}: {classes[value]}" if named else str(value)[:80]


def _figure(picture: Image.Image, label: str, name: str) -> str:
    picture.save(file := io.BytesIO(), "PNG")
    content = base64.b64encode(file.getvalue()).decode()
    return (
        f'<figure><img alt="" src="data:image/png;base64,{content}">'
        f"<figcaption>{escaped(label)}<small>{escaped(str(name))}</small></figcaption></figure>"
    )


def _file_name(loader: rl.Loader, row: int) -> str:
    if not isinstance(loader.source, ClassFolders | rl.ListFile | rl.Coco | rl.Yolo):
        return ""
    return Path(loader.source.sample_origin(loader.indices[row]).path or "").name


def _annotated_figures(loader: rl.Loader, fields: dict[Any, Any]) -> list[str]:
    """Empty for a batch without boxes, masks and keypoints."""
    steps = coordinator_of(loader).config.graph.ops
    made = [op._declaration() for op in steps if isinstance(op, Op)]
    names = next(filter(None, made[::-1]), COCO)
    images, targets = images_and_targets(fields) or ((), [])
    if not any(has_targets(target, names) for target in targets):
        return []
    figures, categories = [], getattr(loader.source, "categories", {})
    for row, target in enumerate(targets[:_PICTURES]):
        if (pixels := _as_pictures(np.asarray(images[row])[None], steps)) is None:
            return []
        labels = target.get("labels")
        counts = Counter(labels.ravel().tolist() if isinstance(labels, np.ndarray) else ())
        label = ", ".join(
            f"{n} {categories.get(k, f'of class {k}')}" for k, n in counts.most_common(6)
        )
        picture = annotated(pixels[0], target, names, _ANNOTATED_SIDE)
        figures.append(_figure(picture, label, _file_name(loader, row)))
    return figures


def _media_pictures(fields: dict[Any, Any], steps: tuple[Any, ...]) -> list[Image.Image]:
    """Empty for a batch without clips and sounds."""
    for field in fields.values():
        if isinstance(field, np.ndarray) and field.ndim in (5, 6):
            clips = [_as_pictures(some_frames(clip, steps), steps) for clip in field[:_STRIPS]]
            return [strip(frames) for frames in clips if frames is not None]
    for op in steps[::-1]:
        if isinstance(op, ops.LogMel | ops.DecodeAudio):
            named = (op.out, op.key, *op._fields, 0)
            rows: Any = next((fields[name] for name in named if name in fields), [])[:_STRIPS]
            is_waveform = isinstance(op, ops.DecodeAudio)
            if all(
                isinstance(row, np.ndarray) and row.ndim in (2, 2 - is_waveform) for row in rows
            ):
                return [spectrogram(row, is_waveform) for row in rows]
    return []


def gallery(loader: rl.Loader) -> str:
    batch = next(iter(loader))
    if not isinstance(batch, dict):
        batch = dict(enumerate(batch if isinstance(batch, tuple | list) else [batch]))
    fields = {name: _on_host(value) for name, value in batch.items()}
    if figures := _annotated_figures(loader, fields):
        return f'<div class="grid wide">{"".join(figures)}</div>'
    steps = coordinator_of(loader).config.graph.ops
    if pictures := _media_pictures(fields, steps):
        kind = "grid long"
    else:
        kind, candidates = "grid", (_as_pictures(field, steps) for field in fields.values())
        if (images := next((found for found in candidates if found is not None), None)) is None:
            return "<p>The batches hold no images.</p>"
        for pixels in images:
            pictures.append(Image.fromarray(pixels))
            pictures[-1].thumbnail((256, 256))
    labels = fields.get("label", fields.get(1))
    for row, picture in enumerate(pictures):
        label = ""
        if isinstance(labels, list | np.ndarray) and row < len(labels):
            label = _label(labels[row], getattr(loader.source, "classes", None))
        name = fields["__key__"][row] if "__key__" in fields else _file_name(loader, row)
        figures.append(_figure(picture, label, name))
    return f'<div class="{kind}">{"".join(figures)}</div>'
