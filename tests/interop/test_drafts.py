"""The scenarios that `init` drafts fail on the bug that each is for, and pass a sound service."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from servers import free_port, serving

SERVICE = Path(__file__).with_name("flawed_service.py")
CASES = ["timeout", "rate-limited", "malformed", "cut", "duplicate", "lost-answer", "reset"]


@pytest.fixture
def run_draft(tmp_path, shell):
    front, warehouse, proxy = free_port(), free_port(), free_port()
    (tmp_path / ".env").write_text(f"WAREHOUSE_URL=http://127.0.0.1:{warehouse}")
    url = f"http://127.0.0.1:{front}/orders"
    shell("brownout", "init", "--first-port", proxy, "--url", url, "--method", "POST", check=True)

    def run(case, bug):
        scenario = tmp_path / f"brownout/scenarios/warehouse-{case}.toml"
        scenario.write_text(scenario.read_text().replace('recovery = "15s"', 'recovery = "5s"'))
        env = {"WAREHOUSE_URL": f"http://127.0.0.1:{proxy}"}
        with serving([sys.executable, SERVICE, bug, warehouse, front], front, env=env):
            ran = shell("brownout", "run", scenario, "--policy", "brownout/policy.toml", "--json")
        return ran.returncode, json.loads(ran.stdout)["reason"]

    return run


@pytest.mark.parametrize(
    ("case", "bug", "words"),
    [
        ("timeout", "no-timeout", "timeout_inversion"),
        ("rate-limited", "hasty", "ignored_retry_after"),
        ("malformed", "poisoned", "failed at load"),
        ("cut", "no-key", "double_write"),
        ("duplicate", "jams", "failed at load"),
        ("lost-answer", "no-key", "double_write"),
        ("reset", "swallows", "lost_write"),
        ("reset", "storm", "retry_storm"),
    ],
)
def test_a_draft_fails_on_its_bug(run_draft, case, bug, words):
    code, reason = run_draft(case, bug)
    assert code == 1 and words in reason


@pytest.mark.parametrize(
    ("case", "service"),
    [*((case, "sound") for case in CASES), ("reset", "gives-up"), ("rate-limited", "gives-up")],
)
def test_a_draft_passes_a_service_that_retries_well_or_says_that_it_failed(run_draft, case, service):
    assert run_draft(case, service) == (0, None)


def test_a_map_gives_the_dependency_and_the_load(tmp_path, shell):
    front, warehouse = free_port(), free_port()
    settings = f"STOCK_URL=http://localhost:{warehouse}\nOLD_URL=http://127.0.0.1:{free_port()}"
    (tmp_path / ".env").write_text(settings)
    url = f"http://127.0.0.1:{front}/orders"
    start = f"WAREHOUSE_URL=http://127.0.0.1:{warehouse} exec " + shlex.join(
        map(str, [sys.executable, SERVICE, "sound", free_port(), front])
    )
    order = f"import urllib.request; urllib.request.urlopen('{url}', b'{{}}')"
    explore = ["brownout", "explore", "--map", "--json", "--start", start]
    with serving([sys.executable, SERVICE, "sound", warehouse, free_port()], warehouse):
        explored = shell(*explore, "--", sys.executable, "-c", order, check=True)
    (tmp_path / "map.json").write_text(explored.stdout)

    drafted = json.loads(shell("brownout", "init", "--map", "map.json", "--json", check=True).stdout)
    proxies = [(proxy["name"], proxy["protocol"], proxy["upstream"]) for proxy in drafted["dependencies"]]
    assert proxies == [("stock", "http", f"127.0.0.1:{warehouse}")]
    assert drafted["load"] == f"POST {url}"
