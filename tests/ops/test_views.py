"""Ops that hold other ops, and the recipes for SimCLR and albumentations."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import jpeg, photo, pillow, same, through

import ringload as rl
from ringload import ops

DATA = jpeg(photo(60, 40))
CROP = [ops.RandomResizedCrop(16), ops.ColorJitter(0.5)]


def load(source, steps, workers=0, **options):
    with rl.Loader(source, steps, batch_size=8, num_workers=workers, **options) as loader:
        return list(loader)


def blacken(pixels):
    pixels[...] = 0
    return pixels


def test_views_replace_the_field_and_do_not_see_each_other():
    views = {"a": [blacken], "b": ops.Map(blacken), "c": [ops.RandomHorizontalFlip(1)], "d": []}
    made = through({"x": DATA, "label": 3}, ops.Decode(key="x"), ops.Views(views, key="x"))
    assert list(made) == [*views, "label"] and not made["a"].any() and not made["b"].any()
    assert same(made["c"], pillow(DATA)[:, ::-1]) and same(made["d"], pillow(DATA))


def test_views_of_a_tuple_take_the_images_place():
    [(views, labels)] = load([(DATA, 3)], [ops.Decode(), ops.Views({"a": CROP, "b": CROP})])
    assert views["a"].shape == views["b"].shape == (1, 16, 16, 3) and labels.tolist() == [3]


def test_views_draw_independently_and_ignore_worker_count():
    steps = [ops.Decode(), pickle.loads(pickle.dumps(ops.Views({"a": CROP, "b": CROP})))]
    batches = load([DATA] * 24, steps)
    assert same(batches, load([DATA] * 24, steps, 2))
    assert (
        len({row.tobytes() for batch in batches for view in batch.values() for row in view}) == 48
    )


def test_views_decode_once():
    def decodes(*steps):
        with rl.Loader([DATA] * 8, [ops.Decode(), *steps], batch_size=8, num_workers=0) as loader:
            list(loader)
            return next(stage.calls for stage in loader.stats().stages if stage.name == "Decode")

    assert decodes(ops.Views({"a": CROP, "b": CROP, "c": CROP})) == decodes() > 0


@pytest.mark.parametrize(
    "hold", [lambda op: ops.Views({"a": op}), lambda op: ops.RandomChoice([op])]
)
def test_functions_inside_get_arrays_and_seeded_generators(hold):
    steps = [ops.Decode(), hold(lambda pixels: pixels + np.random.rand())]
    assert same(load([DATA] * 24, steps), load([DATA] * 24, steps, 2))


def test_choice_follows_its_weights():
    choice = ops.RandomChoice([lambda _: 0, [lambda _: 0, lambda n: n + 1], lambda _: 2], (1, 3, 0))
    for drawn in (np.concatenate(load([9] * 2000, [choice])), [choice(9) for _ in range(9000)]):
        assert max(drawn) == 1 and np.mean(drawn) == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (lambda: ops.Views([CROP, CROP]), "names with lists of ops"),
        (lambda: ops.Views({"a": [ops.ToCHW]}), r"Add \(\)"),
        (lambda: ops.Views({"a": []}, key=["x", "y"]), "one Views for each"),
        (lambda: ops.Views({"a": [ops.Cache(1)]}), "Put it before"),
        (lambda: ops.Views({"label": []})({"image": 0, "label": 1}), "Rename the view"),
        (lambda: rl.Loader([0], [ops.Views({"a": CROP}), ops.Cache(1)]), "Put Cache before it"),
        (lambda: ops.RandomChoice([]), "list of ops"),
        (lambda: ops.RandomChoice(CROP, p=0.5), "2 weights"),
    ],
)
def test_mistakes_get_a_remedy(make, remedy):
    with pytest.raises((ValueError, TypeError), match=remedy):
        make()


def test_simclr_example_gives_two_views(folder):
    command = [sys.executable, Path(__file__).parents[2] / "examples" / "simclr.py", folder]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert printed == "{'a': (24, 3, 224, 224), 'b': (24, 3, 224, 224), 'label': (24,)}\n"


@pytest.mark.frameworks
@pytest.mark.filterwarnings("error:.*generator of its own")
def test_albumentations_recipe_ignores_worker_count(monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")  # Or the import asks PyPI for news.
    import albumentations as A

    either = A.OneOf([A.GaussNoise(), A.MotionBlur(), A.ElasticTransform()], p=1)
    transform = A.Compose([A.RandomCrop(24, 24), either, A.RandomBrightnessContrast(p=1)])

    def augment(image, rng):
        transform.set_random_seed(int(rng.integers(2**32)))
        return transform(image=image)["image"]

    source = [{"image": DATA}] * 48
    steps = [ops.Decode(), ops.Map(augment, key="image", rng=True)]
    batches = load(source, steps)
    assert all(same(batches, load(source, steps, workers)) for workers in (1, 3))
    assert len({row.tobytes() for batch in batches for row in batch["image"]}) == 48
    assert not same(batches, load(source, steps, seed=1))
