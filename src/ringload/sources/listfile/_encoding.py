"""A list's bytes as text."""

import codecs
import io
import json

from ringload.sources.listfile._table import error_at

MAX_LINE = 1 << 20

# Bytes that are no text become a NUL, which no list holds. So the error can name their line.
_AS_NUL = "ringload-as-nul"
codecs.register_error(_AS_NUL, lambda error: ("\0", getattr(error, "end", 0)))


def read_text(raw: io.BufferedReader, file: str, encoding: str | None) -> str:
    """The text, with a line feed after each line. It stops at the first block that is not text."""
    parts: list[str] = []

    def line_of(block: str, offset: int) -> int:
        return 1 + sum(part.count("\n") for part in parts) + block.count("\n", 0, offset)

    stream = io.TextIOWrapper(raw, encoding or _encoding_of(raw.peek()), _AS_NUL)
    while True:
        try:
            block = stream.read(MAX_LINE) + stream.readline(MAX_LINE + 1)
        except UnicodeError:  # UTF-16 was asked for, and the file has no byte-order mark.
            block = "\0"
        if not block:
            return "".join([*parts, "\n"])
        if "\0" in block:
            raise error_at(
                file,
                line_of(block, block.index("\0")),
                f"this is binary data, or not {stream.encoding} text. Unpack the list or save "
                'it as CSV, or pass its encoding, such as encoding="cp1252" for one saved on '
                "Windows in a Western language.",
            )
        last_line = block.rfind("\n", 0, -1) + 1
        if len(block) - block.endswith("\n") - last_line > MAX_LINE:
            problem = f"it has over {MAX_LINE:,} characters. Put each row on a line."
            raise error_at(file, line_of(block, last_line), problem)
        parts.append(block.replace("\ufeff", ""))  # Joined files have a mark each.


def _encoding_of(head: bytes) -> str:
    # `detect_encoding` knows UTF-16 without a mark only if the first character is ASCII.
    even, odd = head[0:400:2], head[1:400:2]
    for high, low, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if high.count(0) > len(high) / 2 and 0 not in low:
            return encoding
    return json.detect_encoding(head).removesuffix("-sig")
