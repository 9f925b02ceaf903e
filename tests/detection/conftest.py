import pytest
from annotated import write_coco


@pytest.fixture(scope="session")
def coco_files(tmp_path_factory):
    """The folder and the annotation file of 8 scenes."""
    root = tmp_path_factory.mktemp("coco")
    return write_coco(root / "images", root / "instances.json")
