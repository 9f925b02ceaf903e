"""Walking samples: their containers, their leaves, and the field that an op works on.

A *signature* lists a sample's nodes in prefix order: `dict` and then its keys, a sequence type
and then its length, or None for a leaf. A *deferred* leaf is an array that has not been computed
yet; it has `shape`, `dtype`, `render()` and `_render_into(address, owner)`.
"""

cimport numpy as cnp

from c_ring cimport CACHE_LINE_BYTES
from ringload._native.rows cimport Call, Fetch, Rng, as_call

import numpy as np

from ringload._native.copies import private_copy
from ringload._native.leaves import classify, from_tensor

cnp.import_array()

cdef extern from *:
    object PyArray_FromScalar(object, void *)
    void __builtin_prefetch(const void *, int, int)


cdef enum:  # The values of leaves.Kind.
    OBJECT, NUMBER, ARRAY, DEFERRED, TENSOR, SCALAR, DICT, TUPLE, LIST

cdef enum:
    EXPECTED_LINES = 64  # Of a row. Further on, the processor sees for itself what is being read.

cdef dict kinds = {}


cdef inline int kind_of(value) except -1:
    kind = kinds.get(type(value))
    if kind is None:
        kind = kinds[type(value)] = int(classify(type(value)))
    return kind


cdef bint is_container(list items) except -1:
    """A list counts as a container if it holds an array, and otherwise as one value."""
    if items and kind_of(items[0]) == NUMBER and kind_of(items[-1]) == NUMBER:
        return False
    return any(ARRAY <= kind_of(item) <= TENSOR for item in items)


cdef object from_list(list items):
    first = items
    while type(first) is list and first:
        first = first[0]
    if kind_of(first) == NUMBER or kind_of(first) == SCALAR:
        try:
            array = np.array(items)
        except ValueError:
            return items
        if array.dtype.kind in "biufc":
            return array
    return items


cdef object rebuild(cls, list items):
    return items if cls is list else tuple(items) if cls is tuple else cls._make(items)


cdef object sequence_type(value):
    if isinstance(value, list):
        return list
    return tuple if type(value) is tuple or not hasattr(value, "_make") else type(value)


cpdef flatten(value, list signature, list leaves):
    """Append a sample's nodes and leaves. Tensors and lists of numbers become arrays."""
    cdef int kind = kind_of(value)
    if kind == DICT:
        signature.append(dict)
        signature.append(tuple(value))
        for item in (<dict>value if type(value) is dict else dict(value)).values():
            flatten(item, signature, leaves)
    elif kind == TUPLE or (kind == LIST and is_container(value)):
        signature.append(sequence_type(value))
        signature.append(len(value))
        for item in value:
            flatten(item, signature, leaves)
    else:
        if kind == TENSOR:
            value = from_tensor(value)
        elif kind == SCALAR:
            value = PyArray_FromScalar(value, NULL)
        elif kind == ARRAY and type(value) is not cnp.ndarray:
            value = np.asarray(value)
        elif kind == LIST:
            value = from_list(value)
        signature.append(None)
        leaves.append(value)


cdef object grow(nodes, leaves):
    cls = next(nodes)
    if cls is None:
        return next(leaves)
    if cls is dict:
        return {key: grow(nodes, leaves) for key in next(nodes)}
    return rebuild(cls, [grow(nodes, leaves) for _ in range(next(nodes))])


def unflatten(signature, leaves):
    return grow(iter(signature), iter(leaves))


cpdef realize(value, bint private):
    """The sample as Python code must see it: all arrays computed and, if asked, copies."""
    cdef int kind = kind_of(value)
    if kind == DEFERRED:
        return value.render()
    if kind == DICT:
        items = {key: realize(item, private) for key, item in value.items()}
        if type(value) is dict or any([items[key] is not value[key] for key in items]):
            return items
        if private:
            return private_copy(value)
    elif kind == TUPLE or kind == LIST:
        return rebuild(sequence_type(value), [realize(item, private) for item in value])
    elif private and kind == ARRAY:
        return value.copy()
    elif private and kind == TENSOR:
        return value.clone()
    elif private and kind == OBJECT and type(value) is not bytes and type(value) is not str:
        return private_copy(value)
    return value


cpdef default_key(fields):
    """The field of a dict that an op without a key works on."""
    return "video" if "image" not in fields and "video" in fields else "image"


cpdef get_field(sample, key):
    """With no key: the default of a dict, item 0 of a sequence, or else the whole sample."""
    if type(sample) is dict:
        if (value := (<dict>sample).get("image" if key is None else key)) is not None:
            return value
    cdef int kind = kind_of(sample)
    if key is None:
        if kind != DICT and kind != TUPLE and not (kind == LIST and holds_fields(sample)):
            return sample
        key = default_key(sample) if kind == DICT else 0
    if kind == DICT:
        if key in sample:
            return sample[key]
        known = f"its fields are {', '.join(map(repr, sample))}"
    elif kind == TUPLE or kind == LIST:
        if type(key) is str and key in getattr(sample, "_fields", ()):
            return getattr(sample, key)
        if type(key) is int and -len(sample) <= key < len(sample):
            return sample[key]
        known = f"it is a {type(sample).__name__} with the items 0 to {len(sample) - 1}"
    else:
        known = f"it is a bare {type(sample).__name__}"
    raise LookupError(f"The sample has no field {key!r}; {known}. Set the op's key= to match.")


cdef bint holds_fields(list sample) except -1:
    return bool(sample) and (is_container(sample) or kind_of(sample[0]) == OBJECT)


cpdef set_field(sample, key, value):
    """A sample with that field replaced or added. The original is never changed."""
    cdef int kind = kind_of(sample)
    if kind == DICT:
        fields = dict(sample)
        fields[default_key(fields) if key is None else key] = value
        return fields
    if key is None:
        if kind != TUPLE and not (kind == LIST and holds_fields(sample)):
            return value
        key = 0
    elif kind == TUPLE and key in getattr(sample, "_fields", ()):
        key = sample._fields.index(key)
    if (kind != TUPLE and kind != LIST) or type(key) is not int or key > len(sample):
        raise LookupError(f"Cannot store field {key!r} in a {type(sample).__name__}. "
                          "Make the sample a dict, or leave out= unset.")
    items = list(sample)
    if key == len(items):
        return (*items, value) if kind == TUPLE else [*items, value]
    items[key] = value
    return rebuild(sequence_type(sample), items)


cdef class FieldStep(Call):
    """A pipeline step that stores `edit(sample[key], rng)` under `out`."""

    cdef Call edit
    cdef object key, out
    cdef bint forks

    def __init__(self, edit, key, out):
        self.edit, self.key, self.out = as_call(edit), key, key if out is None else out
        self.forks = out is not None

    cdef object edited(self, sample, Rng rng):
        value = get_field(sample, self.key)
        if self.forks and kind_of(value) == DEFERRED:
            value = value.copy()  # Edits change a plan in place, and the old field stays.
        return self.edit.call(value, rng)

    cdef object call(self, sample, Rng rng):
        return set_field(sample, self.out, self.edited(sample, rng))

    cdef object call_on_own(self, sample, Rng rng):
        if type(sample) is not dict:
            return self.call(sample, rng)
        value = self.edited(sample, rng)
        (<dict>sample)[default_key(sample) if self.out is None else self.out] = value
        return sample


cdef class ColumnRows(Fetch):
    """Called with an index, it gives that item of each of a dict's columns."""

    cdef dict columns

    def __init__(self, dict columns):
        self.columns = columns

    def __call__(self, index):
        return {name: column[index] for name, column in self.columns.items()}

    cdef void expect(self, Py_ssize_t index) noexcept:
        cdef cnp.ndarray array
        cdef char *row
        cdef Py_ssize_t line
        for column in self.columns.values():
            if isinstance(column, cnp.ndarray) and 0 <= index < (<cnp.ndarray>column).shape[0]:
                array = column
                row = array.data + index * array.strides[0]
                for line in range(min(1 + array.strides[0] // CACHE_LINE_BYTES, EXPECTED_LINES)):
                    __builtin_prefetch(row + line * CACHE_LINE_BYTES, 0, 2)
