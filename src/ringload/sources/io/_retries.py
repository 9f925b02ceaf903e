"""What a failed request to remote storage means, and trying it again where that may help.

S3, Google Cloud Storage and Azure all document their errors by HTTP status.
"""

import contextlib
import ftplib
import os
import random
import re
import threading
import time
from collections.abc import Callable
from enum import Enum
from typing import Any, TypeVar

from ringload._core import _traffic
from ringload._core._errors import MissingUrl, RingloadError, StorageError
from ringload._core._resources import shortage_behind
from ringload._native.meter import Event
from ringload.sources.io._secrets import without_secrets

# Each pause is drawn between half of this and all of it, so that workers do not return together.
_PAUSES_S = (0.1, 0.3, 0.8, 2, 4, 8, 16, 16, 16)
_MAX_ASKED_PAUSE_S = 60
_jitter = random.SystemRandom()  # The global generator is the user's.

_PASSING_STATUSES = {408, 425, 429, *range(500, 600)} - {501, 505}
_MISSING_STATUSES = 404, 410, 451
# S3 gives these the status 400 or 404, which would say something else.
_S3_PASSING = {"RequestTimeout", "SlowDown", "ThrottlingException"}
_S3_REFUSED = {"ExpiredToken", "InvalidToken", "TokenRefreshRequired"}
_S3_LASTING = {"NoSuchBucket"}
# Of botocore, google-auth, Azure and paramiko, before any request.
_is_about_credentials = re.compile(r"Credential|Authentication|RefreshError|ProfileNotFound").search

# Other synchronous file systems have one connection, or one place in a file.
_THREAD_SAFE = {"arrow_hdfs", "file", "hdfs", "hf", "memory", "webhdfs"}
_locks: dict[tuple[int, int], threading.Lock] = {}

_Result = TypeVar("_Result")


class _Fault(Enum):
    """Its value is the remedy."""

    MISSING = "Check the address."
    REFUSED = "Check the credentials in storage_options=, and that they have not expired."
    PASSING = "It was tried for a minute. Check the address and the network."
    LASTING = "Check the address and storage_options=."


def status_of(error: BaseException) -> int | None:
    """Of aiohttp's, gcsfs's, Azure's, botocore's or requests' error."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")  # type: ignore[no-any-return]
    # aiohttp has a `code` of 400 for a connection that was dropped.
    names = ["status", "status_code", *["code"] * (type(error).__name__.lower() == "httperror")]
    numbers = (getattr(each, name, None) for each in (error, response) for name in names)
    return next((n for n in numbers if isinstance(n, int) and 400 <= n < 600), None)


def _fault_of(error: Exception, cause: BaseException) -> _Fault:
    response = getattr(cause, "response", None)
    code = response.get("Error", {}).get("Code") if isinstance(response, dict) else None
    status = status_of(cause) or status_of(error)
    if code in _S3_PASSING or status in _PASSING_STATUSES:
        return _Fault.PASSING
    is_forbidden = isinstance(cause, PermissionError) or str(cause).startswith("Forbidden")
    if code in _S3_REFUSED or status in (401, 403, 407) or is_forbidden:
        return _Fault.REFUSED
    if _is_about_credentials(type(cause).__name__):
        return _Fault.REFUSED
    if code not in _S3_LASTING and (
        status in _MISSING_STATUSES or isinstance(cause, FileNotFoundError)
    ):
        return _Fault.MISSING
    # fsspec reports any failed HTTP look-up as a missing file, caused by the real error.
    if isinstance(error, FileNotFoundError) and isinstance(cause, KeyError | ftplib.error_perm):
        return _Fault.MISSING
    is_mistake = isinstance(cause, TypeError | ValueError | IsADirectoryError | ftplib.error_perm)
    is_mistake |= "Redirect" in type(error).__name__
    return _Fault.LASTING if status or is_mistake else _Fault.PASSING


def _asked_pause_s(cause: BaseException) -> float:
    seconds = str((getattr(cause, "headers", None) or {}).get("Retry-After", ""))
    return min(int(seconds), _MAX_ASKED_PAUSE_S) if seconds.isdecimal() else 0


def ask(shown: str, system: Any, request: Callable[[], _Result], place: str = "") -> _Result:
    """Make a request of a file system, and again while it fails for a passing reason."""
    for pause_s in (*_PAUSES_S, None):
        try:
            with _turn_at(system):
                _traffic.note(Event.REQUESTS)
                return request()
        except Exception as error:
            if isinstance(error, RingloadError) or shortage_behind(error):
                raise
            cause = error.__cause__ or error
            if (fault := _fault_of(error, cause)) is not _Fault.PASSING or pause_s is None:
                reason = without_secrets(f"{type(cause).__name__}: {cause}", system.storage_options)
                kind = MissingUrl if fault is _Fault.MISSING else StorageError
                raise kind(f"Cannot read {shown}{place} ({reason}). {fault.value}") from None
            pause_s = _asked_pause_s(cause) + _jitter.uniform(pause_s / 2, pause_s)
        _traffic.note(Event.RETRIES)
        time.sleep(pause_s)
    raise AssertionError


def _turn_at(system: Any) -> contextlib.AbstractContextManager[Any]:
    """A process's threads share an instance."""
    protocols = {system.protocol} if isinstance(system.protocol, str) else set(system.protocol)
    if type(system).async_impl or protocols & _THREAD_SAFE:
        return contextlib.nullcontext()
    lock: threading.Lock = _locks.setdefault((os.getpid(), id(system)), threading.Lock())
    return lock
