"""An empty PostgreSQL or Redis for each test, with a connection that goes around the proxy."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest
import redis

from servers import eventually, free_port, serving

# Runs a source file with pgjdbc at hand. The programs are too short to gain from the optimising compiler.
JAVA = ["java", "-XX:TieredStopAtLevel=1", "--class-path", "/usr/share/java/postgresql.jar"]


def connect_postgres(port, **options):
    return psycopg.connect(host="127.0.0.1", port=port, user="postgres", **options)


@pytest.fixture(scope="session")
def postgres_port():
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder}
        if os.geteuid() == 0:
            # The server refuses to run as root.
            shutil.chown(folder, "postgres")
            options["user"] = "postgres"
        create = "-D data -U postgres -A trust -E UTF8 --no-sync".split()
        subprocess.run([programs / "initdb", *create], check=True, capture_output=True, **options)
        start = f"-D data -p {port} -h 127.0.0.1 -k {folder} -F".split()
        with serving([programs / "postgres", *start], port, **options):
            eventually(lambda: connect_postgres(port).close() is None, [psycopg.OperationalError])
            yield port


@pytest.fixture
def postgres(postgres_port):
    with connect_postgres(postgres_port, autocommit=True) as direct:
        # A connection that a failed test left in a transaction would hold its locks.
        direct.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )
        direct.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        yield direct


@pytest.fixture(scope="session")
def redis_port():
    port = free_port()
    with serving(["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""], port):
        yield port


@pytest.fixture
def redis_server(redis_port):
    with redis.Redis("127.0.0.1", redis_port, decode_responses=True) as direct:
        direct.flushall()
        yield direct
