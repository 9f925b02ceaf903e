"""Names that look the same and are not: macOS stores "é" as "e" and an accent."""

import os
import unicodedata
from typing import NamedTuple


def form_of(text: str) -> str | None:
    """None for a mixture."""
    if unicodedata.is_normalized("NFC", text):
        return "NFC"
    return "NFD" if unicodedata.is_normalized("NFD", text) else None


def look_alike(first: str, second: str) -> bool:
    return unicodedata.normalize("NFC", first) == unicodedata.normalize("NFC", second)


class OtherForm(NamedTuple):
    path: str

    def __str__(self) -> str:
        return "No such file, but one whose name differs only in its Unicode form (NFC or NFD)"


def other_form_on_disk(path: str) -> OtherForm | None:
    """The file that a missing absolute path seems to name."""
    found = "/"
    for name in path.split("/"):
        if not name.isascii() and not os.path.lexists(os.path.join(found, name)):
            forms = (unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
            name = next((n for n in forms if os.path.lexists(os.path.join(found, n))), name)
        found = os.path.join(found, name)
    return OtherForm(found) if found != path and os.path.exists(found) else None
