"""The schedule of a source that can only be read front to back.

The trainer takes the shard readers' blocks in rotation, groups them into *windows*, and orders
batches from the shuffled windows. Neither the number of workers nor their timing shows in a batch.
"""
