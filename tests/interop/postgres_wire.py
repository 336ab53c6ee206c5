"""A PostgreSQL client of single messages, for orders of messages that drivers do not let a test choose."""

import select
import socket
import struct

from servers import PATIENCE


def message(kind, body=b""):
    return kind + struct.pack("!I", len(body) + 4) + body


def simple(text):
    return message(b"Q", text.encode() + b"\0")


def extended(text):
    """Parse, Bind and Execute, with no parameters."""
    parse = message(b"P", b"\0" + text.encode() + bytes(3))
    return parse + message(b"B", bytes(8)) + message(b"E", bytes(5))


FLUSH, SYNC = message(b"H"), message(b"S")
READY, COMPLETE = b"Z", b"C"


class Connection:
    """`errors` holds the severity and SQLSTATE of each error, and `closed` says that the peer has left."""

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.reader = self.socket.makefile("rb")
        self.errors, self.closed = [], False
        assert self.exchange(message(b"", struct.pack("!HH", 3, 0) + b"user\0postgres\0\0"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.reader.close()
        self.socket.close()

    def exchange(self, messages, until=READY, times=1):
        """Sends, and reads the answers. False if the connection ended first."""
        try:
            self.socket.sendall(messages)
            while times:
                times -= self._read() == until
        except (ConnectionError, EOFError):
            self.closed = True
        return not self.closed

    def has_ended(self):
        """Whether the peer has closed or reset the connection. It reads nothing, and does not wait."""
        poll = select.poll()
        poll.register(self.socket, select.POLLRDHUP)
        return bool(poll.poll(0))

    def _read(self):
        head = self.reader.read(5)
        if len(head) < 5:
            raise EOFError
        kind, length = struct.unpack("!cI", head)
        body = self.reader.read(length - 4)
        if kind == b"E":
            fields = {field[0]: field[1:] for field in body.decode().split("\0") if field}
            self.errors.append((fields["S"], fields["C"]))
        return kind
