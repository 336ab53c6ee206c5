"""MariaDB and MySQL through a `mysql` proxy, with PyMySQL and Node's mysql2."""

import threading
from pathlib import Path

import pymysql
import pytest
from pymysql.constants import CLIENT

from mysql_servers import new_database
from verdicts import lose_answers, verdict_of

MYSQL = "protocol = 'mysql'"
NODE = ["node", Path(__file__).parent / "node/mysql-orders.js"]
INSERT = "INSERT INTO orders (reference) VALUES (%s)"
DEADLOCK = 1213


def fail(match, more=""):
    return f"kind = 'error'\nmatch = {{ {match} }}\ncount = 1\n{more}"


def references(database):
    return [reference for (reference,) in database.execute("SELECT reference FROM orders ORDER BY id")]


def run_mysql2(judge, database, fault, program):
    # Without TLS, mysql2 logs in to MySQL only once the server has cached the password.
    database.connect().close()
    return judge(database.address, fault, [*NODE, program], proxy=MYSQL, env=database.env)


def store(database, port, reference):
    with database.connect(port) as connection, connection.cursor() as cursor:
        cursor.execute(INSERT, [reference])
        connection.commit()


def test_every_shape_of_response_passes_and_is_followed(proxy, database, tmp_path):
    database.execute("CREATE PROCEDURE both_numbers() BEGIN SELECT 1; SELECT 2; END")
    (tmp_path / "rows").write_text("from-a-file\n" * 3)
    run, large = proxy(database.address, MYSQL), "x" * (17 << 20)
    with database.connect(run.port, client_flag=CLIENT.MULTI_STATEMENTS, local_infile=True) as connection:
        cursor = connection.cursor()
        for statement in ("SELECT 1; SELECT 2", "CALL both_numbers()"):
            cursor.execute(statement)
            assert (cursor.fetchall(), cursor.nextset(), cursor.fetchall()) == (((1,),), True, ((2,),))
        cursor.execute("SELECT %s", [large])
        assert cursor.fetchone() == (large,)
        assert cursor.execute(f"LOAD DATA LOCAL INFILE '{tmp_path}/rows' INTO TABLE orders (reference)") == 3
        with pytest.raises(pymysql.ProgrammingError):
            cursor.execute("SELECT * FROM missing")
        connection.commit()
    result = run.finish()
    assert (result["proxies"]["up"]["unfollowed"], result["proxies"]["up"]["proxy"]["failures"]) == (0, 1)


def test_a_lost_commit_that_is_retried_makes_two_rows(proxy, database):
    run = proxy(database.address, MYSQL, [lose_answers("command = 'COMMIT'")])
    with pytest.raises(pymysql.OperationalError):
        store(database, run.port, "ord-1001")
    store(database, run.port, "ord-1001")
    assert references(database) == ["ord-1001"] * 2
    verdict_of(run).assert_agrees(repeated=True)


@pytest.mark.parametrize("program", ["flawed", "repaired"])
def test_mysql2_retries_a_transaction_of_prepared_statements(judge, database, program):
    if program == "repaired":
        database.execute("ALTER TABLE orders ADD UNIQUE (reference)")
    fault = lose_answers("command = 'COMMIT'")
    verdict = run_mysql2(judge, database, fault, program)
    assert len(references(database)) == (6 if program == "flawed" else 5), verdict.log
    verdict.assert_agrees(repeated=program == "flawed")


@pytest.mark.parametrize("command", ["UPDATE", "COMMIT"])
def test_mysql2_retries_an_injected_deadlock_without_blame(judge, database, command):
    fault = fail(f"command = '{command}'")
    verdict = run_mysql2(judge, database, fault, "flawed")
    assert references(database) == [f"ord-{number}" for number in range(1001, 1006)], verdict.log
    assert verdict.hits == 1
    verdict.assert_passes()


def test_explore_finds_the_retried_commit(explore, database):
    database.connect().close()
    found = explore(database.address, "lost answer", [*NODE, "flawed"], database.env)
    assert found == ({"mysql"}, [("double_write", "COMMIT (orders)")])


def test_an_injected_deadlock_rolls_the_transaction_back(proxy, database):
    run = proxy(database.address, MYSQL, [fail("command = 'UPDATE', target = 'orders'")])
    with database.connect(run.port) as connection, connection.cursor() as cursor:
        cursor.execute(INSERT, ["rolled back"])
        with pytest.raises(pymysql.OperationalError) as error:
            cursor.execute("UPDATE `orders` SET quantity = 2")
        assert error.value.args[0] == DEADLOCK
        cursor.execute(INSERT, ["kept"])
        connection.commit()
    assert references(database) == ["kept"]


def test_a_lock_timeout_fails_only_its_statement(proxy, database):
    run = proxy(database.address, MYSQL, [fail("command = 'UPDATE'", "code = '1205'")])
    with database.connect(run.port) as connection, connection.cursor() as cursor:
        cursor.execute(INSERT, ["kept"])
        with pytest.raises(pymysql.OperationalError, match="1205"):
            cursor.execute("UPDATE orders SET quantity = 2")
        connection.commit()
    assert database.execute("SELECT reference, quantity FROM orders") == [("kept", 1)]


def test_a_real_deadlock_that_is_retried_is_no_finding(proxy, database):
    database.execute("INSERT INTO orders (id, reference) VALUES (1, 'a'), (2, 'b')")
    run = proxy(database.address, MYSQL, ["kind = 'latency'\ndelay = '1ms'"])
    both_have_a_lock, deadlocks = threading.Barrier(2), []

    def add_to(first, second):
        with database.connect(run.port) as connection, connection.cursor() as cursor:
            for is_first_attempt in (True, False):
                try:
                    cursor.execute("UPDATE orders SET quantity = quantity + 1 WHERE id = %s", [first])
                    if is_first_attempt:
                        both_have_a_lock.wait()
                    cursor.execute("UPDATE orders SET quantity = quantity + 1 WHERE id = %s", [second])
                    return connection.commit()
                except pymysql.OperationalError as error:
                    deadlocks.append(error.args[0])

    other = threading.Thread(target=add_to, args=[2, 1])
    other.start()
    add_to(1, 2)
    other.join()
    assert (deadlocks, database.execute("SELECT quantity FROM orders")) == ([DEADLOCK], [(3,), (3,)])
    verdict_of(run).assert_passes()


def test_a_wrong_password_gets_the_servers_own_refusal(proxy, database):
    run = proxy(database.address, MYSQL)
    with pytest.raises(pymysql.OperationalError, match="Access denied"):
        database.connect(run.port, password="wrong")


OWN_CERTIFICATE = "tls = { cert = 'server.pem', key = 'server.key' }"


def test_a_client_verifies_the_proxys_certificate(proxy, database, ca, tmp_path):
    """MariaDB has no TLS here, and MySQL has its own."""
    run = proxy(database.address, f"{MYSQL}\n{OWN_CERTIFICATE}", [fail("command = 'INSERT'")])
    verify = {"ssl_ca": tmp_path / "ca.pem", "ssl_verify_cert": True, "ssl_verify_identity": True}
    with database.connect(run.port, **verify) as connection, pytest.raises(pymysql.OperationalError) as error:
        connection.cursor().execute(INSERT, ["refused"])
    assert error.value.args[0] == DEADLOCK


@pytest.mark.parametrize("has_tls", [True, False], ids=["tls", "plain"])
def test_a_first_login_to_mysql_keeps_the_clients_choice_of_tls(proxy, mysql_port, has_tls):
    database = new_database(mysql_port)
    run = proxy(database.address, MYSQL, [fail("command = 'DO'")])
    with database.connect(run.port, ssl_disabled=not has_tls) as connection, connection.cursor() as cursor:
        cursor.execute("SHOW STATUS LIKE 'Ssl_cipher'")
        assert bool(cursor.fetchone()[1]) == has_tls
        with pytest.raises(pymysql.OperationalError, match=str(DEADLOCK)):
            cursor.execute("DO 1")
