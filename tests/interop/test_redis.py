"""Redis, with redis-py and redis-benchmark."""

import json
import time

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from servers import PATIENCE, free_port, serving

REDIS = "protocol = 'redis'\n"


@pytest.fixture(scope="module")
def port():
    port = free_port()
    with serving(["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""], port):
        yield port


def connect(port, retries=0, protocol=2, db=0):
    retry = Retry(NoBackoff(), retries)
    return redis.Redis("127.0.0.1", port, db, retry=retry, protocol=protocol, socket_timeout=PATIENCE)


@pytest.fixture
def direct(port):
    client = connect(port)
    client.flushall()
    return client


@pytest.fixture
def through(proxy, port, direct):
    return lambda *faults: proxy(f"127.0.0.1:{port}", REDIS, faults)


def once(kind, command):
    return f"kind = '{kind}'\ncount = 1\nmatch.command = '{command}'\n"


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("words", ["INCR visits", "INCRBY visits 1"])
def test_a_lost_answer_makes_a_retrying_client_count_twice(through, direct, protocol, words):
    run = through(once("drop_answer", "incr"))
    assert connect(run.port, retries=1, protocol=protocol).execute_command(*words.split()) == 2
    assert direct.get("visits") == b"2"
    result = run.finish()
    [finding] = result["findings"]
    assert (finding["kind"], finding["method"], finding["sureness"]) == (
        "double_write",
        words.split()[0],
        "sure",
    )
    assert result["verdict"] == "fail"


def test_a_repeated_set_and_a_dropped_incr_do_no_harm(through, direct):
    run = through(once("drop_answer", "SET"), once("drop", "INCR"))
    client = connect(run.port, retries=1)
    assert (client.set("a", 1), client.incr("b")) == (True, 1)
    result = run.finish()
    assert ([fault["hits"] for fault in result["faults"]], result["findings"]) == ([1, 1], [])


def test_a_transaction_that_loses_its_answer_is_one_write(through, direct):
    run = through(once("drop_answer", "EXEC"))
    assert connect(run.port, retries=1).pipeline().incr("a").rpush("b", "x").execute() == [2, 2]
    assert [(finding["method"], finding["count"]) for finding in run.finish()["findings"]] == [("EXEC", 1)]


@pytest.mark.parametrize("commands", [["DEL l", "RPUSH l a"], ["XADD s 1-1 a 1"]])
def test_a_transaction_that_replaces_or_is_refused_is_no_double_write(through, commands):
    run = through(once("drop_answer", "EXEC"))
    pipeline = connect(run.port, retries=1).pipeline()
    for command in commands:
        pipeline.execute_command(*command.split())
    pipeline.execute(raise_on_error=False)
    result = run.finish()
    assert (result["faults"][0]["hits"], result["findings"]) == (1, [])


def test_the_same_command_on_another_database_is_another_operation(through):
    run = through(once("drop_answer", "INCR"))
    with pytest.raises(redis.ConnectionError):
        connect(run.port, db=1).incr("a")
    assert (connect(run.port, db=2).incr("a"), run.finish()["findings"]) == (1, [])


def test_an_error_keeps_its_place_in_a_pipeline(through, direct):
    run = through(once("error", "INCR") + "code = 'READONLY'\nbody = 'a replica'")
    pipeline = connect(run.port).pipeline(transaction=False).set("a", 1).incr("a").incr("a").get("a")
    first, error, *rest = pipeline.execute(raise_on_error=False)
    assert (first, type(error), rest) == (True, redis.ReadOnlyError, [2, b"2"])
    assert run.finish()["measured"]["proxy"]["failed_by"] == {"fault": 1}


@pytest.mark.parametrize("command", ["INCR", "EXEC"])
def test_an_error_in_a_transaction_commits_none_of_it(through, direct, command):
    client = connect(through(once("error", command) + "code = 'OOM'").port)
    with pytest.raises(redis.ResponseError):
        client.pipeline().set("a", 1).incr("b").execute()
    assert (client.exists("a", "b"), client.pipeline().incr("b").execute()) == (0, [1])


def test_the_default_error_is_loading(through):
    with pytest.raises(redis.BusyLoadingError):
        connect(through(once("error", "GET")).port).get("a")


def test_shares_and_delays_are_for_each_command(through):
    slow = "kind = 'latency'\ndelay = '200ms'\nmatch.command = 'ECHO'"
    run = through("kind = 'error'\ncode = 'ERR'\nshare = 0.25\nmatch.command = 'INCR'", slow)
    pipeline = connect(run.port).pipeline(transaction=False)
    for _ in range(2000):
        pipeline.incr("n")
    counted = [answer for answer in pipeline.execute(raise_on_error=False) if isinstance(answer, int)]
    assert 1350 < len(counted) < 1650 and counted == list(range(1, len(counted) + 1))
    for _ in range(200):
        pipeline.echo("x")
    began = time.monotonic()
    pipeline.execute()
    # Added up, these delays would take forty seconds.
    assert 0.2 <= time.monotonic() - began < 20
    measured = run.finish()["measured"]
    assert measured["proxy"]["failures"] == 2000 - len(counted) and measured["upstream"]["failures"] == 0
    assert measured["proxy"]["p99_ms"] >= 199


@pytest.mark.parametrize("protocol", [2, 3])
def test_messages_are_not_taken_for_answers(through, direct, protocol):
    run = through("kind = 'slice'\nbytes = 3\ngap = '100us'")
    subscriber = connect(run.port, protocol=protocol).pubsub()
    subscriber.subscribe("a", "b")
    subscriber.psubscribe("c*")

    def heard(count):
        return [subscriber.get_message(timeout=PATIENCE)["type"] for _ in range(count)]

    assert heard(3) == ["subscribe", "subscribe", "psubscribe"]
    direct.publish("a", "x" * 100_000)
    direct.publish("cd", "subscribe")
    subscriber.unsubscribe()
    subscriber.punsubscribe()
    assert heard(5) == ["message", "pmessage", "unsubscribe", "unsubscribe", "punsubscribe"]
    subscriber.close()
    proxy = run.finish()["proxies"]["up"]
    assert (proxy["unfollowed"], proxy["proxy"]["failures"]) == (0, 0)


def test_large_values_and_blocking_commands_pass(through, direct):
    run = through(once("error", "NEVER"))
    client, value = connect(run.port), bytes(range(256)) * 80_000
    assert client.set("big", value) and client.get("big") == value
    assert client.blpop("empty", 1) is None
    proxy = run.finish()["proxies"]["up"]
    assert proxy["unfollowed"] == 0 and proxy["proxy"]["max_ms"] < 1000


def test_monitor_passes_unfollowed(through, direct):
    run = through()
    with connect(run.port).monitor() as monitor:
        direct.get("a")
        assert monitor.next_command()["command"] == "GET a"
    assert run.finish()["proxies"]["up"]["unfollowed"] == 1


@pytest.mark.parametrize("flags", ["-n 500", "-n 3200 -P 16", "-n 500 -3 -d 20000 -t set,get"])
def test_redis_benchmark(through, shell, flags):
    run = through("kind = 'latency'\ndelay = '1ms'\nshare = 0.01")
    done = shell("redis-benchmark", "-p", run.port, "-q", "-c", 10, *flags.split())
    assert (done.returncode, done.stderr) == (0, "") and "GET: " in done.stdout
    proxy = run.finish()["proxies"]["up"]
    assert (proxy["unfollowed"], proxy["upstream"]["failures"]) == (0, 0)
    assert proxy["proxy"]["requests"] >= 1000


def test_no_key_or_value_is_reported_or_stored(through, state):
    run = through(once("drop_answer", "INCR"))
    client = connect(run.port, retries=1)
    client.incr("zqmarker")
    with pytest.raises(redis.ResponseError, match="zqmarker"):
        client.execute_command("GETX", "zqmarker")
    result = run.finish()
    assert result["findings"] and "zqmarker" not in (json.dumps(result) + run.log()).lower()
    stored = b"".join(path.read_bytes() for path in state.glob("brownout.db*"))
    assert b"INCRBY" in stored and b"zqmarker" not in stored.lower()


def test_target_and_after_pick_one_command_out_of_many(through, direct):
    run = through(once("error", "incr") + "match.target = 'cart:'\nafter = 2\n")
    client, failed = connect(run.port), []
    for key in ["cart:1", "order:1", "cart:2", "order:2", "cart:3", "cart:4"]:
        try:
            client.incr(key)
        except redis.RedisError:
            failed.append(key)
    assert failed == ["cart:3"]
    assert direct.exists("cart:3") == 0
