"""TFRecord files against TensorFlow's parser, and damaged ones."""

import gzip
import pickle
import random
import struct
import zlib

import numpy as np
import pytest
from records import checksum, example, feature, field, framed, numbered_shards
from support import jpeg, labels, output_of, photo, pillow

import ringload as rl
from ringload import Feature, ops

# TensorFlow runs in a process of its own, since its threads would outlast the test.
REFERENCE = """
    import pickle, sys, tensorflow as tf
    def plain(feature):
        kind = feature.WhichOneof("kind")
        return list(getattr(feature, kind).value) if kind else []
    def read(path):
        for raw in tf.data.TFRecordDataset(path, "GZIP" if path.endswith(".gz") else ""):
            message = tf.train.SequenceExample.FromString(raw.numpy())
            lists = message.feature_lists.feature_list
            yield {name: plain(f) for name, f in message.context.feature.items()} | {
                name: sum(map(plain, steps.feature), []) for name, steps in lists.items()
            }
    spec = {
        "ints": tf.io.FixedLenFeature([40], tf.int64),
        "floats": tf.io.FixedLenFeature([3, 2], tf.float32, default_value=[[7.0] * 2] * 3),
        "text": tf.io.FixedLenFeature([], tf.string, default_value="none"),
        "some": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
    }
    parsed = tf.io.parse_example([r.numpy() for r in tf.data.TFRecordDataset(sys.argv[2])], spec)
    result = {k: v.numpy() for k, v in parsed.items()}, {p: list(read(p)) for p in sys.argv[3:]}
    pickle.dump(result, open(sys.argv[1], "wb"))
"""


def random_example(rng):
    ints = [rng.choice([1, -1]) * rng.getrandbits(rng.choice([3, 3, 3, 9, 62])) for _ in range(40)]
    entries = [("ints", np.abs(ints) if rng.random() < 0.5 else ints), ("unwanted", [0.5])]
    entries += rng.choice([[], [("floats", None)], [("floats", [rng.random() for _ in range(6)])]])
    entries += rng.choice([[], [("text", rng.randbytes(rng.randrange(900)))]])
    entries += rng.choice([[], [("some", np.arange(rng.randrange(4)))]])
    rng.shuffle(entries)
    overridden = example(ints=[0] * 40) if rng.random() < 0.3 else b""
    return overridden + example(*entries, packed=rng.random() < 0.5)


@pytest.fixture(scope="module")
def reference(tmp_path_factory, request):
    folder, rng = tmp_path_factory.mktemp("reference"), random.Random(0)
    (folder / "made").write_bytes(framed(random_example(rng) for _ in range(300)))
    try:
        public = list((request.getfixturevalue("data") / "tfrecord").iterdir())
    except pytest.skip.Exception:
        public = []
    public = [path for path in public if "fastq" not in path.name]
    output_of(folder, REFERENCE, folder / "result", folder / "made", *public)
    return folder / "made", *pickle.loads((folder / "result").read_bytes())


@pytest.mark.frameworks
@pytest.mark.parametrize("names", [["ints", "floats"], ["ints", "floats", "text", "some"]])
def test_generated_records_parse_as_in_tensorflow(reference, names):
    path, expected, _ = reference
    features = {
        "ints": Feature(40, "int64"),
        "floats": Feature((3, 2), default=7),
        "text": Feature((), bytes, default=b"none"),
        "some": Feature(None, "int64"),
    }
    source = rl.TFRecords(path, {name: features[name] for name in names})
    (batch,) = rl.Loader(source, batch_size=300, pad_value=0 if "some" in names else None)
    for name in names:
        assert np.array_equal(np.array(batch[name], expected[name].dtype), expected[name])


def flat(value):
    if isinstance(value, list | np.ndarray) and getattr(value, "ndim", 1):
        return [item for part in value for item in flat(part)]
    return [value.item() if hasattr(value, "item") else value]


@pytest.mark.frameworks
def test_public_files_parse_as_in_tensorflow(data, reference):
    assert len(reference[2]) == 8
    for path, expected in reference[2].items():
        (batch,) = rl.Loader(rl.TFRecords(path), batch_size=1000)
        assert set(batch) == set().union(*expected)
        for name, column in batch.items():
            assert [flat(row) for row in column] == [row.get(name, []) for row in expected]


def test_another_protobuf_is_named_and_can_be_read_raw(data):
    path = data / "tfrecord/nucleus_fastq.tfrecord.gz"
    with pytest.raises(rl.FormatError, match=r"record 0 \(.*fastq.*not an Example.*raw=True"):
        rl.TFRecords(path)
    (batch,) = rl.Loader(rl.TFRecords(path, raw=True), batch_size=99)
    assert framed(batch) == gzip.decompress(path.read_bytes())


def members(content):
    return b"".join(gzip.compress(content[at : at + 999]) for at in range(0, len(content), 999))


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress, members])
def test_compression_is_detected_and_stray_files_are_skipped(tmp_path, pack):
    numbered_shards(tmp_path, [40, 0, 60], 30, pack)
    for name in ("_SUCCESS", ".part-000.crc", "~lock"):
        (tmp_path / name).write_text("stray")
    for paths in (tmp_path, f"{tmp_path}/*", f"{tmp_path}/part-{{000..002}}"):
        assert labels(rl.Loader(rl.TFRecords(paths), batch_size=16)) == list(range(100))


def test_a_length_that_looks_like_gzip_is_not_taken_for_it(tmp_path):
    (tmp_path / "x").write_bytes(framed([bytes(0x088B1F)]))
    assert [len(record) for record in rl.TFRecords(tmp_path, raw=True)] == [0x088B1F]


def test_shapes_types_raw_tensors_and_images(tmp_path):
    content, tensor = jpeg(photo(20, 10)), np.arange(6, dtype=np.int16)
    record = example(
        ("a/b", content), small=[1, 255], t=tensor.tobytes(), f=[0.5, 2], s="é".encode()
    )
    (tmp_path / "x").write_bytes(framed([record] * 3))
    features = {
        "image": Feature((), bytes, name="a/b"),
        "small": Feature((2, 1), "uint8"),
        "t": Feature((2, 3), "int16", raw=True),
        "f": Feature(2, "float16"),
        "s": Feature((), str),
    }
    (batch,) = rl.Loader(rl.TFRecords(tmp_path, features), [ops.Decode()], batch_size=3)
    assert np.array_equal(batch["image"][2], pillow(content)) and batch["s"] == ["é"] * 3
    assert (batch["small"].dtype, batch["small"][2].tolist()) == (np.uint8, [[1], [255]])
    assert np.array_equal(batch["t"][1], tensor.reshape(2, 3)) and batch["f"].dtype == np.float16


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (example(y=1), "'x' is missing"),
        (example(x=np.zeros(0, int)), "'x' has 0 values"),
        (example(x=[1, 2, 3]), r"'x' has 3 values, which does not fit the shape \(2,\)"),
        (example(x=[0.5, 1]), "'x' holds float32 values, not int64"),
        (example(x=[1, 300]), "'x' holds 300, which does not fit int8"),
        (field(1, b"\x0a\x7f"), "not an Example"),
        (field(1, field(1, field(1, b"x") + field(2, feature([1, 2])) * 2)), "not an Example"),
    ],
)
def test_a_bad_record_is_named_with_its_feature(tmp_path, record, reason):
    good = [example(x=[1, 2])] * 70
    (tmp_path / "x").write_bytes(framed([*good, record, *good]))
    seen = []
    with pytest.raises(rl.SampleError, match=f"Record 70 .*/x\\) failed in parse.*{reason}"):
        seen.extend(rl.Loader(rl.TFRecords(tmp_path, {"x": Feature(2, "int8")}), batch_size=32))
    assert len(seen) == 2


@pytest.mark.parametrize("late", [{"x": [1, 2, 3]}, {"x": [1, 2], "y": b"new"}])
def test_a_wrong_inference_shows_the_features_to_pass(tmp_path, late):
    (tmp_path / "x").write_bytes(framed([example(x=[1, 2])] * 1500 + [example(**late)]))
    with pytest.raises(rl.SampleError, match="Record 1500") as caught:
        list(rl.Loader(rl.TFRecords(tmp_path), batch_size=500))
    suggestion = str(caught.value).partition("features=")[2].splitlines()[0]
    batches = list(rl.Loader(rl.TFRecords(tmp_path, eval(suggestion)), batch_size=500))
    assert set(batches[3]) == set(late) and batches[3]["x"][0].tolist() == late["x"]


@pytest.mark.parametrize("name", ["x", ""])
def test_a_feature_list_yields_its_name_to_features(tmp_path, name):
    steps = field(2, field(1, field(1, name.encode()) + field(2, field(1, feature(3)))))
    (tmp_path / "x").write_bytes(framed([example((name, 1), (f"{name}_sequence", 2)) + steps]))
    (sample,) = rl.TFRecords(tmp_path)
    assert sample == {name: 1, f"{name}_sequence": 2, f"{name}_sequence_sequence": [3]}


def test_steps_of_different_lengths_take_no_default():
    with pytest.raises(ValueError, match="default="):
        Feature((None, None), "int64", [1], sequence=True)


GOOD = [example(label=label, x=np.arange(50.0)) for label in range(10)]
WHOLE, SEVEN = framed(GOOD), len(framed(GOOD[:7]))


def unfinished_gzip(content):
    packer = zlib.compressobj(wbits=31)
    return packer.compress(content) + packer.flush(zlib.Z_SYNC_FLUSH)


def claiming(nbytes):
    return WHOLE[:SEVEN] + (length := struct.pack("<Q", nbytes)) + checksum(length)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (WHOLE[: SEVEN + 5], "ends inside it"),
        (WHOLE[: SEVEN + 50], "ends inside it"),
        (unfinished_gzip(WHOLE[:SEVEN]), "cut off"),
        (gzip.compress(WHOLE[:SEVEN])[:-3], "cut off"),
        (gzip.compress(WHOLE[:SEVEN]) + b"garbage!" * 9, "invalid"),
        (WHOLE[:SEVEN] + b"x" + WHOLE[SEVEN + 1 :], "checksum of its length"),
        (WHOLE[: SEVEN + 40] + b"x" + WHOLE[SEVEN + 41 :], "checksum of its content"),
        (claiming(2**60), "the limit is"),
        (claiming(2**29), "ends inside it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_never_a_short_epoch(tmp_path, content, reason, shuffle):
    (tmp_path / "x").write_bytes(content)
    with rl.Loader(rl.TFRecords(tmp_path), batch_size=3, shuffle=shuffle) as loader:
        for _ in range(2):
            seen = []
            with pytest.raises(rl.FormatError, match=f"record 7 of .*/x: .*{reason}"):
                seen.extend(loader)
            assert len(seen) == 2


@pytest.mark.parametrize("width", [3, 1001, 40_000])
def test_wide_and_narrow_rows_reach_their_columns(tmp_path, width):
    count = min(2000, 2_000_000 // width)
    values = np.random.default_rng(0).random((count, width), np.float32)
    values[::7] = 0.5
    rows = [example(n=[n], **({"x": row} if n % 7 else {})) for n, row in enumerate(values)]
    (tmp_path / "x").write_bytes(framed(rows))
    features = {"n": Feature((), "int64"), "x": Feature(width, default=0.5)}
    (batch,) = rl.Loader(rl.TFRecords(tmp_path, features), batch_size=count)
    assert batch["n"].tolist() == list(range(count)) and np.array_equal(batch["x"], values)
