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
    """The base of ringload's own exceptions."""

    _lineage: tuple[tuple[str, str, int], ...] = ()

    def __init__(self, *parts: Any) -> None:
        super().__init__(
            *(printable(redacted(p), "\n\t") if isinstance(p, str) else p for p in parts)
        )


class SampleError(RingloadError):
    """One sample failed, or the collation of one batch.

    `index` is the sample's row in the source, or its record in the shard. `path` is its file, or
    None where there is none.
    `stage` names the step that failed. The worker's exception, if it pickles, is `__cause__`.
    """

    index: Any = None
    path: str | None = None
    stage: str = ""


class FormatError(RingloadError):
    """A list or container is damaged or ambiguous."""


class MissingUrl(RingloadError):
    """The server says that there is nothing at an address."""


class StorageError(RingloadError):
    """Remote storage refuses us, is out of reach, or has changed. That is no sample's fault."""


def is_damage(error: BaseException) -> bool:
    """Whether a shard is damaged or missing, and not just out of reach for now."""
    return isinstance(error, FormatError | FileNotFoundError | MissingUrl)


class WorkerError(RingloadError, RuntimeError):
    """A worker hangs, dies or cannot start."""


class StateError(RingloadError, ValueError):
    """A saved state does not fit the loader."""


class Quarantined(Exception):
    """Raised in place of running a sample that is known to kill its worker."""


@dataclass(frozen=True)
class Origin:
    """Where a sample came from, as in "sample 812 (cats/17.jpg, line 813 of train.txt)".

    `index` and `path` become those of a `SampleError`. `place` adds to the path, and `noun` is
    what a sample is called. Two samples may read the same, so the loader sets `identity`.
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
