"""Load on real Redis, PostgreSQL, MariaDB and MySQL servers."""

import json
import os

import pytest

import services
from mysql_servers import PASSWORD

WORK = "work = { load = true, faults = true, secrets = ['DB_PASSWORD'] }\n"
HOSTILE = "'); DROP TABLE orders; -- é"


@pytest.fixture
def load(shell, tmp_path):
    def run(keys, policy="", rest="", pace="rate = 100\nduration = '500ms'"):
        (tmp_path / "rows.csv").write_text(f"note\n{HOSTILE}\n")
        (tmp_path / "policy.toml").write_text(WORK + policy)
        (tmp_path / "s.toml").write_text(
            f"[load]\n{pace}\ntimeout = '30s'\ndata = 'rows.csv'\n{keys}\n{rest}"
        )
        words = ["brownout", "run", "s.toml", "--policy", "policy.toml", "--json"]
        done = shell(*words, env=os.environ | {"DB_PASSWORD": PASSWORD})
        assert PASSWORD not in done.stdout + done.stderr
        report = json.loads(done.stdout)
        assert report.get("result"), done.stdout
        return report["result"] | {"code": done.returncode}

    return run


def counts(result):
    return result["measured"]["load"]["requests"], result["measured"]["load"]["failures"]


def test_redis(load, redis_server, redis_port):
    url = f"url = 'redis://127.0.0.1:{redis_port}'"
    assert counts(load(f"{url}\ncommand = ['SET', 'k{{{{seq}}}}', '{{{{data.note}}}}']")) == (50, 0)
    assert (redis_server.dbsize(), redis_server.get("k50")) == (50, HOSTILE)
    wrong = load(f"{url}\ncommand = ['LPUSH', 'k1', 1]")
    assert counts(wrong) == (50, 50) and wrong["code"] != 0 and "WRONGTYPE" in wrong["load"]["trouble"]


def test_postgres(load, postgres, postgres_port):
    postgres.execute("CREATE TABLE orders (id int, note text)")
    url = f"url = 'postgres://postgres@127.0.0.1:{postgres_port}/postgres'"
    insert = "query = 'INSERT INTO orders VALUES ($1, $2)'\nparams = ['{{seq}}', '{{data.note}}']"
    assert counts(load(f"{url}\n{insert}")) == (50, 0)
    assert postgres.execute("SELECT sum(id), min(note) FROM orders").fetchone() == (1275, HOSTILE)
    mix = "request = [{ name = 'large', query = 'SELECT generate_series(1, 9999)' }, { query = 'SELEC' }]"
    large, mistyped = (result := load(f"{url}\n{mix}"))["steps"]
    assert large["failures"] == 0 and mistyped["failures"] == mistyped["requests"] > 0
    assert "syntax error" in result["load"]["trouble"]
    left_open = load(f"{url}\nquery = 'BEGIN; SELECT 1'")
    assert counts(left_open) == (50, 50) and "rolled back" in left_open["load"]["trouble"]


def test_postgres_with_a_password_and_tls(load):
    with services.postgres(PASSWORD) as port:
        url = f"url = 'postgres://postgres@localhost:{port}/postgres"
        needs_tls = "query = 'SELECT 1 / ssl::int FROM pg_stat_ssl WHERE pid = pg_backend_pid()'"
        signed_in = f"{needs_tls}\npassword.env = 'DB_PASSWORD'\nconnections = 2"
        assert counts(load(f"{url}'\n{signed_in}")) == (50, 0)
        assert "unknown issuer" in load(f"{url}?sslmode=verify-full'\n{signed_in}")["load"]["trouble"]
        refused = load(f"{url}'\n{needs_tls}\npassword = 'wrong'", pace="rate = 5\nduration = '200ms'")
        assert refused["code"] != 0 and "password authentication failed" in refused["load"]["trouble"]


@pytest.mark.parametrize("command", ["load", "capacity"])
def test_a_url_with_a_user_a_password_and_a_database_needs_no_files(shell, command):
    with services.postgres(PASSWORD) as port:
        url = f"postgres://postgres:{PASSWORD}@127.0.0.1:{port}/postgres"
        words = ["brownout", command, url, "--query", "SELECT $1::int", "--param", "-5", "--json"]
        search = ["--max-rate", "20", "--window", "500ms", "--success-rate", "50%", "--rest", "0s"]
        done = shell(*words, *(["--rate", "20", "--duration", "500ms"] if command == "load" else search))
    requests, failures = counts(json.loads(done.stdout)["result"])
    assert requests > 0 and failures == 0
    assert PASSWORD not in done.stdout + done.stderr and "is stored" not in done.stdout


@pytest.mark.parametrize("options", ["", "?ssl-mode=disabled"])
def test_mysql(load, database, options):
    url = f"url = 'mysql://{database.user}@{database.address}/{database.user}{options}'"
    url += "\npassword.env = 'DB_PASSWORD'"
    insert = "query = 'INSERT INTO orders (reference) VALUES (?)'\nparams = ['{{data.note}}']"
    assert counts(load(f"{url}\n{insert}")) == (50, 0)
    assert database.execute("SELECT count(*), min(reference) FROM orders") == [(50, HOSTILE)]
    reads = "{ query = 'SELECT * FROM orders LIMIT ?', params = [9] }"
    reads += ", { query = 'SELECT 1; SELECT * FROM orders' }"
    assert counts(load(f"{url}\nrequest = [{reads}]")) == (50, 0)
    assert "1146" in load(f"{url}\nquery = 'SELECT * FROM missing'")["load"]["trouble"]


def test_one_run_shows_what_a_delay_to_the_database_costs(load, postgres, postgres_port):
    policy = f"[[proxy]]\nname = 'db'\nprotocol = 'postgres'\nupstream = '127.0.0.1:{postgres_port}'"
    fault = "[[fault]]\nproxy = 'db'\nkind = 'latency'\ndelay = '200ms'\nttl = '1s'"
    result = load("proxy = 'db'\nquery = 'SELECT 1'", policy, fault, pace="rate = 20")
    assert result["faults"][0]["hits"] > 0 and result["measured"]["load"]["p99_ms"] >= 200
    assert counts(result)[1] == 0
