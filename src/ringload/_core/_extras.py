"""Dependencies that may be missing."""

import contextlib
import importlib
import re
from collections.abc import Iterator
from typing import Any

from ringload._core._errors import RingloadError

# The Debian package, and conda's.
_CODEC_PACKAGES = {
    "libjpeg": ("libjpeg-dev", "libjpeg-turbo"),
    "libdeflate": ("libdeflate-dev", "libdeflate"),
}


class _MissingCodec(RingloadError, ImportError):
    pass


@contextlib.contextmanager
def codecs_explained() -> Iterator[None]:
    """For importing the image extension, which may have been built on another machine."""
    try:
        yield
    except ImportError as error:
        missing = re.match(rf"({'|'.join(_CODEC_PACKAGES)})\.so[.\d]*", str(error))
        if not missing:
            raise
        debian, conda = _CODEC_PACKAGES[missing[1]]
        raise _MissingCodec(
            f"ringload was built with {missing[0]}, which cannot be loaded here ({error}). Install "
            f"it with `apt-get install {debian}` or `conda install -c conda-forge {conda}`, or add "
            "its folder to LD_LIBRARY_PATH."
        ) from None


def require(package: str, purpose: str, extra: str = "") -> Any:
    """Import `package`, or say how to install it: by `extra` if that is given, or by its name."""
    try:
        return importlib.import_module(package)
    except ImportError as error:
        target = f'"ringload[{extra}]"' if extra else package.partition(".")[0]
        raise ImportError(f"{purpose} needs {package}. Run: pip install {target}") from error
