"""How the arrays of a slot become those of a framework. Nothing here is public."""

from ringload.outputs._choose import output_for
from ringload.outputs._cuda import device_event
from ringload.outputs._cuda import missing as missing_gpu
from ringload.outputs._host import Output

__all__ = ["Output", "device_event", "missing_gpu", "output_for"]
