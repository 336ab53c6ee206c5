"""RabbitMQ through an `amqp` proxy, with pika and Node's amqplib."""

import json
import os
import ssl
import sys
import time
from pathlib import Path

import pika
import pytest

from verdicts import lose_answers, verdict_of

pytestmark = pytest.mark.filterwarnings("ignore:BlockingConnection is deprecated")

AMQP = "protocol = 'amqp'"
HERE = Path(__file__).parent
PUBLISHER = ["node", HERE / "node/amqp-publisher.js"]
CONSUMERS = {
    "pika": [sys.executable, HERE / "clients/amqp_consumer.py"],
    "amqplib": ["node", HERE / "node/amqp-consumer.js"],
}
ORDERS = [json.dumps({"order": f"ord-{number}", "points": 5}) for number in range(1001, 1006)]


def confirming_channel(connection):
    channel = connection.channel()
    channel.confirm_delivery()
    return channel


def test_confirms_stay_in_step_after_injected_nacks(judge, rabbitmq, tmp_path):
    queue = rabbitmq.new_queue()
    fault = "kind = 'error'\nmatch = { command = 'basic.publish' }\nshare = 0.2"
    verdict = judge(rabbitmq.address, fault, [*PUBLISHER, "burst", queue], proxy=AMQP)
    outcomes = json.loads((tmp_path / "outcomes.json").read_text())
    assert len(outcomes["nacked"]) == verdict.hits > 0, verdict.log
    assert len(outcomes["acked"]) + len(outcomes["nacked"]) == 600
    assert sorted(map(int, rabbitmq.drain(queue))) == sorted(outcomes["acked"])


def test_an_error_closes_only_its_own_channel(proxy, rabbitmq):
    queue = rabbitmq.new_queue("kept")
    run = proxy(rabbitmq.address, AMQP, ["kind = 'error'\nmatch = { command = 'basic.get' }\ncount = 1"])
    with rabbitmq.connect(run.port) as connection:
        failing, other = connection.channel(), connection.channel()
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="NOT_FOUND"):
            failing.basic_get(queue)
        assert other.basic_get(queue, auto_ack=True)[2] == b"kept"
        assert connection.channel(failing.channel_number).basic_get(queue)[2] is None


def test_a_target_is_a_queue_or_an_exchange(proxy, rabbitmq):
    faulted, spared = rabbitmq.new_queue(), rabbitmq.new_queue()
    fault = f"kind = 'error'\nmatch = {{ command = 'basic.publish', target = '{faulted}' }}"
    with rabbitmq.connect(proxy(rabbitmq.address, AMQP, [fault]).port) as connection:
        channel = confirming_channel(connection)
        with pytest.raises(pika.exceptions.NackError):
            channel.basic_publish("", faulted, "refused")
        channel.basic_publish("", spared, "stored")
    assert (rabbitmq.drain(faulted), rabbitmq.drain(spared)) == ([], [b"stored"])


@pytest.mark.parametrize("direction", ["request", "answer"])
def test_heartbeats_keep_a_delayed_connection_open(proxy, rabbitmq, direction):
    queue = rabbitmq.new_queue()
    fault = (
        f"kind = 'latency'\ndelay = '4s'\ndirection = '{direction}'\nmatch = {{ command = 'basic.publish' }}"
    )
    run = proxy(rabbitmq.address, f"{AMQP}\nmax_latency = '5s'", [fault])
    with rabbitmq.connect(run.port, heartbeat=1) as connection:
        channel, start = confirming_channel(connection), time.monotonic()
        channel.basic_publish("", queue, "late")
        assert time.monotonic() - start >= 4
        assert channel.basic_get(queue, auto_ack=True)[2] == b"late"


def test_a_large_message_passes_both_ways(proxy, rabbitmq):
    queue, body = rabbitmq.new_queue(), os.urandom(20 << 20)
    run = proxy(rabbitmq.address, AMQP, ["kind = 'latency'\ndelay = '10ms'"])
    with rabbitmq.connect(run.port) as connection:
        channel = confirming_channel(connection)
        channel.basic_publish("", queue, body)
        assert next(channel.consume(queue, auto_ack=True))[2] == body
    assert verdict_of(run).hits >= 2


def test_tls_on_both_sides(proxy, rabbitmq, ca, tmp_path):
    lines = f"{AMQP}\ntls = {{ cert = 'server.pem', key = 'server.key' }}\n"
    lines += f"upstream_tls = {{ ca = '{rabbitmq.ca}' }}"
    run = proxy(
        f"localhost:{rabbitmq.tls_port}", lines, ["kind = 'error'\nmatch = { command = 'basic.publish' }"]
    )
    tls = pika.SSLOptions(ssl.create_default_context(cafile=tmp_path / "ca.pem"), "localhost")
    with rabbitmq.connect(run.port, ssl_options=tls) as connection, pytest.raises(pika.exceptions.NackError):
        confirming_channel(connection).basic_publish("", "nowhere", "refused")


def test_a_wrong_password_gets_the_brokers_own_refusal(proxy, rabbitmq):
    with pytest.raises(pika.exceptions.ProbableAuthenticationError, match="ACCESS_REFUSED"):
        rabbitmq.connect(
            proxy(rabbitmq.address, AMQP).port, credentials=pika.PlainCredentials("guest", "wrong")
        )


@pytest.mark.parametrize("is_retried", [True, False], ids=["retried", "given up"])
def test_pika_publishes_after_a_lost_confirm(proxy, rabbitmq, is_retried):
    queue = rabbitmq.new_queue()
    run = proxy(rabbitmq.address, AMQP, [lose_answers("command = 'basic.publish'")])
    with pytest.raises(pika.exceptions.AMQPConnectionError):
        confirming_channel(rabbitmq.connect(run.port)).basic_publish("", queue, ORDERS[0])
    with rabbitmq.connect(run.port) as connection:
        channel = confirming_channel(connection)
        for order in ORDERS[0 if is_retried else 1 :]:
            channel.basic_publish("", queue, order)
    assert len(rabbitmq.drain(queue)) == len(ORDERS) + is_retried
    verdict = verdict_of(run)
    verdict.assert_agrees(repeated=True) if is_retried else verdict.assert_no_blame()


def test_amqplib_publishes_again_after_a_lost_confirm(judge, rabbitmq):
    queue = rabbitmq.new_queue()
    fault = lose_answers("command = 'basic.publish'")
    verdict = judge(rabbitmq.address, fault, [*PUBLISHER, "retry", queue], proxy=AMQP)
    assert len(rabbitmq.drain(queue)) == 6, verdict.log
    verdict.assert_agrees(repeated=True)


@pytest.mark.parametrize("program", ["flawed", "repaired"])
@pytest.mark.parametrize(
    "fault",
    [
        lose_answers("command = 'basic.ack'"),
        "kind = 'duplicate'\nmatch = { command = 'basic.deliver' }\ncount = 1",
    ],
    ids=["lost ack", "duplicate"],
)
@pytest.mark.parametrize("client", CONSUMERS)
def test_a_consumer_gets_a_message_again(judge, rabbitmq, postgres, postgres_port, client, fault, program):
    postgres.execute(f"CREATE TABLE points (reference text {'UNIQUE' * (program == 'repaired')}, points int)")
    queue = rabbitmq.new_queue(*ORDERS)
    proxies = f"{AMQP}\n[[proxy]]\nname = 'db'\nupstream = '127.0.0.1:{postgres_port}'\nprotocol = 'postgres'"
    verdict = judge(rabbitmq.address, fault, [*CONSUMERS[client], program, queue], proxy=proxies)
    [rows] = postgres.execute("SELECT count(*) FROM points").fetchone()
    assert (verdict.hits, rows > len(ORDERS), rabbitmq.drain(queue)) == (1, program == "flawed", []), (
        verdict.log
    )
    verdict.assert_agrees(repeated=program == "flawed")
    assert [finding["proxy"] for finding in verdict.double_writes] == ["db"] * (program == "flawed")


@pytest.mark.parametrize(("program", "stored"), [("flawed", 8), ("repaired", 5)])
def test_a_consumer_writes_in_batches(judge, rabbitmq, postgres, postgres_port, program, stored):
    postgres.execute(f"CREATE TABLE points (reference text {'UNIQUE' * (program == 'repaired')}, points int)")
    command = [sys.executable, HERE / "clients/amqp_batch_consumer.py", program, rabbitmq.new_queue(*ORDERS)]
    proxies = f"{AMQP}\n[[proxy]]\nname = 'db'\nupstream = '127.0.0.1:{postgres_port}'\nprotocol = 'postgres'"
    verdict = judge(rabbitmq.address, "kind = 'duplicate'\ncount = 1", command, proxy=proxies)
    assert postgres.execute("SELECT count(*) FROM points").fetchone() == (stored,), verdict.log
    verdict.assert_agrees(repeated=program == "flawed")


def test_a_consumer_whose_writes_pass_no_proxy_is_no_pass(judge, rabbitmq, postgres, postgres_port):
    postgres.execute("CREATE TABLE points (reference text, points int)")
    command = [*CONSUMERS["pika"], "flawed", rabbitmq.new_queue(*ORDERS)]
    around = {"BROWNOUT_PROXY_DB": f"127.0.0.1:{postgres_port}"}
    verdict = judge(rabbitmq.address, "kind = 'duplicate'\ncount = 1", command, proxy=AMQP, env=around)
    assert postgres.execute("SELECT count(*) FROM points").fetchone() == (6,)
    verdict.assert_no_pass()
