"""Adapters for Accelerate and the Hugging Face Trainer. Importing this imports Accelerate."""

from ringload._core._extras import require

require("accelerate", "ringload.huggingface")

# ruff: noqa: E402
from ringload.integrations._accelerate import prepare
from ringload.integrations._trainer import TrainerMixin

__all__ = ["TrainerMixin", "prepare"]
