"""RabbitMQ, and a Kafka cluster of three brokers."""

import contextlib
import os
import secrets
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import confluent_kafka
import pika
import pytest
import trustme

from servers import PATIENCE, eventually, free_port, serving

# Debian's program of the same name insists on being the user `rabbitmq`.
RABBITMQ_SERVER = "/usr/lib/rabbitmq/bin/rabbitmq-server"


@dataclass
class Rabbitmq:
    port: int
    tls_port: int
    ca: Path

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def connect(self, port=None, **options):
        return pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", port or self.port, **options))

    def new_queue(self, *bodies):
        name = f"orders-{secrets.token_hex(4)}"
        with self.connect() as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            channel.queue_declare(name, durable=True)
            for body in bodies:
                channel.basic_publish("", name, body)
        return name

    def drain(self, queue):
        with self.connect() as connection:
            channel = connection.channel()
            return list(iter(lambda: channel.basic_get(queue, auto_ack=True)[2], None))


@contextlib.contextmanager
def rabbitmq_server():
    port, tls_port, epmd_port = free_port(), free_port(), free_port()
    with tempfile.TemporaryDirectory() as name:
        folder, authority = Path(name), trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        identity = authority.issue_cert("localhost", "127.0.0.1").private_key_and_cert_chain_pem
        identity.write_to_path(folder / "server.pem")
        (folder / "plugins").write_text("[].")
        (folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{port}\nlisteners.ssl.1 = 127.0.0.1:{tls_port}\n"
            f"ssl_options.certfile = {folder}/server.pem\nssl_options.keyfile = {folder}/server.pem\n"
            "distribution.listener.interface = 127.0.0.1\n"
        )
        env = os.environ | {
            "HOME": name,
            "ERL_EPMD_PORT": str(epmd_port),
            "RABBITMQ_NODENAME": f"test{port}@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONFIG_FILE": f"{folder}/rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{folder}/plugins",
            "RABBITMQ_MNESIA_BASE": name,
            "RABBITMQ_LOG_BASE": name,
            # With this, the script becomes the server, and so one signal ends it.
            "RABBITMQ_ALLOW_INPUT": "1",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-noinput +S 1 +sbwt none",
        }
        # Erlang would otherwise start this daemon itself, and leave it running.
        epmd = serving(["epmd", "-address", "127.0.0.1", "-port", epmd_port], epmd_port)
        with epmd, serving([RABBITMQ_SERVER], tls_port, stop_signal=signal.SIGKILL, env=env, stdin=subprocess.DEVNULL):
            broker = Rabbitmq(port, tls_port, folder / "ca.pem")
            eventually(lambda: broker.connect().close() is None, [pika.exceptions.AMQPError])
            yield broker


@pytest.fixture(scope="session")
def rabbitmq():
    with rabbitmq_server() as broker:
        yield broker


class Kafka:
    """The cluster that librdkafka has built in. It lives as long as the client that owns it."""

    def __init__(self, brokers=3):
        self._owner = confluent_kafka.Producer({"test.mock.num.brokers": brokers, "log_level": 3})
        self.ports = [broker.port for broker in self._owner.list_topics(timeout=PATIENCE).brokers.values()]
        self.address = f"127.0.0.1:{self.ports[0]}"

    def partitions(self, topic):
        """Also creates the topic."""
        return list(self._owner.list_topics(topic, timeout=PATIENCE).topics[topic].partitions)

    def produce(self, topic, *values, **options):
        for value in values:
            self._owner.produce(topic, value, **options)
        assert self._owner.flush(PATIENCE) == 0

    def stored(self, topic):
        settings = {"bootstrap.servers": self.address, "group.id": "reader", "enable.partition.eof": True}
        reader = confluent_kafka.Consumer(settings | {"enable.auto.commit": False, "fetch.wait.max.ms": 10})
        unread, values = set(self.partitions(topic)), []
        reader.assign([confluent_kafka.TopicPartition(topic, partition, 0) for partition in unread])
        while unread:
            message = reader.poll(PATIENCE)
            if message.error():
                unread.discard(message.partition())
            else:
                values.append(message.value())
        reader.close()
        return sorted(values)

    def close(self):
        self._owner.close()


@pytest.fixture
def kafka():
    with contextlib.closing(Kafka()) as cluster:
        yield cluster
