"""The built-in sources, each in one file or folder. `ringload` exports them."""

from ringload._core._lazy import lazily

# Release 0.1 had these names here too. Later sources need no line.
_RELEASED = {
    "Arrays": "._arrays",
    "Feature": ".tfrecord._features",
    "ImageFolder": "._folder",
    "ListFile": ".listfile._source",
    "TFRecords": ".tfrecord._source",
    "TarShards": ".tar._source",
    "open_path": "._detect",
}
__all__ = list(_RELEASED)
__getattr__, __dir__ = lazily(__name__, **_RELEASED)
