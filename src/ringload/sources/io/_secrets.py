"""Finding the secrets in `storage_options`, to keep them out of messages and cache keys."""

import re
from collections.abc import Iterator
from typing import Any

from ringload._core._errors import redacted

_is_secret = re.compile(
    r"(?i)key|secret|token|pass|credential|auth|cookie|connection_string"
).search
_SHORTEST_SECRET = 6


def settings_in(options: Any, name: str = "") -> Iterator[tuple[str, Any, bool]]:
    """Each value in nested `storage_options`, with its name and whether that marks a secret."""
    if isinstance(options, dict):
        for key in sorted(options, key=str):
            yield from settings_in(options[key], f"{name}/{key}")
    else:
        yield name, options, bool(_is_secret(name))


def without_secrets(text: str, options: Any) -> str:
    for _, value, is_secret in settings_in(options):
        if is_secret and isinstance(value, str) and len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, "...")
    return redacted(text)
