"""What a decoder raises. It is apart from the image extension, which many jobs never load."""

TRUNCATED = (
    "The image is truncated. Fetch the file again, remove it, or take the part that is there by "
    "setting PIL.ImageFile.LOAD_TRUNCATED_IMAGES = True."
)


class DecodeError(ValueError):
    """Bad image bytes. Decoding is deferred, so any later stage may be the one to raise this."""
