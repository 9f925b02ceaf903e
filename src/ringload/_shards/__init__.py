"""Reading a stream's shards into blocks of shared memory.

A pass over the data is dealt out to *shard readers*, each a list of shards that one worker reads
in turn. The trainer sends that worker *read requests*: "put the reader's next records in this
block". Any worker can then parse the block's records. So no worker waits for another or for space.
"""
