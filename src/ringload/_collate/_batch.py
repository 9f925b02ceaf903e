"""Turns a slot's columns and overflow values into a batch.

Everything is decided in row order, so it never shows which row happened to set the layout.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ringload._collate._layout import leaf_paths
from ringload._collate._padding import Pad, Padding, Path, field_name
from ringload._native.claims import SIGNATURE, Claim, copy_row_starts, longest_row
from ringload._native.leaves import Array
from ringload._native.samples import set_field, unflatten

Overflow = dict[int, dict[int, Any]]
"""The values that did not fit their columns, by leaf and then by row."""

Extras = dict[Any, Array]
"""The fields that padding adds."""


class Misfit(Exception):
    """One row cannot join its batch. `template` has a `{}` for the sample."""

    def __init__(self, row: int, template: str) -> None:
        self.row, self.template = row, template


class OtherFields(Misfit):
    """The row lacks fields of the others, or has more. The source adds the remedy."""


def collate(claim: Claim, overflow: Overflow, padding: Padding, rows: list[int]) -> Any:
    """The batch of these rows, whose arrays lie in the slot. A Misfit counts among `rows`."""
    signature, paths, columns = claim.layout.signature, claim.layout.paths, claim.columns
    if SIGNATURE in overflow:
        signature, paths, overflow = _align(claim, overflow, rows)
        columns = [None] * len(paths)
    padding.check(paths)

    fields: list[Any] = []
    extras: Extras = {}
    for leaf, (path, column) in enumerate(zip(paths, columns, strict=True)):
        spilled, rule = overflow.get(leaf, {}), padding.rule(path)
        whole = not spilled and len(rows) == claim.rows
        if whole and (rule is None or rule._only_fills()):
            fields.append(column)
            continue
        values = [spilled[row] if row in spilled else column[row, ...] for row in rows]
        fields.append(field_of(claim, values, path, padding, extras, column if whole else None))
    return with_extras(unflatten(signature, fields), extras, paths)


def field_of(
    claim: Claim,
    values: list[Any],
    path: Path,
    padding: Padding,
    extras: Extras,
    column: Array | None = None,
) -> Any:
    """One field of a batch, from the rows' values. They may all lie in `column` already."""
    rule = padding.rule(path)
    if padding.lists(path):
        if padding.is_numeric(path):  # A list can hold a null row, but no row a null.
            _refuse_nulls([() if value is None else value for value in values], path)
        return [_unboxed(value) for value in values]
    if rule and column is None and (longest := longest_row(values)) >= 0:
        padded = claim.allocate((len(values), *rule._shape([(longest,)])), values[0].dtype)
        padded[...] = rule._filler(padded.dtype, field_name(path))
        copy_row_starts(values, padded)
        _add_sizes(extras, rule, values)
        return padded
    if padding.is_numeric(path):
        _refuse_nulls(values, path)
    if not _are_arrays(values, path):
        return values
    stacked = _stack(claim, values, path, rule, column)
    if rule and values[0].ndim:
        _add_sizes(extras, rule, values)
    return stacked


def with_extras(batch: Any, extras: Extras, paths: list[Path]) -> Any:
    for name, sizes in extras.items():
        if (name,) in paths or (str(name),) in paths:
            raise ValueError(f"The sample already has a field {name!r}. Give Pad another name.")
        batch = set_field(batch if paths != [()] else (batch,), name, sizes)
        paths = [*paths, (name,)]
    return batch


def _unboxed(value: Any) -> Any:
    if not isinstance(value, np.ndarray) or value.ndim:
        return value
    # With nanoseconds, the item of a time would be a bare integer.
    return value[()] if value.dtype.kind in "mM" and type(value.item()) is int else value.item()


def _odd_one(traits: Sequence[Hashable]) -> tuple[int, Any] | None:
    """The first row that differs from the most common trait, and that trait."""
    if len(set(traits)) == 1:
        return None
    usual = Counter(traits).most_common(1)[0][0]
    return next(row for row, trait in enumerate(traits) if trait != usual), usual


def _align(
    claim: Claim, overflow: Overflow, rows: list[int]
) -> tuple[list[Any], list[Path], Overflow]:
    """Match leaves by path where signatures differ, as when dicts differ in key order."""
    signatures = [overflow[SIGNATURE].get(row, claim.layout.signature) for row in rows]
    samples = [
        {
            path: overflow[leaf][row]
            if row in overflow.get(leaf, ())
            else claim.columns[leaf][row, ...]
            for leaf, path in enumerate(leaf_paths(signature))
        }
        for row, signature in zip(rows, signatures, strict=True)
    ]
    if odd := _odd_one([frozenset(sample) for sample in samples]):
        has, needs = (
            ", ".join(sorted(map(field_name, paths))) for paths in (samples[odd[0]], odd[1])
        )
        raise OtherFields(odd[0], f"The fields of {{}} are {has}; the batch needs {needs}.")
    paths = list(samples[0])
    aligned = {
        leaf: {row: sample[path] for row, sample in zip(rows, samples, strict=True)}
        for leaf, path in enumerate(paths)
    }
    return signatures[0], paths, aligned


def _holds_null(value: Any) -> bool:
    return value is None or (type(value) is list and any(map(_holds_null, value)))


def _refuse_nulls(values: list[Any], path: Path) -> None:
    """Also if all are null, since the batch would then have a list where others have an array."""
    for row, value in enumerate(values):
        if _holds_null(value):
            name = field_name(path)
            raise Misfit(
                row,
                f"Field {name} of {{}} has a null, which an array cannot hold. Give the source a "
                f"value for it, as in fill={{{name}: 0}}, or fill=0 for all numbers. Or drop such "
                f"rows with a Filter, or ask for a list with pad_value={{{name}: None}}.",
            )


def _are_arrays(values: list[Any], path: Path) -> bool:
    """Whether a field is stacked. Among arrays, empty lists are replaced by empty arrays."""
    stackable = [type(value) is np.ndarray and value.dtype.kind not in "OSUT" for value in values]
    if all(stackable) or not any(stackable):
        return stackable[0]
    model = values[stackable.index(True)]
    for row, value in enumerate(values):
        if type(value) is list and not value and model.ndim:
            values[row] = np.empty((0, *model.shape[1:]), model.dtype)
        elif not stackable[row]:
            raise Misfit(
                row,
                f"Field {field_name(path)} of {{}} is of type {type(value).__name__}, while other "
                f"samples have numbers there. Fix it in an op, or ask for a list with "
                f"pad_value={{{field_name(path)}: None}}.",
            )
    return True


def _common_dtype(values: list[Array], path: Path) -> np.dtype[Any]:
    dtypes = list(dict.fromkeys([value.dtype for value in values if value.size]))
    if len(dtypes) < 2:
        return dtypes[0] if dtypes else values[0].dtype
    common = np.result_type(*dtypes)
    for row, value in enumerate(values):
        if common.kind in "fc" and value.dtype.kind in "iu" and value.itemsize == 8:
            with np.errstate(invalid="ignore"):
                exact = np.array_equal(value.astype(np.float64).astype(value.dtype), value)
            if not exact:
                raise Misfit(
                    row,
                    f"Field {field_name(path)} of {{}} holds integers that {common}, the batch's "
                    "common type, would round. Give the field one dtype in an op.",
                )
    return common


def _stack(
    claim: Claim, values: list[Array], path: Path, rule: Pad | None, column: Array | None
) -> Array:
    shapes = [value.shape for value in values]
    if odd := _odd_one([len(shape) for shape in shapes] if rule else shapes):
        row, name = odd[0], field_name(path)
        remedy = f"pad_value={{{name}: 0}}" if path else "pad_value=0"
        raise Misfit(
            row,
            f"Field {name} of {{}} has shape {shapes[row]}; the batch needs "
            + (
                f"{odd[1]} axes. Reshape it in an op."
                if rule
                else f"{odd[1]}. Resize it in an op, or pad it with {remedy}."
            ),
        )
    shape = rule._shape(shapes) if rule else shapes[0]
    if column is not None and column.shape[1:] == shape:
        return column
    out: Array = claim.allocate((len(values), *shape), _common_dtype(values, path))
    filler = rule._filler(out.dtype, field_name(path)) if rule and shape else None
    if len(shape) == 1:
        if filler is not None:
            out[...] = filler
        for row, value in enumerate(values):
            out[row, : len(value)] = value
    else:
        for row, value in enumerate(values):
            inside = tuple(map(slice, value.shape))
            out[row, ...][inside] = value
            for axis, size in enumerate(value.shape):  # Each byte of an image is written once.
                if size < shape[axis]:
                    out[row, ...][(*inside[:axis], slice(size, None))] = filler
    return out


def _add_sizes(extras: Extras, rule: Pad, values: list[Array]) -> None:
    for name, axes in ((rule.lengths, 0), (rule.shapes, slice(None))):
        if name is not None:
            add_extra(extras, name, np.array([value.shape for value in values], np.int64)[:, axes])


def add_extra(extras: Extras, name: str | int, sizes: Array) -> None:
    if not np.array_equal(extras.setdefault(name, sizes), sizes):
        raise ValueError(
            f"Fields of different sizes would share {name!r}. "
            "Give each field its own Pad in a dict."
        )
