"""PostgreSQL, with psycopg and pgbench."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import psycopg
import pytest
import trustme
from psycopg import errors

from servers import eventually, free_port, serving

POSTGRES = "protocol = 'postgres'\n"


def program(name):
    return max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))


def connect(port, sslmode="disable", **options):
    return psycopg.connect(host="127.0.0.1", port=port, user="postgres", sslmode=sslmode, **options)


@pytest.fixture(scope="module")
def port():
    # The server refuses to run as root, and its user cannot enter pytest's own folders.
    owner = {"user": "postgres"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        port, identity = free_port(), Path(folder, "identity.pem")
        trustme.CA().issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(identity)
        identity.chmod(0o600)
        for path in (folder, identity) if owner else ():
            shutil.chown(path, **owner)
        options = {"cwd": folder, **owner}
        initdb = [program("initdb"), *"-D data -U postgres -A trust --no-sync".split()]
        subprocess.run(initdb, check=True, capture_output=True, **options)
        flags = f"-D data -p {port} -h 127.0.0.1 -k {folder} -F -l --ssl_cert_file={identity}"
        with serving([program("postgres"), *flags.split(), f"--ssl_key_file={identity}"], port, **options):
            eventually(lambda: connect(port).close() is None, [psycopg.OperationalError])
            yield port


@pytest.fixture
def rows(port):
    with connect(port, autocommit=True) as direct:
        direct.execute("DROP TABLE IF EXISTS t; CREATE TABLE t (n text)")
        yield lambda: [n for (n,) in direct.execute("SELECT n FROM t ORDER BY n")]


@pytest.fixture
def through(proxy, port, rows):
    return lambda *faults: proxy(f"127.0.0.1:{port}", POSTGRES, faults)


def once(kind, command):
    return f"kind = '{kind}'\ncount = 1\nmatch.command = '{command}'\n"


def insert(connection, value, prepare=None):
    connection.execute("INSERT INTO t VALUES (%s)", [value], prepare=prepare)


def test_a_lost_commit_leaves_the_row_and_the_client_sees_an_error(through, rows):
    run = through(once("drop_answer", "COMMIT"))
    connection = connect(run.port)
    insert(connection, "a")
    with pytest.raises(psycopg.OperationalError):
        connection.commit()
    result = run.finish()
    assert (rows(), result["faults"][0]["hits"], result["findings"]) == (["a"], 1, [])


@pytest.mark.parametrize("prepare", [False, True])
@pytest.mark.parametrize("autocommit, command", [(False, "COMMIT"), (True, "INSERT")])
def test_a_retry_after_a_lost_answer_is_a_double_write(through, rows, autocommit, command, prepare):
    run = through(once("drop_answer", command))

    def attempt():
        with connect(run.port, autocommit=autocommit) as connection:
            insert(connection, "zqmarker", prepare)

    with pytest.raises(psycopg.OperationalError):
        attempt()
    attempt()
    result = run.finish()
    assert rows() == ["zqmarker"] * 2
    assert [(f["kind"], f["method"], f["sureness"]) for f in result["findings"]] == [
        ("double_write", command, "sure")
    ]
    assert "zqmarker" not in json.dumps(result) + run.log()


def test_a_write_that_was_never_committed_may_be_repeated(through, rows):
    run = through(once("drop_answer", "INSERT"))
    with pytest.raises(psycopg.OperationalError):
        insert(connect(run.port), "a")
    with connect(run.port) as connection:
        insert(connection, "a")
    assert (rows(), run.finish()["findings"]) == (["a"], [])


@pytest.mark.parametrize(
    "statements, doubles",
    [
        (["INSERT INTO t SELECT 'a' WHERE NOT EXISTS (SELECT FROM t)"], False),
        (["SAVEPOINT s", "INSERT INTO t VALUES ('b')", "ROLLBACK TO s"], False),
        (["DELETE FROM t WHERE n = 'a'", "INSERT INTO t VALUES ('a')"], False),
        (["UPDATE t SET n = n || 'x' WHERE false", "INSERT INTO t VALUES ('a')", "SELECT 1"], True),
    ],
)
def test_a_transaction_is_a_double_write_only_if_it_adds_up(through, rows, statements, doubles):
    run = through(once("drop_answer", "COMMIT"))
    for _ in range(2):
        with contextlib.suppress(psycopg.OperationalError), connect(run.port) as connection:
            for statement in statements:
                connection.execute(statement)
    assert (len(rows()) == 2, bool(run.finish()["findings"])) == (doubles, doubles)


def test_a_dropped_commit_commits_nothing(through, rows):
    with pytest.raises(psycopg.OperationalError), connect(through(once("drop", "COMMIT")).port) as connection:
        insert(connection, "a")
    assert rows() == []


@pytest.mark.parametrize("mode", ["simple", "extended", "pipeline"])
@pytest.mark.parametrize("command", ["UPDATE", "COMMIT"])
def test_an_error_fails_its_whole_transaction_and_the_connection_goes_on(through, rows, command, mode):
    run = through(once("error", command))
    connection = connect(run.port, cursor_factory=psycopg.ClientCursor if mode == "simple" else None)

    def work():
        insert(connection, "a")
        connection.execute("UPDATE t SET n = %s", ["b"])
        connection.commit()

    with pytest.raises(errors.SerializationFailure, match="injected"):
        if mode == "pipeline":
            with connection.pipeline():
                work()
        else:
            work()
    # A commit that follows a failure must not commit what came before it.
    connection.commit()
    assert rows() == []
    work()
    result = run.finish()
    assert (rows(), result["findings"], result["proxies"]["up"]["unfollowed"]) == (["b"], [], 0)


def test_an_error_outside_a_transaction_has_any_sqlstate(through):
    connection = connect(through(once("error", "SELECT") + "code = '53200'").port, autocommit=True)
    with pytest.raises(errors.OutOfMemory):
        connection.execute("SELECT 1")
    assert connection.execute("SELECT 2").fetchone() == (2,)


def test_copy_errors_and_notifications_are_followed(through, rows):
    run = through("kind = 'latency'\ndelay = '1ms'")
    with connect(run.port, autocommit=True) as connection:
        cursor, lines = connection.cursor(), b"".join(b"%07d\n" % n for n in range(200_000))
        with cursor.copy("COPY t FROM STDIN") as copy:
            copy.write(lines)
        with cursor.copy("COPY t TO STDOUT") as copy:
            assert b"".join(copy) == lines
        with pytest.raises(errors.BadCopyFileFormat), cursor.copy("COPY t FROM STDIN") as copy:
            copy.write(b"too\tmany\n")
        connection.execute("LISTEN a")
        connection.execute("NOTIFY a")
        assert len(list(connection.notifies(stop_after=1))) == 1
        assert cursor.execute("SELECT length(%s)", ["x" * 3_000_000]).fetchone() == (3_000_000,)
    proxy = run.finish()["proxies"]["up"]
    assert (proxy["unfollowed"], proxy["proxy"]["requests"], proxy["proxy"]["failures"]) == (0, 6, 1)


def test_a_query_can_be_cancelled(through, port):
    run = through()
    connection, direct = connect(run.port, autocommit=True), connect(port, autocommit=True)

    def cancel():
        eventually(
            lambda: direct.execute("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'").rowcount
        )
        connection.cancel_safe()

    threading.Thread(target=cancel, daemon=True).start()
    with pytest.raises(errors.QueryCanceled):
        connection.execute("SELECT pg_sleep(25)")
    assert connection.execute("SELECT 1").fetchone() == (1,)
    assert run.finish()["proxies"]["up"]["unfollowed"] == 0


@pytest.mark.parametrize("mode", ["simple", "extended", "prepared"])
def test_pgbench(through, shell, mode):
    run = through("kind = 'latency'\ndelay = '1ms'\nshare = 0.05")
    target = f"host=127.0.0.1 port={run.port} user=postgres sslmode=disable"
    assert shell(program("pgbench"), "-i", "-q", target).returncode == 0
    done = shell(program("pgbench"), *f"-M {mode} -c 4 -t 100".split(), target)
    assert done.returncode == 0 and "processed: 400/400" in done.stdout and "error" not in done.stderr
    result = run.finish()
    proxy = result["proxies"]["up"]
    assert (proxy["unfollowed"], proxy["proxy"]["failures"], result["findings"]) == (0, 0, [])
    assert proxy["proxy"]["requests"] >= 400 * 7


@pytest.mark.parametrize("mode", ["simple", "extended", "prepared"])
def test_pgbench_retries_injected_errors_and_its_books_balance(through, shell, port, mode):
    direct = f"host=127.0.0.1 port={port} user=postgres"
    assert shell(program("pgbench"), "-i", "-q", direct).returncode == 0
    run = through("kind = 'error'\nshare = 0.1\nmatch.command = ['UPDATE', 'INSERT', 'COMMIT']")
    target = f"host=127.0.0.1 port={run.port} user=postgres sslmode=disable"
    done = shell(program("pgbench"), *f"-n -M {mode} -c 4 -t 50 --max-tries 100".split(), target)
    assert done.returncode == 0 and "processed: 200/200" in done.stdout, done.stderr
    books = "SELECT count(*), sum(delta) = (SELECT sum(abalance) FROM pgbench_accounts) FROM pgbench_history"
    with connect(port) as connection:
        assert connection.execute(books).fetchone() == (200, True)
    result = run.finish()
    assert result["faults"][0]["hits"] > 20 and "double_write" not in json.dumps(result["findings"])
