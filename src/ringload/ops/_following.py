"""The step of an op that moves an image, and with it the fields that follow the image."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ringload._core._field_op import FieldOp, Key, as_tuple
from ringload._core._op import Step
from ringload._core._targets import Declaration
from ringload._native.clips import as_clip
from ringload._native.moves import WithTargets
from ringload._native.rows import Rng
from ringload._native.samples import get_field, set_field
from ringload.ops._scene import Scene
from ringload.ops._target_fields import find_targets

_DEFAULT_KEYS = (None, "image", "video", 0)
FILL_KINDS = ("Image", "Mask", "others")
"""In a `fill`, these stand for fields of a kind, as torchvision's classes do."""


def _declaration_for(op: FieldOp) -> Declaration | None:
    """An op on another field, or with `out=`, leaves the targets where they are."""
    declared, (key, out) = op._upstream.targets, op._key_pairs()[0]
    image = declared.image if declared else None
    is_the_image = key == image or (key in _DEFAULT_KEYS and image in _DEFAULT_KEYS)
    return declared if is_the_image and out in (None, key) else Declaration()


def scene_maker(op: FieldOp) -> Callable[[Any], Scene]:
    declared, keys = _declaration_for(op), [key for key, _ in op._key_pairs()]
    named = getattr(op, "boxes", None)
    box_keys = () if named is None else as_tuple(named)
    if declared is None and (box_keys or len(keys) > 1):
        declared = Declaration()  # The op has named all that it moves.
    fill = getattr(op, "fill", None)
    filled = (
        set(fill) - {*_DEFAULT_KEYS, *keys, *FILL_KINDS} if isinstance(fill, Mapping) else set()
    )

    # The default is "video" only in a sample that has no "image".
    image = op._upstream.targets.image if op._upstream.targets else None
    is_unsure = (keys[0] == "video") != (image == "video")

    def scene_of(sample: Any) -> Scene:
        is_other = is_unsure and isinstance(sample, Mapping) and "image" in sample
        fields = find_targets(sample, Declaration() if is_other else declared, op._upstream.named)
        fields.boxes.update({(key,): get_field(sample, key) for key in box_keys})
        if unknown := filled.difference(path[-1] for path in fields.masks):
            raise LookupError(
                f"fill names {unknown.pop()!r}, which is neither among the op's keys nor a mask. "
                "Name the masks with ops.Targets before this op."
            )
        return Scene(sample, keys, fields)

    return scene_of


class Frame(NamedTuple):
    """Which of a clip's frames a step is at. All of them share the dict `kept`."""

    number: int
    total: int
    kept: dict[Any, Any]


def with_frame(sample: Any, key: Key, frame: Frame) -> Any:
    """The sample with one frame in place of the clip in field `key`, if that is one."""
    if (clip := as_clip(get_field(sample, key))) is None:
        return sample
    if len(clip.frames) != frame.total:
        raise ValueError(
            f"One clip has {frame.total} frames, and another has {len(clip.frames)}. "
            "Give all the same number."
        )
    return set_field(sample, key, clip.frames[frame.number])


def also_on_clips(op: FieldOp, on_image: Callable[[Any, Rng, Frame | None], Any]) -> Step:
    """For a clip, `on_image(sample, rng, frame)` runs on each frame with the same draws.

    The targets then move alike each time, so those of the first frame are kept.
    """
    pairs = [(key, key if out is None else out) for key, out in op._key_pairs()]

    def step(sample: Any, rng: Rng) -> Any:
        if (first := as_clip(get_field(sample, pairs[0][0]))) is None:
            return on_image(sample, rng, None)
        clips = {key: as_clip(get_field(sample, key)) for key, _ in pairs[1:]}
        clips = {key: clip for key, clip in {pairs[0][0]: first, **clips}.items() if clip}
        opened, draw, results = sample, rng.bits(), []
        for key, clip in clips.items():
            opened = set_field(opened, key, clip)
        kept: dict[Any, Any] = {}
        for number in range(len(first.frames)):
            still, frame = opened, Frame(number, len(first.frames), kept)
            for key in clips:
                still = with_frame(still, key, frame)
            results.append(on_image(still, Rng(draw), frame))
        result = results[0]
        for key, out in pairs:
            if clip := clips.get(key):
                frames = [get_field(each, out) for each in results]
                result = set_field(set_field(result, key, clip), out, clip.with_frames(frames))
        return result

    return step


def following_step(op: FieldOp, apply: Callable[[Scene, Rng], None], plain: Any = None) -> Step:
    """`plain` is the op's step for an image without targets, if it can do without."""
    scene_of = scene_maker(op)
    outs = [key if out is None else out for key, out in op._key_pairs()]

    def on_image(sample: Any, rng: Rng, _frame: Frame | None) -> Any:
        scene = scene_of(sample)
        apply(scene, rng)
        return scene.written(sample, outs)

    step = also_on_clips(op, on_image)
    declared = _declaration_for(op)
    if plain is None or (declared and declared.has_targets):
        return step
    return plain if declared else WithTargets(plain, step)
