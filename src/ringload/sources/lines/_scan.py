"""Putting the lines of a byte range into blocks. A line belongs to the range of its first byte."""

import codecs
from collections.abc import Generator

from ringload._core._sharded import Block, Mark
from ringload._native import lines
from ringload.sources.io._bytes import ShardBytes
from ringload.sources.io._compression import Damage

MAX_LINE_BYTES = 64 << 20

_WIDE_MARKS = {codecs.BOM_UTF32_LE: "UTF-32", codecs.BOM_UTF16_LE: "UTF-16"}
_WIDE_MARKS |= {codecs.BOM_UTF32_BE: "UTF-32", codecs.BOM_UTF16_BE: "UTF-16"}


def refuse_wide_text(head: bytes) -> None:
    """Its newlines are not single bytes, so no line would be found where it is."""
    for mark, name in _WIDE_MARKS.items():
        if head.startswith(mark):
            raise Damage(f"it is {name}", f"Convert it with `iconv -f {name} -t UTF-8`.")


def fill(
    content: ShardBytes, block: Block, start: int, stop: int, mark: Mark
) -> Generator[Mark, None, None]:
    """A record's label is its number among the range's lines. An empty one was too long.

    A mark has an offset, the next line's number, and whether the offset lies inside another line.
    A block ends with the line that fills it, however the bytes arrive.
    """
    offset, line, inside = mark or (max(start - 1, 0), 0, start > 0)
    if not offset:
        refuse_wide_text(bytes(content.peek()[:4]))
    content.seek(offset)
    begun = 0  # Where the line starts that is not yet whole.
    while begun < block._used or content.offset < stop:
        if inside:
            if not (chunk := content.peek()):
                break
            end = lines.line_end(chunk)
            content.take(end or len(chunk))
            inside = not end
            continue
        if begun == block._used and block.is_full:
            if not content.peek():
                break
            yield [content.offset, line, False]
            begun = 0
        searched = block._used
        if (room := min(block._target - searched, stop - content.offset)) <= 0:
            room = lines.line_end(chunk := content.peek()) or len(chunk)
        if not (room and content.append_some(block, room)):
            break
        if block._used - begun > MAX_LINE_BYTES:
            inside, block._used = block._memory[block._used - 1] != ord("\n"), begun
            block._bounds += begun, begun
            block._labels.append(line)
            line, begun = line + 1, 0
            yield [content.offset, line, inside]
            continue
        begun, line = lines.scan(
            block._memory, begun, searched, block._used, line, block._bounds, block._labels
        )
    if begun < block._used:
        if not (start or line) and b"\r" in bytes(block._memory[begun : block._used]).strip():
            raise Damage("its lines end with CR alone", r"Convert it with `tr '\r' '\n'`.")
        block._append(b"\n")
        end = block._used
        lines.scan(block._memory, begun, end - 1, end, line, block._bounds, block._labels)
