"""Adapters for Accelerate and the Hugging Face Trainer. Importing this imports Accelerate."""

from ringload.integrations._accelerate import prepare
from ringload.integrations._trainer import TrainerMixin

__all__ = ["TrainerMixin", "prepare"]
