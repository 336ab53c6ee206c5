"""The HTTP server under the stand-ins."""

import contextlib
import gzip
import json
import threading
import uuid
import zlib
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DECOMPRESS = {"identity": bytes, "gzip": gzip.decompress, "deflate": zlib.decompress}


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        sent = self.rfile.read(int(self.headers.get("content-length", 0)))
        body = DECOMPRESS[self.headers.get("content-encoding", "identity")](sent)
        with self.server.lock:
            status, headers, document = self.server.service(
                Request(self.command, self.path, self.headers, body)
            )
        content = b"" if document is None else json.dumps(document).encode()
        self.send_response(status)
        # As on real services, even a replayed answer has a request id of its own.
        headers = {"x-request-id": uuid.uuid4(), **headers}
        if status != 204:
            headers = {"content-type": "application/json", "content-length": len(content), **headers}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass

    def handle(self):
        # Tests cut connections on purpose.
        with contextlib.suppress(ConnectionError):
            super().handle()


@contextlib.contextmanager
def listening(server):
    """Runs a `socketserver` server, and gives its address."""
    with server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def serve(service):
    """Gives the URL of `service`, which turns a request into a status, headers and a JSON document."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.service, server.lock = service, threading.Lock()
    with listening(server) as address:
        yield f"http://{address}"
