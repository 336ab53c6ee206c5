"""MariaDB and MySQL as they are installed: with passwords, and on MySQL with its own TLS certificate."""

import contextlib
import getpass
import itertools
import os
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pymysql
import pytest

from servers import CONDA_SERVERS, eventually, free_port, serving

PASSWORD = "pa55 word"
_numbers = itertools.count()


@dataclass
class Mysql:
    """A new user with a database of the same name."""

    port: int
    user: str

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    @property
    def env(self):
        return {"MYSQL_USER": self.user, "MYSQL_PASSWORD": PASSWORD}

    def connect(self, port=None, **options):
        login = {"user": self.user, "password": PASSWORD, "database": self.user} | options
        return pymysql.connect(host="127.0.0.1", port=port or self.port, **login)

    def execute(self, *statements):
        """Goes around the proxy as another user, so that the server's cache of passwords stays cold."""
        with connect_root(self.port, database=self.user) as direct, direct.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall())


def connect_root(port, **options):
    return pymysql.connect(host="127.0.0.1", port=port, user="root", autocommit=True, **options)


@contextlib.contextmanager
def server(create, program, *flags):
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        common = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
        subprocess.run([create[0], *common, *create[1:]], check=True, capture_output=True)
        address = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"]
        limits = ["--max-allowed-packet=256M", "--local-infile=1", "--innodb-flush-log-at-trx-commit=0"]
        with serving([program, *common, *address, *limits, *flags], port, stop_signal=signal.SIGKILL):
            eventually(lambda: connect_root(port).close() is None, [pymysql.OperationalError])
            yield port


def mariadb():
    create = ["mariadb-install-db", "--auth-root-authentication-method=normal", "--skip-test-db"]
    return server(create, "mariadbd")


def mysql():
    program = Path(CONDA_SERVERS, "mysqld")
    return server([program, "--initialize-insecure"], program, "--mysqlx=0", "--disable-log-bin")


def new_database(port):
    user = f"shop_{os.getpid()}_{next(_numbers)}"
    with connect_root(port) as root, root.cursor() as cursor:
        cursor.execute(f"CREATE DATABASE {user}")
        cursor.execute(f"CREATE USER {user} IDENTIFIED BY '{PASSWORD}'")
        cursor.execute(f"GRANT ALL ON {user}.* TO {user}")
    return Mysql(port, user)


@pytest.fixture(scope="session")
def mariadb_port():
    with mariadb() as port:
        yield port


@pytest.fixture(scope="session")
def mysql_port():
    with mysql() as port:
        yield port


@pytest.fixture(params=["mariadb", "mysql"])
def database(request):
    """An empty `orders` table on each server in turn."""
    created = new_database(request.getfixturevalue(f"{request.param}_port"))
    created.execute("CREATE TABLE orders (id serial, reference varchar(40), quantity int DEFAULT 1)")
    return created
