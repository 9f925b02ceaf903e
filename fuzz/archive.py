"""A zip or a tar, read as a folder, gives FormatError or the files that `zipfile` finds in it."""

import contextlib
import io
import warnings
import zipfile

from harness import rl, run


def theirs(content):
    """The contents of the files, or None if `zipfile` fails."""
    with contextlib.suppress(Exception), zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {archive.read(info) for info in archive.infolist()}
    return None


def check(data, path):
    (path := path.with_suffix(".zip")).write_bytes(data)
    try:
        source = rl.ImageFolder(path)
    except rl.FormatError as error:
        assert str(path) in str(error)
        return
    found = set()
    for index in range(len(source)):
        try:
            found.add(source[index]["image"])
        except (rl.FormatError, ValueError) as error:
            assert str(path) in str(error) or "limit" in str(error)
    if data.startswith(b"PK") and b"ustar" not in data and (expected := theirs(data)) is not None:
        assert found <= expected


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run(check)
