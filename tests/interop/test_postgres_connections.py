"""Logging in to PostgreSQL with TLS, a password and PgBouncer, from psql, psycopg and pgjdbc."""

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

PASSWORD = "zqpassword"
# The servers refuse to run as root, and their user cannot enter pytest's own folders.
OWNER = {"user": "postgres"} if os.geteuid() == 0 else {}
# Each user stands for one way in which a server may be set up.
ACCESS = """
host      all postgres   127.0.0.1/32 trust
host      all app        127.0.0.1/32 scram-sha-256
hostssl   all tls_only   127.0.0.1/32 scram-sha-256
hostnossl all plain_only 127.0.0.1/32 scram-sha-256
host      all legacy     127.0.0.1/32 md5
hostssl   all certified  127.0.0.1/32 cert
"""
FAIL_ONE_SELECT = "kind = 'error'\ncount = 1\nmatch.command = 'SELECT'"
# `{0}` is the folder of the certificates.
OWN_CERTIFICATE = "tls = {{ cert = '{0}/proxy.pem', key = '{0}/proxy.pem' }}\n"
SERVERS_CERTIFICATE = "tls = {{ cert = '{0}/server.pem', key = '{0}/server.pem' }}\n"
VERIFIED_UPSTREAM = "upstream_tls = {{ ca = '{0}/ca.pem' }}\n"
CERTIFIED_UPSTREAM = (
    "upstream_tls = {{ ca = '{0}/ca.pem', cert = '{0}/client.pem', key = '{0}/client.pem' }}\n"
)


def program(name):
    return max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))


def connect(port, user="app", password=PASSWORD, **options):
    return psycopg.connect(
        host="127.0.0.1",
        port=port,
        user=user,
        password=password,
        dbname="postgres",
        autocommit=True,
        **options,
    )


@pytest.fixture(scope="module")
def folder():
    with tempfile.TemporaryDirectory() as name:
        folder, authority = Path(name), trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        for holder in ("server", "proxy", "client"):
            issued = authority.issue_cert(
                "127.0.0.1", common_name="certified" if holder == "client" else None
            )
            issued.private_key_and_cert_chain_pem.write_to_path(folder / f"{holder}.pem")
            (folder / f"{holder}.pem").chmod(0o600)
        for path in (folder, folder / "server.pem") if OWNER else ():
            shutil.chown(path, **OWNER)
        yield folder


@pytest.fixture(scope="module")
def server(folder):
    port, options = free_port(), {"cwd": folder, **OWNER}
    initdb = [program("initdb"), *"-D data -U postgres -A trust -E UTF8 --no-sync".split()]
    subprocess.run(initdb, check=True, capture_output=True, **options)
    (folder / "data/pg_hba.conf").write_text(ACCESS)
    flags = f"-D data -p {port} -h 127.0.0.1 -k {folder} -F -l --ssl_ca_file={folder}/ca.pem"
    flags += f" --ssl_cert_file={folder}/server.pem --ssl_key_file={folder}/server.pem"
    with serving([program("postgres"), *flags.split()], port, **options):
        with eventually(lambda: connect(port, "postgres"), [psycopg.OperationalError]) as admin:
            for user in ("app", "tls_only", "plain_only", "certified"):
                admin.execute(f"CREATE USER {user} PASSWORD '{PASSWORD}'")
            admin.execute(f"SET password_encryption = md5; CREATE USER legacy PASSWORD '{PASSWORD}'")
            admin.execute("CREATE TABLE orders (item text); GRANT ALL ON orders TO app")
        yield port


@pytest.fixture
def pgbouncer(folder, server):
    def start(lines):
        port = free_port()
        (folder / "users.txt").write_text(f'"app" "{PASSWORD}"\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = users.txt\n{lines}\n"
        )
        running.enter_context(serving(["pgbouncer", "pgbouncer.ini"], port, cwd=folder, **OWNER))
        return port

    with contextlib.ExitStack() as running:
        yield start


@pytest.fixture
def through(proxy, folder, server):
    def start(lines="", faults=(FAIL_ONE_SELECT,), port=server):
        return proxy(f"127.0.0.1:{port}", "protocol = 'postgres'\n" + lines.format(folder), faults)

    return start


@pytest.fixture
def psycopg_client(folder):
    """Runs one query twice, and returns each result or its SQLSTATE."""

    def run(port, user, sslmode=None, **options):
        if sslmode == "verify-full":
            options["sslrootcert"] = folder / "ca.pem"
        outcomes = []
        with connect(port, user, sslmode=sslmode, **options) as connection:
            for _ in range(2):
                try:
                    outcomes.append(str(connection.execute("SELECT 7").fetchone()[0]))
                except psycopg.DatabaseError as error:
                    outcomes.append(error.sqlstate)
        return outcomes

    return run


@pytest.fixture
def pgjdbc_client(folder, shell):
    """The same as `psycopg_client`."""

    def run(port, user, sslmode=None):
        url = f"jdbc:postgresql://127.0.0.1:{port}/postgres?user={user}&password={PASSWORD}"
        if sslmode:
            url += f"&sslmode={sslmode}&sslrootcert={folder}/ca.pem"
        source = Path(__file__).with_name("java") / "SelectTwice.java"
        done = shell("java", "-XX:TieredStopAtLevel=1", "-cp", "/usr/share/java/postgresql.jar", source, url)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return run


@pytest.fixture
def psql_client(folder, shell):
    """The same as `psycopg_client`."""

    def run(port, user, sslmode=None):
        target = f"host=127.0.0.1 port={port} user={user} password={PASSWORD} dbname=postgres"
        if sslmode:
            target += f" sslmode={sslmode}"
        if sslmode == "verify-full":
            target += f" sslrootcert={folder}/ca.pem"
        done = shell(program("psql"), target, "-XAt", *["-c", "SELECT 7", "-c", r"\echo :SQLSTATE"] * 2)
        assert done.returncode == 0, done.stderr
        return [word for word in done.stdout.split() if word != "00000"]

    return run


@pytest.fixture(params=["psql", "psycopg", "pgjdbc"])
def client(request):
    return request.getfixturevalue(f"{request.param}_client")


def expect_followed(run, outcomes):
    result = run.finish()
    assert (outcomes, result["proxies"]["up"]["unfollowed"]) == (["40001", "7"], 0), run.log()
    assert PASSWORD not in json.dumps(result) + run.log()
    return result


@pytest.mark.parametrize("user", ["app", "tls_only", "plain_only", "legacy", "postgres"])
def test_a_client_on_its_defaults_is_followed_with_no_setting(through, client, user):
    run = through()
    result = expect_followed(run, client(run.port, user))
    assert (result["verdict"], result["proxies"]["up"]["proxy"]["failures"]) == ("pass", 1)


@pytest.mark.parametrize(
    "lines, user, sslmode",
    [
        ("", "app", "require"),
        (OWN_CERTIFICATE, "app", "require"),
        (OWN_CERTIFICATE, "app", "verify-full"),
        (OWN_CERTIFICATE, "plain_only", "verify-full"),
        (OWN_CERTIFICATE + VERIFIED_UPSTREAM, "legacy", "verify-full"),
        (SERVERS_CERTIFICATE + VERIFIED_UPSTREAM, "tls_only", "verify-full"),
        (VERIFIED_UPSTREAM, "tls_only", None),
        (CERTIFIED_UPSTREAM, "certified", None),
    ],
)
def test_stricter_modes_are_followed(through, client, lines, user, sslmode):
    run = through(lines)
    expect_followed(run, client(run.port, user, sslmode))


@pytest.mark.parametrize(
    "lines, user, options",
    [
        (SERVERS_CERTIFICATE, "tls_only", {"sslmode": "verify-full", "channel_binding": "require"}),
        (OWN_CERTIFICATE, "tls_only", {"sslmode": "verify-full", "channel_binding": "disable"}),
        (OWN_CERTIFICATE, "app", {"sslmode": "verify-full", "sslnegotiation": "direct"}),
        ("", "app", {"sslmode": "require", "sslnegotiation": "direct"}),
        ("", "app", {"sslmode": "disable"}),
    ],
)
def test_libpqs_own_settings_are_followed(through, psycopg_client, lines, user, options):
    run = through(lines)
    expect_followed(run, psycopg_client(run.port, user, **options))


def test_a_pool_that_connects_all_at_once_is_followed(through):
    run, answers = through(faults=()), []

    def ask():
        for _ in range(3):
            with connect(run.port, "tls_only") as connection:
                answers.append(connection.execute("SELECT 7").fetchone())

    threads = [threading.Thread(target=ask) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    proxy = run.finish()["proxies"]["up"]
    assert (len(answers), proxy["proxy"]["requests"], proxy["unfollowed"]) == (24, 24, 0)


@pytest.mark.parametrize("user", ["app", "tls_only"])
def test_a_wrong_password_gets_the_servers_own_error_and_changes_nothing(through, psycopg_client, user):
    run = through()
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        connect(run.port, user, "wrong")
    expect_followed(run, psycopg_client(run.port, user))


def test_readiness_probes_change_nothing(through, psycopg_client, shell):
    run = through()
    for _ in range(4):
        assert shell(program("pg_isready"), *f"-h 127.0.0.1 -p {run.port} -U app".split()).returncode == 0
    assert expect_followed(run, psycopg_client(run.port, "app"))["proxies"]["up"]["trouble"] is None


def test_a_login_that_no_pairing_can_carry_names_the_setting(through, psycopg_client):
    run = through(OWN_CERTIFICATE + VERIFIED_UPSTREAM)
    with pytest.raises(psycopg.OperationalError, match="channel_binding=disable"):
        psycopg_client(run.port, "tls_only", "verify-full")
    result = run.finish()
    assert result["verdict"] == "inconclusive" and "channel_binding" in result["proxies"]["up"]["trouble"]


def test_an_upstream_that_the_policy_does_not_trust_gets_no_login(through, psycopg_client, ca):
    run = through("upstream_tls.ca = 'ca.pem'")
    with pytest.raises(psycopg.OperationalError, match="brownout: the upstream .*certificate"):
        psycopg_client(run.port, "app")


def test_a_proxy_that_asks_for_client_certificates_takes_nobody_without_one(through, psycopg_client, folder):
    run = through("tls = {{ cert = '{0}/proxy.pem', key = '{0}/proxy.pem', client_ca = '{0}/ca.pem' }}")
    for sslmode in ("disable", "prefer", "require"):
        with pytest.raises(psycopg.OperationalError, match="certificate"):
            psycopg_client(run.port, "postgres", sslmode)
    identity = dict.fromkeys(["sslcert", "sslkey"], folder / "client.pem")
    expect_followed(run, psycopg_client(run.port, "postgres", **identity))


@pytest.mark.parametrize(
    "user, options, refusals",
    [
        ("app", {"sslmode": "verify-full"}, 1),
        ("tls_only", {"sslmode": "require"}, 1),
        ("app", {"sslmode": "require", "channel_binding": "require"}, 3),
    ],
)
def test_a_client_that_needs_the_servers_own_tls_soon_gets_it(
    through, psycopg_client, user, options, refusals
):
    run = through()
    for _ in range(refusals):
        with pytest.raises(psycopg.OperationalError, match="certificate|channel binding"):
            psycopg_client(run.port, user, **options)
    # The next connection may reach one shard before another has seen the last one end.
    outcomes = eventually(lambda: psycopg_client(run.port, user, **options), [psycopg.OperationalError])
    assert outcomes == ["7", "7"]
    result = run.finish()
    assert (result["verdict"], result["proxies"]["up"]["unfollowed"]) == ("inconclusive", 1)
    assert "`tls`" in result["proxies"]["up"]["trouble"]


def test_tls_passthrough_leaves_the_login_alone(through, psycopg_client):
    run = through("tls_passthrough = true")
    assert psycopg_client(run.port, "tls_only", "verify-full", channel_binding="require") == ["7", "7"]
    result = run.finish()
    assert (result["verdict"], result["proxies"]["up"]["unfollowed"]) == ("inconclusive", 1)


@pytest.mark.parametrize("user", ["app", "tls_only"])
def test_a_query_can_be_cancelled(through, server, user):
    run = through(faults=())
    with connect(run.port, user) as connection, connect(server, "postgres") as admin:

        def cancel():
            eventually(
                lambda: admin.execute("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'").rowcount
            )
            connection.cancel_safe()

        threading.Thread(target=cancel, daemon=True).start()
        with pytest.raises(errors.QueryCanceled):
            connection.execute("SELECT pg_sleep(25)")
    assert run.finish()["proxies"]["up"]["unfollowed"] == 0


@pytest.mark.parametrize("pool_mode", [None, "session", "transaction"])
def test_a_retry_after_a_lost_commit_is_found(through, server, pgbouncer, pool_mode):
    port = pgbouncer(f"pool_mode = {pool_mode}") if pool_mode else server
    run = through(faults=["kind = 'drop_answer'\ncount = 1\nmatch.command = 'COMMIT'"], port=port)
    for _ in range(2):
        with contextlib.suppress(psycopg.OperationalError), connect(run.port) as connection:
            with connection.transaction():
                connection.execute("INSERT INTO orders VALUES (%s)", ["tea"])
    findings = [finding["kind"] for finding in run.finish()["findings"]]
    with connect(server) as direct:
        assert (direct.execute("DELETE FROM orders").rowcount, findings) == (2, ["double_write"])


@pytest.mark.parametrize("client_tls", ["disable", "require"])
def test_pgbouncer_works_behind_the_proxy(through, pgbouncer, client, client_tls):
    # pgjdbc needs the first line with or without a proxy.
    port = pgbouncer(
        "ignore_startup_parameters = extra_float_digits\npool_mode = transaction\n"
        f"client_tls_sslmode = {client_tls}\n"
        "client_tls_cert_file = server.pem\nclient_tls_key_file = server.pem"
    )
    run = through(port=port)
    expect_followed(run, client(run.port, "app"))


@pytest.fixture
def store(server):
    with connect(server, "postgres") as admin:
        admin.execute("CREATE DATABASE store OWNER app")
        yield lambda port: f"postgres://app:{PASSWORD}@127.0.0.1:{port}/store"
        admin.execute("DROP DATABASE store WITH (FORCE)")


def test_the_platform_keeps_its_store_behind_pgbouncer(store, pgbouncer, background, shell, monkeypatch):
    monkeypatch.setenv("BROWNOUT_DATABASE", store(pgbouncer("")))
    platform = background("platform", "--listen", "127.0.0.1:0")
    platform.wait_for("ready:")
    for words in ("platform accounts add acme", "tokens add ci --operator acme", "platform verify"):
        done = shell("brownout", *words.split())
        assert done.returncode == 0, done.stderr
    listed = json.loads(shell("brownout", *"tokens list --operator acme --json".split()).stdout)
    assert [token["name"] for token in listed["items"]] == ["ci"]
    assert "error" not in "".join(platform.said)


@pytest.mark.parametrize("lines", ["", "server_round_robin = 1\nmin_pool_size = 3"])
def test_the_platform_refuses_a_pooler_that_would_break_its_locks(
    store, pgbouncer, shell, monkeypatch, lines
):
    monkeypatch.setenv("BROWNOUT_DATABASE", store(pgbouncer(f"pool_mode = transaction\n{lines}")))
    done = shell("brownout", "platform", "accounts", "add", "acme")
    assert done.returncode != 0 and "pool_mode = session" in done.stderr and PASSWORD not in done.stderr
