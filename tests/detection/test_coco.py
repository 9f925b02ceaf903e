"""`Coco`, against pycocotools."""

import json
import os
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from annotated import box_at, image_entry, save_coco
from PIL import Image
from pycocotools import mask as rles
from pycocotools.coco import COCO
from servers import http_folder
from support import jpeg, output_of, photo, same

import ringload as rl
from ringload import ops

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")
FROZEN = Path(__file__).parents[1] / "fixtures" / "coco-v1"


def samples(source, *steps, **options):
    with rl.Loader(source, steps, **{"num_workers": 0} | options) as loader:
        return [{name: column[0] for name, column in batch.items()} for batch in loader]


def one_image(folder, annotations, content=None, **entry):
    (folder / "1.jpg").write_bytes(content or jpeg(photo(60, 40)))
    return folder, save_coco(folder / "a.json", [image_entry(1, **entry)], annotations)


def check_against_pycocotools(images, file, keypoints=False):
    theirs, source = COCO(file), rl.Coco(images, file, True, keypoints)
    found = samples(source)
    assert [sample["image_id"] for sample in found] == sorted(theirs.imgs)
    assert source.categories == {number: each["name"] for number, each in theirs.cats.items()}
    for sample in found:
        entry, objects = theirs.imgs[sample["image_id"]], theirs.imgToAnns[sample["image_id"]]
        assert sample["image"] == (images / entry["file_name"]).read_bytes()
        boxes = np.reshape([each["bbox"] for each in objects], (-1, 4))
        boxes[:, 2:] += boxes[:, :2]
        assert sample["boxes"].dtype == "f4" and np.allclose(sample["boxes"], boxes, atol=0.011)
        assert sample["labels"].tolist() == [each["category_id"] for each in objects]
        assert sample["iscrowd"].tolist() == [each["iscrowd"] for each in objects]
        masks = np.array([theirs.annToMask(each) for each in objects], np.uint8)
        assert same(sample["masks"], masks.reshape(-1, entry["height"], entry["width"]))
        if keypoints:
            points = sample["keypoints"].reshape(len(objects), 3 * sample["keypoints"].shape[1])
            assert points.tolist() == [each["keypoints"] for each in objects]


def test_scenes_equal_pycocotools(coco_files):
    check_against_pycocotools(*coco_files, keypoints=True)


@pytest.mark.parametrize("name", ["instances", "person_keypoints"])
def test_real_annotations_equal_pycocotools(data, name):
    check_against_pycocotools(data / "coco/images", data / f"coco/{name}.json", name != "instances")


def random_segmentation(rng):
    if rng.random() < 0.6:  # They cross themselves and each other, and leave the image.
        counts = rng.integers(3, 12, rng.integers(1, 4))
        return [rng.uniform(-15, 75, 2 * n).round(rng.integers(3)).tolist() for n in counts]
    mask = rng.random((40, 60)) < rng.choice([0, 0.02, 0.5, 0.98, 1])
    if rng.random() < 0.5:
        counts = rles.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
    else:
        changes = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False))
        counts = np.diff([0, *changes, mask.size]).tolist()
    return {"size": [40, 60], "counts": counts}


def test_random_polygons_and_both_kinds_of_rle_equal_pycocotools(tmp_path):
    rng = np.random.default_rng(0)
    objects = [box_at(n, 1, 2, 3, 4, segmentation=random_segmentation(rng)) for n in range(600)]
    check_against_pycocotools(*one_image(tmp_path, objects))


def test_numbers_are_read_exactly(tmp_path):
    rng = np.random.default_rng(0)
    widths = [round(rng.uniform(0, 50), n % 18) / 10 ** (n % 7) for n in range(500)]
    files = one_image(tmp_path, [box_at(n, 0, 0, width, 1) for n, width in enumerate(widths)])
    assert same(samples(rl.Coco(*files))[0]["boxes"][:, 2].copy(), np.float32(widths))


def test_a_missing_box_is_the_one_around_the_segmentation(tmp_path):
    mask = np.zeros((40, 60), np.uint8, "F")
    mask[5:20, 7:30] = 1
    runs = {"size": [40, 60], "counts": rles.encode(mask)["counts"].decode()}
    objects = [box_at(1, 7, 5, 23, 15, bbox=[]), box_at(2, 0, 0, 1, 1, bbox=[], segmentation=runs)]
    (sample,) = samples(rl.Coco(*one_image(tmp_path, objects)))
    assert sample["boxes"].tolist() == [[7, 5, 30, 20]] * 2


def test_crowds_can_be_left_out(tmp_path):
    files = one_image(tmp_path, [box_at(1, 0, 0, 9, 9, iscrowd=1), box_at(2, 5, 5, 9, 9)])
    assert samples(rl.Coco(*files))[0]["iscrowd"].tolist() == [1, 0]
    (sample,) = samples(rl.Coco(*files, masks=True, crowds=False))
    assert sample["boxes"].tolist() == [[5, 5, 14, 14]] and sample["masks"].shape == (1, 40, 60)


@pytest.mark.parametrize(
    ("entry", "changes", "place"),
    [
        (
            {"file_name": "/label-studio/data/media/upload/3/1.jpg"},
            {"segmentation": [], "ignore": 0},
            "1.jpg",
        ),
        ({"file_name": "images\\3/1.jpg"}, {}, "1.jpg"),
        ({"license": 0, "flickr_url": ""}, {"attributes": {"occluded": False}}, "default/1.jpg"),
        ({"file_name": "1_jpg.rf.0a1b.jpg"}, {"bbox": ["1.00", 2, "3.5", 4]}, "1_jpg.rf.0a1b.jpg"),
        ({"file_name": None, "coco_url": "http://example.org/val/1.jpg"}, {}, "val/1.jpg"),
        ({"id": "frame one"}, {"image_id": "frame one"}, "1.jpg"),
        ({"id": 1.0, "width": None, "height": None}, {"image_id": 1.0, "iscrowd": False}, "1.jpg"),
    ],
    ids=["Label Studio", "Windows", "CVAT", "Roboflow", "LVIS", "text ids", "no sizes"],
)
@pytest.mark.filterwarnings("error")
def test_exports_read_as_they_are(tmp_path, entry, changes, place):
    (path := tmp_path / "images" / place).parent.mkdir(parents=True)
    path.write_bytes(jpeg(photo(60, 40)))
    entry, objects = image_entry(1) | entry, [box_at(1, 1, 2, 3.5, 4) | changes]
    (sample,) = samples(rl.Coco(tmp_path / "images", save_coco(tmp_path / "a", [entry], objects)))
    assert sample["image"] == path.read_bytes() and sample["image_id"] == entry["id"]
    assert sample["boxes"].tolist() == [[1, 2, 4.5, 6]] and sample["iscrowd"].tolist() == [0]


def test_a_photo_is_turned_only_if_its_annotations_say_so(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    content, objects = jpeg(photo(60, 40), exif=exif), [box_at(1, 0, 0, 9, 9)]
    (stored,) = samples(rl.Coco(*one_image(tmp_path, objects, content), True), ops.Decode())
    (asked,) = samples(rl.Coco(tmp_path, tmp_path / "a.json", True), ops.Decode(exif=True))
    assert same(asked, stored)
    files = one_image(tmp_path, objects, content, width=40, height=60)
    (upright,) = samples(rl.Coco(*files, True), ops.Decode())
    assert stored["image"].shape == (40, 60, 3) and upright["masks"].shape == (1, 60, 40)
    assert same(upright["image"], np.rot90(stored["image"], -1).copy())


def test_a_box_that_juts_out_is_clipped_and_named(tmp_path):
    files = one_image(tmp_path, [box_at(71, 50, -5, 20, 20), box_at(72, 50, 0, 10.6, 9)])
    with pytest.warns(UserWarning, match=r"a\.json, the boxes of the annotations 71 reach outside"):
        source = rl.Coco(*files)
    assert samples(source)[0]["boxes"].tolist() == [[50, 0, 60, 15], [50, 0, 60, 9]]


def test_an_object_of_an_unlisted_image_is_named(tmp_path):
    with pytest.warns(UserWarning, match="the annotations 71 are left out"):
        source = rl.Coco(*one_image(tmp_path, [box_at(71, 0, 0, 9, 9, image_id=2)]))
    assert samples(source)[0]["boxes"].shape == (0, 4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bbox": [70, 0, 5, 5]}, r"its box \[70, 0, 5, 5\] lies outside"),
        ({"bbox": [9, 9, -5, 5]}, "negative size"),
        ({"bbox": [9, 9, float("nan"), 5]}, "its box"),
        ({"segmentation": []}, "it has no segmentation"),
        ({"segmentation": "round"}, "neither polygons nor an RLE"),
        ({"segmentation": [[0, 0, 1e30, 5, 9, 9]]}, "polygon"),
        ({"segmentation": [[0, 0, 1, 5, 9]]}, "polygon"),
        ({"segmentation": {"size": [40, 60], "counts": [5, 5]}}, "does not add up"),
        ({"segmentation": {"size": [40, 60], "counts": "\x7f" * 40}}, "RLE"),
        ({"segmentation": {"size": [4, 6], "counts": [20, 4]}}, "is for 6 x 4 pixels"),
        ({"segmentation": {"size": [0, 60], "counts": []}}, "does not add up"),
    ],
)
@pytest.mark.filterwarnings("ignore:In .*bad samples")
def test_a_wrong_object_is_a_bad_sample_with_its_id(tmp_path, changes, message):
    files = one_image(tmp_path, [box_at(70, 0, 0, 9, 9), box_at(71, 0, 0, 9, 9) | changes])
    with pytest.raises(rl.SampleError, match=rf"(?s)image id 1.*annotation 71 of .*{message}"):
        samples(rl.Coco(*files, masks=True))


def test_a_keypoint_that_is_no_number_is_a_bad_sample(tmp_path):
    files = one_image(tmp_path, [box_at(71, 0, 0, 9, 9, keypoints=[1, float("nan"), 2])])
    with pytest.raises(rl.SampleError, match=r"annotation 71 of .*keypoint is infinite or not a"):
        samples(rl.Coco(*files, keypoints=True))


def test_an_absurd_size_of_a_damaged_image_takes_no_memory(tmp_path):
    files = one_image(tmp_path, [box_at(1, 0, 0, 9, 9)], b"damaged", width=1 << 21)
    with pytest.raises(rl.SampleError, match=r"(?s)1\.jpg.*too large for masks"):
        samples(rl.Coco(*files, masks=True))


def test_a_missing_or_resized_image_is_a_bad_sample_with_its_id(coco_files, tmp_path):
    images = shutil.copytree(coco_files[0], tmp_path / "images")
    (images / "3.jpg").unlink()
    (images / "5.jpg").write_bytes(jpeg(photo(50, 30)))
    source = rl.Coco(images, coco_files[1])
    with pytest.raises(rl.SampleError, match=r"3\.jpg.*image id 3|image id 3.*3\.jpg"):
        samples(source)
    with pytest.raises(rl.SampleError, match=r"(?s)image id 5.*has 50 x 30 pixels"):
        samples(source, sampler=[4])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"images": [', "is not JSON"),
        ("[" * 200_000, "is not JSON"),
        ([box_at(1, 0, 0, 1, 1)], 'lists no "images"'),
        ({"images": ["1.jpg"]}, '"images" is no list of objects'),
        ({"images": [image_entry(1)] * 2}, "with the id 1 is not the only one"),
        ({"images": [{"id": 4}]}, 'with the id 4 has no "file_name"'),
        ({"images": [image_entry(1), image_entry(2, file_name="\ud800")]}, "image 2 is called"),
        ({"images": [image_entry(2)]}, r"the image 2, for one, is 2\.jpg"),
        ({"annotations": [{"id": 7, "image_id": 1}]}, 'with the id 7 has no "bbox"'),
        ({"annotations": [box_at(7, 0, 0, 1, 1, bbox=[1, 2])]}, 'with the id 7 has the "bbox"'),
        ({"annotations": [box_at(7, 0, 0, 1, 1, category_id="cat")]}, 'id 7 has the "category_id"'),
        ({"annotations": [box_at(7, 0, 0, 1, 1, keypoints=[1, 2])]}, 'id 7 has 2 "keypoints"'),
        ({"annotations": [box_at(7, 0, 0, 1, 1, category_id=1.5)]}, 'id 7 has the "category_id"'),
        ({"annotations": [box_at(7, 0, 0, 1, 1, bbox=[], segmentation=[[{}, 1]])]}, 'no "bbox"'),
    ],
    ids=range(14),
)
def test_a_wrong_file_is_refused_with_the_place(tmp_path, content, message):
    images, file = one_image(tmp_path, [])
    content = {"images": [image_entry(1)]} | content if isinstance(content, dict) else content
    file.write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(rl.FormatError, match=rf"{re.escape(str(file))}.*{message}"):
        rl.Coco(images, file)


def test_what_the_file_lacks_is_refused_at_once(tmp_path):
    files = one_image(tmp_path, [box_at(1, 0, 0, 9, 9, segmentation=[])])
    with pytest.raises(rl.FormatError, match="has no segmentations"):
        rl.Coco(*files, masks=True)
    files[1].write_text(json.dumps({"images": [image_entry(1)]}))
    with pytest.raises(rl.FormatError, match="has no keypoints"):
        rl.Coco(*files, keypoints=True)
    with pytest.raises(rl.FormatError, match="Pass the images, then the JSON file"):
        rl.Coco(*files[::-1])


def test_a_zip_a_url_and_spawned_workers_give_the_same(coco_files, tmp_path):
    images, file = coco_files
    expected = samples(rl.Coco(images, file, True))
    with zipfile.ZipFile(tmp_path / "train.zip", "w") as archive:
        for path in images.iterdir():
            archive.write(path, f"train2017/{path.name}")
    assert same(samples(rl.Coco(tmp_path / "train.zip", file, True)), expected)
    with http_folder(file.parent) as url:
        assert same(samples(rl.Coco(f"{url}/images", f"{url}/{file.name}", True)), expected)
    spawned = samples(rl.Coco(images, file, True), num_workers=1, start_method="spawn")
    assert same(spawned, expected)


def test_processes_that_start_together_read_the_file_once(coco_files, tmp_path):
    code = """
        import os, sys, time
        import ringload as rl

        def note(event, arguments):
            if event == "open" and str(arguments[0]) == sys.argv[2]:
                print("read")
                time.sleep(0.3)

        sys.addaudithook(note)
        os.fork(), os.fork()
        assert len(rl.Coco(*sys.argv[1:])) == 8
        print("done")
    """
    lines = output_of(tmp_path, code, *coco_files)
    assert (lines.count("read"), lines.count("done")) == (1, 4)


def stored_files():
    return [p for p in Path(os.environ["RINGLOAD_CACHE"], "coco-v1").iterdir() if not p.suffix]


def test_a_changed_file_and_a_damaged_cache_are_parsed_again(tmp_path):
    def first_box():
        return samples(rl.Coco(tmp_path, tmp_path / "a.json"))[0]["boxes"][0].tolist()

    file = one_image(tmp_path, [box_at(1, 1, 1, 5, 5)])[1]
    before, status = first_box(), file.stat()
    one_image(tmp_path, [box_at(1, 2, 2, 5, 5)])
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (before, first_box(), file.stat().st_size) == (
        [1, 1, 6, 6],
        [2, 2, 7, 7],
        status.st_size,
    )
    (stored,) = stored_files()
    whole = stored.read_bytes()
    for damaged in (b"", whole[:-9], whole.replace(np.float32(7).tobytes(), bytes(4))):
        stored.unlink()
        stored.write_bytes(damaged)
        assert first_box() == [2, 2, 7, 7] and stored.read_bytes() == whole


def test_it_opens_without_a_cache_folder(coco_files, tmp_path, monkeypatch):
    expected = samples(rl.Coco(*coco_files))
    (tmp_path / "file").touch()
    monkeypatch.setenv("RINGLOAD_CACHE", str(tmp_path / "file"))
    assert same(samples(rl.Coco(*coco_files), num_workers=1), expected)


def test_a_cache_file_of_version_1_still_opens():
    from ringload.sources.detection._stored import unpacked

    found = unpacked(FROZEN.read_bytes(), "frozen")
    assert found.facts["categories"] == [[1, "cat"], [2, "dog"]]
    assert found.facts["flip_pairs"] == [[1, 2]] and found.names.tobytes() == b"1.jpg\0002.jpg\0"
    assert {name: getattr(found, name).tolist() for name in found._fields[3:-4]} == {
        "sizes": [[40, 60], [40, 60]],
        "object_ends": [0, 0, 1],
        "ids": [7],
        "boxes": [[1, 2, 4, 6]],
        "labels": [2],
        "iscrowd": [0],
    }
    assert found.keypoints.tolist() == [[2, 3, 1]] and found.keypoint_ends.tolist() == [0, 1]
    assert found.shapes[slice(*found.shape_spans[0])].tolist() == [
        0,
        8,
        5,
        10,
        20,
        10,
        20,
        30,
        5,
        30,
    ]


def test_a_state_for_other_annotations_is_refused(tmp_path):
    with rl.Loader(rl.Coco(*one_image(tmp_path, [box_at(1, 1, 1, 5, 5)]))) as loader:
        state = loader.state_dict()
    changed = rl.Coco(*one_image(tmp_path, [box_at(1, 2, 2, 5, 5)]))
    with rl.Loader(changed) as loader, pytest.raises(ValueError, match="data"):
        loader.load_state_dict(state)
