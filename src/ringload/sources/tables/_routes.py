"""Where a field's cells lie in an Arrow table."""

from ringload._native.cells import Step
from ringload._native.columns import Kind
from ringload.sources.tables._column import Column
from ringload.sources.tables._pyarrow import ArrowData, ArrowType, pa
from ringload.sources.tables._types import (
    axes_of,
    dtypes_of,
    is_any,
    storage_of,
    stored,
    widened,
    with_items,
)

Route = list[tuple[Step, int]]

_MAX_UNPACKED_BYTES = 256 << 20  # Lists of booleans get a byte for each, or go row by row.


def arrays_in(column: Column, table: ArrowData) -> tuple[ArrowData, ArrowData]:
    """The one in which its cells are found natively, and the one that has the odd ones."""
    whole = storage_of(table.column(column.stored_path[0]))
    for name in column.stored_path[1:]:
        whole = _part_of(whole, name)
    if column.kind is Kind.OBJECT:
        return whole, whole
    cells = _part_of(whole, "bytes") if column.has_media else whole
    item = axes_of(cells.type)[1]
    if pa.types.is_dictionary(cells.type):
        item = item.value_type
    if column.dtype is None:
        wanted = pa.string() if column.kind is Kind.TEXT else pa.binary()
        return cells.cast(wanted) if pa.types.is_null(item) else cells, whole
    if item != axes_of(column.type)[1]:  # As in another file.
        cells = whole = widened(column.name, cells, column.type)
    if _has_lists_of_bits(cells.type) and cells.nbytes <= _MAX_UNPACKED_BYTES // 8:
        cells = cells.cast(with_items(cells.type, pa.uint8()))
    return cells, whole


def route_of(column: Column, kind: ArrowType) -> Route:
    """To the bytes of a cell, in an array of this type. Empty if it takes Python."""
    route: Route = []
    if column.kind is Kind.OBJECT or _has_lists_of_bits(kind):
        return []
    if pa.types.is_dictionary(kind):
        sign = 1 if pa.types.is_signed_integer(kind.index_type) else -1
        route, kind = [(Step.DICTIONARY, sign * kind.index_type.byte_width)], kind.value_type
    while is_any(kind := stored(kind), "list large_list fixed_size_list"):
        if pa.types.is_fixed_size_list(kind):
            route.append((Step.FIXED_LIST, kind.list_size))
        else:
            route.append((Step.LIST, 4 if pa.types.is_list(kind) else 8))
        kind = kind.value_type
    if is_any(kind, "string binary large_string large_binary"):
        return [*route, (Step.BINARY, 4 if is_any(kind, "string binary") else 8)]
    if pa.types.is_boolean(kind):
        return [*route, (Step.BITS, 1)]
    if dtypes_of(kind) or pa.types.is_fixed_size_binary(kind):
        return [*route, (Step.VALUES, kind.byte_width)]
    return []


def _has_lists_of_bits(kind: ArrowType) -> bool:
    sizes, item = axes_of(kind)
    return bool(sizes) and pa.types.is_boolean(item)


def _part_of(struct: ArrowData, name: str) -> ArrowData:
    """It is null wherever the struct is."""
    if pa.types.is_dictionary(struct.type):
        chunks = [each.dictionary_decode() for each in struct.chunks]
        struct = storage_of(pa.chunked_array(chunks, struct.type.value_type))
    if pa.types.is_null(struct.type):
        return struct
    return storage_of(struct.flatten()[struct.type.get_field_index(name)])
