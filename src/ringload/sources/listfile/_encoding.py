"""A list's bytes as text."""

import codecs
import io

from ringload._core._errors import FormatError
from ringload.sources.listfile._table import error_at

MAX_LINE = 1 << 20
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_text(file: str, encoding: str | None) -> str:
    """The text, with a line feed after each line. It stops at the first block that is not text."""
    parts: list[str] = []

    def refuse(before: str, problem: str) -> FormatError:
        return error_at(file, 1 + sum(part.count("\n") for part in (*parts, before)), problem)

    with open(file, "rb") as stream:
        block = stream.read(MAX_LINE)
        encoding = encoding or _encoding_of(block)
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), True)
        unfinished = 0
        while True:
            try:
                text = decoder.decode(block, not block).replace("\ufeff", "")
            except UnicodeError as error:
                good = block[: getattr(error, "start", 0)].decode(encoding, "ignore")
                raise refuse(
                    good,
                    f"this is not {encoding} text. If it is a list, pass its encoding, such as "
                    'encoding="cp1252" for one saved on Windows in a Western language.',
                ) from None
            if "\0" in text:
                raise refuse(
                    text[: text.index("\0")],
                    "this is binary data. Unpack the list or save it as CSV, or pass encoding=.",
                )
            if unfinished + len(text.partition("\n")[0]) > MAX_LINE:
                raise refuse("", f"it has over {MAX_LINE:,} characters. Put each row on a line.")
            last = text.rfind("\n")
            unfinished = unfinished + len(text) if last < 0 else len(text) - last - 1
            parts.append(text if block else text + "\n")
            if not block:
                return "".join(parts)
            block = stream.read(MAX_LINE)


def _encoding_of(head: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[0:400:2], head[1:400:2]
    for high, low, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if high.count(0) > len(high) / 2 and 0 not in low:
            return encoding
    return "utf-8"
