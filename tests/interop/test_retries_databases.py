"""Verdicts on database writes that lose their answers, held against what the database stores."""

import contextlib
import uuid
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import psycopg
import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from databases import JAVA, connect_postgres
from postgres_wire import COMPLETE, FLUSH, SYNC, Connection, extended, simple
from servers import PATIENCE, eventually
from standins import streams
from verdicts import lose_answers, verdict_of

POSTGRES, REDIS = "protocol = 'postgres'", "protocol = 'redis'"


def lose(command):
    return lose_answers(f"command = '{command}'")


@pytest.fixture
def through(proxy, postgres_port, postgres):
    return lambda fault: proxy(f"127.0.0.1:{postgres_port}", POSTGRES, [fault])


def retry(run, first, second=None, **options):
    """Makes an attempt that loses its answer, and then another on a new connection."""
    with pytest.raises(psycopg.OperationalError), connect_postgres(run.port, **options) as connection:
        first(connection)
    with connect_postgres(run.port, **options) as connection:
        (second or first)(connection)


def count(postgres, table="orders"):
    return postgres.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def wait_until_alone(postgres):
    """Returns once the server has committed or rolled back all that other connections left."""
    others = "SELECT FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
    eventually(lambda: not postgres.execute(others).rowcount)


def test_pgjdbc_repeats_an_insert_with_other_format_codes(judge, postgres, postgres_port):
    postgres.execute("CREATE TABLE orders (id bigserial, number int)")
    program = Path(__file__).parent / "clients/WarmStatement.java"
    verdict = judge(f"127.0.0.1:{postgres_port}", lose("COMMIT"), [*JAVA, program], proxy=POSTGRES)
    stored = [number for (number,) in postgres.execute("SELECT number FROM orders ORDER BY id")]
    assert stored == [*range(1001, 1010), 1009], verdict.log
    verdict.assert_agrees(repeated=True)


@pytest.mark.parametrize(
    "column, value",
    [
        ("int", 100_017),
        ("numeric", Decimal("24.50")),
        ("uuid", uuid.UUID("7d0c5c1e-52c4-4b6e-9f0a-3b1d6f8e2a47")),
        ("timestamptz", datetime(2027, 1, 31, 9, tzinfo=UTC)),
        ("text", "kettle"),
    ],
    ids=["int", "numeric", "uuid", "timestamptz", "text"],
)
def test_a_value_is_the_same_in_binary_and_in_text(through, postgres, column, value):
    postgres.execute(f"CREATE TABLE orders (value {column})")
    run = through(lose("INSERT"))
    retry(
        run,
        lambda connection: connection.execute("INSERT INTO orders VALUES (%b)", [value], prepare=True),
        lambda connection: connection.execute("INSERT INTO orders VALUES (%t)", [value]),
        autocommit=True,
    )
    assert postgres.execute("SELECT value FROM orders").fetchall() == [(value,), (value,)]
    verdict_of(run).assert_agrees(repeated=True)


FAMILY = """
    CREATE TABLE orders (id {} PRIMARY KEY, reference text, placed_at timestamptz);
    CREATE TABLE lines (order_id text, sku text)
"""


def with_a_returned_id(connection, order):
    insert = "INSERT INTO orders (reference) VALUES (%s) RETURNING id"
    [order_id] = connection.execute(insert, [order]).fetchone()
    connection.execute("INSERT INTO lines VALUES (%s, 'kettle')", [order_id])


def with_an_id_from_the_sequence(connection, order):
    [order_id] = connection.execute("SELECT nextval('orders_id_seq')").fetchone()
    connection.execute("INSERT INTO orders (id, reference) VALUES (%s, %s)", [order_id, order])
    connection.execute("INSERT INTO lines VALUES (%s, 'kettle')", [order_id])


def with_a_new_id_and_time(connection, order):
    order_id = uuid.uuid4()
    connection.execute("INSERT INTO orders VALUES (%s, %s, %s)", [order_id, order, datetime.now(UTC)])
    connection.execute("INSERT INTO lines VALUES (%s, 'kettle')", [order_id])


@pytest.mark.parametrize("retried", [True, False], ids=["retried", "given up"])
@pytest.mark.parametrize(
    "store, key, cursor",
    [
        pytest.param(with_a_returned_id, "bigserial", psycopg.Cursor, id="returned serial"),
        pytest.param(
            with_a_returned_id, "uuid DEFAULT gen_random_uuid()", psycopg.Cursor, id="returned uuid"
        ),
        pytest.param(with_a_returned_id, "bigserial", psycopg.ClientCursor, id="values in the text"),
        pytest.param(with_an_id_from_the_sequence, "bigserial", psycopg.Cursor, id="nextval"),
        pytest.param(with_a_new_id_and_time, "uuid", psycopg.Cursor, id="made by the client"),
    ],
)
def test_a_transaction_is_known_again_though_its_ids_are_new(through, postgres, store, key, cursor, retried):
    postgres.execute(FAMILY.format(key))
    run = through(lose("COMMIT"))
    orders = [f"ord-{number}" for number in range(1001, 1006)]
    attempts = [orders[0], *orders] if retried else orders
    for order in attempts:
        with contextlib.suppress(psycopg.OperationalError):
            with connect_postgres(run.port, cursor_factory=cursor) as connection:
                store(connection, order)
    stored = postgres.execute("SELECT reference FROM orders JOIN lines ON order_id = id::text ORDER BY 1")
    assert [order for (order,) in stored] == attempts
    verdict_of(run).assert_agrees(repeated=retried)


TABLE = """
    DROP TABLE IF EXISTS t;
    CREATE TABLE t (id int PRIMARY KEY, b bool, n int, flags int, tags text[], note text);
    INSERT INTO t SELECT id, false, 3, 1, '{}', null FROM generate_series(1, 3) id;
    CREATE OR REPLACE FUNCTION award(int) RETURNS void LANGUAGE sql AS 'UPDATE t SET n = n + 1 WHERE id = $1';
    CREATE OR REPLACE PROCEDURE reward(int) LANGUAGE sql AS 'UPDATE t SET n = n + 1 WHERE id = $1'
"""


@pytest.fixture
def retry_statement(through, postgres):
    """Retries a statement after a lost COMMIT. Gives the run, and whether the retry changed the table."""

    def run_twice(statement):
        postgres.execute(TABLE)
        postgres.execute(statement)
        after_one = postgres.execute("TABLE t ORDER BY id").fetchall()
        postgres.execute(TABLE)
        run = through(lose("COMMIT"))
        retry(run, lambda connection: connection.execute(statement))
        return run, postgres.execute("TABLE t ORDER BY id").fetchall() != after_one

    return run_twice


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE t SET b = NOT b",
        "UPDATE t SET flags = flags # 4",
        "UPDATE t SET n = 2 * n WHERE id = 1",
        "UPDATE t SET n = CASE WHEN n = 3 THEN 4 ELSE 3 END",
        "UPDATE t SET tags = array_append(tags, 'new')",
        "INSERT INTO t (id, n) VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET n = t.n + excluded.n",
        "WITH paid AS (UPDATE t SET n = n - 1 WHERE id = 1 RETURNING n) SELECT n FROM paid",
    ],
)
def test_a_statement_that_changes_more_when_repeated_is_a_double_write(retry_statement, statement):
    run, changed = retry_statement(statement)
    assert changed
    verdict_of(run).assert_agrees(repeated=True)


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT award(1)",
        "CALL reward(1)",
        "DO 'BEGIN UPDATE t SET n = n + 1; END'",
        "DELETE FROM t WHERE id = (SELECT min(id) FROM t)",
    ],
)
def test_a_repeated_write_that_its_text_does_not_show_is_never_a_pass(retry_statement, statement):
    run, changed = retry_statement(statement)
    assert changed
    verdict_of(run).assert_no_pass()


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE t SET flags = flags | 4",
        "UPDATE t SET flags = flags & ~1",
        "UPDATE t SET n = greatest(n, 5)",
        "UPDATE t SET note = coalesce(note, 'n = n + 1')",
        "UPDATE t SET n = n + 1, b = true WHERE NOT b",
        "INSERT INTO t (id, n) VALUES (4, 1) ON CONFLICT DO NOTHING",
        "INSERT INTO t (id, n) VALUES (1, 9) ON CONFLICT (id) DO UPDATE SET n = excluded.n",
        "DELETE FROM t WHERE id = 1",
    ],
)
def test_a_statement_that_changes_nothing_when_repeated_passes(retry_statement, statement):
    run, changed = retry_statement(statement)
    assert not changed
    verdict_of(run).assert_agrees(repeated=False)


INSERT = "INSERT INTO orders VALUES (17)"


def test_a_write_is_finished_when_its_sync_comes_after_the_lost_answer(through, postgres):
    postgres.execute("CREATE TABLE orders (number int)")
    run = through(lose("INSERT"))
    waiting = "SELECT FROM pg_stat_activity WHERE query = %s AND wait_event = 'ClientRead'"
    with Connection(run.port) as first:
        first.exchange(extended(INSERT) + FLUSH, times=0)
        # Sync leaves only when the server has answered, or the proxy has already ended the connection.
        eventually(lambda: postgres.execute(waiting, [INSERT]).rowcount or first.has_ended())
        assert not first.exchange(SYNC)
    wait_until_alone(postgres)
    assert count(postgres) == 1, "drop_answer must let the work finish"
    with Connection(run.port) as second:
        assert second.exchange(extended(INSERT) + SYNC)
    assert count(postgres) == 2
    verdict_of(run).assert_agrees(repeated=True)


def test_the_verdict_follows_the_table_when_a_client_waits_for_its_answer_before_sync(through, postgres):
    postgres.execute("CREATE TABLE orders (number int)")
    run = through(lose("INSERT"))

    def attempt():
        with Connection(run.port) as connection:
            return connection.exchange(extended(INSERT) + FLUSH, until=COMPLETE) and connection.exchange(SYNC)

    assert (attempt(), attempt()) == (False, True)
    wait_until_alone(postgres)
    assert count(postgres) in (1, 2)
    verdict_of(run).assert_agrees(repeated=count(postgres) == 2)


@pytest.mark.parametrize(
    "lost, messages",
    [
        pytest.param("INSERT", extended(INSERT) + SYNC, id="at Sync"),
        pytest.param("INSERT", simple(INSERT), id="after a simple query"),
        pytest.param("COMMIT", simple(f"BEGIN; {INSERT}; COMMIT"), id="at COMMIT"),
        pytest.param(
            "INSERT",
            extended(INSERT) + extended("SELECT 1 / count(*) FROM quotes") + SYNC,
            id="by a later statement",
        ),
    ],
)
def test_a_write_that_the_server_rolled_back_may_be_retried(through, postgres, lost, messages):
    postgres.execute(
        "CREATE TABLE quotes (number int PRIMARY KEY);"
        "CREATE TABLE orders (number int REFERENCES quotes DEFERRABLE INITIALLY DEFERRED)"
    )
    run = through(lose(lost))
    with Connection(run.port) as first:
        assert not first.exchange(messages)
    wait_until_alone(postgres)
    postgres.execute("INSERT INTO quotes VALUES (17)")
    with Connection(run.port) as second:
        assert second.exchange(messages)
    assert (count(postgres), second.errors) == (1, [])
    verdict_of(run).assert_passes()


def test_a_retry_that_a_deferred_constraint_refuses_is_no_double_write(through, postgres):
    postgres.execute("CREATE TABLE orders (number int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    run = through(lose("INSERT"))
    with Connection(run.port) as first:
        assert not first.exchange(extended(INSERT) + SYNC)
    with Connection(run.port) as second:
        assert second.exchange(extended(INSERT) + SYNC)
    assert (count(postgres), second.errors) == (1, [("ERROR", "23505")])
    verdict_of(run).assert_agrees(repeated=False)


def synced(text):
    return extended(text) + SYNC


@pytest.mark.parametrize("match", ["match.command = 'BEGIN'", ""], ids=["aimed", "unaimed"])
@pytest.mark.parametrize(
    "begin, statement",
    [
        pytest.param(simple("BEGIN"), synced, id="as pgjdbc sends it"),
        pytest.param(simple("BEGIN ISOLATION LEVEL SERIALIZABLE"), simple, id="simple queries"),
        pytest.param(simple("START TRANSACTION"), synced, id="START TRANSACTION"),
        pytest.param(synced("BEGIN"), synced, id="a Sync for each"),
    ],
)
def test_an_error_on_begin_commits_nothing_that_is_pipelined_behind_it(
    through, postgres, begin, statement, match
):
    postgres.execute("CREATE TABLE orders (number int)")
    run = through(f"kind = 'error'\ncount = 1\n{match}")

    def attempt():
        with Connection(run.port) as connection:
            is_open = connection.exchange(begin + statement(INSERT) + statement(INSERT), times=3)
            is_sound = is_open and not connection.errors
            connection.exchange(simple("COMMIT" if is_sound else "ROLLBACK"))
            return is_sound

    assert not attempt()
    wait_until_alone(postgres)
    assert count(postgres) == 0, "the client rolled these rows back"
    assert attempt()
    verdict = verdict_of(run)
    assert (count(postgres), verdict.hits, verdict.double_writes) == (2, 1, [])


@pytest.mark.parametrize("statement", [simple, synced])
@pytest.mark.parametrize("code", ["57P01", "57P02", "57P05", "25P03"])
def test_an_error_that_ends_a_session_is_fatal_and_closes_it(through, postgres, code, statement):
    postgres.execute("CREATE TABLE orders (number int)")
    run = through(f"kind = 'error'\ncode = '{code}'\ncount = 1\nmatch.command = 'UPDATE'")
    with Connection(run.port) as connection:
        assert connection.exchange(simple(f"BEGIN; {INSERT}"))
        connection.exchange(statement("UPDATE orders SET number = 18"))
        assert (connection.errors, connection.closed) == ([("FATAL", code)], True)
        wait_until_alone(postgres)
    assert count(postgres) == 0


def test_a_driver_sees_an_injected_shutdown_as_it_sees_a_real_one(through, postgres_port):
    def outcome(port, statement):
        connection = connect_postgres(port, autocommit=True)
        with contextlib.closing(connection):
            with pytest.raises(psycopg.errors.AdminShutdown) as caught:
                connection.execute(statement)
            return caught.value.diag.severity, caught.value.diag.severity_nonlocalized, connection.broken

    real = outcome(postgres_port, "SELECT pg_terminate_backend(pg_backend_pid())")
    assert real == ("FATAL", "FATAL", True)
    assert outcome(through("kind = 'error'\ncode = '57P01'\ncount = 1").port, "SELECT 1") == real


def test_a_cancelled_statement_leaves_its_session_open(through):
    with Connection(through("kind = 'error'\ncode = '57014'\ncount = 1").port) as connection:
        assert connection.exchange(simple("SELECT 1")) and connection.exchange(simple("SELECT 2"))
        assert connection.errors == [("ERROR", "57014")]


def retrying_redis(port, retries=1):
    return redis.Redis(
        "127.0.0.1", port, retry=Retry(NoBackoff(), retries), protocol=2, socket_timeout=PATIENCE
    )


@pytest.fixture
def retry_transaction(proxy, redis_port, redis_server):
    """Retries a transaction after a lost EXEC. Gives the run, and whether the retry changed the data."""

    def execute(client, commands):
        transaction = client.pipeline()
        for command in commands:
            transaction.execute_command(*command.split())
        transaction.execute()

    def contents():
        with retrying_redis(redis_port) as direct:
            return {key: direct.dump(key) for key in direct.keys()}

    def run_twice(commands):
        execute(redis_server, commands)
        after_one = contents()
        redis_server.flushall()
        run = proxy(f"127.0.0.1:{redis_port}", REDIS, [lose("EXEC")])
        execute(retrying_redis(run.port), commands)
        return run, contents() != after_one

    return run_twice


@pytest.mark.parametrize(
    "commands, repeated",
    [
        (["SET k 0 NX", "INCRBY k 5"], True),
        (["SET k 0 EX 600 nx", "INCR k"], True),
        (["SETNX k 0", "DECRBY k 5"], True),
        (["HSETNX h f 0", "HINCRBY h f 5"], True),
        (["HSET h other 0", "HINCRBY h f 5"], True),
        (["DEL other", "RPUSH l a"], True),
        (["SET k 0", "INCRBY k 5"], False),
        (["HSET h f 0", "HINCRBY h f 5"], False),
        (["SET k 0 NX", "SADD s a"], False),
    ],
    ids=lambda value: ", ".join(value) if isinstance(value, list) else str(value),
)
def test_a_redis_transaction_adds_up_unless_it_resets_what_it_adds_to(retry_transaction, commands, repeated):
    run, changed = retry_transaction(commands)
    assert changed == repeated
    verdict_of(run).assert_agrees(repeated)


def test_a_counter_that_is_read_and_set_again_is_never_a_pass(proxy, redis_port, redis_server):
    run = proxy(f"127.0.0.1:{redis_port}", REDIS, [lose("SET")])
    client = retrying_redis(run.port, retries=0)
    for _ in range(2):
        with contextlib.suppress(redis.ConnectionError):
            client.set("k", int(client.get("k") or 0) + 5)
    assert redis_server.get("k") == "10"
    verdict_of(run).assert_no_pass()


def test_a_repeated_redis_script_is_never_a_pass(proxy, redis_port, redis_server):
    run = proxy(f"127.0.0.1:{redis_port}", REDIS, [lose("EVAL")])
    retrying_redis(run.port).eval("return redis.call('INCRBY', KEYS[1], 5)", 1, "k")
    assert redis_server.get("k") == "10"
    verdict_of(run).assert_no_pass()


@pytest.mark.parametrize(
    "options, repeated",
    [
        pytest.param("IDMP shop {order}", False, id="an id for each order"),
        pytest.param("IDMPAUTO shop", False, id="an id from the content"),
        pytest.param("IDMP shop {fresh}", True, id="an id for each attempt"),
        pytest.param("", True, id="no id"),
    ],
)
def test_a_stream_entry_is_added_twice_unless_its_answer_repeats_the_first_id(proxy, options, repeated):
    stream, orders = streams.Stream(), [f"ord-{number}" for number in range(1001, 1006)]
    with streams.serve(stream) as address:
        run = proxy(address, REDIS, [lose("XADD")])
        client = retrying_redis(run.port, retries=0)

        def add(order):
            words = options.format(order=order, fresh=uuid.uuid4()).split()
            client.execute_command("XADD", "orders", *words, "*", "order", order, "sku", "kettle")

        with pytest.raises(redis.ConnectionError):
            add(orders[0])
        for order in orders:
            add(order)
        assert [entry["order"] for entry in stream.entries] == ([orders[0], *orders] if repeated else orders)
        verdict_of(run).assert_agrees(repeated)
