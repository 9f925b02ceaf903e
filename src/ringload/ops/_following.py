"""The step of an op that moves an image, and with it the fields that follow the image."""

from collections.abc import Callable, Mapping
from typing import Any

from ringload._core._field_op import FieldOp, as_tuple
from ringload._core._op import Step
from ringload._core._targets import Declaration
from ringload._native.moves import WithTargets
from ringload._native.rows import Rng
from ringload._native.samples import get_field
from ringload.ops._scene import Scene
from ringload.ops._target_fields import find_targets

_DEFAULT_KEYS = (None, "image", 0)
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
    filled = set(fill) - {"image", *keys, *FILL_KINDS} if isinstance(fill, Mapping) else set()

    def scene_of(sample: Any) -> Scene:
        fields = find_targets(sample, declared, op._upstream.named)
        fields.boxes.update({(key,): get_field(sample, key) for key in box_keys})
        if unknown := filled.difference(path[-1] for path in fields.masks):
            raise LookupError(
                f"fill names {unknown.pop()!r}, which is neither among the op's keys nor a mask. "
                "Name the masks with ops.Targets before this op."
            )
        return Scene(sample, keys, fields)

    return scene_of


def following_step(op: FieldOp, apply: Callable[[Scene, Rng], None], plain: Any = None) -> Step:
    """`plain` is the op's step for an image without targets, if it can do without."""
    scene_of = scene_maker(op)
    outs = [key if out is None else out for key, out in op._key_pairs()]

    def step(sample: Any, rng: Rng) -> Any:
        scene = scene_of(sample)
        apply(scene, rng)
        return scene.written(sample, outs)

    declared = _declaration_for(op)
    if plain is None or (declared and declared.has_targets):
        return step
    return plain if declared else WithTargets(plain, step)
