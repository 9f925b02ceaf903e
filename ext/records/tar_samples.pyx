"""A tar archive's samples as records: their members' contents, a table of those, and its length.

`sources/tar` handles every archive. `read_usual` is a short cut through the samples that need none
of its care, and makes the same records.
"""

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcpy

from c_ring cimport sys_read_at

import marshal

from ringload._native.tar import header, pax

cdef enum:
    BLOCK = 512
    LENGTH_BYTES = 4
    MARSHAL_VERSION = 2  # A record's size shapes the order, so it must not depend on the Python.
    HEADERS_BYTES = 4 << 10  # What usually lies between two large members.
    WINDOW_BYTES = 32 << 10
    MAX_USUAL_BYTES = 16 << 20


cpdef bytes table_of(str key, dict places):
    """The end of a record. `places` has the start and the size for each extension."""
    cdef bytes packed = marshal.dumps((key, places), MARSHAL_VERSION)
    cdef uint32_t length = len(packed)
    return packed + (<char *>&length)[:LENGTH_BYTES]


cpdef tuple split_path(str path):
    """The key and the extension. The first is None for a hidden file or metadata, and the second
    if there is none."""
    cdef Py_ssize_t name = path.rfind("/") + 1, dot = path.find(".", name)
    cdef str top = path[: path.find("/")] if name else path
    if dot == name or name == len(path) or (top.startswith("__") and top.endswith("__")):
        return None, None
    return (path, None) if dot < 0 else (path[:dot], path[dot + 1 :])


cdef char *taken(block, int64_t nbytes) except NULL:
    """The next bytes of a block, at least one. Only growing it runs Python."""
    cdef int64_t start = block._used
    if start + nbytes > len(block._memory):
        block.space(nbytes)
    cdef Py_buffer *memory = PyMemoryView_GET_BUFFER(<memoryview?>block._memory)
    block._used = start + nbytes
    return <char *>memory.buf + start


cdef class Walker:
    """Reads an uncompressed archive of `size` bytes without moving the file's position."""

    cdef int fd
    cdef int64_t size, window_start, window_end
    cdef char window[WINDOW_BYTES]
    cdef bint follows_large

    def __init__(self, int fd, int64_t size):
        self.fd, self.size = fd, size

    cdef bint read(self, char *into, int64_t at, int64_t nbytes) noexcept nogil:
        cdef int64_t wanted = HEADERS_BYTES if self.follows_large else WINDOW_BYTES
        if at + nbytes > self.size:
            return False
        if not self.window_start <= at <= at + nbytes <= self.window_end:
            self.follows_large = nbytes > WINDOW_BYTES // 2
            if nbytes > wanted // 2:
                return sys_read_at(self.fd, into, nbytes, at) == 0
            wanted = min(wanted, self.size - at)
            self.window_start = self.window_end = at
            if sys_read_at(self.fd, self.window, wanted, at):
                return False
            self.window_end += wanted
        memcpy(into, self.window + (at - self.window_start), nbytes)
        return True

    cdef bytes bytes_at(self, int64_t at, int64_t nbytes):
        """Empty if they cannot be read."""
        cdef bytes content = PyBytes_FromStringAndSize(NULL, nbytes)
        cdef char *into = content
        cdef bint done
        if self.window_start <= at <= at + nbytes <= self.window_end:
            done = self.read(into, at, nbytes)
        else:
            with nogil:
                done = self.read(into, at, nbytes)
        return content if done else b""

    cdef tuple member_at(self, int64_t at):
        """A regular file's key, extension, offset and size, or None for anything else."""
        cdef int64_t size
        fields, extended = header(self.bytes_at(at, BLOCK)), {}
        if fields is not None and fields[0] == c"x" and 0 < fields[1] <= HEADERS_BYTES:
            size = fields[1]
            extended = pax(self.bytes_at(at + BLOCK, size) or b"?")
            at += BLOCK + size + -size % BLOCK
            fields = header(self.bytes_at(at, BLOCK))
        if fields is None or extended is None or fields[0] != c"0" or fields[1] > MAX_USUAL_BYTES:
            return None
        for name in <dict>extended:
            if name == b"size" or b"GNU.sparse" in <bytes>name:
                return None
        cdef bytes path = (<dict>extended).get(b"path", fields[2])
        key, extension = split_path(path.decode("utf-8", "surrogateescape"))
        return None if extension is None else (key, extension.lower(), at + BLOCK, fields[1])

    cdef bint append(self, block, int64_t at, int64_t nbytes) except -1:
        if not nbytes:
            return True
        cdef char *into = taken(block, nbytes)
        cdef bint done
        with nogil:
            done = self.read(into, at, nbytes)
        return done

    def read_usual(self, int64_t at, block):
        """Add whole samples to a block, from the headers at `at` until it is full, or until one is
        unusual or may be the last. Returns where the headers of the next begin."""
        cdef int64_t following = at, start, offset, size, total
        cdef tuple member = self.member_at(at)
        while member is not None and block._used < block._target:
            key, start, places, total = member[0], block._used, {}, 0
            while member is not None and member[0] == key:
                _, field, offset, size = member
                if (field in places or field == "__key__" or total > MAX_USUAL_BYTES
                        or not self.append(block, offset, size)):
                    member = None
                    break
                places[field], total = (total, size), total + size
                following = offset + size + -size % BLOCK
                member = self.member_at(following)
            if member is None:
                block._used = start
                break
            table = table_of(key, places)
            memcpy(taken(block, len(table)), <char *>table, len(table))
            block._bounds += start, block._used
            at = following
        return at


cdef class SampleParser:
    """Called with a record, it gives the sample.

    `fields` has the extensions for each name, or nothing. `decoders` are by the last part of an
    extension. The two functions make the errors.
    """

    cdef dict fields, decoders
    cdef object lacks, is_invalid

    def __init__(self, dict fields, dict decoders, lacks, is_invalid):
        self.fields, self.decoders = fields, decoders
        self.lacks, self.is_invalid = lacks, is_invalid

    def __call__(self, record):
        cdef dict places
        cdef Py_ssize_t length = int.from_bytes(record[-LENGTH_BYTES:], "little")
        key, places = marshal.loads(record[-LENGTH_BYTES - length : -LENGTH_BYTES])
        sample = {"__key__": key}
        if not self.fields:
            for extension in places:
                sample[extension] = self.member(record, key, extension, places[extension])
        for name, extensions in self.fields.items():
            for extension in extensions:
                if extension in places:
                    sample[name] = self.member(record, key, extension, places[extension])
                    break
            else:
                raise self.lacks(key, name, [*places])
        return sample

    cdef object member(self, record, key, str extension, tuple place):
        content = record[place[0] : place[0] + place[1]].tobytes()
        decode = self.decoders.get(extension[extension.rfind(".") + 1 :])
        try:
            return content if decode is None else decode(content)
        except MemoryError:
            raise
        except Exception as error:
            raise self.is_invalid(f"{key}.{extension}", error) from None
