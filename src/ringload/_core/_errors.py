"""The exceptions, and the form in which a worker's failure travels to the trainer."""

import contextlib
import pickle
import re
import traceback
from dataclasses import dataclass
from typing import Any

from ringload._core._resources import shortage_behind
from ringload._native.decode_errors import DecodeError

TIMED_OUT = "No batch came within the timeout"
SAME_FIELDS = "Give all samples the same fields, or pass a collate_fn."


def printable(text: str, keep: str = "") -> str:
    """Escape what a terminal would act on or cannot encode; a file name may hold any byte."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


CREDENTIALS = r"(?<=://)(?:[^/\s]*|[^/\s:@[]*:(?!\d*/|:)[^\s@]*)@"
"""In a URL. A password may have slashes."""


def redacted(text: str) -> str:
    """Without the credentials and the queries of the URLs in it."""
    if "://" not in text:
        return text
    text = re.sub(CREDENTIALS, "", text)
    return re.sub(r"""(://[^\s?]*)\?(?:\S*[^\s'".,:;)])?""", r"\1", text)


class RingloadError(Exception):
    """The base class of `SampleError`, `FormatError` and `WorkerError`.

    Messages escape the control characters in file names, and show URLs without password or query.
    """

    _lineage: tuple[tuple[str, str, int], ...] = ()

    def __init__(self, *parts: Any) -> None:
        super().__init__(
            *(printable(redacted(p), "\n\t") if isinstance(p, str) else p for p in parts)
        )


class SampleError(RingloadError):
    """Raised when a sample cannot be read or processed, or a batch cannot be collated.

    `next()` raises it in place of the batch, and you may go on iterating. The worker's exception is
    the `__cause__`, if it can be pickled.

    Attributes:
        index: The sample's row in the source, or its record in the shard.
        path: The sample's file, or None if it has no file.
        stage: The name of the step that failed.
    """

    index: Any = None
    path: str | None = None
    stage: str = ""


class FormatError(RingloadError):
    """Raised when a list, folder, shard or table is damaged or ambiguous.

    The loader's `on_error` does not hide a damaged shard. The source's `skip_damaged` does.
    """


class MissingUrl(RingloadError):
    """The server says that there is nothing at an address."""


class StorageError(RingloadError):
    """Remote storage refuses us, is out of reach, or has changed. That is no sample's fault."""


def is_damage(error: BaseException) -> bool:
    """Whether a shard is damaged or missing, and not just out of reach for now."""
    return isinstance(error, FormatError | FileNotFoundError | MissingUrl)


class WorkerError(RingloadError, RuntimeError):
    """Raised when a worker hangs, cannot start, or keeps dying.

    A worker that dies once is replaced, with a `RuntimeWarning`.
    """


class StateError(RingloadError, ValueError):
    """A saved state does not fit the loader."""


class Quarantined(Exception):
    """Raised in place of running a sample that is known to kill its worker."""


@dataclass(frozen=True)
class Origin:
    """Says where a sample came from, for error messages and `stats()`.

    It prints as in "sample 812 (cats/17.jpg, line 813 of train.txt)".

    Args:
        index: The sample's row or record. It becomes the `index` of a `SampleError`.
        path: The sample's file. It becomes the `path` of a `SampleError`.
        place: More about where the sample is, such as "line 813 of train.txt".
        noun: What the message calls the sample, such as "record".
        identity: Tells apart samples that print the same. The loader sets it, so leave it out.
    """

    index: Any
    path: str | None = None
    place: str | None = None
    noun: str = "sample"
    identity: bytes = b""

    def __str__(self) -> str:
        details = ", ".join(part for part in (self.path, self.place) if part)
        text = f"{self.noun} {self.index!r}" + (f" ({details})" if details else "")
        return printable(redacted(text))


@dataclass(frozen=True)
class Failure:
    message: str
    stage: str
    origin: Origin | None = None
    trace: str = ""
    cause: bytes | None = None
    kind: type[RingloadError] = SampleError
    is_the_samples_fault: bool = True
    """False for a shortage or an outage, which `on_error` must not hide."""
    lineage: tuple[tuple[str, str, int], ...] = ()
    """The module, name and id of the cause's class and of its bases, which always pickle."""

    @classmethod
    def of(
        cls,
        error: BaseException,
        subject: str,
        stage: str,
        origin: Origin | None = None,
        kind: type[RingloadError] = SampleError,
    ) -> "Failure":
        reason = f"{type(error).__name__}: {error}"
        if isinstance(error, DecodeError):
            stage, reason = "Decode", str(error)
        elif isinstance(error, Quarantined | MissingUrl | StorageError):
            reason = str(error)
        elif shortage := shortage_behind(error):
            reason = f"{reason.rstrip('. ')}. {shortage}"
        cause = None
        with contextlib.suppress(Exception):
            cause = pickle.dumps(error)
        message = f"{subject[0].upper()}{subject[1:]} failed in {stage}: {reason}"
        trace = "" if isinstance(error, Quarantined) else "".join(traceback.format_exception(error))
        at_fault = kind is SampleError and not (
            shortage_behind(error) or isinstance(error, StorageError)
        )
        classes = () if isinstance(error, Quarantined | DecodeError) else type(error).__mro__
        lineage = tuple((each.__module__, each.__qualname__, id(each)) for each in classes)
        return cls(message, stage, origin, trace, cause, kind, at_fault, lineage)

    def exception(self) -> RingloadError:
        trace = f"\n\nIn the worker:\n{self.trace.rstrip()}" if self.trace else ""
        error = self.kind(self.message + trace)
        error._lineage = self.lineage
        if isinstance(error, SampleError):
            error.stage = self.stage
            if self.origin:
                error.index, error.path = self.origin.index, self.origin.path
        if self.cause:
            with contextlib.suppress(Exception):
                error.__cause__ = pickle.loads(self.cause)
        return error
