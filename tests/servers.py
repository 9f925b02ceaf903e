"""Servers on this machine's loopback interface, for as long as a block runs."""

import contextlib
import html
import http.server
import re
import subprocess
import sys
import threading
import urllib.parse
import zlib


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, request, client_address):
        """Workers are ended in the middle of their requests."""


@contextlib.contextmanager
def http_files(content_of, fault=lambda request: None):
    """Serves `content_of(path)`, with ranges, unless that is None. Yields its address.

    `fault(request)` may wait, and may return a status to answer with, or that, its headers
    and perhaps a body.
    """

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            found = fault(self)
            status, headers, *rest = found if isinstance(found, tuple) else (found, {})
            if status or (body := content_of(self.path)) is None:
                status, body = status or 404, b"".join(rest)
            else:
                status, headers, size = 200, {"ETag": f'"{zlib.crc32(body)}"'}, len(body)
            if status == 200 and (wanted := self.headers["Range"]):
                first, last = map(int, re.findall(r"\d+", wanted))
                status, body = 206 if first < size else 416, body[first : last + 1]
                headers["Content-Range"] = f"bytes {first}-{first + len(body) - 1}/{size}"
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *arguments):
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def http_folder(folder, fault=lambda request: None):
    """With an index page for each folder, which also has the usual links that lead elsewhere."""

    def content_of(path):
        found = folder / urllib.parse.unquote(urllib.parse.urlsplit(path).path[1:])
        if not found.is_dir():
            return found.read_bytes() if found.exists() else None
        links = [
            urllib.parse.quote(each.name, "&") + "/" * each.is_dir() for each in found.iterdir()
        ]
        links += "../", "/", "?C=N;O=D"
        return "".join(f'<a href="{html.escape(link)}">name</a>' for link in links).encode()

    return http_files(content_of, fault)


@contextlib.contextmanager
def _serving(code, *arguments):
    """Yields the port that the program prints."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            yield int(server.stdout.readline())
        finally:
            server.kill()


_FTP = """
import sys
from pyftpdlib import authorizers, handlers, servers
handlers.FTPHandler.authorizer = authorizers.DummyAuthorizer()
handlers.FTPHandler.authorizer.add_user("user", "secret", sys.argv[1])
server = servers.FTPServer(("127.0.0.1", 0), handlers.FTPHandler)
print(server.address[1], flush=True)
server.serve_forever()
"""

_S3 = """
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server
server = make_server("127.0.0.1", 0, create_backend_app("s3"), threaded=True)
print(server.port, flush=True)
server.serve_forever()
"""


@contextlib.contextmanager
def ftp_folder(folder):
    with _serving(_FTP, folder) as port:
        yield f"ftp://user:secret@127.0.0.1:{port}"


@contextlib.contextmanager
def s3_options():
    """Yields the `storage_options` of an empty object store."""
    with _serving(_S3) as port:
        yield {"endpoint_url": f"http://127.0.0.1:{port}", "key": "test", "secret": "test"}
