"""Imports run one way."""

import ringload


def test_every_public_name_can_be_found():
    for module in (ringload, ringload.ops):
        assert all(getattr(module, name) and name in dir(module) for name in module.__all__)
        assert not hasattr(module, "Absent")
