"""Arrow's types, without the differences that only concern how values are stored."""

import contextlib
import json
from typing import Any

import numpy as np

from ringload._core._errors import FormatError
from ringload._native.leaves import Array
from ringload.sources.tables._pyarrow import ArrowData, ArrowType, pa

_FLOATS = {"halffloat": "float16", "float": "float32", "double": "float64"}
_HUB_ARRAYS = "datasets.features.features.Array"


def is_any(kind: ArrowType, names: str) -> bool:
    """`names` has the endings of some of `pyarrow.types.is_...`."""
    return any(getattr(pa.types, f"is_{name}")(kind) for name in names.split())


def is_list(kind: ArrowType) -> bool:
    return is_any(kind, "list large_list fixed_size_list list_view large_list_view")


def is_media(kind: ArrowType) -> bool:
    """A plain type in which Hugging Face stores images, audio and video."""
    parts = {field.name: str(field.type) for field in kind} if pa.types.is_struct(kind) else {}
    has_names = parts.keys() == {"bytes", "path"}
    return (
        has_names and parts["bytes"] in ("binary", "null") and parts["path"] in ("string", "null")
    )


def stored(kind: ArrowType) -> ArrowType:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def storage_of(array: ArrowData) -> ArrowData:
    if not isinstance(array.type, pa.BaseExtensionType):
        return array
    if isinstance(array, pa.ChunkedArray):
        return pa.chunked_array([each.storage for each in array.chunks], array.type.storage_type)
    return array.storage


def axes_of(kind: ArrowType) -> tuple[list[int | None], ArrowType]:
    """The size of each level of lists, which is None where it varies; and the items' type."""
    sizes = []
    while is_list(kind := stored(kind)):
        sizes.append(kind.list_size if pa.types.is_fixed_size_list(kind) else None)
        kind = kind.value_type
    return sizes, kind


def _declared_shape(field: Any) -> list[int | None] | None:
    """Of a tensor type. Until `datasets` is imported, its own types are mere metadata."""
    if isinstance(field.type, pa.BaseExtensionType):
        return list(getattr(field.type, "shape", ())) or None
    notes = field.metadata or {}
    if notes.get(b"ARROW:extension:name", b"").startswith(_HUB_ARRAYS.encode()):
        return list(json.loads(notes[b"ARROW:extension:metadata"])[0])
    return None


def plain_type(field: Any) -> ArrowType:
    kind = stored(field.type)
    if shape := _declared_shape(field):
        kind = axes_of(kind)[1]
        for size in reversed(shape):
            kind = pa.list_(kind, -1 if size is None else size)
        return kind
    if pa.types.is_dictionary(kind):
        return plain_type(pa.field("", kind.value_type))
    if is_any(kind, "large_string string_view"):
        return pa.string()
    if is_any(kind, "large_binary binary_view fixed_size_binary"):
        return pa.binary()
    if is_list(kind):
        return pa.list_(plain_type(kind.value_field), getattr(kind, "list_size", -1))
    if pa.types.is_map(kind):
        return pa.map_(plain_type(kind.key_field), plain_type(kind.item_field))
    if pa.types.is_struct(kind):
        return pa.struct([(each.name, plain_type(each)) for each in kind])
    return kind


def common_type(first: ArrowType, second: ArrowType) -> ArrowType | None:
    """The plain type that holds the values of both, unless they are of different kinds."""
    if first == second or pa.types.is_null(second):
        return first
    if pa.types.is_null(first):
        return second
    if is_list(first) and is_list(second):
        sizes = {getattr(each, "list_size", -1) for each in (first, second)}
        items = common_type(first.value_type, second.value_type)
        return None if items is None else pa.list_(items, sizes.pop() if len(sizes) == 1 else -1)
    if pa.types.is_struct(first) and pa.types.is_struct(second):
        others = {field.name: field.type for field in second}
        if others.keys() != {field.name for field in first}:
            return None
        parts = {field.name: common_type(field.type, others[field.name]) for field in first}
        return None if any(part is None for part in parts.values()) else pa.struct(parts)
    for family in ("integer", "floating", "decimal", "timestamp", "duration", "time", "date"):
        if is_any(first, family) and is_any(second, family):
            schemas = [pa.schema({"": each}) for each in (first, second)]
            with contextlib.suppress(pa.ArrowException):
                return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    return None


def with_items(kind: ArrowType, item: ArrowType) -> ArrowType:
    """The same levels of lists, around another type."""
    if not is_list(kind := stored(kind)):
        return item
    inner = with_items(kind.value_type, item)
    is_large = pa.types.is_large_list(kind)
    return pa.large_list(inner) if is_large else pa.list_(inner, getattr(kind, "list_size", -1))


def widened(name: str, array: ArrowData, kind: ArrowType) -> ArrowData:
    """A column of one file, in the plain type that it has in common with the others."""
    array = storage_of(array)
    is_nested = is_list(array.type) and dtypes_of(item := axes_of(kind)[1])
    try:
        return array.cast(with_items(array.type, item) if is_nested else kind)
    except pa.ArrowException as error:
        raise FormatError(
            f"The column {name!r} is {array.type} here and {kind} in other files, which does not "
            f"hold its values: {error}. Write the files with one type."
        ) from None


def dtypes_of(kind: ArrowType) -> tuple[np.dtype[Any], np.dtype[Any]] | None:
    """For a number or a time: the type of its bytes, and the type in which the user gets it."""
    if is_any(kind, "integer floating boolean"):
        same = np.dtype(_FLOATS.get(str(kind), str(kind)))
        return same, same
    if is_any(kind, "timestamp duration time"):
        wide = np.dtype(f"{'M' if pa.types.is_timestamp(kind) else 'm'}8[{kind.unit}]")
        return np.dtype(np.int32) if pa.types.is_time32(kind) else wide, wide
    if pa.types.is_date(kind):
        return np.dtype(np.int32 if pa.types.is_date32(kind) else "M8[ms]"), np.dtype("M8[D]")
    if pa.types.is_decimal(kind):
        return np.dtype(f"V{kind.byte_width}"), np.dtype(np.float64 if kind.scale > 0 else np.int64)
    return None


def converted(kind: ArrowType, dtype: np.dtype[Any], raw: Array) -> Array:
    """From the first of a type's `dtypes_of` to another."""
    if not pa.types.is_decimal(kind):
        return raw.astype(dtype)
    decimals = pa.Array.from_buffers(kind, raw.size, [None, pa.py_buffer(raw.tobytes())])
    # By way of the digits, a float is the nearest one.
    numbers: ArrowData = decimals.cast(pa.string()) if dtype.kind == "f" else decimals
    try:
        return np.array(numbers.cast(pa.from_numpy_dtype(dtype))).reshape(raw.shape)
    except pa.ArrowInvalid:
        raise ValueError(
            f"A {kind} does not fit into {dtype}. Store it as a string, or leave it out with "
            "columns=."
        ) from None
