"""Sources that can only be read front to back.

A pass over the data is dealt out to *lanes*, each a list of shards that one worker reads in turn.
The trainer sends that worker *errands*: "put the lane's next records in this block of shared
memory". It takes the lanes' blocks in rotation, groups them into *windows*, and orders batches
from the shuffled windows, which any worker can then fill. So no worker waits for another or for
space, and neither their number nor their timing shows in a batch.
"""

from ringload._streams._course import Streaming
from ringload._streams._lanes import BlockReader, Lanes
from ringload._streams._plan import Plan
from ringload._streams._post import Post
from ringload._streams._stream import Block, Parse, Stream, as_stream

__all__ = [
    "Block",
    "BlockReader",
    "Lanes",
    "Parse",
    "Plan",
    "Post",
    "Stream",
    "Streaming",
    "as_stream",
]
