from c_blob_store cimport blob_store


cdef class BlobStore:
    cdef blob_store state
