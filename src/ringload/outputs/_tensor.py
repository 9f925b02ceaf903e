"""A tensor in a pinned slot, which notes the streams that read it.

torch does this for the pinned memory that it allocates, and has no way to do it for ours. So the
large tensors of a pinned batch are of a subclass, which sees each operation and changes no result.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from ringload._native.leaves import Array, to_tensor
from ringload.outputs._driver import Stream
from ringload.outputs._fence import Readers

Tensor = torch.Tensor

# These hand the bytes to code that we cannot watch. It gets them at their pageable address.
_EXPORTS = {Tensor.numpy, Tensor.__array__, Tensor.__dlpack__, Tensor.__dlpack_device__}
# These give the pinned address away.
_EXPOSES = {Tensor.data_ptr, Tensor.untyped_storage, Tensor.storage}
# These change a tensor's shape or memory in place.
_RESHAPES = {
    *("as_strided_", "resize_", "resize_as_", "set_", "squeeze_", "unsqueeze_"),
    *("swapaxes_", "swapdims_", "t_", "transpose_"),
}


@dataclass
class PinnedField:
    """What the tensors that view one field of a batch share."""

    addresses: range
    pageable: Array
    """The same bytes, in the ring's own mapping."""
    readers: Readers

    def holds(self, tensor: Any) -> bool | None:
        """None if there is no telling, as for a sparse tensor."""
        try:
            return tensor.data_ptr() in self.addresses
        except RuntimeError:
            return None


def watch(tensor: Any, field: PinnedField) -> None:
    """In place, so that a tensor stays the same object inside whatever holds it."""
    tensor._ringload_twin = tensor.data
    tensor.__class__ = PinnedTensor
    tensor._ringload_field = field


def _tensors(value: Any) -> Iterator[Any]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)


def _replace(value: Any, function: Callable[[Any], Any]) -> Any:
    """Arguments, with `function` applied to our tensors among them."""
    if type(value) is PinnedTensor:
        return function(value)
    if type(value) is dict:
        return {name: _replace(item, function) for name, item in value.items()}
    if type(value) is list or type(value) is tuple:
        return type(value)([_replace(item, function) for item in value])
    return value


def _plain(tensor: Any) -> Any:
    """An ordinary view, at the same pinned address."""
    return Tensor.as_subclass(tensor, Tensor)


def _twin(tensor: Any) -> Any:
    stays = tensor.requires_grad or tensor._ringload_twin is None
    return tensor if stays else tensor._ringload_twin


class PinnedTensor(torch.Tensor):  # type: ignore[misc]
    """A pinned CPU tensor in a loader's ring. Its views are too; other results are ordinary."""

    _ringload_field: PinnedField | None = None
    _ringload_twin: Any = None
    """An ordinary tensor over the same pinned bytes, made before any compiler could trace that."""

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            if getattr(func, "__name__", "") in _RESHAPES:  # These must change more than the twin.
                return torch.compiler.disable(cls.__torch_function__)(func, types, args, kwargs)
            # Tracing runs once, so nothing can be noted. The graph's input must be an ordinary
            # tensor, because torch refuses any subclass in the first run of a compiled graph.
            with torch._C.DisableTorchFunctionSubclass():
                return func(*_replace(args, _twin), **_replace(kwargs, _twin))
        if func in _EXPORTS:
            return func(args[0]._pageable(), *args[1:], **kwargs)

        if all(other in (cls, Tensor) for other in types):
            with torch._C.DisableTorchFunctionSubclass():
                result = func(*args, **kwargs)
        else:  # Another subclass decides, as it would beside an ordinary tensor.
            result = func(*_replace(args, _plain), **_replace(kwargs, _plain))
        with torch._C.DisableTorchFunctionSubclass():
            _note(func, [*_tensors([args, [*kwargs.values()]])], [*_tensors(result)])
        return result

    def _pageable(self) -> Any:
        """An ordinary tensor over the same bytes, which any code may copy on any stream."""
        field = self._ringload_field
        with torch._C.DisableTorchFunctionSubclass():
            if field is None or not field.holds(self):
                return _plain(self)
            if self.requires_grad or self.is_conj() or self.is_neg():  # Only a view keeps these.
                field.readers.exposed = True
                return _plain(self)
            storage = to_tensor(field.pageable).untyped_storage()
            layout = self.storage_offset(), self.size(), self.stride()
            return torch.empty(0, dtype=self.dtype, device="cpu").set_(storage, *layout)

    def _ordinary(self) -> Any:
        """What is saved or copied in our place. Neither keeps a tensor's history."""
        tensor = self.detach()
        if type(tensor) is PinnedTensor:
            tensor = tensor._pageable()
        vars(tensor).update(item for item in vars(self).items() if "_ringload_" not in item[0])
        return tensor.requires_grad_(self.requires_grad)

    def set_(self, *args: Any, **kwargs: Any) -> Any:
        """torch's own method does not call `__torch_function__`."""
        return PinnedTensor.__torch_function__(Tensor.set_, (), (self, *args), kwargs)

    def as_subclass(self, cls: type) -> Any:
        return self._pageable().as_subclass(cls)

    def __repr__(self, **options: Any) -> str:
        return str(_plain(self).__repr__(**options))

    def __format__(self, spec: str) -> str:
        return format(_plain(self), spec)  # torch formats only its own class as a number.

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._ordinary().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self._ordinary(), memo)


def _note(func: Any, arguments: list[Any], results: list[Any]) -> None:
    """Enter the streams that an operation has used, and watch the views that it has made."""
    # torch queues its work on the current stream of the device that takes part.
    devices = {tensor.device.index for tensor in (*arguments, *results) if tensor.is_cuda}
    streams = [Stream(index, torch.cuda.current_stream(index).cuda_stream) for index in devices]
    for argument in arguments:
        if type(argument) is not PinnedTensor or not (field := argument._ringload_field):
            continue
        field.readers.streams.update(streams)
        field.readers.exposed |= func in _EXPOSES
        if getattr(func, "__name__", "") == "__set__" or any(r is argument for r in results):
            watch(argument, field)  # It may have other memory or another shape now.
        for result in results:
            held = field.holds(result)
            if held and type(result) in (Tensor, PinnedTensor):
                watch(result, field)
            elif held is not False:
                field.readers.exposed = True
