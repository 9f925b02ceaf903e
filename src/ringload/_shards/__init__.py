"""Reading a stream's shards, and the output of its filters, into blocks of shared memory.

A pass over the data is dealt out to *shard readers*, each a list of shards that one worker reads
in turn. The trainer sends that worker *requests*: "put the reader's next records in this block".
Any worker can then parse the block's records. So no worker waits for another or for space.
"""
