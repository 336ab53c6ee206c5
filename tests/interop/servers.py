"""Real servers, each on a free loopback port."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

PATIENCE = 30
# RabbitMQ needs this on a busy machine.
START_PATIENCE = 120
# Where `tests/run` installs the servers that Debian lacks.
TOOLS = Path(__file__).resolve().parents[2] / "target/tools"
CONDA_SERVERS = TOOLS / "servers/bin"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(attempt, errors=(OSError,), patience=PATIENCE):
    """The first true result, for a state that announces itself in no other way."""
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        with contextlib.suppress(*errors):
            if result := attempt():
                return result
        time.sleep(0.02)
    result = attempt()
    assert result
    return result


@contextlib.contextmanager
def serving(words, port, stop_signal=signal.SIGINT, **options):
    """Unlike SIGTERM, the default signal does not make PostgreSQL wait for its clients."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen([str(word) for word in words], stdout=log, stderr=log, **options)
        try:
            eventually(
                lambda: process.poll() is not None or socket.create_connection(("127.0.0.1", port)),
                patience=START_PATIENCE,
            )
            assert process.poll() is None, os.pread(log.fileno(), 10_000, 0).decode()
            yield process
        finally:
            process.send_signal(stop_signal)
            process.wait(PATIENCE)


@contextlib.contextmanager
def mosquitto(folder, port=None, lines="allow_anonymous true"):
    port = port or free_port()
    (folder / "mosquitto.conf").write_text(f"listener {port} 127.0.0.1\n{lines}\n")
    with serving(["mosquitto", "-c", folder / "mosquitto.conf"], port):
        yield port
