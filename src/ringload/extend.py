"""What a source or op of your own builds on. The built-in ones use the same.

You need none of it for a plain dataset or function. It is for speed: rows that are copied in bulk,
shards that are read side by side, and results that are computed straight into the batch.
"""

from ringload._core._columns import Ragged
from ringload._core._errors import Origin
from ringload._core._field_op import FieldOp
from ringload._core._indexed import IndexedSource, Reader
from ringload._core._join_op import JoinOp
from ringload._core._op import Op
from ringload._core._sharded import Block, Parser, ShardedSource
from ringload._native.deferred import DeferredArray
from ringload._native.meter import Stage
from ringload._native.rows import Rng

__all__ = [
    "Block",
    "DeferredArray",
    "FieldOp",
    "IndexedSource",
    "JoinOp",
    "Op",
    "Origin",
    "Parser",
    "Ragged",
    "Reader",
    "Rng",
    "ShardedSource",
    "Stage",
]
