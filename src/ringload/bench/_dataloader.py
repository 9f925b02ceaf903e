"""The same pipeline in PyTorch's DataLoader. Importing this module needs torch and torchvision."""

import signal
from collections.abc import Generator, Iterator
from typing import Any

from PIL import Image
from torch.utils.data import BatchSampler, DataLoader, RandomSampler
from torchvision import transforms

from ringload.bench._device import is_cuda
from ringload.bench._pipeline import MEAN, STD, Settings


class _Images:
    """The source's own files: torchvision's ImageFolder lists others, and refuses a flat folder."""

    def __init__(self, source: Any, size: int) -> None:
        self._paths = source.paths
        self._labels = source.labels
        self._transform = transforms.Compose(
            [
                transforms.RandomResizedCrop(size),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize(MEAN, STD, inplace=True),
            ]
        )

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path = self._paths[index]
        try:
            with Image.open(path) as image:
                pixels = image.convert("RGB")
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:
            raise ValueError(f"DataLoader cannot read {str(path)!r}: {error}") from None
        return self._transform(pixels), 0 if self._labels is None else self._labels[index]


def _ignore_interrupts(_worker: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def batch_sizes(source: Any, settings: Settings) -> Generator[int, None, None]:
    """Take batches, epoch after epoch. Closing the generator ends the workers."""
    dataset: Any = _Images(source, settings.size)

    # DataLoader stops prefetching at the end of an epoch, which would dominate on a small folder.
    def endless_order() -> Iterator[list[int]]:
        while True:
            yield from BatchSampler(RandomSampler(dataset), settings.batch_size, drop_last=False)

    loader = DataLoader(
        dataset,
        batch_sampler=endless_order(),
        num_workers=settings.workers,
        worker_init_fn=_ignore_interrupts,
        pin_memory=is_cuda(settings.device),
    )
    try:
        for images, _ in loader:
            yield len(images.to(settings.device or "cpu", non_blocking=True))
    except ValueError as error:
        # DataLoader puts the worker's traceback in front of the message.
        raise ValueError(str(error).rpartition("ValueError: ")[2]) from None
