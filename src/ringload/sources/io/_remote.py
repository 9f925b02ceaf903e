"""fsspec URLs: their parts, their file systems, and the options that go with them."""

import contextlib
import functools
import importlib.util
import inspect
import itertools
import os
import re
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ringload._core._errors import CREDENTIALS, FormatError, RingloadError
from ringload._core._extras import require
from ringload.sources.io._retries import ask
from ringload.sources.io._secrets import settings_in, without_secrets

if TYPE_CHECKING:
    from ringload.sources.io._file_cache import FileCache

_S3_CONNECTIONS = 256  # botocore's default is 10.

# The parameters with which S3, Google Cloud, Azure, Alibaba and CloudFront sign a URL, and those
# that show that it is signed. Elsewhere, a name such as "st" may choose the object.
_is_signature = re.compile(
    r"(?i)(?:x-(?:amz|goog|oss)-[\w-]+|signature|expires|policy|key-pair-id|(?:aws|oss)accesskeyid"
    r"|googleaccessid|security-token|sig|s[eprtv]|spr|srt|ss|sk(?:[ot]id|[estv]))="
).match
_SIGNED = [
    *({f"x-{service}-signature"} for service in ("amz", "goog", "oss")),
    {"signature", "expires"},
    {"signature", "policy"},
    {"sig", "sv"},
]
_is_token = re.compile(r"(?i)(?:access_)?token=").match


class Storage(dict[str, Any]):
    """A source's `storage_options`, with its `cache` and the file systems that it has opened."""

    def __init__(self, options: Mapping[str, Any] | None, cache: "FileCache | None") -> None:
        if cache is not None and not hasattr(cache, "_keep"):
            raise TypeError(f"cache= takes ringload.FileCache(folder, max_bytes), not {cache!r}.")
        super().__init__(options or {})
        self.cache = cache
        self.systems: dict[tuple[Any, ...], Any] = {}
        self.locks: dict[int, threading.Lock] = {}

    @classmethod
    def of(cls, options: Any) -> "Storage":
        """A source that a release has pickled has a plain mapping, or None."""
        return options if isinstance(options, Storage) else cls(options, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (dict(self), self.cache)

    @functools.cached_property
    def identity(self) -> str:
        """The options that may choose a server. Credentials change while the data stays."""
        settings = ((name, value) for name, value, is_secret in settings_in(self) if not is_secret)
        return ascii([each for each in settings if isinstance(each[1], str | int)])


def is_url(path: str) -> bool:
    return re.match(r"[a-zA-Z][\w+.-]+(://|::)", path) is not None


def is_http_link(link: str) -> bool:
    return link.startswith(("http://", "https://"))


def links_of(text: str) -> list[str]:
    """The parts between "::", which inside brackets belongs to an IPv6 address."""
    return re.split(r"::(?![0-9a-fA-F:.]*\])", text)


def shown(url: str) -> str:
    """Without credentials or a query, for messages. Two URLs may look the same."""
    return re.sub(rf"(?<=://)[^/]*@|{CREDENTIALS}|\?.*", "", url) if is_url(url) else url


def unsigned(url: str) -> str:
    """Without what probably changes while the object stays the same."""
    return _without(url, lambda part: _is_signature(part) or _is_token(part))


def object_name(url: str) -> str:
    """Without what surely does. Two objects never have the same, so it is no text for messages."""
    names = {part.partition("=")[0] for part in url.partition("?")[2].lower().split("&")}
    is_signed = any(needed <= names for needed in _SIGNED)
    users = re.findall(r"://([^/:@]*)[^/]*@", url)  # Each may have a home folder.
    return " ".join([*users, _without(url, lambda part: is_signed and _is_signature(part))])


def _without(url: str, is_dropped: Callable[[str], object]) -> str:
    query = url.partition("?")[2] if is_url(url) else ""
    kept = "&".join(itertools.filterfalse(is_dropped, query.split("&")))
    return shown(url) + f"?{kept}" * bool(kept)


def _file_system_class(link: str) -> Any:
    protocol = link.partition("://")[0] if "://" in link or link.isalnum() else "file"
    if is_http_link(link):
        require("aiohttp", "HTTP", "remote")
    with contextlib.suppress(ValueError):
        return require("fsspec", "A URL", "remote").get_filesystem_class(protocol)
    return None


def wraps_another(link: str) -> bool:
    """Whether it names an archive or a cache, whose content lies at the next link."""
    if "://" not in link and not (link.isalnum() and importlib.util.find_spec("fsspec")):
        return link.isalnum() and not os.path.exists(link)
    classes = getattr(_file_system_class(link), "__mro__", ())
    return any("target_protocol" in inspect.signature(cls.__init__).parameters for cls in classes)


def link_with_path(links: list[str]) -> int:
    """The first that is no cache, since a cache has the paths of what it wraps."""
    cache = require("fsspec.implementations.cached", "A URL", "remote").CachingFileSystem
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
    """The file system of a URL, and the path in it.

    A process has one for each server. fsspec may make one for each thread, and that takes long.
    """
    storage, links = Storage.of(options), links_of(url)
    link = links.pop(at := link_with_path(links) if len(links) > 1 else 0)
    cls = _file_system_class(link)
    key = os.getpid(), at, cls, ascii(cls and cls._get_kwargs_from_urls(link)), *links
    with storage.locks.setdefault(os.getpid(), threading.Lock()):
        if (system := storage.systems.get(key)) is not None:
            return system, system._strip_protocol(link)
        system, path = _open_system(url, storage)
        if system._strip_protocol(link) == path:
            storage.systems[key] = system
    return system, path


def _open_system(url: str, options: dict[str, Any]) -> tuple[Any, str]:
    fsspec = require("fsspec", "A URL", "remote")
    if (thread := require("fsspec.asyn", "A URL", "remote").iothread[0]) and not thread.is_alive():
        raise RingloadError(
            f"fsspec {fsspec.__version__} would hang in a forked worker. "
            'Run: pip install "fsspec>=2025.3.2"'
        )
    if url.startswith(("s3://", "s3a://")):
        config = {"max_pool_connections": _S3_CONNECTIONS, **(options.get("config_kwargs") or {})}
        options = {**options, "config_kwargs": config}
    try:
        found: tuple[Any, str] = fsspec.core.url_to_fs(url, **options)
    except ValueError as error:
        reason = without_secrets(str(error).replace(url, shown(url)), options)
        raise _BadUrl(f"Cannot open {shown(url)}: {reason}. Correct the URL.") from None
    return found


class _BadUrl(FormatError, ValueError):
    pass


def info(url: str, options: Any) -> dict[str, Any]:
    system, path = locate(url, options)
    return dict(ask(shown(url), system, lambda: system.info(path)))
