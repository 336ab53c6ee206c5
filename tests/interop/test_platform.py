"""The platform's streams and events with other people's clients, and an agent under a false platform."""

import importlib
import json
import queue
import ssl
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
import paho.mqtt.client as mqtt
import pytest
from grpc_tools import protoc
from openapi_spec_validator import validate
from standardwebhooks import Webhook, WebhookVerificationError
from websockets.sync.client import connect
from websockets.sync.server import serve

from servers import PATIENCE, eventually, free_port, mosquitto

DOCS = Path(__file__).parents[2] / "docs"
PROXY = "work.faults = true\nproxy = { name = 'up', upstream = '127.0.0.1:1' }\n"
FAULT = "fault = { proxy = 'up', kind = 'latency', delay = '1ms', ttl = '1m' }"


class Site:
    """A platform with the account `acme`, and one agent."""

    def __init__(self, folder, background, shell, monkeypatch, settings, ca):
        self.folder, self.background, self.shell, self.port = folder, background, shell, free_port()
        (folder / "state").mkdir()
        (folder / "state/platform.toml").write_text(f"listen = '127.0.0.1:{self.port}'\n{settings}")
        self.url = f"{'https' if ca else 'http'}://localhost:{self.port}"
        self.start()
        self.cli("platform", "accounts", "add", "acme")
        self.token = self.operate("tokens", "add", "ci")["token"]
        self.bearer = {"authorization": f"Bearer {self.token}"}
        (folder / "token").write_text(self.operate("agents", "enrol", "a")["token"])
        (folder / "policy.toml").write_text(
            f"agent.environment = 'ci'\n{PROXY}"
            f"[platform]\nurl = '{self.url}'\ntoken_file = 'token'\n" + (f"ca = '{ca}'" if ca else "")
        )
        background("agent", "--policy", folder / "policy.toml").wait_for("linked")
        for name, value in {"URL": self.url, "TOKEN": self.token, "CA": ca}.items():
            monkeypatch.setenv(f"BROWNOUT_{name}", value)

    def start(self):
        self.platform = self.background("platform")
        self.platform.wait_for("ready")

    def cli(self, *words):
        done = self.shell("brownout", "--json", *words)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def operate(self, *words):
        return self.cli(*words, "--operator", "acme")

    def run(self):
        (self.folder / "s.toml").write_text(FAULT)
        return self.cli("run", "s.toml", "--no-wait")["id"]

    def finished_run(self):
        run = self.run()
        self.cli("runs", "cancel", run)
        self.shell("brownout", "runs", "watch", run)
        return run

    def frames(self, run):
        return [(frame["id"], frame["data"]) for frame in self.cli("runs", "frames", run)["items"]]


@pytest.fixture
def site(tmp_path, background, shell, monkeypatch):
    return lambda settings="", ca="": Site(tmp_path, background, shell, monkeypatch, settings, ca)


def test_the_openapi_document_is_valid(shell):
    document = json.loads(shell("brownout", "platform", "openapi").stdout)
    validate(document)
    names = set(json.dumps(document).split('"#/components/schemas/')[1:])
    assert {name.split('"')[0] for name in names} <= set(document["components"]["schemas"])


def test_grpc_carries_the_same_frames_over_tls(site, ca, tmp_path, monkeypatch):
    site = site("tls = { cert = '../server.pem', key = '../server.key' }", ca="ca.pem")
    flags = [f"-I{DOCS}", f"--python_out={tmp_path}", f"--grpc_python_out={tmp_path}"]
    assert protoc.main(["protoc", *flags, "runs.proto"]) == 0
    monkeypatch.syspath_prepend(tmp_path)
    ask = importlib.import_module("runs_pb2").WatchRequest
    channel = grpc.secure_channel(f"localhost:{site.port}", grpc.ssl_channel_credentials(ca.cert_pem.bytes()))
    stub, run = importlib.import_module("runs_pb2_grpc").RunsStub(channel), site.run()

    def watch(request, token=site.token):
        frames = stub.Watch(request, metadata=[("authorization", f"Bearer {token}")], timeout=PATIENCE)
        return ((frame.id, json.loads(frame.data)) for frame in frames)

    live = watch(ask(run=run))
    first = next(live)
    site.cli("runs", "cancel", run)
    assert (frames := [first, *live]) == site.frames(run)
    assert (list(watch(ask(run=run))), list(watch(ask(run=run, after=1)))) == (frames[-1:], frames[1:])

    site.cli("platform", "accounts", "add", "other")
    for token, code in [
        ("none", grpc.StatusCode.UNAUTHENTICATED),
        (
            site.operate("tokens", "add", "w", "--scope", "reliability:run")["token"],
            grpc.StatusCode.PERMISSION_DENIED,
        ),
        (site.cli("tokens", "add", "ci", "--operator", "other")["token"], grpc.StatusCode.NOT_FOUND),
    ]:
        with pytest.raises(grpc.RpcError) as refusal:
            next(watch(ask(run=run), token))
        assert refusal.value.code() == code

    with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
        urllib.request.urlopen(f"{site.url}/v1/openapi.json", context=ssl.create_default_context())
    monkeypatch.delenv("BROWNOUT_CA")
    assert "certificate" in site.shell("brownout", "runs", "list").stderr


def test_one_websocket_follows_several_runs(site):
    site = site()
    runs, url = [site.finished_run(), site.run()], f"ws://localhost:{site.port}/v1/reliability/socket"
    with connect(url, additional_headers=site.bearer) as socket:
        for run in runs:
            socket.send(json.dumps({"subscribe": run, "after": 0}))
        seen = {run: [] for run in runs}
        while not all(frames and frames[-1][1]["event"] == "finished" for frames in seen.values()):
            message = json.loads(socket.recv(PATIENCE))
            seen[message["run"]].append((message["id"], message["data"]))
            if (message["run"], message["id"]) == (runs[1], 1):
                site.cli("faults", "stop")
        assert seen == {run: site.frames(run) for run in runs}
        socket.send("subscribe")
        assert json.loads(socket.recv(PATIENCE))["data"]["status"] == 400

    site.cli("platform", "accounts", "add", "other")
    stranger = site.cli("tokens", "add", "ci", "--operator", "other")["token"]
    with connect(url, additional_headers={"authorization": f"Bearer {stranger}"}) as socket:
        socket.send(json.dumps({"subscribe": runs[0]}))
        assert json.loads(socket.recv(PATIENCE))["data"]["status"] == 404


def test_mosquitto_gets_the_events_that_waited_for_it(site, tmp_path):
    port, topics = free_port(), queue.Queue()
    site = site(f"mqtt.broker = '127.0.0.1:{port}'")
    early = site.finished_run()
    site.platform.wait_for("events wait for the MQTT broker")
    site.platform.kill()
    with mosquitto(tmp_path, port):
        client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        client.on_subscribe = lambda *_: topics.put("subscribed")
        client.on_message = lambda _c, _d, message: topics.put((message.topic, json.loads(message.payload)))
        client.connect("127.0.0.1", port)
        client.subscribe("brownout/acme/#", qos=1)
        client.loop_start()
        assert topics.get(timeout=PATIENCE) == "subscribed"
        site.start()
        eventually(lambda: site.cli("agents", "list")["items"][0]["connected"])
        for run in (early, site.finished_run()):
            topic, event = topics.get(timeout=PATIENCE)
            assert (topic, event["data"]["run_id"]) == ("brownout/acme/reliability.run.finished", run)
        client.loop_stop()


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.seen.put((self.path, dict(self.headers), body))
        self.send_response(self.server.statuses.pop(0))
        self.send_header("location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


def test_webhooks_are_signed_retried_across_a_restart_and_kept_to_the_operators_list(site):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Receiver)
    server.seen, server.statuses = queue.Queue(), [307, 204, 410]
    threading.Thread(target=server.serve_forever, daemon=True).start()
    base = f"http://127.0.0.1:{server.server_port}"
    site = site(f"webhook_targets = ['{base}/hooks']")
    for url in (f"{base}/other", f"{base}/hooks/../other", "http://127.0.0.2/hooks"):
        assert "do not allow" in site.shell("brownout", "webhooks", "add", url, "--operator", "acme").stderr
    verifier = Webhook(site.operate("webhooks", "add", f"{base}/hooks/a")["secret"])
    run = site.finished_run()

    def state():
        return site.operate("webhooks", "list")["items"][0]

    first = server.seen.get(timeout=PATIENCE)
    assert "307" in eventually(lambda: state()["trouble"])
    site.platform.kill()
    site.start()
    path, headers, body = server.seen.get(timeout=PATIENCE)
    assert (path, headers["webhook-id"], body) == ("/hooks/a", first[1]["webhook-id"], first[2])
    assert verifier.verify(body, headers)["data"] == {
        "run_id": run,
        "kind": "faults",
        "status": "cancelled",
        "environment": "ci",
    }
    with pytest.raises(WebhookVerificationError):
        verifier.verify(body.replace(b"cancelled", b"passed"), headers)
    eventually(lambda: site.cli("agents", "list")["items"][0]["connected"])
    site.finished_run()
    eventually(lambda: state()["disabled"])
    server.shutdown()


def test_an_agent_keeps_to_its_own_policy_whatever_the_platform_says(background, shell, tmp_path):
    guarded = "objective = { success_rate = 0.9 }\n"
    (tmp_path / "s.toml").write_text(guarded + FAULT)
    version = shell("brownout", "check", "s.toml").stdout.split("version ")[1].split(",")[0]
    fault = {"proxy": "up", "kind": "latency", "delay": "1ms", "ttl": "1m"}
    scenario, links = {"objective": {"success_rate": 0.9}, "fault": fault}, queue.Queue()
    is_over = threading.Event()

    def hold(socket):
        links.put(socket)
        is_over.wait(PATIENCE)

    with serve(hold, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        (tmp_path / "token").write_text("any")
        (tmp_path / "policy.toml").write_text(
            f"agent.environment = 'prod'\n{PROXY}"
            f"[platform]\nurl = 'http://127.0.0.1:{server.socket.getsockname()[1]}'\ntoken_file = 'token'"
        )
        background("agent", "--policy", tmp_path / "policy.toml")
        link = links.get(timeout=PATIENCE)
        link.send(json.dumps({"type": "welcome", "name": "a"}))

        def answer(message):
            link.send(json.dumps(message))
            while (news := json.loads(link.recv(PATIENCE))).get("run") != message["run"]:
                pass
            return news["frame"]["run"]["reason"] if news["type"] == "frame" else news["type"]

        def start(run, scenario=scenario, is_open=False, **changes):
            confirmed = {"run": run, "agent": "a", "version": version, "by": "olive"} | changes
            job = {"run": run, "scenario": scenario, "started_by": {"kind": "token"}, "with_command": False}
            return answer(
                {"type": "start", "is_open": is_open, "confirmed": confirmed if confirmed["by"] else None}
                | job
            )

        for number, wrong in enumerate([{"by": None}, {"agent": "b"}, {"version": "0"}, {"is_open": True}]):
            assert "needs a person's confirmation" in start(f"r{number}", **wrong)
        assert "needs a person's confirmation" in start("r4", scenario | {"fault": fault | {"delay": "2s"}})
        assert "does not allow load" in start("r5", {"load": {"proxy": "up", "rate": 1, "duration": "1s"}})
        assert (start("good"), answer({"type": "cancel", "run": "good"})) == ("budget_wanted", "cancelled")
        assert "needs a person's confirmation" in start("good")
        is_over.set()
