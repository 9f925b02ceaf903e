"""What ringload offers to PyTorch users. Importing this module imports torch."""

from ringload.integrations._layers import time_layers

__all__ = ["time_layers"]
