"""Which members of a tar archive belong to a sample, by WebDataset's conventions."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ringload._core._errors import printable
from ringload._core._sharded import Block
from ringload._native.tar_samples import Walker, split_path
from ringload.sources.io import _remote
from ringload.sources.io._bytes import ShardBytes
from ringload.sources.tar import _format

if TYPE_CHECKING:
    from ringload.sources.tar._links import IrregularMembers

_NO_EXTENSION = "whose names have no extension, such as {}; rename those that belong to a sample"
_NO_CONTENT = "whose content is not in the archive, such as {}; pack links with `tar -h`"


def _has_extension(path: str) -> bool:
    return path.rpartition("/")[2].find(".") > 0


class SampleFiles:
    def __init__(self, content: ShardBytes, place: list[int] | None) -> None:
        """It goes on from what `place()` has returned, if that is given."""
        self._content, self._members = content, _format.Members(content, *place or ())
        self._walker = Walker(*plain) if (plain := content.plain_file()) else None
        self._irregular: IrregularMembers | None = None
        self._left_out: dict[str, tuple[int, str]] = {}
        """For each reason, how many files and the first of them."""

    def __iter__(self) -> Iterator[tuple[str, str, int, bytes | None]]:
        """Each file's key, extension and size, and its content unless that comes next."""
        for path, size, number in self._members:
            key, extension = split_path(path)
            if key is None:
                _format.skip(self._content, size)
            elif extension is None:
                self._leave_out(_NO_EXTENSION, path)
                _format.skip(self._content, size)
            elif number is None:
                yield key, extension, size, None
            elif (irregular := self._irregular_members(path)).repeats(number, path):
                continue
            elif (held := irregular.read(number, path)) is None:
                self._leave_out(_NO_CONTENT, path)
            else:
                yield key, extension, len(held), held

    def take_usual(self, block: Block) -> bool:
        """The short cut, from the latest file on. If it gets anywhere, go on from there."""
        start = self._members.start
        if self._walker is None or (end := self._walker.read_usual(start, block)) == start:
            return False
        self._members.jump(end)
        return True

    def place(self) -> list[int]:
        """Where the latest file starts."""
        return [self._members.start, self._members.irregulars]

    def _irregular_members(self, example: str) -> "IrregularMembers":
        if self._irregular is None:
            from ringload.sources.tar._links import IrregularMembers

            self._irregular = IrregularMembers(self._content, _has_extension, example)
        return self._irregular

    def _leave_out(self, reason: str, path: str) -> None:
        count, first = self._left_out.get(reason, (0, path))
        self._left_out[reason] = count + 1, first

    def warning(self) -> str | None:
        reasons = (
            f"{count:,} {reason.format(first)}" for reason, (count, first) in self._left_out.items()
        )
        text = (
            f"Files in {_remote.shown(self._content.path)} are left out: {'. Also '.join(reasons)}."
        )
        return printable(text) if self._left_out else None

    def close(self) -> None:
        if self._irregular:
            self._irregular.close()
