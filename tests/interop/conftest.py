"""Fixtures for trying Brownout with real clients. `tests/run` sets BROWNOUT_BINARY."""

import json
import os
import queue
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from servers import PATIENCE

pytest_plugins = [
    "brokers",
    "browsing",
    "databases",
    "mongodb_servers",
    "mysql_servers",
    "services",
    "verdicts",
]

BINARY = os.environ["BROWNOUT_BINARY"]
for name in ("http_proxy", "https_proxy", "grpc_proxy", "all_proxy"):
    os.environ.pop(name, None)
    os.environ.pop(name.upper(), None)


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    for name in ("BROWNOUT_URL", "BROWNOUT_TOKEN", "BROWNOUT_CA", "BROWNOUT_CLOCK_FILE", "BROWNOUT_DATABASE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("BROWNOUT_STATE", str(tmp_path / "state"))
    return tmp_path / "state"


class Process:
    """`brownout`, with its stderr read as it comes."""

    def __init__(self, words, env=None):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        self.process = subprocess.Popen([BINARY, *words], text=True, env=os.environ | (env or {}), **pipes)
        self.lines, self.said = queue.Queue(), []
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def _read(self):
        for line in self.process.stderr:
            self.said.append(line)
            self.lines.put(line)
        self.lines.put(None)

    def wait_for(self, words):
        seen = []
        while (line := self.lines.get(timeout=PATIENCE)) is not None:
            seen.append(line)
            if words in line:
                return line
        pytest.fail(f"no {words!r} in {''.join(seen)}")

    def log(self):
        """All that a finished run wrote to stderr."""
        self.reader.join(PATIENCE)
        return "".join(self.said)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Run(Process):
    """A run with one proxy, `up`, that lasts until `finish`."""

    def __init__(self, folder, upstream, lines, faults, env):
        driver = os.environ.get("BROWNOUT_TEST_DRIVER", "auto")
        (folder / "policy.toml").write_text(
            f"agent = {{ driver = '{driver}', workers = 2 }}\nwork = {{ faults = true, load = true }}\n"
            f"[[proxy]]\nname = 'up'\nupstream = '{upstream}'\nmax_error_share = 1\n{lines}\n"
        )
        faults = [fault if "ttl =" in fault else f"ttl = '1m'\n{fault}" for fault in faults]
        scenario = "".join(f"[[fault]]\nproxy = 'up'\n{fault}\n" for fault in faults)
        (folder / "scenario.toml").write_text(scenario or "objective.success_rate = 0")
        # Started from elsewhere, since paths in a policy are relative to its own folder.
        words = ["run", folder / "scenario.toml", "--policy", folder / "policy.toml", "--json"]
        super().__init__([*words, "--", "cat"], env)

    def finish(self):
        self.process.stdin.close()
        self.process.wait(PATIENCE)
        return json.load(self.process.stdout)["result"]


@pytest.fixture
def proxy(tmp_path):
    runs = []

    def start(upstream, lines="", faults=(), env=None):
        run = Run(tmp_path, upstream, lines, faults, env or {})
        runs.append(run)
        run.address = run.wait_for("proxy up:").split()[2]
        run.port = int(run.address.split(":")[1])
        run.wait_for("live for" if faults else "running")
        return run

    yield start
    for run in runs:
        run.kill()


@pytest.fixture
def background():
    processes = []

    def start(*words):
        processes.append(Process(words))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()


@pytest.fixture
def ca(tmp_path):
    """Writes ca.pem, and `server` and `client` certificates with their keys, beside the policy."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    def issue(name, *hosts, **validity):
        leaf = authority.issue_cert(*hosts, **validity)
        leaf.cert_chain_pems[0].write_to_path(tmp_path / f"{name}.pem")
        leaf.private_key_pem.write_to_path(tmp_path / f"{name}.key")

    issue("server", "localhost", "127.0.0.1")
    issue("client", "client.test")
    authority.issue = issue
    return authority


class Echo(BaseHTTPRequestHandler):
    """Answers with the request's body, or with `hello`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if "transfer-encoding" in self.headers:
            while size := int(self.rfile.readline() or "0", 16):
                body += self.rfile.read(size + 2)[:-2]
            while self.rfile.readline().strip():
                pass
        self.server.requests.append(self.path)
        self.send_response(self.server.status)
        self.send_header("content-length", len(body or b"hello"))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body or b"hello")

    do_GET = do_HEAD = do_POST = do_OPTIONS = answer

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, *_):
        """Tests cut connections on purpose."""


@pytest.fixture
def origin(tmp_path):
    servers = []

    def start(identity=None, wants_client=False):
        server = Server(("127.0.0.1", 0), Echo)
        server.requests, server.names, server.status = [], [], 200
        server.url = f"{'https' if identity else 'http'}://localhost:{server.server_port}"
        if identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tmp_path / f"{identity}.pem", tmp_path / f"{identity}.key")
            context.sni_callback = lambda _socket, name, _context: server.names.append(name)
            if wants_client:
                context.verify_mode = ssl.CERT_REQUIRED
                context.load_verify_locations(tmp_path / "ca.pem")
            server.socket = context.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def shell(tmp_path):
    def run(*words, patience=4, **options):
        command = [BINARY if word == "brownout" else str(word) for word in words]
        return subprocess.run(
            command,
            cwd=tmp_path,
            capture_output=True,
            timeout=patience * PATIENCE,
            text=True,
            errors="replace",
            **options,
        )

    return run
