"""Sources that can only be read front to back.

A pass over the data is dealt out to *lanes*, each a list of shards that one worker reads in turn.
The trainer sends that worker *errands*: "put the lane's next records in this block of shared
memory". It takes the lanes' blocks in rotation, groups them into *windows*, and orders batches
from the shuffled windows, which any worker can then fill. So no worker waits for another or for
space, and neither their number nor their timing shows in a batch.
"""

from ringload._core._sharded import Block, Parse, Stream, as_stream
from ringload._shards._assignment import Plan
from ringload._shards._block_pool import Post
from ringload._shards._readers import BlockReader, Lanes

__all__ = [
    "Block",
    "BlockReader",
    "Lanes",
    "Parse",
    "Plan",
    "Post",
    "Stream",
    "as_stream",
]
