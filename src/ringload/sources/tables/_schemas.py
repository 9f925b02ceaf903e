"""The columns that the parts of a table have in common, and their class names."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ringload._core._errors import FormatError
from ringload.sources.tables._pyarrow import ArrowType
from ringload.sources.tables._types import common_type, plain_type

Choice = Iterable[str] | Mapping[str, str] | None
"""The `columns=` argument."""

_is_row_label = re.compile(r"__index_level_\d+__|__null_dask_index__").fullmatch
_OTHER_COLUMNS = (
    "Name the columns that all files share in columns=, or read them as separate sources."
)


def chosen(columns: Choice) -> dict[str, str] | None:
    """The column for each field, or None for all."""
    if columns is None:
        return None
    names = [columns] if isinstance(columns, str) else columns
    choice = dict(names) if isinstance(names, Mapping) else {name: name for name in names}
    if not choice or not all(isinstance(name, str) for name in choice.values()):
        raise ValueError(
            f"columns= takes one or more names as strings, not {columns!r}. "
            "Leave it out to get all columns."
        )
    return choice


def class_names_in(features: Mapping[str, Any]) -> dict[str, list[str]]:
    """By column, from Hugging Face's description of the features."""
    found = {}
    for name, feature in features.items():
        while isinstance(feature, list) or "feature" in feature:
            feature = feature[0] if isinstance(feature, list) else feature["feature"]
        if feature.get("_type") == "ClassLabel":
            found[name] = list(feature["names"])
    return found


def _features_in(schema: Any) -> Mapping[str, Any]:
    notes = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return notes.get("info", {}).get("features") or {}


class Schema:
    """Hears of the parts one by one. `choice` and `types` are complete after the first."""

    def __init__(self, choice: dict[str, str] | None) -> None:
        self._takes_all, self.choice = choice is None, choice or {}
        self.types: dict[str, ArrowType] = {}
        """The plain type of each column that is read."""
        self.class_names: dict[str, list[str]] = {}
        self._first = ""
        self._deciders: dict[str, str] = {}  # The part that has given a column its type.
        self._latest: Any = None

    def add(self, part: str, schema: Any) -> None:
        """`part` names it in errors."""
        if self._latest is not None and schema.equals(self._latest, check_metadata=True):
            return
        names = [name for name in schema.names if not _is_row_label(name)]
        if self._latest is None:
            self._first, self.choice = part, self.choice or {name: name for name in names}
        if not self.choice:
            raise FormatError(f"{part} has no columns. Check how it was written.")
        self._latest = schema
        if self._takes_all and (extra := [name for name in names if name not in self.choice]):
            raise FormatError(
                f"{part} has the column {extra[0]!r}, and {self._first} has not. {_OTHER_COLUMNS}"
            )
        for name in dict.fromkeys(self.choice.values()):
            field = self._field(part, schema, name)
            if (order := getattr(field.type, "permutation", None)) and order != sorted(order):
                raise FormatError(
                    f"{part} stores the tensors of the column {name!r} with their axes in another "
                    "order. Make it from np.ascontiguousarray(x), or leave it out with columns=."
                )
            self._join(part, name, plain_type(field))
        try:
            class_names = class_names_in(_features_in(schema))
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise FormatError(
                f"The Hugging Face metadata of {part} is damaged ({error!r}). Write the file again."
            ) from None
        for name in class_names.keys() & self.types.keys():
            if self.class_names.setdefault(name, class_names[name]) != class_names[name]:
                raise FormatError(
                    f"The column {name!r} has other class names in {part} than in the files before "
                    "it, so its numbers mean other things. Read them as separate sources."
                )

    def _field(self, part: str, schema: Any, name: str) -> Any:
        if len(found := schema.get_all_field_indices(name)) == 1:
            return schema.field(found[0])
        if found:
            raise FormatError(f"{part} has several columns {name!r}. Leave them out with columns=.")
        if name in self.types:
            raise FormatError(
                f"{part} lacks the column {name!r}, which {self._first} has. {_OTHER_COLUMNS}"
            )
        raise FormatError(
            f"{part} has no column {name!r}, only {schema.names[:50]}. Correct columns=."
        )

    def _join(self, part: str, name: str, kind: ArrowType) -> None:
        before = self.types.get(name)
        if (common := kind if before is None else common_type(before, kind)) is None:
            raise FormatError(
                f"The column {name!r} is {kind} in {part}, and {before} in {self._deciders[name]}. "
                "Write the files with one type, or leave the column out with columns=."
            )
        if before is None or common != before:
            self.types[name], self._deciders[name] = common, part

    @property
    def classes(self) -> list[str]:
        """Those of the field "label" if it has any, and else of the first field that has."""
        columns = [self.choice.get("label"), *self.choice.values()]
        return next((self.class_names[name] for name in columns if name in self.class_names), [])
