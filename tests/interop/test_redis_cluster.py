"""Three Redis nodes behind one `redis` proxy, with redis-py and ioredis."""

import contextlib
import tempfile
from pathlib import Path

import pytest
import redis

from servers import eventually, free_port, serving
from verdicts import lose_answers, verdict_of

REDIS = "protocol = 'redis'"
SLOTS = 16_384


@pytest.fixture(scope="module")
def ports():
    nodes = [(free_port(), free_port()) for _ in range(3)]
    with contextlib.ExitStack() as stack:
        clients = []
        for index, (port, bus_port) in enumerate(nodes):
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            flags = ["--port", port, "--cluster-port", bus_port, "--cluster-enabled", "yes", "--save", ""]
            stack.enter_context(serving(["redis-server", "--bind", "127.0.0.1", *flags], port, cwd=folder))
            clients.append(stack.enter_context(redis.Redis("127.0.0.1", port)))
            first, end = (SLOTS * boundary // len(nodes) for boundary in (index, index + 1))
            clients[-1].execute_command("CLUSTER ADDSLOTSRANGE", first, end - 1)
            clients[0].execute_command("CLUSTER MEET", "127.0.0.1", port, bus_port)
        eventually(lambda: all(client.cluster("INFO")["cluster_state"] == "ok" for client in clients))
        yield [port for port, _ in nodes]


def test_every_node_is_reached_through_the_proxy(proxy, ports):
    run = proxy(
        f"127.0.0.1:{ports[0]}", REDIS, ["kind = 'latency'\ndelay = '1ms'\nmatch = { command = 'SET' }"]
    )
    with redis.RedisCluster("127.0.0.1", run.port) as cluster:
        for number in range(30):
            cluster.set(f"cart:{number}", number)
        advertised = {node.port for node in cluster.get_nodes()}
        assert len(advertised) == 3 and advertised.isdisjoint(ports)
    assert verdict_of(run).hits == 30


def test_a_redirection_leads_through_the_proxy(proxy, ports):
    run = proxy(f"127.0.0.1:{ports[0]}", REDIS)
    # This key's slot is on the last node.
    with redis.Redis("127.0.0.1", run.port) as first, pytest.raises(redis.exceptions.MovedError) as moved:
        first.set("foo", "moved")
    assert moved.value.port not in ports
    with redis.Redis(moved.value.host, moved.value.port) as last:
        assert last.set("foo", "moved")


def test_ioredis_repeats_a_push_on_another_node(judge, ports):
    command = ["node", Path(__file__).parent / "node/redis-cluster.js"]
    verdict = judge(f"127.0.0.1:{ports[0]}", lose_answers("command = 'RPUSH'"), command, proxy=REDIS)
    with redis.RedisCluster("127.0.0.1", ports[0]) as direct:
        assert direct.llen("{foo}:emails") == 6, verdict.log
    verdict.assert_agrees(repeated=True)
