"""What the built-in ops on fields have in common."""

from dataclasses import dataclass

from ringload._core._field_op import FieldOp


@dataclass(frozen=True)
class KernelOp(FieldOp):
    """It runs ringload's own kernels, and is random if it has a probability `p`."""

    single_threaded = True

    def is_random(self) -> bool:
        return hasattr(self, "p")
