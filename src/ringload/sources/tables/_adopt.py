"""The sources for the tables that a loader takes as they are."""

import copy
import sys
from collections.abc import Sequence
from typing import Any

from ringload._core._combined import Mix, Pipeline
from ringload._core._datasets import is_table
from ringload._core._op import AnyOp, Op


def with_tables_adopted(source: Any, ops: Sequence[AnyOp]) -> Any:
    """`ops` are those that its samples go through. The user's objects stay as they are."""
    if isinstance(source, Pipeline):
        source = copy.copy(source)
        source.source = with_tables_adopted(source.source, (*source.ops, *ops))
    elif isinstance(source, Mix):
        source = copy.copy(source)
        source.sources = [with_tables_adopted(part, ops) for part in source.sources]
    elif is_table(source) or type(source) is getattr(sys.modules.get("datasets"), "Dataset", None):
        from ringload.sources.tables._arrow import Arrow
        from ringload.sources.tables._hub import HubRows

        return Arrow(source) if is_table(source) or _needs_bytes(source, ops) else HubRows(source)
    return source


def _needs_bytes(dataset: Any, ops: Sequence[AnyOp]) -> bool:
    """Whether an op decodes one of its media columns. Other ops expect what `datasets` gives."""
    first = next((op for op in ops if not (isinstance(op, Op) and op._only_drops)), None)
    fields = first._decoded_fields() if isinstance(first, Op) else ()
    return any(hasattr(dataset.features.get(field), "decode_example") for field in fields)
