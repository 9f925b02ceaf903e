"""A label file gives FormatError, or an object for each line with the mask that pycocotools draws.

The first byte chooses the options.
"""

import numpy as np
from coco import IMAGES, their_mask
from harness import rl, run
from seeds import HEIGHT, WIDTH

OPTIONS = [{}, {"masks": True}, {"keypoints": False}, {"keypoints": (2, 2)}, {"keypoints": (1, 3)}]
READERS = {}


def check(data, path):
    path.with_suffix(".txt").write_bytes(data[1:])
    if not READERS:
        path.with_suffix(".jpg").write_bytes(IMAGES["1.jpg"])
        READERS.update(enumerate(rl.Yolo(path.parent, **o).open_reader().read for o in OPTIONS))
    try:
        sample = READERS[sum(data[:1]) % len(OPTIONS)](0)
    except rl.FormatError as error:
        assert str(path) in str(error)
        return
    lines = [line.split() for line in data[1:].decode("utf-8-sig").splitlines() if line.strip()]
    assert sample["labels"].tolist() == [float(line[0]) for line in lines]
    low, high = sample["boxes"][:, :2], sample["boxes"][:, 2:]
    assert ((low >= 0) & (low <= high) & (high <= (WIDTH, HEIGHT))).all(), lines
    assert np.isfinite(sample.get("keypoints", 0)).all(), lines
    if "masks" in sample:
        for mask, line in zip(np.asarray(sample["masks"]), lines, strict=True):
            points = np.reshape([*map(float, line[1:])], (-1, 2)) * (WIDTH, HEIGHT)
            assert np.array_equal(mask, their_mask([points.ravel().tolist()])), line


if __name__ == "__main__":
    run(check)
