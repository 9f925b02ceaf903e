"""TFRecord files, without TensorFlow."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from ringload._core._errors import FormatError
from ringload._core._sharded import Block, Mark, Parser
from ringload._native import records
from ringload.sources._shard_files import Filler, ShardFiles
from ringload.sources.io._bytes import MAX_RECORD_BYTES, ShardBytes
from ringload.sources.io._compression import Damage
from ringload.sources.io._file_cache import FileCache
from ringload.sources.io._remote import Storage
from ringload.sources.tfrecord._features import Feature, Survey

_SURVEY_RECORDS, _SURVEY_BYTES = 1000, 8 << 20
_HEAD_BYTES, _TAIL_BYTES = 12, 4


class TFRecords(ShardFiles):
    """A stream of the Examples or SequenceExamples in TFRecord files, read without TensorFlow.

    A sample is a dict of a record's features, each with the shape and dtype of its `Feature`. In a
    batch, features of varying length are lists of arrays, unless the loader's `pad_value` covers
    them. Compression is detected from the bytes, and all checksums are verified.

    Args:
        paths: A file, folder, glob, brace pattern or fsspec URL, or a list of them. Folders and
            globs skip side files such as indexes, and names that start with `_`, `.` or `~`.
        features: A dict from each field to its `Feature`. Other features in the files are skipped.
            By default the features are inferred from the first records.
        raw: Give each record as bytes, without parsing it.
        interleave: How many shards are read side by side. 1 keeps the order of the files.
        storage_options: Passed to fsspec for URLs, such as credentials.
        cache: A `FileCache` that keeps what is read from URLs on a local disk.
        skip_damaged: Leave out a missing file and the rest of a damaged file, instead of raising.
            The loader lists them in `errors`.

    Attributes:
        features: The `Feature` of each field, as given or inferred.
    """

    _has_released_order = True
    _name_pattern = r"(?:\.(?:tfrec|tfrecords?|records?)|^part-[^.]*|-of-)[-\dof]*(?:\.\w*z\w*)?$"

    def __init__(
        self,
        paths: Any,
        features: Mapping[str, Feature] | None = None,
        *,
        raw: bool = False,
        interleave: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
        cache: FileCache | None = None,
        skip_damaged: bool = False,
    ) -> None:
        if features is not None and (
            raw or not features or not all(isinstance(f, Feature) for f in features.values())
        ):
            raise TypeError("features must map names to ringload.Feature, and excludes raw=True.")
        super().__init__(paths, interleave, Storage(storage_options, cache), skip_damaged)
        self._survey = self._first_records() if features is None and not raw else None
        self.features = self._survey.features() if self._survey else dict(features or {})
        stored = [(k if f.name is None else f.name, f.sequence) for k, f in self.features.items()]
        if len(set(stored)) < len(stored):
            raise ValueError("Two fields name the same feature. Copy it in an op instead.")
        self._ragged = tuple(key for key, f in self.features.items() if None in f.shape)

    def _is_plain(self, head: bytes) -> bool:
        # Checked first, since a record's length may look like a compressed file's signature.
        return len(head) >= _HEAD_BYTES and records.scan(head[:_HEAD_BYTES], 0, 0, [])[2] is None

    def _fill(self, content: ShardBytes, block: Block, shard: int | None, mark: Mark) -> Filler:
        """Where a block ends shapes the order, so it must not depend on how the bytes arrive."""
        content.seek(mark or 0)
        while buffered := content.peek():
            if block.is_full:
                yield content.offset
            # Checked before the copy, while they are still in the processor's cache.
            bounds: list[int] = []
            whole = records.scan(buffered, block._used, block._target, bounds)[0]
            block._append(content.take(whole))
            block._bounds += bounds
            if not whole:
                _read_record(content, block)

    def _first_records(self) -> Survey:
        survey, nbytes = Survey(), 0
        for shard in range(len(self.paths)):
            try:
                found = (
                    record for block in self._private_blocks(shard) for record in block._records()
                )
                for number, record in enumerate(found):
                    try:
                        survey.add(record)
                        if survey.records == 1 and record and not survey.features():
                            raise records.NotAnExample
                    except records.NotAnExample as error:
                        origin = str(self.record_origin(shard, number))
                        raise FormatError(f"Cannot read {origin}. {error}") from None
                    nbytes += len(record)
                    if survey.records == _SURVEY_RECORDS or nbytes > _SURVEY_BYTES:
                        return survey
            except Exception as error:
                if self._skips(error) and not isinstance(error.__context__, records.NotAnExample):
                    continue
                if not isinstance(error, FormatError):
                    raise
                if not survey.records or not survey.features():
                    raise
                break  # The loader reports it when it gets there.
        return survey

    def open_parser(self) -> Parser:
        if not (self.features or self._survey):
            return Parser(bytes)
        fields = {key: feature._field(key) for key, feature in self.features.items()}
        parser = records.Parser(fields, strict=self._survey is not None)

        def sample(record: memoryview) -> dict[str, Any]:
            try:
                return parser.parse(record)
            except records.NotAnExample:
                raise
            except ValueError as error:
                raise ValueError(f"{error} {self._remedy(record)}") from None

        columnar = all(
            isinstance(f.dtype, np.dtype) and None not in f.shape for f in self.features.values()
        )
        return Parser(sample, parse_rows=parser.fill if columnar else None)

    def _remedy(self, record: memoryview) -> str:
        survey = copy.deepcopy(self._survey) or Survey()
        survey.add(record)
        if self._survey:
            return (
                "The features were inferred from the first records. To fit this one too, pass "
                f"features={survey.features()}"
            )
        return f"Change its Feature, or give it a default=. This record has {survey.features()}"


def _read_record(content: ShardBytes, block: Block) -> None:
    """One that is not all buffered, or is damaged."""
    start, wanted = block._used, _HEAD_BYTES
    while True:
        if not content.append_to(block, wanted):
            raise Damage("the file ends inside it")
        whole, length, flaw = records.scan(
            block._memory[start : block._used], start, 0, block._bounds
        )
        if whole:
            return
        if flaw:
            raise Damage(f"the checksum of its {flaw} is wrong, or this is no TFRecord file")
        if length > MAX_RECORD_BYTES:
            raise Damage(f"it has {length:,} bytes, and the limit is {MAX_RECORD_BYTES:,}")
        wanted = length + _TAIL_BYTES
