"""Real servers, each on a free loopback port."""

import contextlib
import os
import socket
import subprocess
import tempfile
import time

PATIENCE = 30


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(attempt, errors=(OSError,)):
    """The first true result, for a state that announces itself in no other way."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with contextlib.suppress(*errors):
            if result := attempt():
                return result
        time.sleep(0.02)
    result = attempt()
    assert result
    return result


@contextlib.contextmanager
def serving(words, port, **options):
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen([str(word) for word in words], stdout=log, stderr=log, **options)
        try:
            eventually(lambda: process.poll() is not None or socket.create_connection(("127.0.0.1", port)))
            assert process.poll() is None, os.pread(log.fileno(), 10_000, 0).decode()
            yield process
        finally:
            # Unlike SIGTERM, this does not make PostgreSQL wait for its clients.
            process.send_signal(2)
            process.wait(PATIENCE)


@contextlib.contextmanager
def mosquitto(folder, port=None, lines="allow_anonymous true"):
    port = port or free_port()
    (folder / "mosquitto.conf").write_text(f"listener {port} 127.0.0.1\n{lines}\n")
    with serving(["mosquitto", "-c", folder / "mosquitto.conf"], port):
        yield port
