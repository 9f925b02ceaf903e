from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t


cdef extern from "records.h" nogil:
    enum:
        FRAME_HEAD
        FRAME_TAIL
        MALFORMED

    ctypedef enum frame_status:
        FRAME_OK, FRAME_SHORT, FRAME_BAD_LENGTH, FRAME_BAD_PAYLOAD

    ctypedef enum feature_kind:
        KIND_NONE, KIND_BYTES, KIND_FLOAT, KIND_INT64

    ctypedef struct span:
        const uint8_t *at
        const uint8_t *end

    ctypedef struct entry_cursor:
        span record, map
        int sequence

    ctypedef struct wanted_feature:
        span name, value
        int sequence, follower

    const char *crc32c_select(int hardware)
    uint32_t crc32c_masked(const uint8_t *data, size_t nbytes)
    frame_status frame_check(const uint8_t *data, size_t nbytes, uint64_t *length)
    int next_message(span *source, uint32_t number, span *message)
    int next_entry(entry_cursor *cursor, span *key, span *value)
    int64_t example_locate(span record, wanted_feature *wanted, int count)
    int feature_kind_of(span *feature)
    int64_t feature_values(span feature, feature_kind kind, void *out, int64_t room)
    void prefetch(span record, size_t part, size_t parts)
