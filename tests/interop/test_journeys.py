"""Journeys against a Flask service, with accounts as spreadsheets save them."""

import csv
import io
import json
import sys
from pathlib import Path

import pytest
import requests

from servers import free_port, serving

EMAILS = [f"user{number:04}@shop.test" for number in range(1000)]
JOURNEY = """
[load]
url = "{url}"
rate = {rate}
duration = "{seconds}s"
timeout = "60s"
max_in_flight = 1000
data = "accounts.csv"

[[load.step]]
name = "sign in"
path = "/login"
headers = {{ content-type = "application/json" }}
body = '{{"email": "{{{{data.email}}}}", "password": "{{{{data.password}}}}"}}'
capture = {{ csrf = "$.csrf" }}

[[load.step]]
name = "order"
path = "/orders"
method = "POST"
headers = {{ x-csrf-token = "{{{{csrf}}}}" }}
expect = {{ status = 201 }}
capture = {{ order = {{ header = "location" }} }}

[[load.step]]
name = "read back"
path = "{{{{order}}}}"
expect = {{ json = "$.owner", equals = "{{{{data.email}}}}" }}
"""


def password(email):
    return f'pä;ss,"{email}"'


def accounts(between=(), **dialect):
    text = io.StringIO()
    writer = csv.writer(text, **{"lineterminator": "\n"} | dialect)
    writer.writerow(["email", "password"])
    for email in EMAILS:
        writer.writerows([[email, password(email)], *between])
    return text.getvalue()


@pytest.fixture
def shop():
    port = free_port()
    with serving([sys.executable, Path(__file__).parent / "standins/accounts_shop.py", port], port):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def run(shell, tmp_path):
    (tmp_path / "policy.toml").write_text("work.load = true")

    def run(scenario):
        (tmp_path / "journey.toml").write_text(scenario)
        done = shell("brownout", "run", "journey.toml", "--policy", "policy.toml", "--json")
        report = json.loads(done.stdout)
        steps = report["result"]["steps"]
        assert steps and all(step["requests"] > 0 and step["failures"] == 0 for step in steps), done.stderr
        return report

    return run


def test_each_of_a_thousand_accounts_orders_once(shop, run, tmp_path):
    saved = "\ufeff" + accounts([["", ""], []], delimiter=";", lineterminator="\r\n")
    (tmp_path / "accounts.csv").write_bytes(saved.encode())
    report = run(JOURNEY.format(url=shop, rate=100, seconds=10))
    assert [step["requests"] for step in report["result"]["steps"]] == [1000] * 3
    assert requests.get(f"{shop}/owners").json() == EMAILS
    assert "shop.test" not in json.dumps(report)


def test_the_accounts_read_alike_however_they_were_saved(shop, run, tmp_path):
    versions = set()
    for saved in [
        accounts(),
        accounts(delimiter=";"),
        "\ufeff" + accounts(),
        accounts(lineterminator="\r\n"),
        accounts([[], ["", ""]]),
    ]:
        (tmp_path / "accounts.csv").write_bytes(saved.encode())
        # The version covers every value of every row.
        versions.add(run(JOURNEY.format(url=shop, rate=10, seconds=0.3))["scenario"]["version"])
    assert len(versions) == 1


def test_a_browsers_recording_becomes_a_journey_that_runs(shop, run, shell, chromium, tmp_path):
    context = chromium.new_context(record_har_path=tmp_path / "session.har")
    page = context.new_page()
    page.goto(f"{shop}/owners")
    page.evaluate(
        """async (account) => {
            const post = (path, headers, body) => fetch(path, { method: "POST", headers, body });
            const json = { "content-type": "application/json" };
            const { csrf } = await (await post("/login", json, JSON.stringify(account))).json();
            const { id } = await (await post("/orders", { "x-csrf-token": csrf })).json();
            await (await fetch(`/orders/${id}`)).json();
        }""",
        {"email": "recorded@shop.test", "password": password("recorded@shop.test")},
    )
    context.close()
    draft = shell("brownout", "journey", "session.har").stdout
    assert "recorded@" not in draft
    (tmp_path / "accounts.csv").write_text(accounts())
    assert len(run(draft.replace('"10s"', '"2s"'))["result"]["steps"]) == 4
    assert set(EMAILS[:2]) < set(requests.get(f"{shop}/owners").json())
