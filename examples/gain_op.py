"""An op of your own, as fast as a built-in one: it writes its result straight into the batch.

python gain_op.py
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import ringload as rl
from ringload.extend import DeferredArray, FieldOp, Rng


@dataclass(frozen=True)
class RandomGain(FieldOp):
    """Turns 16-bit audio into float32, up to `decibels` louder or softer than full scale."""

    decibels: float = 6.0

    pure = True  # It draws only from `rng`, uses no thread pool, and keeps no array.

    def draws_randomly(self) -> bool:
        return self.decibels != 0

    def make_edit(self) -> Callable[[np.ndarray, Rng], DeferredArray]:
        def edit(audio: np.ndarray, rng: Rng) -> DeferredArray:
            if audio.dtype != np.int16:
                raise TypeError(f"RandomGain needs int16 audio, and this is {audio.dtype}.")
            gain = np.float32(10 ** (rng.uniform(-self.decibels, self.decibels) / 20) / 32768)
            # Nothing is computed yet. Later, `out` is this sample's row of the batch.
            return DeferredArray(audio.shape, np.float32, lambda out: np.multiply(audio, gain, out))

        return edit


if __name__ == "__main__":
    clips = np.random.default_rng(0).integers(-8000, 8000, (512, 16_000), np.int16)
    steps = [RandomGain(3, key="audio")]
    with rl.Loader(rl.Arrays({"audio": clips}), steps, batch_size=32, shuffle=True) as loader:
        loudest = max(batch["audio"].max() for batch in loader)
        print(f"loudest: {loudest:.2f}", loader.stats(), sep="\n")
