"""Frames against a plain reader, Examples against protobuf, and columns against samples.

If the first byte is odd, the input from the fourth on is a file. Otherwise it is records between
separators, which get their frames here. The next two choose a Feature, or inference.
"""

import contextlib
import os
import sys
from pathlib import Path

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory
from harness import rl, run

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from records import framed

SEPARATOR = b"\xfe\xfe"
SHAPES = [(), (2,), (None,), (2, 2), (None, 2), (None, None), (41,), (1,)]
DTYPES = ["int64", "float32", bytes, str, "uint8", "bool", "float16", "uint64"]

# SequenceExample, with each map spelt as its entries, so that keys need not be UTF-8.
# A star marks a repeated field.
MESSAGES = {
    "Record": ["Features", "Lists"],
    "Features": ["*Entry"],
    "Entry": ["bytes", "Feature"],
    "Lists": ["*ListEntry"],
    "ListEntry": ["bytes", "Steps"],
    "Steps": ["*Feature"],
    "Feature": ["Strings", "Floats", "Integers"],
    "Strings": ["*bytes"],
    "Floats": ["*float"],
    "Integers": ["*int64"],
}


def record_class():
    file = descriptor_pb2.FileDescriptorProto(name="example", syntax="proto3")
    for name, kinds in MESSAGES.items():
        described = file.message_type.add(name=name)
        for number, kind in enumerate(kinds, 1):
            field = described.field.add(name=f"f{number}", number=number)
            field.label = field.LABEL_REPEATED if "*" in kind else field.LABEL_OPTIONAL
            if kind.islower():
                field.type = getattr(field, f"TYPE_{kind.strip('*').upper()}")
            else:
                field.type, field.type_name = field.TYPE_MESSAGE, kind.strip("*")
            if name == "Feature":
                field.oneof_index = 0
        if name == "Feature":
            described.oneof_decl.add(name="kind")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Record"))


Record = record_class()


def theirs(record):
    def values(feature):
        kind = feature.WhichOneof("kind")
        return list(getattr(feature, kind).f1) if kind else []

    parsed = Record.FromString(record)
    return {(entry.f1, False): values(entry.f2) for entry in parsed.f1.f1} | {
        (entry.f1, True): [value for step in entry.f2.f1 for value in values(step)]
        for entry in parsed.f2.f1
    }


def flat(value):
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return [item for part in value for item in flat(part)] if isinstance(value, list) else [value]


def check_frames(content, path):
    with contextlib.suppress(rl.FormatError):
        source = rl.TFRecords(path, raw=True)
        found = list(source)
        assert source._slow_to_read or framed(found) == content


def check_inferred(records, path):
    try:
        source = rl.TFRecords(path)
    except rl.FormatError:
        return
    with contextlib.suppress(ValueError):  # A record does not fit the features.
        for record, sample in zip(records, source, strict=False):
            with contextlib.suppress(message.DecodeError):
                found = {
                    (os.fsencode(key if f.name is None else f.name), f.sequence): flat(sample[key])
                    for key, f in source.features.items()
                }
                expected = theirs(record)
                for key in found.keys() | expected.keys():
                    assert repr(found.get(key)) == repr(expected.get(key, [])), (key, record)


def check_declared(records, path, choice, flags):
    shape, dtype = SHAPES[choice % 8], DTYPES[choice // 8 % 8]
    default = None if flags & 4 else b"x" if dtype in (bytes, str) else 1
    try:
        feature = rl.Feature(shape, dtype, default, raw=bool(flags & 1), sequence=bool(flags & 2))
    except ValueError:
        return
    parser = rl.TFRecords(path, {"abcd"[choice // 64]: feature}).open_parser()
    samples = columns = None
    with contextlib.suppress(ValueError):
        samples = [flat(*parser.parse(memoryview(record)).values()) for record in records]
    if dtype not in (bytes, str) and None not in shape:
        with contextlib.suppress(ValueError):
            column = np.empty((len(records), *shape), dtype)
            parser.parse_rows(records, [column])
            columns = [flat(row) for row in column]
        assert repr(columns) == repr(samples), (feature, records)


def check(data, path):
    if len(data) < 3:
        return
    records = data[3:].split(SEPARATOR, 3)
    content = data[3:] if data[0] & 1 else framed(records)
    path.write_bytes(content)
    if data[0] & 1:
        check_frames(content, path)
    elif data[2] & 8:
        check_inferred(records, path)
    else:
        check_declared(records, path, data[1], data[2])


if __name__ == "__main__":
    run(check)
