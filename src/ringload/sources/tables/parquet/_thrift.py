"""Thrift's compact protocol, as far as page headers and the page index need it."""

from typing import Any, BinaryIO

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
_MAX_LEVELS = 32
_MAX_VARINT_BITS = 70
_LONG_LIST = 15

Struct = dict[int, Any]
"""By the fields' numbers. A boolean, a double, a string or a map is there as None."""


class Malformed(ValueError):
    pass


class Cursor:
    """Reads `file` from `at`, and never beyond `end`."""

    def __init__(self, file: BinaryIO, at: int, end: int) -> None:
        if not 0 <= at <= end:
            raise Malformed("it lies outside its column")
        self._file, self.at, self.end = file, file.seek(at), end

    def _advance(self, count: int) -> None:
        if not 0 <= count <= self.end - self.at:
            raise Malformed("a size in it reaches beyond its end")
        self.at += count

    def read(self, count: int) -> bytes:
        self._advance(count)
        if len(content := self._file.read(count)) < count:
            raise Malformed("the file ends inside it")
        return content

    def skip(self, count: int) -> None:
        self._advance(count)
        self._file.seek(self.at)

    def varint(self) -> int:
        value = 0
        for shift in range(0, _MAX_VARINT_BITS, 7):
            byte = self.read(1)[0]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise Malformed("a number in it is too long")

    def _signed(self) -> int:
        zigzag = self.varint()
        return (zigzag >> 1) ^ -(zigzag & 1)

    def struct(self, levels: int = _MAX_LEVELS) -> Struct:
        fields: Struct = {}
        number = 0
        while head := self.read(1)[0]:
            step, kind = divmod(head, 16)
            number = number + step if step else self._signed()
            fields[number] = None if kind in (_TRUE, _FALSE) else self._value(kind, levels)
        return fields

    def _value(self, kind: int, levels: int) -> Any:
        """Each takes at least a byte, so a false count soon meets the end."""
        if kind in (_I16, _I32, _I64):
            return self._signed()
        if kind in (_TRUE, _FALSE, _BYTE, _DOUBLE):
            return self.skip(8 if kind == _DOUBLE else 1)
        if kind == _BINARY:
            return self.skip(self.varint())
        if not levels:
            raise Malformed("it is nested too deeply")
        if kind == _STRUCT:
            return self.struct(levels - 1)
        if kind in (_LIST, _SET):
            count, item = divmod(self.read(1)[0], 16)
            count = self.varint() if count == _LONG_LIST else count
            return [self._value(item, levels - 1) for _ in range(count)]
        if kind != _MAP:
            raise Malformed(f"it has a field of the unknown type {kind}")
        count = self.varint()
        kinds = divmod(self.read(1)[0], 16) if count else ()
        for _ in range(count):
            for item in kinds:
                self._value(item, levels - 1)
        return None


def member(struct: Any, number: int, kind: type = int) -> Any:
    """A field that must be there."""
    if type(struct) is not dict or type(value := struct.get(number)) is not kind:
        raise Malformed(f"its field {number} is missing")
    return value
