"""A Hugging Face `Dataset` under `DataLoader(native=True)`."""

from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from ringload import ops
from ringload._native.columns import Kind
from ringload.integrations._native import Native
from ringload.sources.tables._hub import HubRows, shown_columns

_ON_OPS = (
    " For speed, pass ringload.Loader(dataset.with_format(None), "
    "[ops.Decode(), *from_torchvision(transform)])."
)


def _channels_first(pixels: Any) -> Any:
    return torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1)


def hub_natively(dataset: Any, collate_fn: Any) -> Native:
    form, features = dataset.format["type"], dataset.features
    images = [
        name
        for name in shown_columns(dataset)
        if type(features[name]).__name__ == "Image" and features[name].decode
    ]
    decoded = [
        name for name in images if form == "torch" and features[name].mode in (None, "L", "RGB")
    ]
    rows = HubRows(dataset, encoded=tuple(decoded))
    # That format gives other types in a batch than in a row.
    if obstacle := rows.obstacle() or ("it has the format 'numpy'" if form == "numpy" else None):
        warning = (
            f"native=True cannot read this Dataset in place, because {obstacle}. It runs unchanged."
        )
        return Native(dataset, None, warning=warning + _ON_OPS * bool(images))
    steps: list[Any] = []
    for name in decoded:
        steps += (
            ops.Decode(features[name].mode, exif=True, key=name),
            ops.Map(_channels_first, key=name),
        )
    # PyTorch's collation turns Python lists inside out, and has its own types for a null's NaN.
    columns, table = rows.columns(), dataset.data.table
    has_lists = any(column.is_list or column.kind is Kind.OBJECT for column in columns)
    has_nulls = any(
        column.dtype is not None and table[column.name].null_count for column in columns
    )
    is_plain = not has_nulls and (bool(form) or not has_lists)
    return Native(rows, steps, collate_fn is default_collate and is_plain)
