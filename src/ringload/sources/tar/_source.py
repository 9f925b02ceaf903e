"""Tar shards, by WebDataset's conventions."""

import contextlib
import io
import json
import marshal
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ringload._core._errors import printable
from ringload._core._sharded import Block, Mark, Parser
from ringload.sources._shard_files import Filler, ShardFiles
from ringload.sources.io._bytes import MAX_RECORD_BYTES, ShardBytes
from ringload.sources.io._compression import Damage
from ringload.sources.tar import _format
from ringload.sources.tar._files import SampleFiles

_MARSHAL_VERSION = 2  # A record's size shapes the order, so it must not depend on the Python.
_NOT_ADJACENT = (
    "If the files of a sample are in the archive but not next to each other, unpack it into a "
    "FOLDER and run `tar --sort=name -cf NEW.tar -C FOLDER .`."
)
_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "cls": int,
    "txt": bytes.decode,
    "json": json.loads,
    "npy": lambda content: np.lib.format.read_array(io.BytesIO(content), allow_pickle=False),
}


class TarShards(ShardFiles):
    """The samples in tar archives: `"__key__"`, and a field for each extension.

    Adjacent members whose paths agree up to the first dot of the name form a sample. Members that
    end in .cls, .txt, .json or .npy are decoded, and all others stay bytes. Nothing is unpickled.
    A link has the content of its target, if that is in the same archive.

    Args:
        paths: A file, folder, glob, brace pattern or fsspec URL, or a list of them.
        fields: Keep only these, renamed: `{"image": "jpg;png", "label": "cls"}` takes the first of
            the extensions that a sample has.
        interleave: How many shards are read side by side. 1 keeps the order of the files.
        storage_options: For fsspec.
        skip_damaged: Leave out a missing shard and the rest of a damaged one, in place of raising.
    """

    _has_released_order = True
    _name_pattern = r"\.(?:tar(?:\.(?:gz|bz2|xz|zstd?))?|t[gx]z|tzst|tbz2?)$"
    _only_named_in_folders = True
    _fields_remedy = f"{_NOT_ADJACENT} Otherwise, pass fields= or a collate_fn."

    def __init__(
        self,
        paths: Any,
        fields: Mapping[str, str] | None = None,
        *,
        interleave: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
        skip_damaged: bool = False,
    ) -> None:
        super().__init__(paths, interleave, storage_options, skip_damaged)
        self._fields = {name: text.lower().split(";") for name, text in (fields or {}).items()}

    def _is_plain(self, head: bytes) -> bool:
        return _format.is_header(head)

    def _fill(self, content: ShardBytes, block: Block, shard: int | None, mark: Mark) -> Filler:
        """A record is its members' contents, their table, and the table's length."""
        key, start = None, 0
        table: dict[str, tuple[int, int]] = {}

        def finish() -> None:
            packed = marshal.dumps((key, table), _MARSHAL_VERSION)
            block._append(packed + len(packed).to_bytes(4, "little"))
            block._bounds += start, block._used

        with contextlib.closing(SampleFiles(content, mark)) as files:
            for sample, extension, size, held in files:
                if sample != key:
                    if table:
                        finish()
                    if block.is_full:
                        yield files.place()
                    key, table, start = sample, {}, block._used
                field = extension.lower()
                if field == "__key__":
                    raise Damage(f"{key}.{extension} would replace the sample's key")
                if field in table:
                    raise Damage(f"{key}.{extension} is there twice")
                if block._used - start + size > MAX_RECORD_BYTES:
                    raise Damage(
                        f"the files of {key} exceed the limit of {MAX_RECORD_BYTES:,} bytes"
                    )
                table[field] = block._used - start, size
                if held is not None:
                    block._append(held)
                elif not content.append_to(block, size):
                    raise Damage(f"the archive is cut off inside {key}.{extension}")
        if table:
            finish()
        if warning := files.warning():
            block.warn(warning)

    def open_parser(self) -> Parser:
        return Parser(self._sample)

    def _sample(self, record: memoryview) -> dict[str, Any]:
        key, table = marshal.loads(record[-4 - int.from_bytes(record[-4:], "little") : -4])

        def member(extension: str) -> Any:
            start, size = table[extension]
            content = bytes(record[start : start + size])
            try:
                return _DECODERS.get(extension.rpartition(".")[2], bytes)(content)
            except MemoryError:
                raise
            except Exception as error:
                message = f"Cannot decode {key}.{extension}: {error}. Replace it."
                raise ValueError(printable(message)) from None

        if not self._fields:
            return {"__key__": key, **{extension: member(extension) for extension in table}}
        sample = {"__key__": key}
        for name, extensions in self._fields.items():
            if (found := next((e for e in extensions if e in table), None)) is None:
                message = (
                    f"{key} has no {' or '.join(extensions)} for the field {name!r}, only "
                    f"{', '.join(table)}. {_NOT_ADJACENT} Otherwise, add the extension to fields=."
                )
                raise LookupError(printable(message))
            sample[name] = member(found)
        return sample
