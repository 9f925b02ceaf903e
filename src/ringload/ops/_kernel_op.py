"""What the built-in ops on fields have in common."""

from dataclasses import dataclass

from ringload._core._field_op import FieldOp


@dataclass(frozen=True)
class KernelOp(FieldOp):
    """It runs ringload's own kernels, and is random if it has a probability `p`."""

    pure = _takes_deferred = True

    def draws_randomly(self) -> bool:
        return hasattr(self, "p")
