"""XADD as Redis has it from version 8.6, which is newer than Debian's: with idempotent producers."""

import contextlib
import time
from socketserver import StreamRequestHandler, ThreadingTCPServer

from standins.web import listening


class Stream:
    def __init__(self):
        self.entries, self.ids = [], {}

    def add(self, words):
        """Takes what follows the key: `[IDMP producer id | IDMPAUTO producer] * field value ...`."""
        star = words.index("*")
        options, fields = words[:star], words[star + 1 :]
        key = (*options, *fields) if options[:1] == ["IDMPAUTO"] else tuple(options)
        if key in self.ids:
            return self.ids[key]
        self.entries.append(dict(zip(fields[::2], fields[1::2], strict=True)))
        entry_id = f"{time.time_ns() // 1_000_000}-{len(self.entries)}"
        if key:
            self.ids[key] = entry_id
        return entry_id


class Handler(StreamRequestHandler):
    def handle(self):
        with contextlib.suppress(ConnectionError):
            while line := self.rfile.readline():
                words = [self.read_word() for _ in range(int(line[1:]))]
                if words[0] == "XADD":
                    entry_id = self.server.stream.add(words[2:])
                    self.wfile.write(f"${len(entry_id)}\r\n{entry_id}\r\n".encode())
                else:
                    self.wfile.write(b"+OK\r\n")

    def read_word(self):
        length = int(self.rfile.readline()[1:])
        return self.rfile.read(length + 2)[:length].decode()


def serve(stream):
    server = ThreadingTCPServer(("127.0.0.1", 0), Handler)
    server.stream, server.daemon_threads = stream, True
    return listening(server)
