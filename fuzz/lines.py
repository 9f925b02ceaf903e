"""Lines must be those that `bytes.split` and `json.loads` give, however the file is cut into
ranges or compressed, and errors must be ours.

The first byte chooses the source, and whether the file is cut, compressed here, or left as it is.
"""

import codecs
import contextlib
import gzip
import json
import warnings
from unittest import mock

from harness import rl, run
from seeds import records

from ringload.sources.io._compression import inflater_for
from ringload.sources.lines import _files


def ours(source):
    """The samples up to the first bad line, and whether there is one."""
    samples = []
    try:
        samples.extend(source)
    except ValueError as error:
        assert type(error) is ValueError and str(error).startswith("It "), error
        return samples, True
    return samples, False


def theirs(content, is_json):
    samples = []
    for line in content.split(b"\n"):
        if (line := line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r")).strip(b" \t\r"):
            try:
                samples.append(json.loads(line.decode()) if is_json else {"text": line.decode()})
            except (ValueError, RecursionError):
                return samples, True
            if not isinstance(samples[-1], dict):
                return samples[:-1], True
    return samples, False


def check(data, path):
    choice, content = sum(data[:1]), data[1:]
    pack = (bytes, bytes, gzip.compress, records.zstd)[choice >> 1 & 3]
    path.write_bytes(pack(content))
    with mock.patch.object(_files, "_MIN_RANGE_BYTES", 1 + len(content) // (1 + (choice >> 5))):
        try:
            found = ours((rl.JsonLines if choice & 1 else rl.TextLines)(path, interleave=1))
        except rl.FormatError as error:
            assert str(path) in str(error)
            return
    if pack is bytes and inflater_for(content):
        with contextlib.suppress(Exception):
            content = gzip.decompress(content)
        if content == data[1:]:
            return
    if not (choice & 1 and content.count(b"[") + content.count(b"{") > 128):  # Its limit of depth.
        assert ascii(found) == ascii(theirs(content, choice & 1)), (content, found)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run(check)
