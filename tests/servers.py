"""Servers on this machine's loopback interface, for as long as a block runs."""

import contextlib
import http.server
import re
import subprocess
import sys
import threading


@contextlib.contextmanager
def http_files(content_of):
    """Serves `content_of(path)`, with ranges, unless that is None. Yields its address."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            if (body := content_of(self.path)) is None:
                self.send_error(404)
                return b""
            if wanted := self.headers["Range"]:
                first, last = map(int, re.findall(r"\d+", wanted))
                body = body[first : last + 1]
            self.send_response(206 if wanted else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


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
