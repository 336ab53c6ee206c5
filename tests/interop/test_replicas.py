"""Real processes as replicas, one of which is killed under load and comes back."""

import contextlib
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import requests

from servers import eventually, free_port, serving

# Notes each request before it holds it for a moment.
REPLICA = """
import os, sys, time, waitress
log = os.open(sys.argv[2], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
def app(request, start):
    if request["PATH_INFO"] != "/health":
        os.write(log, request["PATH_INFO"].encode() + b"\\n")
        time.sleep(0.05)
    start("200 OK", [])
    return [sys.argv[1].encode()]
waitress.serve(app, host="127.0.0.1", port=int(sys.argv[1]), threads=16)
"""
CLIENTS = 8


def test_killing_a_replica_fails_only_what_it_held_and_it_is_taken_back(background, tmp_path):
    ports, listen, results, done = [free_port() for _ in range(3)], free_port(), [], threading.Event()

    def replica(port):
        words = [sys.executable, "-c", REPLICA, port, tmp_path / f"{port}.log"]
        return serving(words, port, stop_signal=signal.SIGKILL)

    def taken_by(port):
        return (tmp_path / f"{port}.log").read_text().split()

    def call(client):
        with requests.Session() as session:
            for number in range(2_000):
                path = f"/{client}-{number}"
                results.append((path, session.post(f"http://127.0.0.1:{listen}{path}").status_code))
                if done.is_set():
                    return

    def after_more_requests():
        wanted = len(results) + 100
        eventually(lambda: len(results) > wanted)

    (tmp_path / "policy.toml").write_text(
        f"agent.api = '127.0.0.1:0'\n[[proxy]]\nname = 'edge'\nlisten = '127.0.0.1:{listen}'\n"
        f"upstream = {[f'http://127.0.0.1:{port}' for port in ports]}\nhealth.path = '/health'"
    )
    with contextlib.ExitStack() as stack:
        victim, *_ = [stack.enter_context(replica(port)) for port in ports]
        background("agent", "--policy", tmp_path / "policy.toml").wait_for("ready")
        callers = stack.enter_context(ThreadPoolExecutor(CLIENTS)).map(call, range(CLIENTS))
        stack.callback(done.set)
        after_more_requests()
        victim.kill()
        after_more_requests()
        before = len(taken_by(ports[0]))
        with replica(ports[0]):
            eventually(lambda: len(taken_by(ports[0])) > before)
            done.set()
            list(callers)
    failed = {path for path, status in results if status != 200}
    taken = [path for port in ports for path in taken_by(port)]
    assert len(failed) <= CLIENTS and len(taken) == len(set(taken))
    assert not failed & {*taken_by(ports[1]), *taken_by(ports[2])}
