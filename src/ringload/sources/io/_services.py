"""One request for an object's bytes, which also tells the version that they belong to.

fsspec drops the headers of a reply. So HTTP and S3 are asked through their file system's own
session. Every other service takes a further request for the version.
"""

import contextlib
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ringload._core._errors import FormatError
from ringload._core._extras import require
from ringload._native.files import MAX_FILE_BYTES, too_large
from ringload.sources.io._retries import status_of

_UNSATISFIABLE = 416
_CONNECT_S, _SILENCE_S = 20, 60
_VERSION_KEYS = "generation", "ETag", "etag", "blob_id", "mtime", "LastModified", "modify", "CRC"


class Stamp(NamedTuple):
    """What tells one version of an object from another."""

    size: int
    version: str


class Reply(NamedTuple):
    """`content` starts where it was asked to. If ranges are ignored, it is all the rest.

    The first byte alone is asked for to learn the stamp, and may then come with only one more.
    """

    content: bytes
    stamp: Stamp


Get = Callable[[Any, str, int, int | None, Stamp | None], Reply]
"""Takes a file system, a path, a start, an end or None for a whole sample, and any known stamp."""


class IsFolder(FormatError):
    pass


def is_http(system: Any) -> bool:
    return type(system).__module__ == "fsspec.implementations.http"


def getter_for(system: Any) -> Get:
    if is_http(system):
        return _synchronous(_http_get)
    return _synchronous(_s3_get) if type(system).__module__ == "s3fs.core" else _other_get


def _synchronous(get: Callable[..., Any]) -> Get:
    sync = require("fsspec.asyn", "A URL", "remote").sync
    return lambda system, path, start, end, _: sync(system.loop, get, system, path, start, end)


def _refuse_huge(size: Any, end: int | None) -> None:
    if end is None and int(size or 0) > MAX_FILE_BYTES:
        raise FormatError(str(too_large(int(size))))


def _reply(content: bytes, start: int, content_range: str | None, version: str) -> Reply:
    if content_range is None:
        return Reply(content[start:], Stamp(len(content), version))
    match = re.fullmatch(r"bytes[ =](\d+)-(\d+)/(\d+)", content_range.strip())
    if not match or (int(match[1]), int(match[2]) + 1) != (start, start + len(content)):
        raise ValueError(f"{len(content):,} bytes came as the range {content_range!r}")
    return Reply(content, Stamp(int(match[3]), version))


async def _http_get(system: Any, url: str, start: int, end: int | None) -> Reply:
    session, options = await system.set_session(), dict(system.kwargs)
    if "timeout" not in system.client_kwargs:  # By default a silent server takes five minutes.
        timeout = require("aiohttp", "HTTP", "remote").ClientTimeout
        options.setdefault("timeout", timeout(sock_connect=_CONNECT_S, sock_read=_SILENCE_S))
    headers = {**options.pop("headers", {}), "Accept-Encoding": "identity"}
    for ranged in (True, False) if end else (False,):
        asked = {**headers, "Range": f"bytes={start}-{(end or 0) - 1}"} if ranged else headers
        async with session.get(system.encode_url(url), headers=asked, **options) as reply:
            version = reply.headers.get("ETag") or reply.headers.get("Last-Modified", "")
            if reply.status == _UNSATISFIABLE:
                return Reply(b"", Stamp(start, ""))
            reply.raise_for_status()
            part = reply.headers.get("Content-Range", "") if reply.status == 206 else None
            is_encoded = reply.headers.get("Content-Encoding", "identity") != "identity"
            if part is not None and not part[-1:].isdecimal():  # It does not tell the size.
                size = (await system._info(url))["size"]
                part = f"bytes {start}-{min(end or 0, size) - 1}/{size}" if size else ""
            if ranged and part is not None and (is_encoded or not part):
                continue  # Such a part cannot be decoded, or placed.
            if end == 1 and part is None and not is_encoded and (reply.content_length or 0) > 1:
                stamp = Stamp(reply.content_length, version)
                return Reply(await reply.content.readexactly(2), stamp)
            _refuse_huge(reply.content_length, end)
            return _reply(await reply.read(), start, part, version)
    raise AssertionError


async def _s3_get(system: Any, path: str, start: int, end: int | None) -> Reply:
    bucket, key, version = system.split_path(path)
    asked = {"Range": f"bytes={start}-{end - 1}"} if end else {}
    asked |= {"VersionId": version} if version else {}
    try:
        reply = await system._call_s3(
            "get_object", Bucket=bucket, Key=key, **asked, **system.req_kw
        )
    except OSError as error:
        if status_of(error.__cause__ or error) != _UNSATISFIABLE:
            raise
        return Reply(b"", Stamp(start, ""))
    with contextlib.closing(reply["Body"]) as body:
        _refuse_huge(reply["ContentLength"], end)
        return _reply(await body.read(), start, reply.get("ContentRange"), reply.get("ETag", ""))


def _stamp_of(system: Any, path: str) -> Stamp | None:
    """None if its size is not known."""
    for listed in (path, system._parent(path)):
        system.invalidate_cache(listed)
    if (info := system.info(path)).get("type") == "directory":
        raise IsFolder
    version = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "")
    return None if info.get("size") is None else Stamp(info["size"], version)


def _other_get(system: Any, path: str, start: int, end: int | None, known: Stamp | None) -> Reply:
    if (before := known or _stamp_of(system, path)) is None:
        return _reply(system.cat_file(path), start, None, "")
    _refuse_huge(before.size, end)
    if start >= (end := min(end or before.size, before.size)):
        return Reply(b"", before)
    is_whole = end - start == before.size
    content = system.cat_file(path) if is_whole else system.cat_file(path, start=start, end=end)
    if is_whole and len(content) == before.size:
        return Reply(content, before)
    if (after := _stamp_of(system, path)) != before:
        if known and after:
            return Reply(b"", after)
        raise OSError("it is being changed")
    if len(content) not in (end - start, before.size):
        raise OSError(f"{len(content):,} bytes came for a range of {end - start:,}")
    return Reply(content[start:] if len(content) == before.size else content, before)
