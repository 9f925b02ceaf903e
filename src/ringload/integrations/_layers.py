"""Times the layers of a torch model on a loader's clock."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from ringload._loader import coordinator_of
from ringload._stats._clock import Clock, Mark


def _tensors(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)


class LayerTimer:
    """Each module gets its own time, without that of the modules that it calls.

    The backward pass is timed on the autograd nodes that a module made. Module backward hooks
    would be simpler, but they forbid in-place operations such as `ReLU(inplace=True)`.
    """

    def __init__(self, model: Any, clock: Clock) -> None:
        self._clock = clock
        self._open: list[tuple[str, set[Any]]] = []  # Each running module, and its inputs' nodes.
        self._since = Mark(0)
        self._handles = []
        for path, module in model.named_modules():
            name = f"{path} ({type(module).__name__})" if path else type(module).__name__
            before = functools.partial(self._before, name)
            self._handles += [
                module.register_forward_pre_hook(before, with_kwargs=True),
                module.register_forward_hook(self._after, always_call=True),
            ]

    def _book(self, calls: int) -> None:
        now = self._clock.mark()
        if self._open:
            self._clock.add("layer", f"{self._open[-1][0]} forward", self._since, now, calls)
        self._since = now

    def _before(self, name: str, module: Any, args: Any, kwargs: Any) -> None:
        self._book(0)
        self._open.append((name, {tensor.grad_fn for tensor in _tensors((args, kwargs))}))

    def _after(self, module: Any, args: Any, output: Any) -> None:
        if not self._open:  # Another hook raised before ours ran.
            return
        self._book(1)
        name, inputs = self._open.pop()
        waiting, seen, calls = [tensor.grad_fn for tensor in _tensors(output)], set(inputs), 1
        while waiting:
            if (node := waiting.pop()) is None or node in seen or not node.next_functions:
                continue
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
            if "ringload" not in node.metadata:  # Otherwise an inner module has claimed it.
                node.metadata["ringload"] = True
                self._time_node(node, f"{name} backward", calls)
                calls = 0
        self._since = self._clock.mark()

    def _time_node(self, node: Any, name: str, calls: int) -> None:
        clock, starts = self._clock, []
        node.register_prehook(lambda _: starts.append(clock.mark()))
        node.register_hook(lambda *_: clock.add("layer", name, starts.pop(), clock.mark(), calls))

    def remove(self) -> None:
        while self._handles:
            self._handles.pop().remove()

    def __enter__(self) -> "LayerTimer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def time_layers(model: Any, loader: Any) -> LayerTimer:
    """Add the forward and backward time of each of a model's modules to `loader.stats()`.

    On a GPU, the time is measured on the GPU. The hooks that measure it slow small layers down.

    Args:
        model: A `torch.nn.Module`.
        loader: A `Loader`, or ringload's `DataLoader`.

    Returns:
        An object whose `remove()` takes the hooks off. It also works in a `with` block.
    """
    return LayerTimer(model, coordinator_of(loader).clock)
