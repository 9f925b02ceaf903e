"""Writes small data sets with boxes, masks and keypoints."""

import json

import numpy as np
from support import jpeg, photo

POINTS = ["nose", "left_eye", "right_eye"]


def box_at(number, x, y, width, height, image_id=1, **more):
    """An annotation whose polygon is its box."""
    corners = [x, y, x + width, y, x + width, y + height, x, y + height]
    return {
        "id": number,
        "image_id": image_id,
        "category_id": 1 + number % 2,
        "bbox": [x, y, width, height],
        "area": width * height,
        "iscrowd": 0,
        "segmentation": [corners],
        **more,
    }


def image_entry(number, width=60, height=40, **more):
    return {"id": number, "file_name": f"{number}.jpg", "width": width, "height": height, **more}


def save_coco(file, images, annotations):
    categories = [{"id": 1, "name": "cat", "keypoints": POINTS}, {"id": 2, "name": "dog"}]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    return file


def scenes(folder, count):
    """Dark photos with up to three bright boxes each, red for label 1 and green for label 2.

    They are saved in `folder`. Yields the COCO entries of each image and of its objects.
    """
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(count)
    for number in range(1, count + 1):
        width, height = rng.integers(96, 160, 2).tolist()
        pixels, objects = photo(width, height, number) // 4, []
        for place in range(number % 4):  # Side by side, so that none hides another.
            wide, tall = rng.integers(20, 30), rng.integers(20, 60)
            x, y = place * 32 + 1, rng.integers(height - tall)
            points = [x + 8, y + 8, 2, x + 14, y + 5, 1, 0, 0, 0]
            box = map(float, (x, y, wide, tall))
            objects.append(box_at(10 * number + place, *box, number, keypoints=[*map(int, points)]))
            pixels[y : y + tall, x : x + wide, objects[-1]["category_id"] - 1] = 255
        (folder / f"{number}.jpg").write_bytes(jpeg(pixels, quality=95, subsampling=0))
        yield image_entry(number, width, height), objects


def write_coco(images, file, count=8):
    entries, objects = zip(*scenes(images, count), strict=True)
    mixed = sorted((each for part in objects for each in part), key=lambda each: each["id"] % 10)
    return images, save_coco(file, list(entries), mixed)


def write_yolo(root, count=8):
    """The same data as `write_coco` writes. Returns the folder of the images."""
    (root / "labels/train").mkdir(parents=True)
    for entry, objects in scenes(root / "images/train", count):
        size, lines = np.array([entry["width"], entry["height"]]), []
        for each in objects:
            corner, sides = np.reshape(each["bbox"], (2, 2)) / size
            lines.append(
                "{} {} {} {} {}\n".format(each["category_id"], *corner + sides / 2, *sides)
            )
        (root / f"labels/train/{entry['id']}.txt").write_text("".join(lines))
    return root / "images/train"
