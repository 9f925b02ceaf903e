"""How the arrays of a slot become those of a framework. Nothing here is public."""

from ringload.outputs._host import Output, output_for

__all__ = ["Output", "output_for"]
