"""The image ops against Pillow and torchvision, and the vector kernels against the portable."""

import dataclasses
import random

import ml_dtypes
import numpy as np
import pytest
import torch
from PIL import Image
from support import jpeg, photo, pillow, same, through
from torchvision import transforms

import ringload as rl
from ringload import ops
from ringload._native import image as native

FILTERS = {"nearest": Image.NEAREST, "bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC}
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def resized_by_pillow(pixels, width, height, name):
    """Pillow's resize, with the passes of the bicubic filter in Pillow 13's order."""
    image = Image.fromarray(pixels)
    if name == "bicubic":
        down_first = image.height - height > 2 * (image.width - width)
        first = (image.width, height) if down_first else (width, image.height)
        image = image.resize(first, FILTERS[name])
    return np.asarray(image.resize((width, height), FILTERS[name]))


def assert_close(ours, theirs):
    assert ours.shape == theirs.shape
    error = np.abs(ours.astype(int) - theirs)
    assert error.max() <= 2 and (error.mean() <= 0.3 or error.size < 3000)


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("channels", [(), (3,)])
def test_resize_is_pillows(name, channels):
    rng = np.random.default_rng(0)
    for _ in range(120):
        width, height, new_width, new_height = np.exp(rng.uniform(0, 6, 4)).astype(int).tolist()
        noise = rng.integers(256, size=(height, width, *channels), dtype=np.uint8)
        ours = through(noise, ops.Resize((new_height, new_width), name))
        theirs = resized_by_pillow(noise, new_width, new_height, name)
        assert_close(ours, theirs)
        assert name != "nearest" or np.array_equal(ours, theirs)


@pytest.mark.parametrize("name", ["bilinear", "bicubic"])
def test_wide_pixels_resize_as_in_pillow(name):
    values = np.random.default_rng(0).integers(20_000, 40_000, (50, 70, 2)).astype(np.float32)
    theirs = np.dstack([resized_by_pillow(values[..., c], 31, 66, name) for c in range(2)])
    assert np.allclose(through(values, ops.Resize((66, 31), name)), theirs, rtol=1e-5)
    words = through(values.astype(np.uint16), ops.Resize((66, 31), name))
    assert words.dtype == np.uint16 and np.abs(words - theirs).max() <= 0.55


def test_evaluation_pipeline_is_torchvisions_on_real_photos(data):
    theirs = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224)])
    source = rl.ImageFolder(data / "imagenet")
    with rl.Loader(source, [ops.Decode(), ops.Resize(256), ops.CenterCrop(224)]) as loader:
        for batch, path in zip(loader, source.paths, strict=True):
            assert_close(batch["image"][0], np.asarray(theirs(Image.open(path).convert("RGB"))))


@pytest.mark.parametrize("size", [(50, 37), (37, 50), (20, 21), (9, 100)])
def test_sizes_and_centres_are_torchvisions(size):
    pixels = photo(*size)
    for name, arguments in [
        ("CenterCrop", {"size": 16}),
        ("CenterCrop", {"size": (40, 23)}),
        ("Resize", {"size": 25}),
        ("Resize", {"size": [25], "max_size": 30}),
        ("Resize", {"size": (9, 14), "interpolation": transforms.InterpolationMode.NEAREST}),
    ]:
        theirs = getattr(transforms, name)(**arguments)(Image.fromarray(pixels))
        assert_close(through(pixels, getattr(ops, name)(**arguments)), np.asarray(theirs))


def coordinates(width, height):
    return np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.uint16)


def draws(sample, op, count):
    options = {"sampler": [0] * count, "batch_size": count, "num_workers": 0}
    return next(iter(rl.Loader([sample], [op], **options)))


def distance(a, b):
    """The Kolmogorov-Smirnov statistic."""
    points = np.concatenate([a, b])
    below = [np.searchsorted(np.sort(x), points, "right") / len(x) for x in (a, b)]
    return np.abs(below[0] - below[1]).max()


@pytest.mark.parametrize(("width", "height"), [(40, 30), (12, 48), (60, 2)])
def test_random_resized_crop_has_torchvisions_statistics(width, height):
    count, blank = 3000, Image.new("L", (width, height))
    crops = draws(coordinates(width, height), ops.RandomResizedCrop(60, interpolation=0), count)
    (left, top), (right, bottom) = crops[:, 0, 0].T, crops[:, -1, -1].T
    torch.manual_seed(0)
    params = transforms.RandomResizedCrop.get_params
    theirs = np.array([params(blank, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(count)]).T
    ours = np.array([top, left, bottom - top + 1, right - left + 1], int)
    for a, b in [*zip(ours, theirs, strict=True), (ours[2] / ours[3], theirs[2] / theirs[3])]:
        assert distance(a, b) < 0.055  # p = 0.0002


@pytest.mark.parametrize(
    "arguments",
    [
        {"size": 3},
        {"size": 4, "padding": 1, "fill": 7},
        {"size": (2, 5), "padding": (1, 0, 2, 1), "padding_mode": "reflect"},
        {"size": 3, "padding": (2, 1), "padding_mode": "symmetric"},
        {"size": 2, "padding": 3},
        {"size": 7, "pad_if_needed": True, "padding_mode": "edge"},
    ],
)
def test_random_crop_gives_exactly_torchvisions_crops(arguments):
    pixels = np.arange(10, 30, dtype=np.uint8).reshape(4, 5)
    theirs, image = transforms.RandomCrop(**arguments), Image.fromarray(pixels)
    torch.manual_seed(0)
    ours = {crop.tobytes() for crop in draws(pixels, ops.RandomCrop(**arguments), 1500)}
    assert ours == {theirs(image).tobytes() for _ in range(1500)}


def test_flips_follow_p_and_are_independent():
    steps = [ops.RandomHorizontalFlip(0.2), ops.RandomVerticalFlip()]
    options = {"sampler": [0] * 5000, "batch_size": 5000}
    flipped = next(iter(rl.Loader([coordinates(2, 2)], steps, **options)))[:, 0, 0]
    assert np.allclose([*flipped.mean(0), flipped.all(1).mean()], [0.2, 0.5, 0.1], atol=0.025)


@pytest.mark.parametrize("width", [1, 7, 16, 45])
@pytest.mark.parametrize("planar", [False, True])
def test_normalize_is_torchvisions(width, planar):
    pixels = photo(width, 9)
    theirs = transforms.Normalize(MEAN, STD)(transforms.ToTensor()(pixels)).numpy()
    theirs = theirs if planar else theirs.transpose(1, 2, 0)
    layout = [ops.ToCHW()] * planar
    ours = through(pixels, ops.Normalize(MEAN, STD), *layout)
    assert ours.dtype == np.float32 and np.allclose(ours, theirs, atol=1e-6)
    assert same(through(pixels, *layout, ops.Normalize(MEAN, STD)), ours)
    for dtype in (np.float16, ml_dtypes.bfloat16):
        narrow = through(pixels, ops.Normalize(MEAN, STD, dtype=dtype), *layout)
        assert same(narrow, ours.astype(dtype))


def test_normalize_asks_for_a_scale_where_it_would_guess():
    words = np.full((2, 2), 1000, np.uint16)
    with pytest.raises(rl.SampleError, match="range of uint16 values is unknown"):
        through(words, ops.Normalize(0, 1))
    with pytest.raises(rl.SampleError, match="scale=1 if"):
        through(photo(4, 4), ops.Normalize(125, 1))
    assert through(words, ops.Normalize(100, 2, scale=1)).tolist() == [[450, 450]] * 2
    assert through(np.array([3.0, 8]), ops.Normalize((1, 2), (2, 3))).tolist() == [1, 2]


def random_ops(rng):
    def size():
        return rng.randint(5, 90), rng.randint(5, 90)

    choices = [
        lambda: ops.Resize(size(), rng.choice(list(FILTERS))),
        lambda: ops.RandomResizedCrop(size(), interpolation=rng.choice(list(FILTERS))),
        lambda: ops.CenterCrop(size(), fill=9),
        lambda: ops.RandomCrop(size(), pad_if_needed=True),
        lambda: ops.RandomHorizontalFlip(1),
        lambda: ops.RandomVerticalFlip(1),
    ]
    steps = [rng.choice(choices)() for _ in range(rng.randint(0, 4))]
    if rng.random() < 0.5:
        steps.append(ops.Normalize(0.4, 0.25, dtype=rng.choice(["float32", "float16", "bfloat16"])))
    return [ops.Decode(rng.choice(["RGB", "RGB", "L"])), *steps, *[ops.ToCHW()] * rng.randint(0, 1)]


@pytest.mark.parametrize("case", range(150))
def test_a_fused_plan_equals_its_ops_one_by_one(case):
    rng = random.Random(case)
    content, steps = jpeg(photo(rng.randint(20, 200), rng.randint(20, 200))), random_ops(rng)

    def separated(by):  # Each op keeps its place in the list, and so its draws.
        return through(content, *[part for step in steps for part in (step, by)][:-1])

    fused, stepwise = separated(ops.RandomVerticalFlip(0)), separated(lambda sample: sample)
    tolerance = 1 if fused.dtype == np.uint8 else 0.04
    assert (fused.shape, fused.dtype) == (stepwise.shape, stepwise.dtype)
    assert np.abs(fused.astype(float) - stepwise.astype(float)).max() <= tolerance


@pytest.mark.parametrize("kernels", ["avx2", "avx512"], indirect=True)
def test_vector_kernels_give_the_bytes_of_the_portable_ones(kernels):
    rng = random.Random(0)
    specials = np.array([np.nan, np.inf, -0.0, 1e-7, 6e-5, 65519, 65520, -1e30] * 2, np.float32)
    cases = [
        (jpeg(photo(rng.randint(1, 400), rng.randint(1, 400))), random_ops(rng)) for _ in range(300)
    ]
    cases += [(specials, [ops.Normalize(0, 1, dtype=dtype)]) for dtype in ("float16", "bfloat16")]
    for number in range(120):
        pixels = photo(rng.randint(5, 70), rng.randint(5, 70), number)
        turn = ops.RandomRotation(
            [rng.choice([0, 90, rng.uniform(-180, 180)])] * 2,
            "bilinear",
            expand=rng.random() < 0.3,
            fill=(1, 20, 255),
            padding_mode=rng.choice(["constant", "edge"]),
        )
        cases.append((pixels if number % 2 else pixels / np.float32(7) - 9, [turn]))
    vector = [through(sample, *steps) for sample, steps in cases]
    assert native.select_kernels("0") == "portable"
    assert same([through(sample, *steps) for sample, steps in cases], vector)


def test_key_and_out_choose_the_fields():
    content = jpeg(photo(30, 20))
    sample = through(
        {"file": content},
        ops.Decode(key="file", out="image"),
        ops.RandomHorizontalFlip(1, out="mirror"),
        ops.Map(lambda image: image.rotate(180), pil=True, out="turned"),
        ops.Map(len, key="file"),
    )
    pixels = pillow(content)
    expected = {"image": pixels, "mirror": pixels[:, ::-1], "turned": pixels[::-1, ::-1]}
    assert sample.pop("file") == len(content) and same(sample, expected)


def test_ops_take_tuples_pil_images_and_direct_calls():
    pixels = photo(30, 20)
    image, label = ops.ToCHW()((Image.fromarray(pixels), 4))
    assert label == 4 and same(image, pixels.transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("sample", "op", "message"),
    [
        ({"img": 1, "y": 2}, ops.ToCHW(), "no field 'image'; its fields are 'img', 'y'"),
        (b"\xff\xd8", ops.Resize(4), r"Put ops.Decode\(\) before"),
        (np.zeros((3, 32, 32), np.uint8), ops.Resize(4), "seems to be CHW"),
        (photo(4, 4), ops.RandomCrop(5), "pad_if_needed=True"),
        (photo(4, 4)[..., 0], ops.Normalize(MEAN, STD), "3 values, but the image has 1"),
        (photo(4, 4), lambda sample: None, "returned None"),
    ],
)
def test_misplaced_ops_say_what_to_do(sample, op, message):
    with pytest.raises(rl.SampleError, match=message):
        through(sample, op)


def test_ops_are_immutable_and_check_their_arguments():
    with pytest.raises(dataclasses.FrozenInstanceError):
        ops.Resize(4).size = 8
    for make in [
        lambda: ops.Resize(0),
        lambda: ops.Resize(4, "lanczos"),
        lambda: ops.RandomResizedCrop(4, scale=(1, 0.5)),
        lambda: ops.RandomHorizontalFlip(50),
        lambda: ops.Normalize(0, 0),
        lambda: ops.Decode("CMYK"),
    ]:
        with pytest.raises(ValueError, match="must"):
            make()
