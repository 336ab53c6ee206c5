"""Toxiproxy's own clients against real Redis, and its API as they see it on the wire."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import time
from http.client import HTTPConnection
from pathlib import Path

import pytest
import redis
from toxiproxy import Toxiproxy

from servers import PATIENCE, eventually, free_port, serving

PING, PONG, VALUE = b"PING\r\n", b"+PONG\r\n", b"x" * 20_000
DRIVER = os.environ.get("BROWNOUT_TEST_DRIVER", "auto")


@pytest.fixture(scope="module")
def upstream():
    port = free_port()
    with serving(["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""], port):
        redis.Redis(port=port).set("big", VALUE)
        yield f"127.0.0.1:{port}"


class Api:
    def __init__(self, process):
        self.process, self.port = process, int(process.wait_for("toxiproxy: ").rsplit(":", 1)[1])

    def raw(self, method, path, body=None, **headers):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        connection.request(method, path, body if isinstance(body, str | None) else json.dumps(body), headers)
        answer = connection.getresponse()
        return answer, answer.read().decode()

    def __call__(self, status, method, path, body=None):
        answer, text = self.raw(method, path, body)
        assert answer.status == status, text
        return json.loads(text) if text else None

    def proxy(self, upstream, name="redis"):
        return self(201, "POST", "/proxies", {"name": name, "upstream": upstream})["listen"]

    def toxic(self, kind, status=200, proxy="redis", stream="downstream", **attributes):
        body = {"type": kind, "stream": stream, "attributes": attributes}
        return self(status, "POST", f"/proxies/{proxy}/toxics", body)


@pytest.fixture
def serve(background):
    return lambda *flags: Api(background("toxiproxy", "-port", "0", "-driver", DRIVER, *flags))


def connect(address):
    host, port = address.rsplit(":", 1)
    return socket.create_connection((host, int(port)), PATIENCE)


def read(connection, count=1 << 30):
    """What comes, how it ends, in how many pieces, and the seconds that takes."""
    began, pieces, ending = time.monotonic(), [], "open"
    try:
        while sum(map(len, pieces)) < count and ending == "open":
            pieces.append(connection.recv(1 << 16))
            ending = "open" if pieces[-1] else "closed"
    except ConnectionResetError:
        ending = "reset"
    return b"".join(pieces), ending, len(pieces), time.monotonic() - began


def ask(address, command=PING, count=1 << 30):
    began = time.monotonic()
    with connect(address) as connection:
        connection.sendall(command)
        return *read(connection, count)[:3], time.monotonic() - began


def is_well(address):
    return ask(address, count=7)[0] == PONG


class PythonClient:
    def __init__(self, port):
        self.server = Toxiproxy()
        self.server.update_api_consumer("127.0.0.1", port)

    def create(self, body):
        self.proxy = self.server.create(**body)
        return self.proxy.listen

    def add(self, body):
        self.body = body
        self.proxy.add_toxic(**body)
        assert list(self.proxy.toxics()) == ["it"]

    def change(self, attributes):
        """It has no call for this."""
        self.remove()
        self.add(self.body | {"attributes": self.body["attributes"] | attributes})

    def remove(self):
        self.proxy.destroy_toxic("it")

    def enable(self, enabled):
        self.proxy.enable() if enabled else self.proxy.disable()

    def reset(self):
        self.server.reset()

    def destroy(self):
        self.server.destroy(self.proxy)
        return list(self.server.proxies())


class NodeClient:
    def __init__(self, port):
        script = Path(__file__).parent / "node/toxiproxy.js"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.node = subprocess.Popen(["node", script, f"http://127.0.0.1:{port}"], text=True, **pipes)

    def __getattr__(self, step):
        def take(argument=None):
            print(json.dumps([step, argument]), file=self.node.stdin, flush=True)
            return json.loads(self.node.stdout.readline())

        return take


@pytest.mark.parametrize("client", [PythonClient, NodeClient])
def test_a_real_client_drives_every_toxic(client, serve, upstream, shell):
    client = client(serve("-max-latency", "1s").port)
    address = client.create({"name": "redis", "listen": "127.0.0.1:0", "upstream": upstream})
    direct, whole = redis.Redis(*upstream.split(":")), b"$20000\r\n" + VALUE + b"\r\n"

    @contextlib.contextmanager
    def toxic(kind, stream="downstream", toxicity=1, **attributes):
        client.add(
            {"name": "it", "type": kind, "stream": stream, "toxicity": toxicity, "attributes": attributes}
        )
        yield
        client.remove()
        assert is_well(address)

    def sees(answer, ending, seconds=0, command=PING):
        got = ask(address, command, len(answer) if ending == "open" else 1 << 30)
        assert got[:2] == (answer, ending) and got[3] >= seconds
        return got[2]

    with toxic("latency", latency=100, jitter=20):
        sees(PONG, "open", 0.08)
        client.change({"latency": 300})
        sees(PONG, "open", 0.28)
    with toxic("bandwidth", rate=50):
        sees(whole, "open", 0.35, b"GET big\r\n")
    with toxic("slicer", average_size=5000, size_variation=10, delay=30_000):
        assert sees(whole, "open", 0.09, b"GET big\r\n") > 1
    with toxic("slow_close", delay=300):
        sees(b"+OK\r\n", "closed", 0.3, b"QUIT\r\n")
    with toxic("limit_data", bytes=10):
        sees(whole[:10], "closed", command=b"GET big\r\n")
    with toxic("limit_data", bytes=7):
        sees(PONG, "closed")
    direct.delete("n")
    for stream, reached in [("upstream", None), ("downstream", b"1")]:
        with toxic("timeout", stream, timeout=200):
            sees(b"", "closed", 0.2, b"INCR n\r\n")
        assert direct.get("n") == reached
    with toxic("timeout", timeout=0):
        sees(b"", "closed", 1)
    with connect(address) as older, toxic("reset_peer", timeout=100):
        sees(b"", "reset", 0.1)
        older.sendall(PING)
        assert read(older)[:2] == (b"", "reset")
    with toxic("packet_loss", loss_rate=1):
        sees(b"", "closed", command=b"QUIT\r\n")
    for harmless in (toxic("noop"), toxic("reset_peer", toxicity=0)):
        with harmless:
            sees(PONG, "open")

    client.enable(False)
    with pytest.raises(ConnectionRefusedError):
        connect(address)
    client.add({"name": "it", "type": "reset_peer", "stream": "downstream", "toxicity": 1, "attributes": {}})
    client.enable(True)
    sees(b"", "reset")
    client.reset()
    assert is_well(address) and client.destroy() == []
    audit = json.loads(shell("brownout", "audit", "--json", "--limit", 100).stdout)["items"]
    assert {"run.start", "fault.end"} <= {line["action"] for line in audit}


def test_metrics_count_each_direction_by_itself(serve, upstream):
    api = serve("-proxy-metrics")
    assert is_well(api.proxy(upstream))

    def counts():
        lines = [
            line
            for line in api.raw("GET", "/metrics")[1].splitlines()
            if line.startswith("toxiproxy_proxy_sent")
        ]
        return {line.split('"')[1]: int(line.rsplit(" ", 1)[1]) for line in lines}

    assert len(PING) != len(PONG)
    eventually(lambda: counts() == {"upstream": len(PING), "downstream": len(PONG)})


def test_routes_statuses_and_error_bodies(serve, upstream):
    api, taken = serve("-proxy-metrics"), upstream
    assert api.raw("GET", "/version")[1] == '{"version": "2.12.0"}\n' and api(200, "GET", "/proxies") == {}
    made = api(201, "POST", "/proxies", {"NAME": "db:1", "Upstream": upstream, "enabled": None, "Logger": {}})
    assert made | {"listen": 0} == {
        "name": "db:1",
        "listen": 0,
        "upstream": upstream,
        "enabled": True,
        "toxics": [],
    }
    toxics = "/proxies/db:1/toxics"
    slow = api.toxic("latency", proxy="db:1", latency=1)
    assert slow == {
        "attributes": {"latency": 1, "jitter": 0},
        "name": "latency_downstream",
        "type": "latency",
        "stream": "downstream",
        "toxicity": 1,
    }
    api.toxic("noop", proxy="db:1", stream="UPSTREAM")
    assert [toxic["name"] for toxic in api(200, "GET", toxics)] == ["noop_UPSTREAM", "latency_downstream"]
    changed = api(200, "PATCH", f"{toxics}/latency_downstream", {"attributes": {"jitter": 1}, "type": "noop"})
    assert changed == slow | {"attributes": {"latency": 1, "jitter": 1}}
    for status, method, path, body, words in [
        (400, "POST", "/proxies", "{", "bad request body: "),
        (400, "POST", "/proxies", {"upstream": upstream}, "missing required field: name"),
        (400, "POST", "/populate", [made, {"name": "b"}], "missing required field: upstream at proxy 2"),
        (409, "POST", "/proxies", made, "proxy already exists"),
        (500, "POST", "/proxies", {"name": "b", "listen": taken, "upstream": "127.0.0.1:1"}, "in use"),
        (404, "GET", "/proxies/b", None, "proxy not found"),
        (404, "DELETE", f"{toxics}/b", None, "toxic not found"),
        (409, "POST", toxics, slow, "toxic already exists"),
        (400, "POST", toxics, {"type": "other"}, "invalid toxic type"),
        (400, "POST", toxics, {"type": "noop", "stream": "up"}, "stream was invalid, can be either"),
        (400, "POST", toxics, {"type": "slicer"}, "average_size above 0"),
        (400, "POST", toxics, {"type": "bandwidth", "attributes": {"rate": -1}}, "not negative"),
        (400, "POST", toxics, {"type": "timeout", "attributes": {"timout": 1}}, "no attribute"),
        (400, "POST", toxics, {"type": "timeout", "attributes": {"timeout": 61_000}}, "max_latency"),
        (400, "POST", f"{toxics}/latency_downstream", {"attributes": {"latency": 61_000}}, "max_latency"),
    ]:
        problem = api(status, method, path, body)
        assert problem["status"] == status and words in problem["error"]
    assert api(200, "GET", f"{toxics}/latency_downstream") == changed
    assert api(201, "POST", "/populate", [made])["proxies"][0]["toxics"] != []
    api(201, "POST", "/proxies", {"name": "off", "upstream": upstream, "enabled": False})
    api.toxic("latency", 400, "off", latency=61_000)
    unmatched = [api.raw("GET", "/proxies/"), api.raw("PUT", "/proxies")]
    browser = api.raw("GET", "/proxies", **{"User-Agent": "Mozilla/5.0"})
    assert [answer.status for answer, _ in [*unmatched, browser]] == [404, 405, 403]
    assert is_well(made["listen"])
    eventually(lambda: f'upstream="{upstream}"}} 7\n' in api.raw("GET", "/metrics")[1])
    api.process.process.terminate()
    assert api.process.process.wait(PATIENCE) == 0


def test_a_cut_link_holds_data_and_no_stalled_reader_blocks_a_change(serve, upstream):
    api = serve()
    address = api.proxy(upstream)
    with connect(address) as stalled, connect(address) as waiting:
        stalled.sendall(b"GET big\r\n" * 1000)
        api.toxic("latency", latency=1)
        for stream in ("upstream", "downstream"):
            api.toxic("bandwidth", stream=stream, rate=0)
        waiting.sendall(PING)
        waiting.shutdown(socket.SHUT_WR)
        # Neither another proxy's coming and going nor its toxics disturb these.
        api.proxy(upstream, "other")
        for stream in ("upstream", "downstream"):
            api.toxic("timeout", proxy="other", stream=stream)
        api(204, "DELETE", "/proxies/other")
        assert len(api(200, "GET", "/proxies/redis/toxics")) == 3
        # Nor does an update that is refused, or that changes nothing.
        for status, body in [(400, {"attributes": {"rate": 0.5}}), (200, {})]:
            api(status, "POST", "/proxies/redis/toxics/bandwidth_upstream", body)
        with pytest.raises(BlockingIOError):
            os.read(waiting.fileno(), 1)
        api(204, "POST", "/reset")
        assert read(waiting)[:2] == (PONG, "closed")


def test_a_toxic_outlasts_more_changes_than_a_run_takes(serve, upstream):
    api = serve()
    address = api.proxy(upstream)
    api.toxic("limit_data", bytes=3)
    api.toxic("latency", latency=1)
    for number in range(260):
        api(
            200,
            "POST",
            "/proxies/redis/toxics/latency_downstream",
            {"attributes": {"jitter": 1 - number % 2}},
        )
    assert ask(address)[:2] == (PONG[:3], "closed")


def test_the_config_file_the_seed_and_the_token(serve, upstream, shell, tmp_path, monkeypatch):
    config = tmp_path / "config.json"
    config.write_text(json.dumps([{"name": "redis", "upstream": upstream}]), "utf-8-sig")

    def draws(seed):
        api = serve(f"-config={config}", "--seed", seed, "-host=127.0.0.1")
        api(200, "POST", "/proxies/redis/toxics", {"type": "reset_peer", "toxicity": 0.5})
        return [is_well(api(200, "GET", "/proxies/redis")["listen"]) for _ in range(24)]

    assert draws("1") == draws("1") != draws("2")
    monkeypatch.setenv("TOXIPROXY_AUTH_TOKEN", "word")
    api = serve()
    assert [
        api.raw("GET", "/version", Authorization=f"Bearer {word}")[0].status for word in ("no", "word")
    ] == [401, 200]
    assert shell("brownout", "toxiproxy", "-version").stdout == "toxiproxy-server version 2.12.0\n"
    for flags, words in [
        (["-port", 0, "-config", "missing.json"], "cannot read"),
        (["-port", api.port], "cannot listen"),
        (["-port", 0, "-environment", "live"], "production"),
    ]:
        ran = shell("brownout", "toxiproxy", *flags)
        assert ran.returncode == 2 and words in ran.stderr


def test_under_a_policy_toxics_are_bounded_and_end_like_any_fault(background, upstream, shell, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text(
        f"agent = {{ api = '127.0.0.1:0', driver = '{DRIVER}' }}\nwork.faults = true\n"
        f"[toxiproxy]\nlisten = '127.0.0.1:0'\nports = [0]\nupstreams = ['{upstream}']\nmax_fault_ttl = '2s'"
    )
    api = Api(background("agent", "--policy", policy))
    assert "`upstreams`" in api(400, "POST", "/proxies", {"name": "a", "upstream": "127.0.0.1:1"})["error"]
    address = api.proxy(upstream)
    assert "max_error_share" in api.toxic("reset_peer", 400)["error"]
    api.toxic("latency", latency=1)
    api.process.process.send_signal(signal.SIGHUP)
    api.process.wait_for("reloaded")
    api.process.wait_for("ended by ttl")
    eventually(lambda: api(200, "GET", "/proxies/redis/toxics") == [])
    api.toxic("latency", latency=1)
    assert shell("brownout", "faults", "stop").returncode == 0
    api.process.wait_for("ended by cancel")
    eventually(lambda: api(200, "GET", "/proxies/redis/toxics") == [])
    assert is_well(address)


def test_the_api_and_its_proxies_take_only_the_callers_that_are_allowed(background, upstream):
    process = background(
        "toxiproxy", *f"-host 127.0.0.2 -port 0 -allow-from 127.0.0.3 -driver {DRIVER}".split()
    )
    host, port = process.wait_for("toxiproxy: ").split("http://")[1].split(":")
    assert host == "127.0.0.2"

    def create_from(caller):
        connection = HTTPConnection(host, int(port), PATIENCE, source_address=(caller, 0))
        connection.request("POST", "/proxies", json.dumps({"name": "redis", "upstream": upstream}))
        return json.load(connection.getresponse())["listen"].split(":")

    def ping_from(caller):
        with socket.create_connection(proxy, PATIENCE, (caller, 0)) as connection:
            connection.sendall(PING)
            return connection.recv(100)

    with pytest.raises(ConnectionError):
        create_from("127.0.0.4")
    proxy = create_from("127.0.0.3")
    with pytest.raises(ConnectionError):
        ping_from("127.0.0.4")
    assert ping_from("127.0.0.3") == PONG


def test_banners_show_the_address_that_is_bound(background, tmp_path):
    (tmp_path / "policy.toml").write_text(
        f"agent = {{ environment = 'test', driver = '{DRIVER}', api = '127.0.0.1:0', metrics = '0.0.0.0:0' }}"
        "\n[[proxy]]\nname = 'up'\nupstream = '127.0.0.1:1'"
    )
    agent = background("agent", "--policy", tmp_path / "policy.toml")
    assert "http://0.0.0.0:" in agent.wait_for("metrics: ")
    api = background("toxiproxy", *f"-host 0.0.0.0 -port 0 -allow-from 127.0.0.1 -driver {DRIVER}".split())
    assert "http://0.0.0.0:" in api.wait_for("toxiproxy: ")


def test_a_rate_of_zero_holds_data_beyond_max_latency_until_it_is_removed(serve, upstream):
    api = serve("-max-latency", "150ms")
    with connect(api.proxy(upstream)) as waiting:
        api.toxic("bandwidth", rate=0)
        waiting.sendall(PING)
        waiting.settimeout(1)
        with pytest.raises(TimeoutError):
            waiting.recv(1)
        api(204, "DELETE", "/proxies/redis/toxics/bandwidth_downstream")
        waiting.settimeout(PATIENCE)
        assert read(waiting, 7)[0] == PONG


def test_an_upstream_without_a_host_is_this_machine_and_is_shown_as_given(serve, upstream):
    api, short = serve(), upstream.removeprefix("127.0.0.1")
    assert is_well(api.proxy(short))
    assert api(200, "GET", "/proxies/redis")["upstream"] == short


def test_a_slicers_pieces_vary_in_size(serve, upstream):
    api = serve()
    with connect(api.proxy(upstream)) as client:
        api.toxic("slicer", average_size=1000, size_variation=1000, delay=20_000)
        client.sendall(b"GET big\r\n")
        sizes = []
        while sum(sizes) < len(VALUE):
            sizes.append(len(client.recv(1 << 16)))
    assert len([size for size in sizes if size % 1000]) > 5 and min(sizes[:-1]) < 1000 < max(sizes)


def test_toxics_chain_in_the_order_of_their_creation(serve, upstream):
    api = serve()
    late, early = api.proxy(upstream, "late"), api.proxy(upstream, "early")
    api.toxic("latency", proxy="late", latency=500)
    for proxy in ["late", "early"]:
        api.toxic("reset_peer", proxy=proxy)
    api.toxic("latency", proxy="early", latency=50_000)
    data, ending, _, seconds = ask(late)
    assert (data, ending) == (b"", "reset") and seconds >= 0.5
    assert ask(early)[:2] == (b"", "reset")


def test_a_limit_behind_a_bandwidth_closes_without_waiting_for_the_rest(serve, upstream):
    api = serve()
    address = api.proxy(upstream)
    api.toxic("bandwidth", rate=1)
    api.toxic("limit_data", bytes=100)
    data, ending, _, _ = ask(address, b"GET big\r\n" * 3)
    assert (len(data), ending) == (100, "closed")
