"""Kafka-protocol brokers behind one `kafka` proxy, with confluent-kafka and Node's KafkaJS."""

import contextlib
import json
import os
import sys
from pathlib import Path

import confluent_kafka
import pytest

from brokers import tansu
from servers import PATIENCE, eventually, free_port
from standins import kafka_login
from verdicts import INCONCLUSIVE, lose_answers, verdict_of

KAFKA = "protocol = 'kafka'"
HERE = Path(__file__).parent
CLIENTS = {
    "confluent": [sys.executable, HERE / "clients/kafka_orders.py"],
    "kafkajs": ["node", HERE / "node/kafka-orders.js"],
}
ORDERS = [json.dumps({"order": f"ord-{number}", "points": 5}) for number in range(1001, 1006)]


def producer(run, **settings):
    settings = {name.replace("_", "."): value for name, value in settings.items()}
    return confluent_kafka.Producer({"bootstrap.servers": run.address} | settings)


def send(client, values, **options):
    for value in values:
        client.produce("orders", value, **options)
        assert client.flush(PATIENCE) == 0


def test_every_broker_is_reached_through_the_proxy(proxy, kafka_cluster):
    partitions = kafka_cluster.partitions
    run = proxy(
        kafka_cluster.address, KAFKA, ["kind = 'latency'\ndelay = '1ms'\nmatch = { command = 'Produce' }"]
    )
    client = producer(run)
    ports = {broker.port for broker in client.list_topics(timeout=PATIENCE).brokers.values()}
    assert len(ports) == 3 and ports.isdisjoint(kafka_cluster.ports)
    for partition in partitions:
        send(client, [f"for {partition}"], partition=partition)
    assert verdict_of(run).hits == len(kafka_cluster.stored()) == len(partitions)


def test_the_policy_says_where_the_brokers_are_advertised(proxy, kafka_cluster):
    first = free_port()
    run = proxy(
        kafka_cluster.address, f"{KAFKA}\nadvertise = 'localhost'\nnode_ports = '{first}-{first + 50}'"
    )
    brokers = producer(run).list_topics(timeout=PATIENCE).brokers.values()
    assert {broker.host for broker in brokers} == {"localhost"}
    # The broker that the policy names keeps the proxy's own port.
    others = {broker.port for broker in brokers} - {run.port}
    assert len(others) == 2 and others <= set(range(first, first + 51))


def test_a_refused_batch_is_sent_again_and_stored_once(proxy, kafka):
    run = proxy(
        kafka.address,
        KAFKA,
        ["kind = 'error'\nmatch = { command = 'Produce', target = 'orders' }\ncount = 2"],
    )
    send(producer(run), ORDERS)
    assert kafka.stored() == [order.encode() for order in ORDERS]
    verdict = verdict_of(run)
    assert verdict.hits == 2
    verdict.assert_passes()


def test_an_error_can_be_named(proxy, kafka):
    fault = "kind = 'error'\ncode = 'MESSAGE_TOO_LARGE'\nmatch = { command = 'Produce' }"
    errors = []
    send(
        producer(proxy(kafka.address, KAFKA, [fault])),
        ["large"],
        on_delivery=lambda error, _: errors.append(error),
    )
    assert ([error.code() for error in errors], kafka.stored()) == ([10], [])


@pytest.mark.parametrize("compression", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_a_plain_producer_stores_a_batch_twice(proxy, kafka, compression):
    run = proxy(kafka.address, KAFKA, [lose_answers("command = 'Produce'")])
    # librdkafka compresses only what becomes smaller.
    send(producer(run, compression_type=compression), [order + " " * 500 for order in ORDERS])
    assert len(kafka.stored()) == len(ORDERS) + 1
    verdict_of(run).assert_agrees(repeated=True)


def test_kafkajs_stores_a_batch_twice_by_default(judge, kafka):
    verdict = judge(
        kafka.address, lose_answers("command = 'Produce'"), [*CLIENTS["kafkajs"], "produce"], proxy=KAFKA
    )
    assert len(kafka.stored()) == len(ORDERS) + 1, verdict.log
    verdict.assert_agrees(repeated=True)


def test_explore_finds_the_batch_that_is_stored_twice(explore, kafka):
    found = explore(kafka.address, "lost answer", [*CLIENTS["kafkajs"], "produce"])
    assert found == ({"kafka"}, [("double_write", "Produce orders")])


def test_an_idempotent_producer_stores_a_batch_once(proxy, kafka):
    run = proxy(kafka.address, KAFKA, [lose_answers("command = 'Produce'")])
    send(producer(run, enable_idempotence=True), ORDERS)
    assert len(kafka.stored()) == len(ORDERS)
    verdict_of(run).assert_agrees(repeated=False)


@pytest.mark.parametrize("command", ["Produce", "EndTxn"])
def test_a_transaction_outlives_a_lost_answer(proxy, kafka_cluster, command):
    """Tansu does not offer EndTxn. The mock does, and recognises a repeated batch within a transaction."""
    run = proxy(kafka_cluster.address, KAFKA, [lose_answers(f"command = '{command}'")])
    client = producer(run, transactional_id="checkout")
    client.init_transactions(PATIENCE)
    for order in ORDERS[:2]:
        client.begin_transaction()
        send(client, [order])
        client.commit_transaction(PATIENCE)
    assert len(kafka_cluster.stored()) == 2
    verdict = verdict_of(run)
    assert verdict.hits == 1
    verdict.assert_passes()


@pytest.mark.parametrize(("groups", "advice"), [("a", "without reading it again"), ("ab", "own `client.id`")])
def test_what_a_refused_commit_did_may_be_unknown(proxy, kafka, groups, advice):
    kafka.produce(*ORDERS)
    run = proxy(kafka.address, KAFKA, ["kind = 'duplicate'\ncount = 1"])
    for group in groups:
        settings = {"bootstrap.servers": run.address, "group.id": group, "enable.auto.commit": False}
        reader = confluent_kafka.Consumer(settings)
        reader.assign([confluent_kafka.TopicPartition("orders", 0, 0)])
        for _ in ORDERS:
            with contextlib.suppress(confluent_kafka.KafkaException):
                reader.commit(reader.poll(PATIENCE), asynchronous=False)
        reader.close()
    verdict = verdict_of(run)
    assert (verdict.exit_code, advice in json.dumps(verdict.result)) == (INCONCLUSIVE, True)


def test_a_password_login_passes_and_the_connection_is_followed(proxy):
    login = {"security.protocol": "sasl_plaintext", "sasl.mechanism": "PLAIN", "sasl.username": "shop"}
    port, errors = free_port(), []
    with (
        kafka_login.serve(port) as front,
        tansu(port, front, **login, **{"sasl.password": "secret"}) as kafka,
    ):
        run = proxy(kafka.address, KAFKA, [lose_answers("command = 'Produce'")])
        settings = {"bootstrap.servers": run.address} | login
        refused = confluent_kafka.Producer(settings | {"sasl.password": "wrong", "error_cb": errors.append})
        eventually(lambda: refused.poll(0.1) and errors)
        assert errors[0].code() == confluent_kafka.KafkaError._AUTHENTICATION
        send(confluent_kafka.Producer(settings | {"sasl.password": "secret"}), ORDERS)
        verdict_of(run).assert_agrees(repeated=True)


def test_a_large_record_passes(proxy, kafka):
    value, run = os.urandom(3 << 20), proxy(kafka.address, KAFKA, ["kind = 'latency'\ndelay = '1ms'"])
    send(producer(run, message_max_bytes=4 << 20), [value], partition=0)
    reader = confluent_kafka.Consumer({"bootstrap.servers": run.address, "group.id": "reader"})
    reader.assign([confluent_kafka.TopicPartition("orders", 0, 0)])
    assert reader.poll(PATIENCE).value() == value
    reader.close()


def test_tls_reaches_every_broker(proxy, kafka_cluster, ca, tmp_path):
    partitions = kafka_cluster.partitions
    run = proxy(kafka_cluster.address, f"{KAFKA}\ntls = {{ cert = 'server.pem', key = 'server.key' }}")
    # This cluster has no TLS, so the first proxy is the TLS server of a second one.
    fault = "kind = 'latency'\ndelay = '1ms'\nmatch = { command = 'Produce' }"
    second = proxy(run.address, f"{KAFKA}\nupstream_tls = {{ ca = 'ca.pem' }}", [fault])
    over_tls = producer(run, security_protocol="ssl", ssl_ca_location=str(tmp_path / "ca.pem"))
    for client in (over_tls, producer(second)):
        for partition in partitions:
            send(client, ["order"], partition=partition)
    assert len(kafka_cluster.stored()) == 2 * verdict_of(second).hits == 2 * len(partitions)


@pytest.mark.parametrize("program", ["flawed", "repaired"])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_consumer_loses_its_offset_commit(judge, kafka, postgres, postgres_port, client, program):
    postgres.execute(f"CREATE TABLE points (reference text {'UNIQUE' * (program == 'repaired')}, points int)")
    kafka.produce(*ORDERS, partition=0)
    proxies = (
        f"{KAFKA}\n[[proxy]]\nname = 'db'\nupstream = '127.0.0.1:{postgres_port}'\nprotocol = 'postgres'"
    )
    verdict = judge(
        kafka.address, "kind = 'duplicate'\ncount = 1", [*CLIENTS[client], program], proxy=proxies
    )
    [rows] = postgres.execute("SELECT count(*) FROM points").fetchone()
    assert (verdict.hits, rows > len(ORDERS)) == (1, program == "flawed"), verdict.log
    verdict.assert_agrees(repeated=program == "flawed")
