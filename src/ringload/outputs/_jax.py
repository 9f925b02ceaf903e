"""Batches as JAX arrays.

JAX may alias a NumPy array or read it late, but holds a reference while it does. That keeps the
lease, so no fence is needed.
"""

import functools
from typing import Any

import numpy as np

from ringload._core._errors import RingloadError
from ringload._core._extras import require
from ringload._native.leaves import Array, extra_type_name
from ringload.outputs._host import to_numpy


class ToJax:
    def __init__(self, device: Any) -> None:
        self._jax, self._given = require("jax", 'output="jax"', "jax"), device

    def __reduce__(self) -> tuple[Any, ...]:
        return ToJax, (self._given,)

    @functools.cached_property
    def _device(self) -> Any:
        """Not before the first batch: this starts JAX, after which a fork is unsafe."""
        if not isinstance(name := self._given, str):
            return name
        platform, _, number = name.partition(":")
        try:
            return self._jax.local_devices(backend=platform)[int(number or 0)]
        except (RuntimeError, IndexError, ValueError) as error:
            raise RingloadError(
                f"JAX has no device {name!r}; it has {self._jax.local_devices()}. "
                'Install a build of JAX for that hardware, or use device="cpu".'
            ) from error

    def __call__(self, array: Array) -> Any:
        jax, device = self._jax, self._device
        if array.dtype.kind not in "biufc" and not extra_type_name(to_numpy(array).dtype):
            return array
        if array.dtype.kind in "iu" and array.itemsize == 8 and not jax.config.jax_enable_x64:
            narrow = array.astype(f"{array.dtype.kind}4")
            if not np.array_equal(narrow, array):
                raise RingloadError(
                    f"A field of shape {array.shape} holds integers beyond 32 bits, which JAX "
                    'would cut off. Call jax.config.update("jax_enable_x64", True), or drop the '
                    "field in an op."
                )
            array = narrow
        if not isinstance(device, jax.sharding.Sharding):
            return jax.device_put(array, device)
        try:
            return jax.make_array_from_process_local_data(device, array)
        except ValueError as error:
            raise RingloadError(
                f"A field of shape {array.shape} does not fit the sharding: {error}. "
                "Use drop_last=True and a batch_size that the devices divide."
            ) from error
