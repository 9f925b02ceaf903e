"""An array that is computed only once it is known where it goes."""

cimport numpy as cnp
from cpython.ref cimport Py_INCREF
from libc.stdint cimport uint8_t, uintptr_t

from ringload._native.meter cimport current, enter

import operator

import numpy as np

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(type cls, cnp.dtype dtype, int ndim, cnp.npy_intp *shape,
                                cnp.npy_intp *strides, void *data, int flags, void *prototype)

cdef enum:
    MAX_AXES = 32  # NumPy 1's limit.


cdef cnp.ndarray new_array(tuple shape, cnp.dtype dtype, void *data):
    """A C-contiguous array at `data` or, if that is NULL, in new memory."""
    cdef cnp.npy_intp sizes[2 * MAX_AXES]  # NumPy 2's limit.
    for axis in range(len(shape)):
        sizes[axis] = shape[axis]
    Py_INCREF(dtype)  # The array takes a reference over.
    return PyArray_NewFromDescr(cnp.ndarray, dtype, len(shape), sizes, NULL, data,
                                cnp.NPY_ARRAY_CARRAY if data else 0, NULL)


cdef class DeferredArray:
    """DeferredArray(shape, dtype, fill): a field that `fill(out)` computes straight into the batch.

    An op puts it in a sample in place of an array. `out` is a C-contiguous array of
    this shape and dtype: the sample's row of the batch or, if a later op needs the values, new
    memory. `fill` must write all of `out` and must not keep it. It may be called several times or
    never, so make random draws beforehand. Its time goes to the row of `stats()` that made it.
    """

    def __cinit__(self):
        self.stage = current()

    def __init__(self, shape, dtype, fill):
        sizes, dtype = tuple([operator.index(size) for size in shape]), np.dtype(dtype)
        if len(sizes) > MAX_AXES or any([size < 0 for size in sizes]):
            raise ValueError(f"{sizes} is not the shape of an array.")
        if dtype.hasobject or dtype.kind in "SUT" or dtype.shape or not dtype.isnative:
            raise TypeError(f"A DeferredArray holds numbers in native byte order, not {dtype}.")
        self.shape, self.dtype, self.fill = sizes, dtype, fill

    cdef int write(self, uint8_t *out, object owner) except -1:
        array = new_array(self.shape, self.dtype, out)
        cnp.set_array_base(array, owner)  # A traceback may keep it.
        result = self.fill(array)
        if result is array or not (isinstance(result, cnp.ndarray) and array.size):
            return 0
        if not np.may_share_memory(result, array):
            raise TypeError("fill has returned a new array. Write into its argument, as in "
                            "`out[...] = values`.")

    cpdef _render_into(self, uintptr_t address, owner):
        """`owner` keeps the memory at `address` alive."""
        # After an error the stage stays, so that the op that made this gets the blame.
        cdef int caller = enter(self.stage, 0)
        self.write(<uint8_t *>address, owner)
        enter(caller, 0)

    cpdef render(self):
        cdef cnp.ndarray out = new_array(self.shape, self.dtype, NULL)
        self._render_into(<uintptr_t>out.data, out)
        return out

    def copy(self):
        return self  # It never changes.

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.render(), dtype)
