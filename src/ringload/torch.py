"""What ringload offers to PyTorch users. Importing this module imports torch."""

from ringload._core._extras import require

require("torch", "ringload.torch", "torch")

# ruff: noqa: E402
from ringload.integrations._dataloader import DataLoader
from ringload.integrations._layers import time_layers
from ringload.integrations._open_image import open_image
from ringload.integrations._torchvision import from_torchvision

__all__ = ["DataLoader", "from_torchvision", "open_image", "time_layers"]
