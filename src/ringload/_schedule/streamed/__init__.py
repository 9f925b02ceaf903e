"""The schedule of all that cannot be worked out from a position: shards, iterables and filters.

Each node of the graph has a *stream*, which knows its order and its states. From a state it opens a
*feed*, from which the node above takes samples. The queue takes batches from the root's. Neither
the number of workers nor their timing shows in a batch.
"""
