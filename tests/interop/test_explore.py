"""`brownout explore` on the sample services, which have known bugs and repaired twins."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import psycopg
import pytest

from conftest import BINARY, Process
from servers import PATIENCE, eventually

FAILING_KINDS = {"double_write", "crash", "no_recovery", "retry_storm"}
# The twins' own timeouts are shorter than this.
STALL = ["--stall", "4s"]
LONGEST_EXPLORATION = 600


def run_in(service, command, **env):
    path = {"PATH": f"{Path(BINARY).parent}:{os.environ['PATH']}"}
    options = {"cwd": service.folder, "env": os.environ | service.env | path | env}
    shell = isinstance(command, str)
    return subprocess.run(
        command, shell=shell, capture_output=True, text=True, timeout=LONGEST_EXPLORATION, **options
    )


def explore_words(service, folder, *flags):
    start = ["--start", service.start, "--ready", service.ready]
    return ["explore", "--out", folder, *start, *STALL, *flags, "--", *service.journey]


def explore(service, folder, *flags, **env):
    done = run_in(service, [BINARY, *explore_words(service, folder, "--json", *flags)], **env)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def only(*texts):
    return [word for text in texts for word in ("--only", text)]


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        # These keep the test short. Each still leaves cases that must show nothing.
        ("python", only("/v1/charges", "points", "addresses", "details:")),
        ("node", only("COMMIT", "/venues/", "RPUSH")),
        ("java", only("INSERT members", "/v1/charges")),
        ("worker", only("basic.ack")),
    ],
)
def test_every_bug_is_found_and_reproduced_until_it_is_repaired(sample, tmp_path, name, flags):
    service = sample(name)
    code, report = explore(service, tmp_path / "found", *flags)

    findings = report["findings"]
    assert sorted(finding["kind"] for finding in findings) == sorted(bug.kind for bug in service.bugs)
    for bug in service.bugs:
        (finding,) = [finding for finding in findings if finding["kind"] == bug.kind]
        assert finding["dependency"] == service.addresses[bug.dependency]
        assert bug.operation in (None, finding["operation"])
        assert finding["sureness"] == "sure"
        assert finding["fails"] == (bug.kind in FAILING_KINDS)
        flawed = run_in(service, finding["reproduce"])
        assert flawed.returncode == 1, flawed.stdout + flawed.stderr
        repaired = run_in(service, finding["reproduce"], REPAIRED="1")
        assert repaired.returncode == 0, repaired.stdout + repaired.stderr
    assert code == 1


def test_a_repaired_service_passes_and_no_file_is_written(sample, tmp_path):
    code, report = explore(sample("node", repaired=True), tmp_path / "found")
    assert (code, report["findings"]) == (0, []), report["reason"]
    assert report["cases"]["run"] == report["cases"]["planned"] > 20
    assert not (tmp_path / "found").exists()


def test_the_map_is_the_same_for_three_times_the_tests(sample, tmp_path):
    def sites(repeat):
        code, report = explore(service, tmp_path, "--map", REPEAT=repeat)
        assert code == 0, report["reason"]
        protocols = {(found["address"], found["protocol"], found["tls"]) for found in report["dependencies"]}
        assert protocols >= {
            (service.addresses["postgres"], "postgres", True),
            (service.addresses["redis"], "redis", False),
            (service.addresses["payments"], "http", True),
            (service.addresses["catalog"], "http", False),
        }
        found = {(site["during"], site["operation"]) for site in report["call_sites"]}
        # The worker makes this call once as it starts, which may be before or after the service is ready.
        return found - {("background work", "LINDEX invoices:")}

    service = sample("python")
    once = sites("1")
    assert ("POST /orders", "POST /v1/charges") in once
    assert len(once) >= 25
    assert {site for site in sites("3") if "#" not in site[1]} == {s for s in once if "#" not in s[1]}


def test_tests_that_call_the_service_in_their_own_process_show_the_double_write(sample, tmp_path):
    service = sample("python")
    words = ["explore", "--out", tmp_path, "--format", "junit", *STALL, *only("/v1/charges")]
    done = run_in(service, [BINARY, *words, "--", *service.journey], IN_PROCESS="1")
    assert done.returncode == 1, done.stderr
    verdict, finding = ElementTree.fromstring(done.stdout).findall(".//failure")
    assert verdict.get("message") == "1 bug found"
    assert "POST /v1/charges was sent again" in finding.get("message")


def test_ctrl_c_leaves_no_process_and_no_file(sample, tmp_path, monkeypatch):
    service, temporary = sample("node"), tmp_path / "tmp"
    temporary.mkdir()
    monkeypatch.chdir(service.folder)
    marker = f"MARKER={tmp_path}".encode()
    env = service.env | {"TMPDIR": str(temporary), "MARKER": str(tmp_path)}
    exploring = Process(explore_words(service, tmp_path / "found"), env)

    def marked_processes():
        found = []
        for environment in Path("/proc").glob("[0-9]*/environ"):
            try:
                found += [environment] * (marker in environment.read_bytes().split(b"\0"))
            except OSError:
                continue
        return found

    try:
        exploring.wait_for("its writes will repeat")
        assert len(marked_processes()) > 1
        exploring.process.send_signal(signal.SIGINT)
        assert exploring.process.wait(PATIENCE) != 0
    finally:
        exploring.kill()
    eventually(lambda: not marked_processes())
    assert [path for path in temporary.rglob("*") if "node-compile-cache" not in str(path)] == []


def test_it_needs_no_privilege(sample):
    service = sample("python")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)
        binary = shutil.copy(BINARY, folder)
        ca = shutil.copyfile(service.env["REQUESTS_CA_BUNDLE"], folder / "ca.pem")
        (folder / "charge.sh").write_text(
            'charge() { curl -sf --json \'{"amount": 5, "reference": "mug"}\' "$1/v1/charges"; }\n'
            'charge "$1" || charge "$1"\n'
        )
        env = {"PATH": "/usr/bin:/bin", "HOME": name, "CURL_CA_BUNDLE": str(ca)}
        user = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}
        words = ["explore", "--json", *only("drop_answer"), "--", "sh", "charge.sh"]
        command = [binary, *words, service.env["PAYMENTS_URL"]]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, **user)
        assert done.returncode == 1, done.stderr
        assert [finding["kind"] for finding in json.loads(done.stdout)["findings"]] == ["double_write"]
        # The program has the name of the usual folder.
        assert (folder / "brownout-found/charges-lost-answer.toml").exists()


def test_a_client_with_its_own_list_of_certificates_passes_untouched(sample, tmp_path):
    service = sample("python")
    client = (
        "import requests, sys\n"
        "requests.get(sys.argv[1] + '/v1/charges', verify=sys.argv[2]).raise_for_status()"
    )
    command = [sys.executable, "-c", client, service.env["PAYMENTS_URL"], service.env["REQUESTS_CA_BUNDLE"]]
    done = run_in(service, [BINARY, "explore", "--map", "--json", "--", *command])
    assert done.returncode == 0, done.stderr
    (payments,) = json.loads(done.stdout)["dependencies"]
    assert (payments["protocol"], payments["tls"]) == ("tcp", True)
    assert "certificate" in done.stdout


CREDITOR = """
import contextlib, os, psycopg
for _ in range(2):
    with contextlib.suppress(psycopg.OperationalError), psycopg.connect(os.environ["DATABASE_URL"]) as db:
        db.autocommit = True
        db.execute("SELECT now()")
        db.execute("SELECT credit(5)")
        break
"""


def test_a_repeated_call_of_an_sql_function_does_not_pass(sample, tmp_path):
    service = sample("python")
    with psycopg.connect(service.env["DATABASE_URL"]) as db:
        db.execute("CREATE TABLE ledger (amount int)")
        db.execute(
            "CREATE FUNCTION credit(int) RETURNS void LANGUAGE sql AS 'INSERT INTO ledger VALUES ($1)'"
        )
    words = ["explore", "--json", "--out", tmp_path, *only("drop_answer")]
    done = run_in(service, [BINARY, *words, "--", sys.executable, "-c", CREDITOR])
    assert done.returncode == 3, done.stderr
    report = json.loads(done.stdout)
    assert [site["operation"] for site in report["call_sites"]] == ["SELECT credit"]
    assert "was sent again" in report["reason"]


LEAKY_SERVICE = """
import http.server, os, urllib.request
free_slots = 2

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        global free_slots
        status = 503
        if free_slots:
            free_slots -= 1
            try:
                urllib.request.urlopen(os.environ["CATALOG_URL"] + "/delivery").read()
                free_slots, status = free_slots + 1, 200
            except OSError:
                pass
        self.send_response(status)
        self.end_headers()

http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def test_a_service_that_several_failures_wear_out_does_not_pass(sample, tmp_path):
    (tmp_path / "leaky.py").write_text(LEAKY_SERVICE)
    start = shlex.join([sys.executable, str(tmp_path / "leaky.py")])
    journey = 'curl -sfX POST "http://127.0.0.1:$PORT/orders"'
    words = ["explore", "--json", "--out", tmp_path, *only("error", "cut"), "--start", start]
    done = run_in(sample("node"), [BINARY, *words, "--", "sh", "-c", journey])
    assert done.returncode == 3, done.stderr
    assert "stopped working after several faults" in json.loads(done.stdout)["reason"]


ODD_EXCHANGES = r"""
import socket
GOOD = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n", b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
TWO_LENGTHS = b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab"
for exchanges in [
    [(GOOD[0], b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n")],
    [GOOD, (GOOD[0], b"HTTP/1.1 200 OK\r\n" + TWO_LENGTHS)],
    [(GOOD[0], b"this is not HTTP\n")],
    [(b"POST / HTTP/1.1\r\nHost: a\r\n" + TWO_LENGTHS, GOOD[1])],
    [GOOD, (b"GET / HTTP/1.1\r\nbad name: a\r\n\r\n", GOOD[1])],
]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(20)
        client = socket.create_connection(listener.getsockname(), 20)
        server = listener.accept()[0]
        server.settimeout(20)
        for index, (request, response) in enumerate(exchanges, 1):
            client.sendall(request)
            assert server.makefile("rb").read(len(request)) == request
            server.sendall(response)
            if index == len(exchanges):
                server.close()
            assert client.makefile("rb").read(len(response)) == response
        client.close()
"""


def test_malformed_http_passes_as_it_was_sent(tmp_path):
    command = [BINARY, "explore", "--map", "--", sys.executable, "-c", ODD_EXCHANGES]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["--", "true"], 3, "nothing was captured"),
        (["--", "false"], 3, "the fault-free run failed"),
        (["--", "no-such-program"], 2, "no-such-program"),
        (["--start", "exit 7", "--", "true"], 3, "7"),
        (["--skip", "nonsense", "--", "true"], 2, "--skip nonsense"),
        (["--out", f"{__file__}/found", "--", "true"], 2, "test_explore.py is a file"),
        (["--ca-env", "A=b", "--", "true"], 2, "only the name"),
    ],
)
def test_what_cannot_be_explored_is_never_a_pass(tmp_path, words, code, message):
    done = subprocess.run([BINARY, "explore", *words], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    assert message in done.stdout + done.stderr


CALLER_SERVICE = """
import http.server, os, urllib.error, urllib.request

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        try:
            urllib.request.urlopen(os.environ["CATALOG_URL"] + "/delivery", timeout=2).read()
        except OSError as error:
            if isinstance(getattr(error, "reason", None), ConnectionRefusedError):
                os._exit(1)
        self.send_response(200)
        self.end_headers()

http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def test_a_crash_that_only_a_refused_connection_causes_is_found(sample, tmp_path):
    (tmp_path / "caller.py").write_text(CALLER_SERVICE)
    start = shlex.join([sys.executable, str(tmp_path / "caller.py")])
    journey = 'curl -sfX POST "http://127.0.0.1:$PORT/orders"'
    service = sample("node")
    words = [
        "explore",
        "--json",
        "--out",
        tmp_path,
        *only("refuse", "connect_delay"),
        *STALL,
        "--start",
        start,
    ]
    done = run_in(service, [BINARY, *words, "--", "sh", "-c", journey])
    (finding,) = json.loads(done.stdout)["findings"]
    assert (done.returncode, finding["kind"]) == (1, "crash"), done.stderr
    assert run_in(service, finding["reproduce"]).returncode == 1
