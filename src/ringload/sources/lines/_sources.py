"""Sources in which each line is a sample."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ringload._core._extras import require
from ringload._core._sharded import Parser
from ringload._native.lines import Oddity, oddity
from ringload.sources.io._file_cache import FileCache
from ringload.sources.io._remote import Storage
from ringload.sources.lines._files import COMPRESSED, LineFiles
from ringload.sources.lines._scan import MAX_LINE_BYTES

MAX_JSON_LEVELS = 128

_TOO_DEEP = f"It is nested more than {MAX_JSON_LEVELS} levels deep, which is the limit."
_ONE_A_LINE = "If the file is one JSON document, put each object on a line, as `jq -c '.[]'` does."


def _text_of(line: memoryview) -> str:
    if not line:
        raise ValueError(
            f"It is longer than the limit of {MAX_LINE_BYTES >> 20} MiB. Split it, or remove it."
        )
    try:
        return str(line, "utf-8")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"It is not UTF-8, at byte {error.start + 1:,} of the line. If the file has another "
            "encoding, convert it, as with `iconv -f WINDOWS-1252 -t UTF-8`."
        ) from None


class TextLines(LineFiles):
    """A stream of the lines of UTF-8 text files.

    A sample is `{"text": str}`, without the line's ending, which is LF or CRLF. Blank lines are
    skipped. Compression is detected from the bytes. A large uncompressed local file is divided
    between workers and ranks.

    Args:
        paths: A file, folder, glob, brace pattern or fsspec URL, or a list of them.
        interleave: How many shards are read side by side. 1 keeps the order of the files.
        storage_options: Passed to fsspec for URLs, such as credentials.
        cache: A `FileCache` that keeps what is read from URLs on a local disk.
        skip_damaged: Leave out a missing file and the rest of a damaged file, instead of raising.
            The loader lists them in `errors`.
    """

    _name_patterns = (rf"(?:\.(?:txt|text|raw)|^part-[^.]*)(?:{COMPRESSED})?$",)

    def __init__(
        self,
        paths: Any,
        *,
        interleave: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
        cache: FileCache | None = None,
        skip_damaged: bool = False,
    ) -> None:
        super().__init__(paths, interleave, Storage(storage_options, cache), skip_damaged)

    def open_parser(self) -> Parser:
        return Parser(lambda line: {"text": _text_of(line)})


class JsonLines(LineFiles):
    """A stream of the JSON objects in files that have one on each line. It needs orjson.

    A sample is the dict that `json.loads` gives for a line. A line that holds no JSON object is a
    bad sample, and its error has the file and line number. The files are read as by `TextLines`.

    Args:
        paths: A file, folder, glob, brace pattern or fsspec URL, or a list of them.
        fields: The fields to keep, which every line must have. A dict also renames them:
            `{"text": "content"}` gives the file's "content" as "text".
        interleave: How many shards are read side by side. 1 keeps the order of the files.
        storage_options: Passed to fsspec for URLs, such as credentials.
        cache: A `FileCache` that keeps what is read from URLs on a local disk.
        skip_damaged: Leave out a missing file and the rest of a damaged file, instead of raising.
            The loader lists them in `errors`.
    """

    _name_patterns = (
        rf"(?:\.(?:jsonl|ndjson|jsonlines|ldjson|jl)|^part-[^.]*)(?:{COMPRESSED})?$"
        rf"|\.json{COMPRESSED}$",
        r"\.json$",
    )
    _fields_remedy = "Name those that every line has in fields=, or pass a collate_fn."

    def __init__(
        self,
        paths: Any,
        fields: Iterable[str] | Mapping[str, str] | None = None,
        *,
        interleave: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
        cache: FileCache | None = None,
        skip_damaged: bool = False,
    ) -> None:
        names = [fields] if isinstance(fields, str) else fields
        self._fields = dict(names) if isinstance(names, Mapping) else {n: n for n in names or ()}
        if fields is not None and not self._fields:
            raise ValueError("fields is empty. Name at least one, or leave it out to get all.")
        require("orjson", "JsonLines", "json")
        super().__init__(paths, interleave, Storage(storage_options, cache), skip_damaged)

    def open_parser(self) -> Parser:
        loads: Callable[[memoryview], Any] = require("orjson", "JsonLines", "json").loads
        fields = list(self._fields.items())

        def whole(line: memoryview) -> Any:
            try:
                value = loads(line)
            except ValueError:
                return _unusual(line)
            is_usual = type(value) is dict and not oddity(value, MAX_JSON_LEVELS)
            return value if is_usual else _unusual(line)

        def some(line: memoryview) -> dict[str, Any]:
            value = whole(line)
            try:
                return {name: value[key] for name, key in fields}
            except KeyError as error:
                raise LookupError(
                    f"It has no field {error}, only {list(value)[:20]}. Correct fields=, or leave "
                    "it out and pick the fields in an op."
                ) from None

        return Parser(some if fields else whole)


def _unusual(line: memoryview) -> dict[str, Any]:
    """orjson refuses NaN and lone surrogates, which Python writes, and rounds huge integers."""
    try:
        value = json.loads(text := _text_of(line))
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        remedy = _ONE_A_LINE if len(text) - error.pos < 2 or text[0] in " \t" else ""
        raise ValueError(
            f"It is not JSON: {error.msg}, at character {error.pos + 1:,}. Correct it, or pass "
            f'on_error="skip". {remedy}'.rstrip()
        ) from None
    if not isinstance(value, dict):
        raise ValueError(f"It holds a {type(value).__name__}, and not an object. {_ONE_A_LINE}")
    if oddity(value, MAX_JSON_LEVELS) == Oddity.TOO_DEEP:
        raise ValueError(_TOO_DEEP)
    return value
