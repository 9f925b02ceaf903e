"""How the arrays of a slot become those of a framework. Nothing here is public."""

from ringload.outputs._choose import output_for
from ringload.outputs._host import Output

__all__ = ["Output", "output_for"]
