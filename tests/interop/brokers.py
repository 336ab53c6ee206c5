"""RabbitMQ, a Kafka-protocol broker that stores records, and a mock Kafka cluster of three."""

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
from confluent_kafka.admin import AdminClient, NewTopic

from servers import PATIENCE, TOOLS, eventually, free_port, serving

# Debian's program of the same name insists on being the user `rabbitmq`.
RABBITMQ_SERVER = "/usr/lib/rabbitmq/bin/rabbitmq-server"
TANSU = TOOLS / "bin/tansu"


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
        # The suffix is all digits, because a report names a queue only if its name has few of them.
        name = f"orders-{secrets.randbelow(10**9):09}"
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
        epmd = serving(["epmd", "-address", "127.0.0.1", "-port", epmd_port], epmd_port, signal.SIGKILL)
        with (
            epmd,
            serving(
                [RABBITMQ_SERVER], tls_port, stop_signal=signal.SIGKILL, env=env, stdin=subprocess.DEVNULL
            ),
        ):
            broker = Rabbitmq(port, tls_port, folder / "ca.pem")
            eventually(lambda: broker.connect().close() is None, [pika.exceptions.AMQPError])
            yield broker


@pytest.fixture(scope="session")
def rabbitmq():
    with rabbitmq_server() as broker:
        yield broker


class Kafka:
    """A cluster with the topic `orders`. `settings` are those of a client that goes around the proxy."""

    def __init__(self, settings):
        self._client = confluent_kafka.Producer(settings | {"log_level": 3})
        metadata = self._client.list_topics("orders", timeout=PATIENCE)
        self.ports = [broker.port for broker in metadata.brokers.values()]
        self.address = f"127.0.0.1:{self.ports[0]}"
        self.partitions = list(metadata.topics["orders"].partitions)

    def produce(self, *values, **options):
        for value in values:
            self._client.produce("orders", value, **options)
        assert self._client.flush(PATIENCE) == 0

    def stored(self):
        settings = {"bootstrap.servers": self.address, "group.id": "reader", "enable.partition.eof": True}
        reader = confluent_kafka.Consumer(settings | {"enable.auto.commit": False, "fetch.wait.max.ms": 10})
        unread, values = set(self.partitions), []
        reader.assign([confluent_kafka.TopicPartition("orders", partition, 0) for partition in unread])
        while unread:
            message = reader.poll(PATIENCE)
            if message.error():
                unread.discard(message.partition())
            else:
                values.append(message.value())
        reader.close()
        return sorted(values)

    def close(self):
        self._client.close()


@contextlib.contextmanager
def tansu(port, advertised_port, **login):
    """It recognises a batch that an idempotent producer sends again."""
    words = [TANSU, "broker", "--listener-url", f"tcp://127.0.0.1:{port}"]
    words += ["--advertised-listener-url", f"tcp://127.0.0.1:{advertised_port}"]
    with serving(words, port, signal.SIGKILL):
        settings = {"bootstrap.servers": f"127.0.0.1:{advertised_port}"} | login
        admin = AdminClient(settings)
        admin.create_topics([NewTopic("orders", 1, 1)])["orders"].result(PATIENCE)
        with contextlib.closing(Kafka(settings)) as broker:
            yield broker


@pytest.fixture
def kafka():
    port = free_port()
    with tansu(port, port) as broker:
        yield broker


@pytest.fixture
def kafka_cluster():
    """The mock cluster that librdkafka has built in. It lives as long as its first client."""
    with contextlib.closing(Kafka({"test.mock.num.brokers": 3})) as cluster:
        yield cluster
