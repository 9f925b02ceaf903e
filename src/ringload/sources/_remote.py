"""Shards at fsspec URLs, fetched range by range so that a retry resumes where it stopped."""

import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from ringload._errors import RingloadError
from ringload._extras import require

_FIRST_RANGE_BYTES, _RANGE_BYTES = 256 << 10, 2 << 20
_PAUSES_S = (0.05, 0.2, 0.5, 1, 2, 4, 8)

_Result = TypeVar("_Result")


def is_url(path: str) -> bool:
    return re.match(r"[a-zA-Z][\w+.-]+(://|::)", path) is not None


def shown(url: str) -> str:
    """Without credentials or a signature, for messages."""
    return re.sub(r"(?<=://)[^/@]*@|\?.*", "", url) if is_url(url) else url


def locate(url: str, options: Any) -> tuple[Any, str]:
    """The file system of a URL, and the path in it."""
    found: tuple[Any, str] = require("fsspec", "A URL").core.url_to_fs(url, **(options or {}))
    return found


def _patiently(url: str, place: str, request: Callable[[], _Result]) -> _Result:
    for pause in (*_PAUSES_S, None):
        try:
            return request()
        except Exception as error:
            # fsspec reports any failed HTTP look-up as a missing file, caused by the real error.
            cause = error.__cause__ or error
            refused = getattr(cause, "status", None) in (401, 403, 404)
            lasting = isinstance(error, PermissionError | FileNotFoundError) and (
                not url.startswith("http") or cause is error
            )
            if pause is None or refused or lasting:
                reason = f"{type(cause).__name__}: {cause}".replace(url, shown(url))
                raise RingloadError(
                    f"Cannot read {shown(url)}{place} ({reason}). "
                    "Check the address, the credentials and the network."
                ) from None
            time.sleep(pause)
    raise AssertionError


def info(url: str, options: Any) -> dict[str, Any]:
    system, path = locate(url, options)
    return dict(_patiently(url, "", lambda: system.info(path)))


def chunks(url: str, options: Any) -> Iterator[bytes]:
    """The content, with the next range already on its way."""
    system, path = locate(url, options)
    size = info(url, options).get("size")
    if size is None:
        yield _patiently(url, "", lambda: system.cat_file(path))
        return

    def fetch(start: int) -> bytes:
        end = min(size, start + (_RANGE_BYTES if start else _FIRST_RANGE_BYTES))
        content: bytes = system.cat_file(path, start=start, end=end)
        if len(content) == size:  # The server ignores ranges.
            return content[start:]
        if not 0 < len(content) <= end - start:
            raise OSError(f"got {len(content):,} bytes for a range of {end - start:,}")
        return content

    def request(start: int) -> Any:
        return pool.submit(_patiently, url, f" from byte {start:,}", lambda: fetch(start))

    pool, start = ThreadPoolExecutor(1), 0
    try:
        pending = request(0) if size else None
        while pending:
            content = pending.result()
            start += len(content)
            pending = request(start) if start < size else None
            yield content
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
