"""Real clients, on a shard whose memory budget is full."""

import contextlib
import os
import random
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from servers import PATIENCE

HEADERS, RST_STREAM, SETTINGS, PING = 1, 3, 4, 6
REFUSED_STREAM = (7).to_bytes(4, "big")
BODY = random.Random(1).randbytes(1_000_000)


def frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big") + payload


def crowd(port):
    """A connection with 1,000 requests of 60 KB, whose heads HPACK makes small on the wire."""
    target, large_field = b"\x82\x86\x84\x01\x01a", b"\x40\x01x\x7f\x81\x1e" + b"v" * 3968
    heads = [target + large_field] + [target + b"\xbe" * 15] * 999
    caller = socket.create_connection(("127.0.0.1", port), PATIENCE)
    caller.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, 0))
    caller.sendall(b"".join(frame(HEADERS, 5, 2 * index + 1, head) for index, head in enumerate(heads)))
    return caller


def is_refused(caller):
    """Whether a stream is refused before a ping is answered twice."""
    reader = caller.makefile("rb")
    for _ in range(2):
        caller.sendall(frame(PING, 0, 0, bytes(8)))
        while True:
            head = reader.read(9)
            payload = reader.read(int.from_bytes(head[:3], "big"))
            if head[3] == RST_STREAM:
                assert payload == REFUSED_STREAM
                return True
            if head[3] == PING:
                break
    return False


@pytest.fixture
def grpc_echo():
    server = grpc.server(ThreadPoolExecutor(8))
    methods = {"Echo": grpc.unary_unary_rpc_method_handler(lambda request, _: request)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield f"http://127.0.0.1:{port}"
    server.stop(0)


def test_large_bodies_pass_whole_while_the_budget_is_full(origin, grpc_echo, ca, background, shell, tmp_path):
    driver = os.environ.get("BROWNOUT_TEST_DRIVER", "auto")
    proxies = {
        "held": f"upstream = '{grpc_echo}'\nprotocol = 'http2'\nmax_latency = '5m'",
        "tls": f"upstream = '{origin('server').url}'\nupstream_tls.ca = 'ca.pem'\n"
        "tls = { cert = 'server.pem', key = 'server.key' }",
        "grpc": f"upstream = '{grpc_echo}'\nprotocol = 'grpc'",
    }
    (tmp_path / "policy.toml").write_text(
        f"agent = {{ driver = '{driver}', workers = 1, api = '127.0.0.1:0' }}\nwork.faults = true\n"
        + "".join(f"[[proxy]]\nname = '{name}'\n{lines}\n" for name, lines in proxies.items())
    )
    agent = background("agent", "--policy", tmp_path / "policy.toml")
    ports = {name: int(agent.wait_for(f"proxy {name}:").split()[2].split(":")[1]) for name in proxies}
    agent.wait_for("ready:")
    added = shell("brownout", *"faults add held latency --delay 4m --direction request --ttl 5m".split())
    assert added.returncode == 0, added

    with contextlib.ExitStack() as callers:
        assert any(is_refused(callers.enter_context(crowd(ports["held"]))) for _ in range(5))

        (tmp_path / "sent").write_bytes(BODY)
        url = f"https://localhost:{ports['tls']}/"
        for version in ("--http1.1", "--http2"):
            done = shell("curl", "-sS", version, *"--cacert ca.pem --data-binary @sent -o got".split(), url)
            assert done.returncode == 0 and (tmp_path / "got").read_bytes() == BODY, done
        done = shell("h2load", *"-n 8 -c 2 -m 4 -d sent".split(), url)
        assert "8 succeeded, 0 failed, 0 errored" in done.stdout, done
        with grpc.insecure_channel(f"127.0.0.1:{ports['grpc']}") as channel:
            calls = [channel.unary_unary("/test/Echo").future(BODY, 4 * PATIENCE) for _ in range(4)]
            assert all(call.result() == BODY for call in calls)

        assert is_refused(callers.enter_context(crowd(ports["held"]))), "the budget was full throughout"
