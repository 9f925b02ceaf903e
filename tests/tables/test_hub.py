"""Hugging Face data sets, compared with what `datasets` itself gives."""

import warnings

import numpy as np
import pytest
from PIL import Image
from support import encoded, jpeg, photo, pillow, same
from tabular import batches, column, how_it_is_read, pa, plain

import ringload as rl
from ringload import ops

pytestmark = pytest.mark.frameworks


@pytest.fixture(scope="module")
def datasets():
    return pytest.importorskip("datasets")


CELLS = [jpeg(photo(40, 32, seed)) for seed in range(20)]


@pytest.fixture
def pictures(datasets, tmp_path):
    kinds = {"image": datasets.Image(), "label": datasets.ClassLabel(names=[*"abcd"])}
    features = datasets.Features({**kinds, "row": datasets.Value("int32")})
    columns = {"image": CELLS, "label": [n % 4 for n in range(20)], "row": range(20)}
    datasets.Dataset.from_dict(columns, features).save_to_disk(tmp_path / "saved", num_shards=3)
    return datasets.load_from_disk(tmp_path / "saved")


@pytest.fixture
def numbers(datasets):
    columns = {
        "row": pa.array(range(12), pa.int16()),
        "x": pa.array(np.linspace(0, 1, 12), pa.float32()),
        "flag": [n % 3 == 0 for n in range(12)],
        "ids": pa.array([[n, n + 1] for n in range(12)], pa.list_(pa.int32())),
        "word": [f"word {n}" for n in range(12)],
    }
    return datasets.Dataset(pa.table(columns)).shuffle(seed=1)


def test_its_parquet_is_read_directly_and_has_classes(pictures, tmp_path):
    pictures.to_parquet(tmp_path / "train-0.parquet")
    source = rl.Parquet(f"{tmp_path}/train-*.parquet")
    assert source.classes == [*"abcd"] and "directly" in how_it_is_read(source)
    [batch] = batches(source, [ops.Decode()], batch_size=20, shuffle=True)
    assert same(batch["image"], np.stack([pillow(CELLS[row]) for row in batch["row"]]))
    assert (batch["label"] == batch["row"] % 4).all()


def test_files_with_other_class_names_are_refused(datasets, pictures, tmp_path):
    pictures.to_parquet(tmp_path / "0.parquet")
    others = pictures.cast_column("label", datasets.ClassLabel(names=[*"dcba"]))
    others.to_parquet(tmp_path / "1.parquet")
    with pytest.raises(rl.FormatError, match=r"'label' has other class names in .*1.parquet"):
        rl.Parquet(f"{tmp_path}/*.parquet")


def test_the_folder_of_save_to_disk_is_a_source(pictures, tmp_path):
    pictures.map(lambda row: row).shuffle(seed=0)  # These leave their caches in it.
    assert len([*tmp_path.glob("saved/cache-*.arrow")]) == 2
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        source = rl.Arrow(tmp_path / "saved")
    assert source.classes == [*"abcd"] and column(source, "image") == CELLS


def test_a_folder_that_is_saved_again_has_only_its_new_shards(numbers, tmp_path):
    numbers.save_to_disk(tmp_path, num_shards=3)
    numbers.with_format("torch").save_to_disk(tmp_path, num_shards=2)
    with pytest.warns(UserWarning, match=r"has a format.*load_from_disk"):
        assert column(rl.Arrow(tmp_path), "row") == [*numbers["row"]]


VIEWS = {
    "select": lambda data: data.select([7, 3, 3, 19]),
    "a range": lambda data: data.select(range(5, 16)),
    "shuffle": lambda data: data.shuffle(seed=0),
    "filter": lambda data: data.filter(lambda label: label == 1, input_columns="label"),
    "split": lambda data: data.train_test_split(0.3, seed=0)["test"],
    "all in turn": lambda data: data.shuffle(seed=0).select(range(2, 12)).sort("label"),
    "shard": lambda data: data.shard(3, 1, contiguous=False),
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_has_its_own_rows_without_a_copy(pictures, name):
    view = VIEWS[name](pictures)
    rows, before = [*view["row"]], pa.total_allocated_bytes()
    source = rl.Arrow(view)
    assert pa.total_allocated_bytes() - before < 1000 and source.classes == [*"abcd"]
    assert column(source, "row") == rows and column(source, "image") == [CELLS[n] for n in rows]
    [batch] = batches(view, [ops.Decode()], batch_size=20, num_workers=2)
    assert same(batch["image"], np.stack([np.asarray(row["image"]) for row in view]))
    assert column(view.remove_columns("image"), "row") == rows


def test_ops_that_expect_pillow_images_still_get_them(pictures):
    def size(row):
        return {"is_pillow": isinstance(row["image"], Image.Image)}

    assert column(pictures, "is_pillow", [size]) == [True] * 20
    assert "decodes the column 'image'" in " ".join(how_it_is_read(pictures, ops=[size]).split())


class Opaque:
    """The same rows, of which the loader knows nothing else."""

    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        return self.dataset[index]


@pytest.mark.parametrize("form", [None, "numpy", "torch"])
@pytest.mark.parametrize("columns", [None, ["x", "ids", "flag"]])
def test_a_format_gives_the_values_of_the_data_set_itself(numbers, form, columns):
    dataset = numbers.with_format(form, columns)
    for steps in ([], [lambda row: {**row, "types": ascii([*map(type, row.values())])}]):
        assert same(
            batches(dataset, steps, batch_size=5), batches(Opaque(dataset), steps, batch_size=5)
        )
    assert ("in place" in how_it_is_read(dataset)) == bool(columns or form != "numpy")


@pytest.mark.parametrize("wrap", [lambda dataset: dataset, rl.Arrow])
def test_a_transform_is_honoured_even_if_it_is_set_later(numbers, wrap):
    def doubled(rows):
        return {"twice": [2 * row for row in rows["row"]]}

    expected, source = [2 * row for row in numbers["row"]], wrap(numbers)
    assert column(wrap(numbers.with_transform(doubled)), "twice", num_workers=2) == expected
    numbers.set_transform(doubled)
    assert column(source, "twice") == expected and "transform" in how_it_is_read(source)


def test_decode_does_not_drop_a_transform(pictures):
    flipped = pictures.with_transform(lambda rows: {"image": [CELLS[0]] * len(rows["image"])})
    [batch] = batches(flipped, [ops.Decode()], batch_size=20)
    assert same(batch["image"], np.stack([pillow(CELLS[0])] * 20))
    with pytest.raises(ValueError, match=r"with_format\(None\)"):
        rl.Arrow(flipped, fill=0)


def test_its_array_types_and_audio(datasets, tmp_path):
    cubes = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    dataset = datasets.Dataset.from_dict(
        {"x": cubes}, datasets.Features({"x": datasets.Array2D((2, 3), "float32")})
    )
    dataset.to_parquet(tmp_path / "a.parquet")
    for source in (rl.Arrow(dataset), rl.Parquet(tmp_path / "a.parquet")):
        assert same(batches(source, batch_size=2), [{"x": cubes}])
    sounds = datasets.Dataset.from_dict({"audio": [{"bytes": b"RIFF", "path": "a.wav"}]})
    assert plain(rl.Arrow(sounds.cast_column("audio", datasets.Audio()))[0]) == {"audio": b"RIFF"}


def test_what_is_no_single_data_set_gets_a_remedy(numbers):
    with pytest.raises(TypeError, match="one of its splits"):
        rl.Arrow(numbers.train_test_split(0.5))
    with pytest.raises(TypeError, match="to the Loader as it is"):
        rl.Arrow(numbers.to_iterable_dataset())


def alike(ours, theirs):
    import torch

    if isinstance(theirs, torch.Tensor):
        return isinstance(ours, torch.Tensor) and ours.dtype == theirs.dtype and ours.equal(theirs)
    if isinstance(theirs, dict):
        return [*ours] == [*theirs] and all(alike(ours[key], theirs[key]) for key in theirs)
    if isinstance(theirs, list | tuple):
        return len(ours) == len(theirs) and all(map(alike, ours, theirs))
    return ours == theirs


def both_loaders(dataset, **options):
    from torch.utils.data import DataLoader

    from ringload.torch import DataLoader as Ours

    ours = Ours(dataset, batch_size=5, native=True, **options)
    return [*ours], [*DataLoader(dataset, batch_size=5, **options)], ours.stats()


@pytest.mark.filterwarnings("error:native")
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("form", [None, "torch"])
def test_native_gives_pytorchs_batches_of_a_table(numbers, form, workers):
    for dataset in (numbers, numbers.remove_columns("ids")):
        ours, theirs, stats = both_loaders(dataset.with_format(form), num_workers=workers)
        assert alike(ours, theirs) and "in place" in str(stats)
    assert alike(*both_loaders(numbers.with_format(form), collate_fn=list, num_workers=workers)[:2])


@pytest.mark.filterwarnings("error:native")
@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "P", "1", "I;16", "turned"])
def test_native_gives_pytorchs_batches_of_images(datasets, mode):
    image, exif = Image.fromarray(photo(40, 32)), Image.Exif()
    exif[0x0112] = 6
    cell = jpeg(image, exif=exif) if mode == "turned" else None
    cell = cell or encoded(image.convert("L" if mode == "I;16" else "RGB").convert(mode), "PNG")
    features = datasets.Features({"image": datasets.Image()})
    dataset = datasets.Dataset.from_dict({"image": [cell] * 3}, features).with_format("torch")
    ours, theirs, stats = both_loaders(dataset, num_workers=1)
    if mode == "1":
        theirs[0]["image"] = theirs[0]["image"].byte()
    assert alike(ours, theirs) and "Decode" in str(stats)


def test_native_has_pytorchs_type_for_a_null(datasets):
    dataset = datasets.Dataset.from_dict({"n": [1, None]}).with_format("torch")
    [ours], [theirs], _ = both_loaders(dataset)
    assert ours["n"].dtype == theirs["n"].dtype and ours["n"].isnan().tolist() == [False, True]


def test_native_says_why_it_cannot(pictures):
    def pixels(rows):
        return {"image": [np.array(image) for image in rows["image"]]}

    with pytest.warns(UserWarning, match=r"because it has a transform.*ops\.Decode"):
        assert alike(*both_loaders(pictures.with_transform(pixels))[:2])
