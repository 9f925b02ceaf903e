"""Shards at fsspec URLs, fetched range by range so that a retry resumes where it stopped."""

import contextlib
import importlib.util
import inspect
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from ringload._core._errors import FormatError, MissingUrl, RingloadError
from ringload._core._extras import require

_FIRST_RANGE_BYTES, _RANGE_BYTES = 256 << 10, 2 << 20
_PAUSES_S = (0.05, 0.2, 0.5, 1, 2, 4, 8)

# The parameters with which S3, Google Cloud, Azure and CloudFront sign a URL.
_is_signature = re.compile(
    r"(?i)(?:x-(?:amz|goog)-[\w-]+|signature|expires|policy|key-pair-id|awsaccesskeyid"
    r"|googleaccessid|(?:access_)?token|sig|s[eprtv]|spr|srt|ss|sk\w{1,3})="
).match

# Other synchronous file systems have one connection, or one place in a file.
_THREAD_SAFE = {"arrow_hdfs", "file", "hdfs", "hf", "memory", "webhdfs"}
_locks: dict[tuple[int, int], threading.Lock] = {}

_Result = TypeVar("_Result")


def is_url(path: str) -> bool:
    return re.match(r"[a-zA-Z][\w+.-]+(://|::)", path) is not None


def links_of(text: str) -> list[str]:
    """The parts between "::", which inside brackets belongs to an IPv6 address."""
    return re.split(r"::(?![0-9a-fA-F:.]*\])", text)


def shown(url: str) -> str:
    """Without credentials or a query, for messages. Two URLs may look the same."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", url) if is_url(url) else url


def unsigned(url: str) -> str:
    """Without what changes while the object stays the same."""
    query = url.partition("?")[2] if is_url(url) else ""
    kept = "&".join(part for part in query.split("&") if not _is_signature(part))
    return shown(url) + f"?{kept}" * bool(kept)


def _file_system_class(link: str) -> Any:
    protocol = link.partition("://")[0] if "://" in link or link.isalnum() else "file"
    with contextlib.suppress(ValueError):
        return require("fsspec", "A URL").get_filesystem_class(protocol)
    return None


def wraps_another(link: str) -> bool:
    """Whether it names an archive or a cache, whose content lies at the next link."""
    if "://" not in link and not (link.isalnum() and importlib.util.find_spec("fsspec")):
        return link.isalnum() and not os.path.exists(link)
    classes = getattr(_file_system_class(link), "__mro__", ())
    return any("target_protocol" in inspect.signature(cls.__init__).parameters for cls in classes)


def link_with_path(links: list[str]) -> int:
    """The first that is no cache, since a cache has the paths of what it wraps."""
    cache = require("fsspec.implementations.cached", "A URL").CachingFileSystem
    for number, link in enumerate(links[:-1]):
        has_path = link.partition("://")[2]
        if has_path or not issubclass(_file_system_class(link) or object, cache):
            return number
    return len(links) - 1


def root_of(link: str) -> str:
    """What turns the names that its file system lists into links like this one."""
    protocol, marked, rest = link.partition("://")
    if not marked:
        return f"{link}://" if link.isalnum() and wraps_another(link) else ""
    has_host = "host" in _file_system_class(link)._get_kwargs_from_urls(link)
    return f"{protocol}://{rest.partition('/')[0] * has_host}"


def locate(url: str, options: Any) -> tuple[Any, str]:
    """The file system of a URL, and the path in it."""
    fsspec = require("fsspec", "A URL")
    if (thread := require("fsspec.asyn", "A URL").iothread[0]) and not thread.is_alive():
        raise RingloadError(
            f"fsspec {fsspec.__version__} would hang in a forked worker. "
            'Run: pip install "fsspec>=2025.3.2"'
        )
    try:
        found: tuple[Any, str] = fsspec.core.url_to_fs(url, **(options or {}))
    except ValueError as error:
        reason = str(error).replace(url, shown(url))
        raise _BadUrl(f"Cannot open {shown(url)}: {reason}. Correct the URL.") from None
    return found


class _BadUrl(FormatError, ValueError):
    pass


def ask(url: str, system: Any, request: Callable[[], _Result], place: str = "") -> _Result:
    """Make a request of a URL's file system, and again while it fails for a passing reason."""
    for pause in (*_PAUSES_S, None):
        try:
            with _turn_at(system):
                return request()
        except MemoryError:
            raise
        except Exception as error:
            # fsspec reports any failed HTTP look-up as a missing file, caused by the real error.
            cause = error.__cause__ or error
            refused = getattr(cause, "status", None) in (401, 403, 404)
            lasting = isinstance(error, PermissionError | FileNotFoundError) and (
                not url.startswith("http") or cause is error
            )
            if pause is None or refused or lasting:
                reason = f"{type(cause).__name__}: {cause}".replace(url, shown(url))
                is_missing = getattr(cause, "status", None) == 404 or (
                    lasting and isinstance(error, FileNotFoundError)
                )
                raise (MissingUrl if is_missing else RingloadError)(
                    f"Cannot read {shown(url)}{place} ({reason}). "
                    "Check the address, the credentials and the network."
                ) from None
            time.sleep(pause)
    raise AssertionError


def _turn_at(system: Any) -> contextlib.AbstractContextManager[Any]:
    """fsspec shares an instance between a process's shards, which are read side by side."""
    protocols = {system.protocol} if isinstance(system.protocol, str) else set(system.protocol)
    if type(system).async_impl or protocols & _THREAD_SAFE:
        return contextlib.nullcontext()
    lock: threading.Lock = _locks.setdefault((os.getpid(), id(system)), threading.Lock())
    return lock


def info(url: str, options: Any) -> dict[str, Any]:
    system, path = locate(url, options)
    return dict(ask(url, system, lambda: system.info(path)))


def fetch(url: str, system: Any, path: str, size: int, start: int, end: int) -> bytes:
    """Some bytes from `start`, of an object of `size`. They are more if a server ignores ranges."""

    def request() -> bytes:
        content: bytes = system.cat_file(path, start=start, end=end)
        if len(content) == size:
            return content[start:]
        if not 0 < len(content) <= end - start:
            raise OSError(f"got {len(content):,} bytes for a range of {end - start:,}")
        return content

    return ask(url, system, request, f" from byte {start:,}")


def chunks(url: str, options: Any, first: int = 0) -> Iterator[bytes]:
    """The content from byte `first`, with the next range already on its way."""
    system, path = locate(url, options)
    details = info(url, options)
    if details.get("type") == "directory":
        raise FormatError(f"{shown(url)} is a folder. To read the shards in it, end it with a /.")
    if (size := details.get("size")) is None:
        yield ask(url, system, lambda: system.cat_file(path))[first:]
        return

    def request(start: int) -> Any:
        end = min(size, start + (_RANGE_BYTES if start > first else _FIRST_RANGE_BYTES))
        return pool.submit(fetch, url, system, path, size, start, end)

    pool, start = ThreadPoolExecutor(1), first
    try:
        pending = request(first) if first < size else None
        while pending:
            content = pending.result()
            start += len(content)
            pending = request(start) if start < size else None
            yield content
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
