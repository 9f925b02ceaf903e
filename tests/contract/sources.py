"""The sources that the contract suite runs on, one row each.

To add a source, add a `Row` to `ROWS`, with a function that writes it, as `json_lines` does.

The writer puts one sample for each of `numbers`, in that order, into the empty `folder`, and
returns the source. A sample is a dict whose fields can be batched without padding. A sample of a
stream also takes `padding` more bytes, so that a test can make the data larger than the memory it
may use. An indexed source may ignore `padding`.

The source and the row's `number` must pickle, because spawned workers get them. A writer that needs
an optional package gets it from `pytest.importorskip`.
"""

import enum
import gzip
import itertools
import json
import re
import zipfile
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
from records import example, framed, llmc, megatron, tar, zstd

import ringload as rl
from ringload import ops
from ringload.extend import Parser, ShardedSource


class Kind(enum.Enum):
    """What decides the order. The documented exceptions to a promise go by this."""

    INDEXED = enum.auto()
    SHARDS = enum.auto()
    ITERABLE = enum.auto()
    MIXED = enum.auto()
    """Indexed, but its `indices` number the parts one after another."""
    COMBINED = enum.auto()
    """A stream that cannot be counted, whose ranks each have a state of their own."""
    SAMPLER = enum.auto()
    BATCH_SAMPLER = enum.auto()


STREAMS = (Kind.SHARDS, Kind.ITERABLE, Kind.COMBINED)


class Row(NamedTuple):
    name: str
    """For a built-in source, the first word is its class."""
    write: Callable[[Path, range, int], Any]
    """`write(folder, numbers, padding)` returns the source."""
    kind: Kind = Kind.INDEXED
    number: Callable[[Any], Any] = itemgetter("label")
    """Reads the number back from a sample."""
    damage: Callable[[Path, int], str] | None = None
    """`damage(folder, number)` spoils that sample's file once the source is open. It returns a
    pattern that the error must match. None is for a source that reads no file."""

    def __str__(self):
        return self.name.replace(" ", "-")


def shards(folder, numbers, suffix):
    """The path and the numbers of each shard. They are uneven, and one of them is empty."""
    shares = [300, 1, 0, 77, 512, 40, 40, 230]
    ends = [len(numbers) * end // sum(shares) for end in itertools.accumulate(shares, initial=0)]
    for shard, (start, stop) in enumerate(itertools.pairwise(ends)):
        if start < stop or not shares[shard]:
            yield folder / f"part-{shard}{suffix}", numbers[start:stop]


def overwrite(folder, marker):
    """Changes the first byte of `marker` in its shard. Returns the shard, and what comes before."""
    for path in folder.iterdir():
        unpack, pack = (gzip.decompress, gzip.compress) if path.suffix == ".gz" else (bytes, bytes)
        before, found, after = unpack(path.read_bytes()).partition(marker)
        if found:
            path.write_bytes(pack(before + b"?" + marker[1:] + after))
            return re.escape(str(path)), before
    raise LookupError(marker)


def files(folder, numbers, ending="jpg"):
    """No op decodes them, so they hold their number in place of an image."""
    paths = [folder / f"{number:05}.{ending}" for number in numbers]
    for path, number in zip(paths, numbers, strict=True):
        path.write_text(str(number))
    return paths


def remove_file(folder, number):
    (path,) = folder.rglob(f"{number:05}.*")
    path.unlink()
    return rf"(?s)Sample {number}\b.*failed in read.*{re.escape(str(path))}"


def image_folder(folder, numbers, padding):
    (folder / "class").mkdir()
    files(folder / "class", numbers)
    return rl.ImageFolder(folder)


def media_folder(cls, ending, folder, numbers, padding):
    (folder / "class").mkdir()
    files(folder / "class", numbers, ending)
    return cls(folder)


def number_of_path(field, sample):
    return Path(sample[field]).stem


def zipped_folder(folder, numbers, padding):
    with zipfile.ZipFile(folder / "data.zip", "w") as archive:
        for number in numbers:
            archive.writestr(f"class/{number:05}.jpg", str(number))
    return rl.ImageFolder(folder / "data.zip")


def list_file(folder, numbers, padding):
    lines = [f"{path.name} {int(path.stem)}\n" for path in files(folder, numbers)]
    (folder / "list.txt").write_text("".join(lines))
    return rl.ListFile(folder / "list.txt")


def coco(folder, numbers, padding):
    paths = files(folder, numbers)
    images = [{"id": int(path.stem), "file_name": path.name} for path in paths]
    (folder / "instances.json").write_text(json.dumps({"images": images}))
    return rl.Coco(folder, folder / "instances.json")


def yolo(folder, numbers, padding):
    files(folder, numbers)[0].with_suffix(".txt").touch()
    return rl.Yolo(folder)


def arrays(folder, numbers, padding):
    filler = np.zeros((len(numbers), padding + 1), np.uint8)
    return rl.Arrays({"label": np.array(numbers), "filler": filler})


def tfrecords(folder, numbers, padding, suffix="", pack=bytes):
    for path, part in shards(folder, numbers, suffix):
        records = [example(filler=bytes(padding), label=n, name=b"sample %d;" % n) for n in part]
        path.write_bytes(pack(framed(records)))
    return rl.TFRecords(folder)


def gzip_tfrecords(folder, numbers, padding):
    return tfrecords(folder, numbers, padding, ".gz", partial(gzip.compress, compresslevel=1))


def damage_record(folder, number):
    shard, before = overwrite(folder, b"sample %d;" % number)
    return rf"record {before.count(b'sample ')} of {shard}: .*checksum"


def tar_shards(folder, numbers, padding):
    for path, part in shards(folder, numbers, ".tar"):
        samples = [[(f"s{n}.cls", b"%d" % n), (f"s{n}.bin", bytes(padding))] for n in part]
        path.write_bytes(tar(itertools.chain(*samples)))
    return rl.TarShards(folder, {"label": "cls", "filler": "bin"})


def damage_member(folder, number):
    shard, before = overwrite(folder, b"s%d.bin" % number)
    return rf"record {before.count(b'.bin')} of {shard}: .*header is invalid"


def json_lines(folder, numbers, padding, suffix=".jsonl", pack=bytes):
    for path, part in shards(folder, numbers, suffix):
        lines = (json.dumps({"label": n, "filler": " " * padding}) + "\n" for n in part)
        path.write_bytes(pack("".join(lines).encode()))
    return rl.JsonLines(folder)


def zstd_json_lines(folder, numbers, padding):
    return json_lines(folder, numbers, padding, ".jsonl.zst", zstd)


def text_lines(folder, numbers, padding):
    for path, part in shards(folder, numbers, ".txt"):
        path.write_text("".join(f"{n}{' ' * padding}\r\n\r\n" for n in part))
    return rl.TextLines(folder)


def table_parts(folder, numbers, padding, suffix):
    pa = pytest.importorskip("pyarrow")
    schema = pa.schema({"label": pa.int64(), "name": pa.string(), "filler": pa.binary()})
    for path, part in shards(folder, numbers, suffix):
        names = [f"sample {n};" for n in part]
        yield path, pa.table([list(part), names, [bytes(padding)] * len(part)], schema)


def parquet(folder, numbers, padding):
    options = {"compression": "none", "write_statistics": ["label"], "write_page_checksum": True}
    for path, table in table_parts(folder, numbers, padding, ".parquet"):
        pytest.importorskip("pyarrow.parquet").write_table(table, path, 16, **options)
    return rl.Parquet(folder)


def damage_page(folder, number):
    return rf"row group 0 of {overwrite(folder, b'sample %d;' % number)[0]}: .*checksum"


def direct_parquet(folder, numbers, padding):
    """Every other cell has only the path of its file."""
    pa, pq = map(pytest.importorskip, ["pyarrow", "pyarrow.parquet"])
    (folder / "files").mkdir()
    files(folder / "files", [number for number in numbers if number % 2])
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    for path, part in shards(folder, numbers, ".parquet"):
        cells = [(None, f"files/{n:05}.jpg") if n % 2 else (b"%d" % n, None) for n in part]
        table = pa.table({"image": pa.array(cells, kind), "label": pa.array(part, pa.int64())})
        pq.write_table(table, path, 16, compression="none", use_dictionary=False)
    return rl.Parquet(folder)


def arrow_files(folder, numbers, padding):
    for path, table in table_parts(folder, numbers, padding, ".arrow"):
        with pytest.importorskip("pyarrow").ipc.new_file(path, table.schema) as file:
            file.write_table(table, 7)
    return rl.Arrow(folder)


def token_windows(folder, numbers, padding):
    for path, part in shards(folder, numbers, ".bin"):
        path.write_bytes(llmc(np.repeat(part, 3)))
    return rl.TokenFile(folder, 3)


def token_documents(folder, numbers, padding):
    for path, part in shards(folder, numbers, ""):
        megatron(path, [[[number] * (1 + number % 3)] for number in part])
    return rl.TokenFile(folder)


def first_token(sample):
    return sample["input_ids"][0]


def halves(folder, numbers, padding, writers):
    """Every other number goes to the same part, and the weights are the parts' sizes."""
    parts = [(write, numbers[n::2], folder / f"{n}") for n, write in enumerate(writers)]
    sources = [write(path.mkdir() or path, part, padding) for write, part, path in parts if part]
    return rl.Mix(sources, [len(part) for _, part, _ in parts if part])


def is_wanted(sample):
    return sample["label"] >= 0


def filtered(folder, numbers, padding, write):
    """Every sample has one behind it that the filter drops."""
    interleaved = [label for number in numbers for label in (number, -1)]
    return rl.Pipeline(write(folder, interleaved, padding), ops.Filter(is_wanted))


def rows_of(sample):
    return [{"label": label, "filler": sample["filler"]} for label in sample["labels"]]


def flat_mapped(folder, numbers, padding):
    lines = (
        json.dumps({"labels": list(numbers[n : n + 2]), "filler": " " * padding}) + "\n"
        for n in range(0, len(numbers), 2)
    )
    (folder / "pairs.jsonl").write_text("".join(lines))
    return rl.Pipeline(rl.JsonLines(folder), ops.FlatMap(rows_of))


def hdf5(folder, numbers, padding):
    """The example of an indexed source from outside the package."""
    with pytest.importorskip("h5py").File(folder / "data.h5", "w") as file:
        file["label"] = np.array(numbers)
    from hdf5_source import Hdf5

    return Hdf5(folder / "data.h5", ["label"])


class Lines(ShardedSource):
    """A sharded source from outside the package, with no more than it must define."""

    def __init__(self, folder, numbers, padding):
        self.paths = []
        for path, part in shards(folder, numbers, ".txt"):
            path.write_bytes(b"".join(b"%d; %s\n" % (n, bytes(padding)) for n in part))
            self.paths.append(path)

    def count_shards(self):
        return len(self.paths)

    def read_shard(self, shard, block):
        with self.paths[shard].open("rb") as file:
            for line in file:
                block.add(line)
                if block.is_full:
                    yield

    def open_parser(self):
        return Parser(lambda line: {"label": int(bytes(line).partition(b";")[0])})

    def data_fingerprint(self):
        return str([path.stat().st_size for path in self.paths])


class Dataset:
    """A user's own. It keeps each sample in a file."""

    def __init__(self, folder, numbers, padding):
        self.paths, self.padding = files(folder, numbers), padding

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return {"label": int(self.paths[index].read_text()), "filler": bytes(self.padding)}


def larger_dataset(folder, numbers, padding):
    """The sampler never names the last 75 samples, so they must never come."""
    return Dataset(folder, range(numbers.start, numbers.stop + 75), padding)


class SizedIterable:
    def __init__(self, *arguments):
        self.dataset = Dataset(*arguments)

    def __len__(self):
        return len(self.dataset)

    def __iter__(self):
        return generate(self.dataset)


def generate(dataset):
    for index in range(len(dataset)):
        yield dataset[index]


def generator_function(*arguments):
    return partial(generate, Dataset(*arguments))


def own_share(dataset):
    from torch.utils.data import get_worker_info

    info = get_worker_info()
    return map(dataset.__getitem__, range(info.id, len(dataset), info.num_workers))


def sharded_iterable(*arguments):
    pytest.importorskip("torch")
    return rl.ShardedIterable(partial(own_share, Dataset(*arguments)), 3)


ROWS = [
    Row("ImageFolder", image_folder, number=itemgetter("image"), damage=remove_file),
    Row("ImageFolder zip", zipped_folder, number=itemgetter("image")),
    Row("ListFile", list_file, number=itemgetter("image"), damage=remove_file),
    Row(
        "VideoFolder",
        partial(media_folder, rl.VideoFolder, "mp4"),
        number=partial(number_of_path, "video"),
        damage=remove_file,
    ),
    Row(
        "AudioFolder",
        partial(media_folder, rl.AudioFolder, "wav"),
        number=partial(number_of_path, "audio"),
        damage=remove_file,
    ),
    Row("Coco", coco, number=itemgetter("image"), damage=remove_file),
    Row("Yolo", yolo, number=itemgetter("image"), damage=remove_file),
    Row("Arrays", arrays),
    Row("TFRecords", tfrecords, Kind.SHARDS, damage=damage_record),
    Row("TFRecords gzip", gzip_tfrecords, Kind.SHARDS, damage=damage_record),
    Row("TarShards", tar_shards, Kind.SHARDS, damage=damage_member),
    Row("JsonLines", json_lines, Kind.SHARDS),
    Row("TextLines", text_lines, Kind.SHARDS, number=itemgetter("text")),
    Row("Parquet", parquet, Kind.SHARDS, damage=damage_page),
    Row("Parquet direct", direct_parquet, number=itemgetter("image"), damage=remove_file),
    Row("Arrow", arrow_files),
    Row("TokenFile", token_windows, number=first_token),
    Row("TokenFile documents", token_documents, number=first_token),
    Row("Pipeline filtered rows", partial(filtered, write=arrays), Kind.COMBINED),
    Row("Pipeline filtered lines", partial(filtered, write=json_lines), Kind.COMBINED),
    Row("Pipeline flat-mapped", flat_mapped, Kind.COMBINED),
    Row("Mix", partial(halves, writers=[arrays, arrays]), Kind.MIXED),
    Row("Mix of streams", partial(halves, writers=[json_lines, zstd_json_lines]), Kind.COMBINED),
    Row("ShardedIterable", sharded_iterable, Kind.COMBINED),
    Row("own IndexedSource", hdf5),
    Row("own ShardedSource", Lines, Kind.SHARDS),
    Row("dataset", Dataset, damage=remove_file),
    Row("iterable", SizedIterable, Kind.ITERABLE, damage=remove_file),
    Row("generator function", generator_function, Kind.ITERABLE, damage=remove_file),
    Row("sampler", larger_dataset, Kind.SAMPLER, damage=remove_file),
    Row("batch_sampler", larger_dataset, Kind.BATCH_SAMPLER, damage=remove_file),
]


def rows(*kinds):
    return [row for row in ROWS if row.kind in kinds]
