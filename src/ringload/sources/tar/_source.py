"""Tar shards, by WebDataset's conventions."""

import contextlib
import io
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ringload._core._errors import printable
from ringload._core._sharded import Block, Mark, Parser
from ringload._native.tar_samples import SampleParser, table_of
from ringload.sources._shard_files import Filler, ShardFiles
from ringload.sources.io._bytes import MAX_RECORD_BYTES, ShardBytes
from ringload.sources.io._compression import Damage
from ringload.sources.io._file_cache import FileCache
from ringload.sources.io._remote import Storage
from ringload.sources.tar import _format
from ringload.sources.tar._files import SampleFiles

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
    """A stream of the samples in tar archives of WebDataset's format.

    Adjacent members form a sample if their paths agree up to the first dot of the file name. The
    sample is a dict with that shared part as `"__key__"`, and a field for each extension. Members
    that end in .cls, .txt, .json or .npy are decoded, and all others stay bytes. Nothing is
    unpickled. A link has the content of its target, if the target is in the same archive.

    Args:
        paths: A file, folder, glob, brace pattern or fsspec URL, or a list of them.
        fields: A dict from each field to keep to its extensions. With
            `{"image": "jpg;png", "label": "cls"}`, "image" is a sample's .jpg or else its .png.
        interleave: How many shards are read side by side. 1 keeps the order of the files.
        storage_options: Passed to fsspec for URLs, such as credentials.
        cache: A `FileCache` that keeps what is read from URLs on a local disk.
        skip_damaged: Leave out a missing file and the rest of a damaged file, instead of raising.
            The loader lists them in `errors`.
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
        cache: FileCache | None = None,
        skip_damaged: bool = False,
    ) -> None:
        super().__init__(paths, interleave, Storage(storage_options, cache), skip_damaged)
        self._fields = {name: text.lower().split(";") for name, text in (fields or {}).items()}

    def _is_plain(self, head: bytes) -> bool:
        return _format.is_header(head)

    def _fill(self, content: ShardBytes, block: Block, shard: int | None, mark: Mark) -> Filler:
        key, start = "", 0
        table: dict[str, tuple[int, int]] = {}

        def finish() -> None:
            block._append(table_of(key, table))
            block._bounds += start, block._used

        with contextlib.closing(SampleFiles(content, mark)) as files:
            for sample, extension, size, held in files:
                if sample != key:
                    if table:
                        finish()
                    if block.is_full:
                        yield files.place()
                    key, table, start = sample, {}, block._used
                    if files.take_usual(block):
                        key = ""
                        continue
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
        return Parser(SampleParser(self._fields, _DECODERS, self._lacks, _is_invalid))

    def _lacks(self, key: str, name: str, present: list[str]) -> Exception:
        message = (
            f"{key} has no {' or '.join(self._fields[name])} for the field {name!r}, only "
            f"{', '.join(present)}. {_NOT_ADJACENT} Otherwise, add the extension to fields=."
        )
        return LookupError(printable(message))


def _is_invalid(member: str, error: Exception) -> Exception:
    return ValueError(printable(f"Cannot decode {member}: {error}. Replace it."))
