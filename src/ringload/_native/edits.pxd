from ringload._native.image cimport Image, View
from ringload._native.rows cimport Call, Rng


cdef class Change(Call):
    cdef public double p

    cdef Image open(self, value)
    cdef change(self, View view, Rng rng)
    cpdef apply(self, View view, Rng rng)
