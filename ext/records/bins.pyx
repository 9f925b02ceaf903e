"""Bin packing, for the documents of `Pack`."""

from libc.stdint cimport int64_t

import numpy as np


def first_fit(const int64_t[::1] sizes not None, int64_t capacity):
    """For each size in turn, the number of the first bin that has room for it.

    The bins are the leaves of a binary tree, and each node has the most room that is below it.
    """
    cdef Py_ssize_t leaves = 1, item, node
    while leaves < len(sizes):
        leaves *= 2
    chosen = np.empty(len(sizes), np.int64)
    cdef int64_t[::1] bins = chosen
    cdef int64_t[::1] room = np.full(2 * leaves, capacity, np.int64)
    for item in range(len(sizes)):
        node = 1
        while node < leaves:
            node = 2 * node + (room[2 * node] < sizes[item])
        bins[item] = node - leaves
        room[node] -= sizes[item]
        while node > 1:
            node //= 2
            room[node] = max(room[2 * node], room[2 * node + 1])
    return chosen
