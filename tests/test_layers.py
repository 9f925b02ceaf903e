"""Imports run one way."""

import graphlib
import re
from collections import defaultdict
from pathlib import Path

import ringload


def test_the_parts_of_the_package_form_no_cycle():
    root, needs = Path(ringload.__file__).parent, defaultdict(set)
    for path in root.rglob("*.py"):
        part = path.relative_to(root).parts[0].removesuffix(".py")
        needs[part] |= set(re.findall(r"from ringload\.(\w+)", path.read_text())) - {part}
    order = list(graphlib.TopologicalSorter(needs).static_order())
    assert order.index("_batch") < order.index("_worker") < order.index("_trainer")
    for part in ("ops", "sources", "outputs"):
        assert not needs[part] & {"ops", "sources", "outputs", "_worker", "_trainer"}


def test_every_public_name_can_be_found():
    for module in (ringload, ringload.ops):
        assert all(getattr(module, name) and name in dir(module) for name in module.__all__)
        assert not hasattr(module, "Absent")
