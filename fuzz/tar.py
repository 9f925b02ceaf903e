"""An archive that `tarfile` also reads must have the same members, and errors must be ours.
Compressed, which rules out the native short cut, it must give the same samples.

The first byte says what follows: an archive whose checksums are to be repaired, a file to take as
it is, or a short spelling of members, in which a mutation does not shift every later header.
"""

import contextlib
import gzip
import io
import re
import struct
import tarfile
import warnings

from harness import rl, run

from ringload.sources.io._bytes import ShardBytes
from ringload.sources.io._compression import Damage
from ringload.sources.tar import _format


def repaired(content):
    content = bytearray(content + bytes(-len(content) % 512 + 1024))
    for at in range(0, len(content), 512):
        if content[at + 155] == ord(" "):
            content[at + 148 : at + 156] = b" " * 8
            content[at + 148 : at + 155] = b"%06o\0" % sum(content[at : at + 512])
    return bytes(content)


def spelt(text):
    """A member is its kind, its name, FE, its content and FF. PAX has one key=value a line."""
    archive = b""
    for member in filter(None, text.split(b"\xff")[:12]):
        kind, (name, _, body) = member[:1], member[1:].partition(b"\xfe")
        if kind in b"xXg":
            body = b"".join(b"%04d %s\n" % (len(line) + 6, line) for line in body.splitlines())
        header = struct.pack(
            "100s24x24s8s101s255s", name, b"%o" % len(body), b" " * 8, kind, b"ustar"
        )
        archive += header + body + bytes(-len(body) % 512)
    return repaired(archive)


def ours(path):
    with contextlib.closing(ShardBytes(str(path), None, _format.is_header)) as content:
        try:
            return [
                (name, content.read(min(size, 1 << 20)))
                for name, size, irregular in _format.Members(content)
                if irregular is None
            ]
        except Damage:
            return None


def theirs(content):
    """None if `tarfile` fails, or the archive is of a kind on which tar programs differ."""
    headers = []

    class Noted(tarfile.TarInfo):
        @classmethod
        def frombuf(cls, header, *arguments):
            info = super().frombuf(header, *arguments)
            headers.append(header)
            return info

    try:
        with tarfile.open(None, "r:", io.BytesIO(content), tarinfo=Noted) as archive:
            members = archive.getmembers()
            files = [(m.name, archive.extractfile(m).read()) for m in members if m.isreg()]
    except Exception:
        return None
    disputed = (
        content[archive.offset :].strip(
            b"\0"
        )  # It takes a header that it cannot parse for the end.
        or any(m.issparse() or m.type not in tarfile.SUPPORTED_TYPES for m in members)
        or archive.pax_headers.keys() - {"comment"}
        or re.search(rb"[xXL][gK]*[xXL]|[xX][gK]", bytes(header[156] for header in headers))
        or any(header[345] and header[257:263] != b"ustar\0" for header in headers)
        or any(header[156] == 0 and header[:100].split(b"\0")[0][-1:] == b"/" for header in headers)
        or any(member.pax_headers.get("path", "").endswith("/") for member in members)
    )
    return None if disputed else files


def samples(path, content):
    """None if it is refused."""
    path.write_bytes(content)
    try:
        return repr(list(rl.TarShards(path)))
    except rl.FormatError:
        return None
    except ValueError as error:
        if not str(error).startswith("Cannot decode"):
            raise
        return str(error)


def check(data, path):
    content = (repaired, bytes, spelt)[sum(data[:1]) % 3](data[1:])
    compressed = samples(path, gzip.compress(content, 0))
    plain = samples(path, content)
    assert plain == compressed or not _format.is_header(content[:512]), (plain, compressed)
    if plain is None:
        return
    if (found := ours(path)) is not None and (expected := theirs(content)) is not None:
        assert found == [file for file in expected if not file[0].endswith("/")], (found, expected)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run(check)
