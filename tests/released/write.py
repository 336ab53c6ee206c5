"""Has a released binary write the fixtures of tests/e2e/released.rs.

    python3 tests/released/write.py BINARY EMPTY_DATABASE_URL FOLDER

It needs curl and pg_dump. A release's folder is written once, and never changed.
"""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

BINARY, DATABASE, FOLDER = Path(sys.argv[1]).resolve(), sys.argv[2], Path(sys.argv[3]).resolve()
SCENARIOS = Path(__file__).resolve().with_name("scenarios")
# These two are those of tests/e2e/platform/support.rs.
PASSWORD, CLOCK = "correct horse battery", "2030-01-01T00:00:00Z"
RETRY = "curl -s -d tea $BROWNOUT_PROXY_UP/orders || curl -s -d tea $BROWNOUT_PROXY_UP/orders"
PLAN = """
policy = "policy.toml"
smoke = "smoke.toml"
candidate.commit.command = "echo abc123"
case = [{ scenario = "slow.toml" }]
soak.duration = "2s"
soak.sample_every = "500ms"
soak.canary = [{ scenario = "smoke.toml", every = "500ms", min_count = 2 }]
"""


class Origin(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    delay_s = 0.0

    def do_GET(self) -> None:
        time.sleep(self.delay_s)
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    do_POST = do_GET

    def log_message(self, *_: object) -> None:
        pass


def brownout(words: str, *more: object, code: int = 0) -> str:
    command = [str(BINARY), *words.split(), *map(str, more)]
    done = subprocess.run(command, input=PASSWORD, capture_output=True, text=True, timeout=120)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


@contextlib.contextmanager
def running(words: str, until: str) -> Iterator[str]:
    with subprocess.Popen([BINARY, *words.split()], stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(line for line in process.stderr or [] if until in line)
        finally:
            process.terminate()
            process.communicate()


def save(name: str, value: object) -> None:
    (FOLDER / name).write_text(json.dumps(value, separators=(",", ":")) + "\n")


def fill_store(kind: str, policy: str) -> None:
    """Gives the store an account with a little of everything, and saves what the API then answers."""
    with running("platform --listen 127.0.0.1:0", "ready:") as ready:
        url = ready.split()[1].rstrip(",")
        brownout("platform accounts add acme")
        brownout("people add olive --role owner --operator acme")
        brownout("people add ada --role admin --operator acme")
        os.environ["BROWNOUT_URL"] = url
        token = os.environ["BROWNOUT_TOKEN"] = brownout("tokens add ci --as acme/ada").strip()
        Path("token").write_text(brownout("agents enrol shop --as acme/ada"))
        Path("agent.toml").write_text(f"platform = {{ url = '{url}', token_file = 'token' }}\n{policy}")
        for scenario in sorted(SCENARIOS.iterdir()):
            brownout("scenarios add", scenario)
        with running("agent --policy agent.toml", "linked to the platform"):
            brownout("run steady")
            passed = json.loads(brownout("run steady --json"))
            failed = json.loads(brownout("run lost-answer --json -- sh -c", RETRY, code=1))
            brownout("schedules add steady --cron @daily")

        def get(path: str) -> Any:
            request = Request(f"{url}/v1/reliability/{path}", headers={"authorization": f"Bearer {token}"})
            return json.load(urlopen(request))

        paths = ["runs", "findings", "scenarios", "schedules", "budget", "audit?action=run.start"]
        paths += [f"runs/{run['id']}" for run in (passed, failed)] + [f"runs/{passed['id']}/frames"]
        paths += [f"scenarios/{one['id']}@{one['version']}" for one in get("scenarios")["items"]]
        save(f"{kind}-answers.json", {"token": token, "answers": {path: get(path) for path in paths}})
        del os.environ["BROWNOUT_URL"], os.environ["BROWNOUT_TOKEN"]
    if kind == "sqlite":
        save("passed.json", passed)


def write_saved_runs(url: str) -> None:
    """Two runs that are long enough to have latency intervals, one of them much slower."""
    for name, delay_s in [("slow.json", 0.2), ("quick.json", 0.0)]:
        Origin.delay_s = delay_s
        save(name, json.loads(brownout(f"load {url} --rate 20 --duration 8s --json")))
    compared = brownout("compare --json", FOLDER / "quick.json", FOLDER / "slow.json", code=1)
    save("comparison.json", json.loads(compared))


def write_evidence(policy: str) -> None:
    Path("policy.toml").write_text(policy)
    Path("plan.toml").write_text(PLAN)
    Path("smoke.toml").write_text("check = [{ proxy = 'up', path = '/health' }]")
    Path("slow.toml").write_text(
        "load = { proxy = 'up', rate = 20 }\n"
        "fault = [{ proxy = 'up', kind = 'latency', delay = '5ms', ttl = '300ms' }]"
    )
    brownout("campaign plan.toml --evidence evidence")
    brownout("campaign finalize evidence")
    save("evidence-summary.json", json.loads(brownout("campaign verify evidence --json")))
    shutil.copytree("evidence", FOLDER / "evidence")


def main() -> None:
    origin = ThreadingHTTPServer(("127.0.0.1", 0), Origin)
    threading.Thread(target=origin.serve_forever, daemon=True).start()
    policy = (
        "agent = { name = 'shop', environment = 'test', workers = 1 }\n"
        "work = { faults = true, load = true }\n"
        f"[[proxy]]\nname = 'up'\nupstream = 'http://127.0.0.1:{origin.server_port}'\nmax_error_share = 1\n"
    )
    FOLDER.mkdir()
    os.environ["BROWNOUT_STATE"] = "campaign-state"
    write_saved_runs(f"http://127.0.0.1:{origin.server_port}")
    write_evidence(policy.replace("workers = 1", "workers = 1, api = '127.0.0.1:0'"))

    Path("clock").write_text(CLOCK)
    os.environ.update(BROWNOUT_STATE="state", BROWNOUT_CLOCK_FILE="clock")
    fill_store("sqlite", policy)
    brownout("platform backup", FOLDER / "brownout.backup")
    with contextlib.closing(sqlite3.connect("state/brownout.db")) as store:
        store.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    shutil.copy("state/brownout.db", FOLDER)

    os.environ.update(BROWNOUT_STATE="postgres-state", BROWNOUT_DATABASE=DATABASE)
    fill_store("postgres", policy)
    dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", DATABASE], text=True)
    # Comments and psql's own commands are left out, so that any client can load it.
    lines = [line for line in dump.splitlines() if line and not line.startswith(("--", "\\"))]
    (FOLDER / "postgres.sql").write_text("\n".join(lines) + "\n")


with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    main()
