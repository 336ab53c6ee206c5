"""Asks for a SASL/PLAIN login in front of Tansu, which cannot have users with its storage in memory."""

import contextlib
import socket
import socketserver
import struct
import threading

SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 17, 18, 36
AUTHENTICATION_FAILED = 58
TOKEN = b"\0shop\0secret"


def read(file):
    size = file.read(4)
    return size + file.read(int.from_bytes(size))


def login_response(key, version, error):
    """Neither request is flexible in the versions that the tests' clients use."""
    if key == SASL_HANDSHAKE:
        return struct.pack(">hih5s", 0, 1, 5, b"PLAIN")
    return struct.pack(">hhi", error, -1, 0) + bytes(8 * version)


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        is_logged_in = False
        with socket.create_connection(("127.0.0.1", self.server.broker_port)) as broker:
            responses = broker.makefile("rb")
            while request := read(self.rfile):
                key, version, correlation_id = struct.unpack_from(">hhi", request, 4)
                if key in (SASL_HANDSHAKE, SASL_AUTHENTICATE):
                    is_logged_in = request.endswith(TOKEN)
                    body = login_response(key, version, 0 if is_logged_in else AUTHENTICATION_FAILED)
                    self.wfile.write(struct.pack(">ii", 4 + len(body), correlation_id) + body)
                elif is_logged_in or key == API_VERSIONS:
                    broker.sendall(request)
                    self.wfile.write(read(responses))
                else:
                    return


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def handle_error(self, *_):
        """Tests cut connections on purpose."""


@contextlib.contextmanager
def serve(broker_port):
    """Yields its own port, which the broker has to advertise."""
    with Server(("127.0.0.1", 0), Handler) as server:
        server.broker_port = broker_port
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server.server_address[1]
        server.shutdown()
