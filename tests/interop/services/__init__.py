"""Sample services with known bugs, their repaired twins, and the servers that they need.

A test lists "services" in `pytest_plugins`, and calls the `sample` fixture: `sample("node", repaired=True)`.
`python -m services FOLDER` keeps the same servers up for work by hand.
"""

import contextlib
import functools
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psycopg
import pytest
import trustme

from brokers import rabbitmq_server
from databases import connect_postgres
from servers import eventually, free_port, serving

HERE = Path(__file__).resolve().parent
PYTHON = shlex.quote(sys.executable)
JETTY = [f"jetty9-{part}" for part in ("server", "servlet", "security", "http", "io", "util", "util-ajax")]
JARS = [*JETTY, "servlet-api", "HikariCP", "slf4j-api", "slf4j-nop", "postgresql"]
CLASS_PATH = ":".join(f"/usr/share/java/{name}.jar" for name in JARS)


class Bug(NamedTuple):
    kind: str
    # A key of `Service.addresses`.
    dependency: str
    # None where any call to the dependency shows the bug.
    operation: str | None


class Sample(NamedTuple):
    start: str
    journey: list[str]
    bugs: list[Bug]


SAMPLES = {
    "python": Sample(
        f"{PYTHON} worker.py & exec {PYTHON} app.py",
        [sys.executable, "-m", "pytest", "--quiet", "journey.py"],
        [
            Bug("double_write", "payments", "POST /v1/charges"),
            Bug("lost_write", "postgres", "INSERT points"),
            Bug("partial_write", "postgres", "INSERT addresses"),
            Bug("hard_dependency", "redis", "GET details:"),
        ],
    ),
    "node": Sample(
        "exec node server.js",
        ["node", "--test", "journey.js"],
        [
            Bug("crash", "postgres", None),
            Bug("retry_storm", "catalog", "GET /venues/{id}"),
            Bug("double_write", "redis", "RPUSH waitlist:"),
        ],
    ),
    "java": Sample(
        # The service is too short-lived to gain from the optimising compiler.
        f"exec java -XX:TieredStopAtLevel=1 --class-path {CLASS_PATH} Club.java",
        ["sh", "journey.sh"],
        [
            Bug("long_wait", "payments", "POST /v1/charges"),
            Bug("no_recovery", "postgres", None),
        ],
    ),
    "worker": Sample(
        f"{PYTHON} worker.py & exec {PYTHON} app.py",
        [sys.executable, "journey.py"],
        [Bug("double_write", "rabbitmq", "basic.ack")],
    ),
}


@dataclass
class Service:
    """One sample or its twin. Its commands run in `folder`, with `env` added to the environment."""

    folder: Path
    env: dict[str, str]
    start: str
    ready: str
    journey: list[str]
    # Empty for a twin.
    bugs: list[Bug]
    # The `host:port` of "postgres", "redis", "payments", "catalog" and "rabbitmq", as the service names them.
    addresses: dict[str, str]

    @contextlib.contextmanager
    def running(self):
        options = {"cwd": self.folder, "env": os.environ | self.env, "start_new_session": True}
        with tempfile.TemporaryFile() as log:
            process = subprocess.Popen(self.start, shell=True, stdout=log, stderr=log, **options)
            try:
                eventually(lambda: process.poll() is not None or urllib.request.urlopen(self.ready).read())
                assert process.poll() is None, os.pread(log.fileno(), 10_000, 0).decode()
                yield process
            finally:
                # The group includes the worker.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def run_journey(self, **env):
        options = {"cwd": self.folder, "env": os.environ | self.env | env}
        return subprocess.run(self.journey, capture_output=True, text=True, **options)


@contextlib.contextmanager
def postgres(password):
    """As Debian sets it up: SCRAM passwords, and optional TLS with a certificate that nobody trusts."""
    programs, port = max(Path("/usr/lib/postgresql").glob("*/bin")), free_port()
    with tempfile.TemporaryDirectory() as name:
        folder, options = Path(name), {"cwd": name}
        (folder / "password").write_text(password)
        identity = folder / "server.pem"
        trustme.CA().issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(identity)
        identity.chmod(0o600)
        if os.geteuid() == 0:
            # The server refuses to run as root.
            options["user"] = "postgres"
            for path in (folder, *folder.iterdir()):
                shutil.chown(path, "postgres")
        create = "-D data -U postgres -A scram-sha-256 --pwfile password -E UTF8 --no-sync".split()
        subprocess.run([programs / "initdb", *create], check=True, capture_output=True, **options)
        start = f"-D data -p {port} -h 127.0.0.1 -k {folder} -F -l".split()
        start += [f"--ssl_cert_file={identity}", f"--ssl_key_file={identity}"]
        with serving([programs / "postgres", *start], port, **options):
            eventually(
                lambda: connect_postgres(port, password=password).close() is None, [psycopg.OperationalError]
            )
            yield port


@contextlib.contextmanager
def neighbours(folder):
    """Yields the ports of payments and the catalog, and the variables that make clients trust payments."""
    authority = trustme.CA()
    ca, identity, store = folder / "ca.pem", folder / "payments.pem", folder / "trust.p12"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(identity)
    keytool = ["keytool", "-importcert", "-noprompt", "-file", ca, "-keystore", store]
    subprocess.run([*keytool, "-storepass", "changeit"], check=True, capture_output=True)
    trust = {
        "REQUESTS_CA_BUNDLE": str(ca),
        "NODE_EXTRA_CA_CERTS": str(ca),
        "JAVA_TOOL_OPTIONS": f"-Djavax.net.ssl.trustStore={store}"
        " -Djavax.net.ssl.trustStorePassword=changeit",
    }
    payments, catalog = free_port(), free_port()
    flags = ["--payments-port", payments, "--catalog-port", catalog, "--cert", identity]
    # The catalog's port is the second to open.
    with serving([sys.executable, HERE / "neighbours.py", *flags], catalog):
        yield payments, catalog, trust


@contextlib.contextmanager
def samples():
    """Starts the shared servers, and yields a function that prepares a `Service` without starting it."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        password = secrets.token_hex(8)
        postgres_port = stack.enter_context(postgres(password))
        payments_port, catalog_port, trust = stack.enter_context(neighbours(folder))
        # It is slow to start, and only one sample needs it.
        rabbitmq = functools.cache(lambda: stack.enter_context(rabbitmq_server()))

        def prepare(name, repaired=False):
            # Each gets a database and a Redis of its own, so that no worker takes another's jobs.
            # The suffix is all digits, because a report names a queue only if its name has few of them.
            database, redis_port = f"{name}_{secrets.randbelow(10**9):09}", free_port()
            with connect_postgres(postgres_port, password=password, autocommit=True) as admin:
                admin.execute(f"CREATE USER {database} PASSWORD '{password}'")
                admin.execute(f"CREATE DATABASE {database} OWNER {database}")
            redis = ["redis-server", "--bind", "127.0.0.1", "--port", redis_port, "--save", ""]
            stack.enter_context(serving(redis, redis_port, cwd=folder))
            addresses = {
                "postgres": f"127.0.0.1:{postgres_port}",
                "redis": f"127.0.0.1:{redis_port}",
                "payments": f"localhost:{payments_port}",
                "catalog": f"127.0.0.1:{catalog_port}",
            }
            env = trust | {
                "PORT": str(free_port()),
                "REPAIRED": "1" if repaired else "0",
                "DATABASE_URL": f"postgresql://{database}:{password}@{addresses['postgres']}/{database}",
                "REDIS_URL": f"redis://{addresses['redis']}",
                "PAYMENTS_URL": f"https://{addresses['payments']}",
                "CATALOG_URL": f"http://{addresses['catalog']}",
                "NODE_PATH": str(HERE.parent / "node/node_modules"),
            }
            if name == "worker":
                addresses["rabbitmq"] = rabbitmq().address
                env |= {"AMQP_URL": f"amqp://{addresses['rabbitmq']}", "QUEUE": "purchases." + database}
            start, journey, bugs = SAMPLES[name]
            ready = f"http://127.0.0.1:{env['PORT']}/health"
            return Service(HERE / name, env, start, ready, journey, [] if repaired else bugs, addresses)

        yield prepare


@pytest.fixture(scope="session")
def sample():
    with samples() as prepare:
        yield prepare
