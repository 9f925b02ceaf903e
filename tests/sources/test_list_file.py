import csv
import io
import pickle
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import labels

import ringload as rl
from ringload import ops


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "list.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return rl.ListFile(path, **{"root": "/r", **options})

    return read


@pytest.fixture
def listed(folder, tmp_path):
    path = tmp_path / "train.txt"
    path.write_text("".join(f"{file} {int(file.stem)}\n" for file in folder.glob("*/*.jpg")))
    return path


def names(source):
    return [path.removeprefix("/r/") for path in source.paths]


def values(source):
    return None if source.labels is None else source.labels.tolist()


@pytest.mark.parametrize(
    "content",
    [
        "a.jpg 3\nb.jpg 12",
        "  a.jpg   3 \r\n\r\nb.jpg\t12\r\n",
        "a.jpg 3\rb.jpg 12\r",
        "3 a.jpg\n12 b.jpg\n",
        "2\na.jpg 3\nb.jpg 12\n",
        "My training images\n\npath label\na.jpg 3\nb.jpg 12\n",
        "# it's 5\" wide\na.jpg, 3\n# c.jpg, 1\nb.jpg, 12\n",
        "Export,,\n,,\nfile,class,\na.jpg,3,\n,,\nb.jpg,12,\n",
        "sep=;\nBild;Klasse\na.jpg;3\nb.jpg;12\n",
        ",path,age\n0,a.jpg,3\n1,b.jpg,12\n",
        '"path" "age"\n"1" "a.jpg" 3\n"2" "b.jpg" 12\n',
        'path,note,label\na.jpg,"two\n# ""lines""",3\n"b.jpg" ,,"12"\n',
        *(
            "a.jpg\t3\r\nb.jpg\t12\r\n".encode(encoding)
            for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
        ),
        "画像,label\na.jpg,3\nb.jpg,12\n".encode("utf-16-le"),
        pytest.param(f'path,note,label\na.jpg,"{"x" * 200_000}",3\nb.jpg,,12\n', id="a long cell"),
    ],
)
def test_lists_read_as_people_save_them(read, content):
    source = read(content)
    assert (names(source), values(source), source.classes) == (["a.jpg", "b.jpg"], [3, 12], [])


@pytest.mark.parametrize(
    ("content", "paths", "expected"),
    [
        ("my  é/a 1.jpg -1\nb\\c.jpg 2\n", ["my  é/a 1.jpg", "b/c.jpg"], [-1, 2]),
        ("1 my a.jpg\n2 b.jpg\n", ["my a.jpg", "b.jpg"], [1, 2]),
        ("a, b.jpg 1\n/c.jpg 2\n", ["a, b.jpg", "/c.jpg"], [1, 2]),
        ("a.jpg 0.5\nb.jpg -2e1\n", ["a.jpg", "b.jpg"], [0.5, -20]),
        ("a.jpg 0 1\nb c.jpg 2 3\n", ["a.jpg", "b c.jpg"], [[0, 1], [2, 3]]),
        ("a.jpg,True\nb.jpg,False\n", ["a.jpg", "b.jpg"], [1, 0]),
        ("a.jpg\nmy b.jpg\n", ["a.jpg", "my b.jpg"], None),
        ("2\na.jpg\nb.jpg\n", ["a.jpg", "b.jpg"], None),
        ("filename\na.jpg\n", ["a.jpg"], None),
        ("a.jpg\nb.jpg\n;,\n", ["a.jpg", "b.jpg"], None),
    ],
)
def test_paths_and_labels_take_many_forms(read, content, paths, expected):
    source = read(content)
    assert (names(source), values(source)) == (paths, expected)


@pytest.mark.parametrize(
    ("content", "line", "options", "expected"),
    [
        ("foo,bar\na.jpg,cat\n", 1, {"header": True}, [0]),
        ("0,1\na.jpg,5\n", 1, {"header": True}, [5]),
        ("img0\na.jpg 1\n", 1, {"skip_lines": 1}, [1]),
        ("path,label\na.jpg,1,5\n", 1, {"skip_lines": 1}, [[1, 5]]),
        ("#1.jpg 1\nb.jpg 2\n", 1, {"comments": False}, [1, 2]),
        ("a.jpg 1\n#b.jpg 2\n", 2, {"comments": True}, [1]),
        ("dog a.jpg\ncat b.jpg\n", 1, {"image": 1}, [1, 0]),
        ("my a.jpg\nmy b.jpg\n", 1, {"image": 0}, None),
        ("7,a.jpg,1\n9,b.jpg,2\n", 1, {"label": 2}, [1, 2]),
        ("path,age,weight\na.jpg,30,70\n", 2, {"label": ["age", "weight"]}, [[30, 70]]),
        ("path,patient_id\na.jpg,30\n", 2, {"label": []}, None),
        ("a.jpg 1\nb.jpg x\n", 2, {"label_as": "class"}, [0, 1]),
        ("a.jpg tensor(2)\nb.jpg tensor(10)\n", 1, {"label_as": "class"}, [1, 0]),
        ("a.jpg np.int64(2)\nb.jpg np.int64(10)\n", 1, {"label_as": "class"}, [1, 0]),
        ("a.jpg cat\nb.jpg Cat\n", 2, {"label_as": "class"}, [1, 0]),
        ("a.jpg;1\nb.jpg;0,5\n", 2, {"label_as": "number"}, [1, 0.5]),
        ("a.jpg,dog\nb.jpg,hot dog\n", 2, {"label_as": "class"}, [0, 1]),
        ("a.jpg,x\nb.jpg,x|y z\n", 2, {"label_as": "tags"}, [[1, 0], [1, 1]]),
        ("a.jpg x\nc.jpg x\nb.jpg x y\n", 3, {"label_as": "tags"}, [[1, 0], [1, 0], [1, 1]]),
        ("a.jpg,[10]\nb.jpg,[2]\n", 1, {"label_as": "tags"}, [[0, 1], [1, 0]]),
        ("path,is_train\na.jpg,1\n", 2, {"label": []}, None),
        ("a.jpg:1\nb.jpg:2\n", 1, {"delimiter": ":"}, [1, 2]),
        ("a.jpg 1\nb.jpg 1\nTotal 2\n", 3, {"extension": ""}, [1, 1, 2]),
        ("a.jpg 1\né.jpg 2\n".encode("cp1252"), 2, {"encoding": "cp1252"}, [1, 2]),
    ],
)
def test_ambiguity_names_the_line_and_the_argument(read, content, line, options, expected):
    with pytest.raises(rl.FormatError, match=rf"line {line} of .*{next(iter(options))}="):
        read(content)
    assert values(read(content, **options)) == expected


@pytest.mark.parametrize(
    "row", ["x.jpg", "x.jpg,", ",1", "x.jpg,1,2", "x.jpg,nan", "x.jpg,1e99", '"x.jpg,1', "path,y"]
)
def test_a_damaged_row_far_down_is_named(read, row):
    good = "a.jpg,1\n" * 9000
    with pytest.raises(rl.FormatError, match="line 9004 of"):
        read(f"path,y\n\n# note\n{good}{row}\n{good}")


@pytest.mark.parametrize(
    "content",
    [b"", b"path,label\n", b"\x89PNG\r\n\x1a\n\0\0", bytes(99), b"a" * 3_000_000],
    ids=["empty", "header", "png", "zeros", "long"],
)
def test_what_is_no_list_is_refused(read, content):
    with pytest.raises(rl.FormatError, match="line"):
        read(content)


@pytest.mark.parametrize("space", ["\xa0", "\u3000", "\f"])
@pytest.mark.parametrize("row", ["a.jpg {}1", "a.jpg,{}1"])
def test_a_comment_does_not_change_how_rare_spaces_are_read(read, row, space):
    rows = f"{row.format('')}\n{row.format(space)}\n"
    assert values(read(rows)) == values(read(f"{rows}# note\n")) == [1, 1]


@pytest.mark.parametrize(
    ("row", "path"),
    [
        ("my  pictures/{}.jpg\t{}", "my  pictures/{}.jpg"),
        ("v1.2 {}.JPG {}", "v1.2 {}.JPG"),
        ("{1} my {0}.jpg", "my {}.jpg"),
        ('"my {}.jpg" {}', "my {}.jpg"),
        ('  "a,""b"" {}.jpg"  ,  " {} "', 'a,"b" {}.jpg'),
        ("é{}.jpg; {}\r\r\n# note\n;", "é{}.jpg"),
    ],
)
def test_long_lists_read_like_short_ones(read, row, path):
    rows = range(9000)
    source = read("".join(row.format(n, n * 7 % 1234) + "\n" for n in rows), label_as="number")
    assert names(source) == [path.format(n) for n in rows]
    assert values(source) == [n * 7 % 1234 for n in rows]


def test_a_path_with_a_space_is_not_taken_for_path_and_label(read):
    with pytest.raises(rl.FormatError, match=r"line 3 .*has 1 cells"):
        read("a.jpg cat\nb.jpg dog\nmy c.jpg\n", extension=".jpg")


def test_classes_are_shared(read):
    train = read("a.jpg dog\nb.jpg cat\nc.jpg eel\n")
    assert (train.classes, values(train)) == (["cat", "dog", "eel"], [1, 0, 2])
    assert values(read("d.jpg eel\n", classes=train.classes)) == [2]
    assert values(read("d.jpg 2\n", classes=train.classes)) == [2]
    for label in ("fox", "3"):
        with pytest.raises(rl.FormatError, match=r"line 1 .*classes="):
            read(f"d.jpg {label}\n", classes=train.classes)


@pytest.mark.parametrize("classes", [["001", "002", "003"], ["2", "3", "4"], ["a", "2", "b"]])
def test_numbers_that_name_classes_are_not_positions(read, classes):
    with pytest.raises(rl.FormatError, match=r"line 1 .*'1' is not in classes="):
        read("a.jpg 1\nb.jpg 2\n", classes=classes)


@pytest.mark.parametrize("unordered", [set, frozenset])
def test_classes_need_an_order(read, unordered):
    with pytest.raises(ValueError, match="in the order"):
        read("a.jpg cat\n", classes=unordered(["cat", "dog"]))


def test_a_shared_tag_keeps_its_space(read):
    train = read("path,tags\na.jpg,hot|hot dog\nb.jpg,dog\n")
    assert values(read("path,tags\nc.jpg,hot dog\n", classes=train.classes)) == [[0, 0, 1]]


@pytest.mark.parametrize("cell", ["['a b', 'c']", "['a b' 'c']", '[""a b"",""c""]', "[a b, c]"])
def test_tags_may_be_saved_as_python_lists(read, cell):
    source = read(f'path,tags\na.jpg,"{cell}"\nb.jpg,[]\n')
    assert (source.classes, values(source)) == (["a b", "c"], [[1, 1], [0, 0]])


def test_a_multi_hot_row_is_not_taken_for_tags(read):
    with pytest.raises(rl.FormatError, match=r"line 1 .*vector"):
        read("a.jpg 0 1 0\nb.jpg 1 1 0\n", label_as="tags")


def test_a_shuffled_index_is_not_part_of_the_label(read):
    content = "".join(f"{row * 7 % 13}\t{row % 2}\t{row}.jpg\n" for row in range(12))
    with pytest.raises(rl.FormatError, match="label=1"):
        read(content)
    assert values(read(content, label=1)) == [0, 1] * 6


def test_extension_comes_from_the_file_beside_the_list(read, tmp_path):
    (tmp_path / "007.png").write_bytes(b"x")
    assert read("id,label\n007,cat\n", root=None)[0] == {"image": b"x", "label": 0}


@pytest.mark.parametrize(
    ("name", "options", "shape", "first"),
    [
        ("caffe_oxford102_train.txt", {}, (30,), "data/jpg/image_08154.jpg"),
        ("celeba_list_attr.txt", {}, (28, 40), "000001.jpg"),
        ("chexnet_multilabel.txt", {}, (30, 14), "00028178_000.png"),
        ("cntk_map_tab_header_spaces.txt", {}, (29,), "AI Capstone/train/1000_c.png"),
        ("imagenette_noisy.csv", {"label": "noisy_labels_0"}, (29,), "n02979186_9036.JPEG"),
        ("kaggle_cifar10_noext.csv", {"extension": ".jpg"}, (29,), "/1.jpg"),
        ("kaggle_planet_multitag_noext.csv", {"extension": ".jpg"}, (29, -1), "train_0.jpg"),
        ("tfrecorder_path_in_col2.csv", {}, (6,), "cat-800x600-3.jpg"),
        ("tiny_imagenet_val_tab.txt", {"label": 1}, (30,), "val_0.JPEG"),
        ("windows_relative_label_first.txt", {}, (30,), "train/accordion/image_0001.jpg"),
    ],
)
def test_published_lists(data, name, options, shape, first):
    path = data / "lists" / name
    for option, value in options.items():
        with pytest.raises(rl.FormatError, match=rf"{option}=.?{re.escape(str(value))}"):
            rl.ListFile(path)
    source = rl.ListFile(path, **options)
    assert source.paths[0].endswith(first)
    assert source.labels.shape == tuple(len(source.classes) if n < 0 else n for n in shape)
    if "planet" in name:
        assert np.array(source.classes)[source.labels[0] == 1].tolist() == ["haze", "primary"]


def test_a_dataframe_splits_by_patient(tmp_path):
    pandas = pytest.importorskip("pandas")
    for name in ("b.png", "m.png"):
        (tmp_path / name).write_text(name)
    frame = pandas.DataFrame(
        {"patient": [1, 2], "mask": "m.png", "scan": ["a.png", "b.png"], "label": [None, 0.5]}
    )
    source = rl.ListFile(frame[frame.patient == 2], tmp_path)
    assert list(source) == [{"image": b"b.png", "mask": b"m.png", "label": 0.5}]
    chosen = rl.ListFile(frame, tmp_path, image={"x": "scan", "y": 1}, label=[])
    assert chosen[1] == {"x": b"b.png", "y": b"m.png"}
    with pytest.raises(rl.FormatError, match=r"row 0 .*empty"):
        rl.ListFile(frame)


@pytest.mark.parametrize(("name", "suffix"), [(None, ".jpg"), ("file", ".jpg"), ("id", "")])
def test_a_dataframes_index_may_name_the_images(tmp_path, name, suffix):
    pandas = pytest.importorskip("pandas")
    for stem in "12":
        (tmp_path / f"{stem}.jpg").write_text(stem)
    frame = pandas.DataFrame({"y": [2, 1]}, pandas.Index(["1" + suffix, "2" + suffix], name=name))
    for given in (frame, frame.reset_index(names="image").set_index("image", drop=False)):
        assert list(rl.ListFile(given, tmp_path)) == [
            {"image": b"1", "label": 2},
            {"image": b"2", "label": 1},
        ]


def test_cells_in_memory_may_be_sequences():
    paths = [Path("a.jpg"), Path("b.jpg")]
    assert values(rl.ListFile({"path": paths, "y": np.eye(2)})) == [[1, 0], [0, 1]]
    assert values(rl.ListFile({"path": paths, "y": [["a b", "c"], []]})) == [[1, 1], [0, 0]]
    with pytest.raises(rl.FormatError, match="'y' has 1 rows"):
        rl.ListFile({"path": paths, "y": [1]})


def test_numbered_tags_in_memory_may_have_one_length():
    source = rl.ListFile({"path": ["a.jpg", "b.jpg"], "y": [[1, 2], [0, 2]]}, label_as="tags")
    assert values(source) == [[0, 1, 1], [1, 0, 1]]


def test_a_list_of_tensors_holds_numbers():
    torch = pytest.importorskip("torch")
    for rows in ([10, 2], [[0, 1], [1, 0]]):
        source = rl.ListFile({"path": ["a.jpg", "b.jpg"], "y": list(torch.tensor(rows))})
        assert values(source) == rows


def test_every_row_comes_once_per_epoch(listed):
    source = pickle.loads(pickle.dumps(rl.ListFile(listed)))
    steps = [ops.Decode(), ops.CenterCrop(8)]
    with rl.Loader(source, steps, batch_size=5, shuffle=True, num_workers=2) as loader:
        assert sorted(labels(loader)) == list(range(24))


@pytest.mark.parametrize("row", ["gone.png,here.png", "here.png,gone.png"])
def test_a_missing_file_names_its_line(read, tmp_path, row):
    (tmp_path / "here.png").write_bytes(b"x")
    source = read(f"image,mask\nhere.png,here.png\n\n{row}\n", root=None)
    with pytest.raises(FileNotFoundError, match=r"line 4 of .*list\.txt.*gone\.png"):
        source[1]
    with (
        rl.Loader(source, num_workers=1) as loader,
        pytest.raises(rl.SampleError, match=r"line 4 of .*list\.txt.*gone\.png"),
    ):
        list(loader)


def random_list(rng):
    """A list's bytes, its paths and its labels."""
    delimiter, kind = rng.choice(" \t,;"), rng.choice(["int", "float", "class", "several"])
    count = rng.choice([1, 2, 5, 30, 30, 1500])
    stems = ["a", "dir/b", "é ü/c d", "x,y", "p;q", "it's"]
    paths = [f"{rng.choice(stems)}{n}.{rng.choice(['jpg', 'PNG'])}" for n in range(count)]
    draw = {
        "int": lambda: [rng.randint(-5, 2000)],
        "float": lambda: [rng.randint(-99, 99) / 4],
        "class": lambda: [rng.choice(["cat", "dog", "émeu"])],
        "several": lambda: [rng.randint(0, 1) for _ in range(3)],
    }[kind]
    cells = [draw() for _ in paths]
    rows = [[path, *row] for path, row in zip(paths, cells, strict=True)]
    if rng.random() < 0.5:
        rows.insert(0, ["path", *(["u", "v", "w"] if kind == "several" else ["label"])])
    if rng.random() < 0.3:
        rows = [[*row[1:], row[0]] for row in rows]
    text, end = io.StringIO(), rng.choice(["\n", "\r\n"])
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=end)
    text.write(rng.choice(["", "", f"{count}{end}", f"# made today{end}"]))
    for row in rows:
        writer.writerow(row)
        text.write(rng.choices(["", end, f"# note{end}"], [300, 1, 1])[0])
    expected = cells if kind == "several" else [row[0] for row in cells]
    return text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])), paths, expected


def test_random_tables_read_back(read):
    refused = 0
    for seed in range(400):
        content, paths, expected = random_list(random.Random(seed))
        try:
            source = read(content)
        except rl.FormatError as error:
            if "image=1" not in str(error):
                assert len(paths) <= 2, seed  # So few rows may leave the layout open.
                refused += 1
                continue
            source = read(content, image=1)
        found = [source.classes[n] for n in source.labels] if source.classes else values(source)
        assert (names(source), found) == (paths, expected), seed
    assert refused < 20


def test_damage_raises_only_format_error(read):
    pieces = [b"", *(bytes([byte]) for byte in b'"\n\r\t ,;|#\0\xff.-e1'), b".jpg", b"\xc2\xa0"]
    options = [{}, {}, {"header": True}, {"header": False}, {"label_as": "tags"}, {"label": 1}]
    options += [{"delimiter": " "}, {"extension": ".png"}, {"skip_lines": 1}, {"image": 0}]
    for seed in range(100):
        rng = random.Random(seed)
        whole = random_list(rng)[0]
        whole = whole.replace(b".jpg", b"").replace(b".PNG", b"") if seed % 4 == 0 else whole
        for _ in range(30):
            content = bytearray(whole[: rng.choice([10, 40, 200])])
            for _ in range(rng.randint(1, 5)):
                at = rng.randrange(len(content) + 1)
                content[at : at + rng.randint(0, 3)] = rng.choice(pieces)
            try:
                source = read(bytes(content), **rng.choice(options))
            except rl.FormatError:
                continue
            assert source.labels is None or len(source.labels) == len(source) > 0


def test_the_example_runs(listed):
    example = Path(__file__).parents[2] / "examples" / "list_file.py"
    assert "(24, 224, 224, 3)" in subprocess.check_output(
        [sys.executable, example, listed], text=True
    )
