"""`open_image` gives what `PIL.Image.open` gives, also under torchvision's random transforms."""

import copy
import io
import pickle
import random

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps, UnidentifiedImageError
from support import encoded, jpeg, photo
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from ringload.torch import DataLoader, open_image

pytestmark = pytest.mark.filterwarnings("error:.*ringload has no kernel")
CONTENT = jpeg(photo(131, 97))
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def both(content=CONTENT):
    return open_image(io.BytesIO(content)), Image.open(io.BytesIO(content))


def difference(ours, theirs):
    assert (ours.size, ours.mode) == (theirs.size, theirs.mode)
    return np.abs(np.asarray(ours).astype(int) - np.asarray(theirs))


CALLS = {
    "crop": (0, lambda image: image.crop((-5, 10.4, 60, 120))),
    "flip": (0, lambda image: ImageOps.mirror(ImageOps.flip(image))),
    "resize": (1, lambda image: image.resize((50, 120))),
    "crop and resize": (1, lambda image: image.crop((9, 9, 70, 60)).resize((32, 32), 2)),
    "rotate": (1, lambda image: image.rotate(21, Image.BICUBIC, fillcolor=(1, 2, 3))),
    "shear": (1, lambda image: image.transform(image.size, 0, (1, 0.3, 0, 0, 1, 0), 2)),
    "solarize": (0, ImageOps.solarize),
    "posterize": (0, lambda image: ImageOps.posterize(image, 3)),
    "invert": (0, ImageOps.invert),
    "equalize": (0, lambda image: ImageOps.equalize(image)),
    "autocontrast": (1, lambda image: ImageOps.autocontrast(image)),
    "upright": (0, lambda image: ImageOps.exif_transpose(image)),
    "expand": (0, lambda image: ImageOps.expand(image, (3, 5), (9, 8, 7))),
    "point": (0, lambda image: image.point(lambda level: level // 2)),
    "copy": (0, copy.copy),
    **{
        name: (1, lambda image, name=name: getattr(ImageEnhance, name)(image).enhance(1.4))
        for name in ("Brightness", "Color", "Contrast", "Sharpness")
    },
}


@pytest.mark.parametrize("name", CALLS)
def test_native_calls_give_pillows_pixels(name, kernels):
    (levels, call), (ours, theirs) = CALLS[name], both()
    assert difference(call(ours), call(theirs)).max() <= levels
    assert not difference(ours, theirs).any()


def test_the_blur_is_pillows_at_any_size_and_radius():
    rng = random.Random(0)
    for _ in range(80):
        blur = ImageFilter.GaussianBlur(rng.choice([0, rng.uniform(0, 2), rng.uniform(0, 3)]))
        pixels = photo(rng.choice([1, 2, rng.randint(3, 99)]), rng.choice([1, rng.randint(2, 99)]))
        ours, theirs = both(encoded(pixels, "PNG"))
        assert not difference(ours.filter(blur), theirs.filter(blur)).any(), (blur.radius, ours)


def drawn_on(image):
    earlier = image.copy()
    ImageDraw.Draw(image).line((0, 0, 50, 50), "red")
    return Image.blend(image, earlier, 0.5)


def pasted(image):
    part = image.crop((0, 0, 20, 20))
    image.paste((0, 0, 0), (0, 0, 30, 30))
    image.paste(part, (50, 50))
    return image


def shrunk(image):
    image.thumbnail((40, 40))
    return image


@pytest.mark.parametrize(
    "call",
    [
        drawn_on,
        pasted,
        shrunk,
        lambda image: image.convert("HSV"),
        lambda image: image.resize((30, 30), Image.LANCZOS),
        lambda image: image.resize((30, 30), box=(5, 5, 60, 60)),
        lambda image: image.filter(ImageFilter.MedianFilter()),
        lambda image: Image.open(io.BytesIO(encoded(image, "PNG"))),
    ],
)
def test_any_other_call_is_pillows_own_and_is_named(call):
    ours, theirs = both()
    with pytest.warns(
        UserWarning, match=r"^(<lambda>|drawn_on|pasted|shrunk|encoded) uses Pillow's \w+\("
    ):
        found = call(ours)
    assert not difference(found, call(theirs)).any()


@pytest.mark.filterwarnings("ignore:.*ringload has no kernel")
@pytest.mark.parametrize(
    "kind", ["JPEG L", "JPEG CMYK", "PNG RGB", "PNG RGBA", "PNG P", "PNG I;16", "GIF P", "WEBP RGB"]
)
def test_every_file_opens_as_in_pillow(tmp_path, kind):
    form, mode = kind.split()
    Image.fromarray(photo(40, 30)[..., 0] if "16" in mode else photo(40, 30)).convert(mode).save(
        path := tmp_path / "image", form
    )
    with open_image(path) as ours, Image.open(path) as theirs:
        assert isinstance(ours, Image.Image) and ours.format == theirs.format
        assert not difference(ours.convert("RGB"), theirs.convert("RGB")).any()
        assert not difference(pickle.loads(pickle.dumps(ours)), theirs).any()
        assert not difference(ours, theirs).any()


def test_exif_and_errors_are_pillows(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    ours, theirs = both(jpeg(photo(40, 30), exif=exif))
    with pytest.warns(UserWarning, match="exif_transpose"):
        assert not difference(*map(ImageOps.exif_transpose, (ours, theirs))).any()
    with pytest.raises(FileNotFoundError):
        open_image(tmp_path / "none.jpg")
    with pytest.raises(UnidentifiedImageError):
        open_image(io.BytesIO(b"<html>"))
    with pytest.raises(OSError, match="truncated"):
        open_image(io.BytesIO(CONTENT[:-900])).convert("RGB")


def test_what_concerns_the_file_is_pillows():
    ours, theirs = both()
    assert ours._getexif() is None and ours.layers == 3 and not hasattr(ours, "absent")
    with pytest.warns(UserWarning, match="draft"):
        assert ours.draft("RGB", (30, 20)) == theirs.draft("RGB", (30, 20))
    assert ours.width == 33 and not difference(ours, theirs).any()
    content = encoded(photo(40, 30), "PNG")
    for damaged in content[:-400], content[:200] + bytes(99) + content[299:]:
        with pytest.raises(OSError):
            open_image(io.BytesIO(damaged)).convert("RGB")
    with pytest.raises(SyntaxError, match="checksum"):
        open_image(io.BytesIO(content[:-13] + b"?" + content[-12:])).verify()


def test_a_fill_for_pillows_class_holds():
    pad = v2.Pad(5, fill={Image.Image: (255, 0, 0), "others": 0})
    assert not difference(*(pad(image.convert("RGB")) for image in both())).any()


class Blur:
    def __call__(self, image):
        return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))


class MultiCrop:
    """DINO's, at a smaller size."""

    def __init__(self, t):
        colour = [t.RandomApply([t.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8), t.RandomGrayscale(0.2)]
        finish = [t.ToTensor()] if t is v1 else [t.ToImage(), t.ToDtype(torch.float32, True)]
        shared = t.Compose([t.RandomHorizontalFlip(), *colour])
        self.views = [
            t.Compose(
                [
                    t.RandomResizedCrop(size, scale, interpolation=v1.InterpolationMode.BICUBIC),
                    shared,
                    *more,
                    *finish,
                    t.Normalize(MEAN, STD),
                ]
            )
            for size, scale, more in [
                (48, (0.4, 1), [Blur()]),
                (48, (0.4, 1), [t.RandomApply([t.GaussianBlur(5)]), t.RandomVerticalFlip()]),
                (24, (0.05, 0.4), [t.RandomRotation(20), t.RandomCrop(24, 4)]),
            ]
        ]

    def __call__(self, image):
        return [view(image) for view in self.views]


def check_close(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        assert (type(a), a.shape, a.dtype) == (type(b), b.shape, b.dtype)
        assert (a - b).abs().mean() * 255 * min(STD) < 1.5


@pytest.mark.parametrize("t", [v1, v2])
def test_the_same_seed_gives_the_same_views(t):
    transform = MultiCrop(t)
    for seed in range(40):
        results = []
        for image in both():
            torch.manual_seed(seed), random.seed(seed)
            results.append((transform(image), torch.rand(1)))
        (ours, our_next), (theirs, their_next) = results
        assert our_next == their_next
        check_close(ours, theirs)


class Own(data.Dataset):
    def __init__(self, folder, opener):
        self.paths, self.opener, self.transform = sorted(folder.glob("*/*")), opener, MultiCrop(v1)

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        torch.manual_seed(index), random.seed(index)
        return self.transform(self.opener(self.paths[index]).convert("RGB")), index


@pytest.mark.filterwarnings("error:native=True")
def test_an_own_dataset_gives_its_batches(folder):
    ((theirs, expected),) = data.DataLoader(Own(folder, Image.open), 24)
    loader = DataLoader(Own(folder, open_image), 24, num_workers=1, native=True)
    for _ in range(2):  # The second epoch has the JPEG index.
        ((ours, labels),) = loader
        assert torch.equal(labels, expected)
        check_close(ours, theirs)
    with pytest.warns(
        UserWarning, match=r"TensorDataset runs unchanged.*ringload\.torch\.open_image"
    ):
        iter(DataLoader(data.TensorDataset(labels), native=True))


class Seeded(MultiCrop):
    def __call__(self, image):
        torch.manual_seed(image.width), random.seed(image.width)
        return super().__call__(image)


@pytest.mark.filterwarnings("error:These transforms")
def test_a_multi_crop_class_needs_only_the_import(folder):
    dataset = ImageFolder(folder, Seeded(v1))
    ((theirs, _),), loader = data.DataLoader(dataset, 24), DataLoader(dataset, 24, native=True)
    ((ours, _),) = loader
    check_close(ours, theirs)
    assert "Decode" in {stage["name"] for stage in loader.stats().to_dict()["stages"]}
