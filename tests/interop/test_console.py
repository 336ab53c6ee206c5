"""The console, in a real browser."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import sys
import threading
import urllib.error
import urllib.request

from playwright.sync_api import expect

from browsing import HOSTILE, PAGES, PASSWORD, assert_fits, button, scenario, visit
from servers import eventually

ERRORS = ["faults", "add", "up", "error", "--share", "0.5", "--ttl", "5m"]
# A call as the console's own code makes it, which a hidden button would not prevent.
CALL = """([method, path, body]) => fetch(path, { method, body: JSON.stringify(body), headers: {
    "content-type": "application/json", "x-csrf-token": localStorage["brownout-proof"] } })
    .then((answer) => answer.status)"""
# Posts one order, and again if the answer is lost.
SHOPPER = """
import contextlib, os, urllib.request
for _ in range(2):
    with contextlib.suppress(OSError):
        urllib.request.urlopen(os.environ["BROWNOUT_PROXY_UP"] + "/orders", b"order 7")
        break
"""


def heading(page):
    return page.get_by_role("heading", level=1)


def confirming(page, run):
    return page.evaluate(CALL, ["POST", f"/v1/reliability/runs/{run['id']}/confirm", {}])


def test_a_fault_is_priced_started_counted_down_and_ends(site, browse):
    own = site("dev")
    page = browse(own.link)
    expect(heading(page)).to_have_text("Nothing is being broken")
    expect(page.get_by_text("60 of 60 tokens")).to_be_visible()
    page.get_by_label("Kind").select_option("error")
    page.get_by_label("Share").fill("90%")
    expect(page.locator("output")).to_contain_text("max_error_share")
    expect(button(page, "Start fault")).to_be_disabled()
    page.get_by_label("Share").fill("50%")
    page.get_by_label("Lifetime").fill("90s")
    expect(page.locator("output")).to_contain_text("Costs 4 tokens")
    page.get_by_label("Lifetime").fill("5s")
    expect(page.locator("output")).to_contain_text("Costs 2 tokens")
    assert own.cli("runs", "list")["items"] == []

    page.keyboard.press("Enter")
    expect(heading(page)).to_have_text("1 fault live")
    statuses = set()
    for _ in range(40):
        try:
            statuses.add(urllib.request.urlopen(f"http://{own.proxy}/").status)
        except urllib.error.HTTPError as error:
            statuses.add(error.code)
    assert statuses == {200, 503}
    page.get_by_text(re.compile("5[89] of 60 tokens")).wait_for()
    first = page.get_by_role("timer").inner_text()
    page.wait_for_function("first => document.querySelector('[role=timer]')?.textContent < first", arg=first)
    expect(heading(page)).to_have_text("Nothing is being broken")
    expect(page.get_by_text("60 of 60 tokens")).to_be_visible()
    assert own.cli("runs", "list")["items"][0]["result"]["faults"][0]["ended_by"] == "ttl"


def test_everything_is_stopped_from_any_page_and_at_phone_width(site, browse):
    own = site("dev")
    page = browse(own.link, viewport={"width": 360, "height": 700}, color_scheme="dark")
    own.run(scenario("a-name-" * 12, ttl="2s"))
    own.cli(*ERRORS)
    for name in PAGES:
        visit(page, name)
        expect(page.get_by_text("1 fault live")).to_be_visible()
        page.mouse.wheel(0, 5000)
        expect(button(page, "Stop everything")).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, name
    button(page, "Stop everything").press("Enter")
    expect(page.get_by_text("Stopped 1 run.")).to_be_visible()
    expect(page.get_by_text("1 fault live")).to_be_hidden()
    assert own.cli("faults", "list")["items"] == []


def test_an_admin_confirms_a_member_cannot_and_what_nobody_decides_lapses(
    site, browse, tmp_path, monkeypatch
):
    clock = tmp_path / "clock"
    clock.write_text("2031-05-06T10:00:00Z")
    monkeypatch.setenv("BROWNOUT_CLOCK_FILE", str(clock))
    team = site()
    for role in ["owner", "admin", "member"]:
        team.add(f"the-{role}", role)
    team.enrol("live", "production")
    run = team.run(scenario(), "--no-wait")

    member = team.sign_in(browse(team.url), "the-member")
    expect(member.get_by_role("alert")).to_contain_text("for owners and admins")
    admin = team.sign_in(browse(team.url), "the-admin", "not the password")
    expect(admin.get_by_role("alert")).to_contain_text("is wrong")
    visit(team.sign_in(admin, "the-admin"), "People")
    assert admin.evaluate(CALL, ["PATCH", "/v1/console", {"open_to_members": True}]) == 403
    owner = team.sign_in(browse(team.url), "the-owner")
    visit(owner, "People")
    button(owner, "Open to members").click()
    expect(button(owner, "Close to members")).to_be_visible()
    visit(team.sign_in(member, "the-member"), "Confirmations")
    member.get_by_role("link", name="Review guarded").click()
    expect(member.get_by_text("Only an owner or an admin")).to_be_visible()
    expect(member.get_by_role("button", name="Confirm")).to_have_count(0)
    assert (confirming(member, run), team.status(run)) == (403, "queued")
    button(owner, "Close to members").click()
    expect(button(member, "Sign in")).to_be_visible()

    visit(admin, "Confirmations")
    admin.get_by_role("link", name="Review guarded").click()
    for words in [
        "live production",
        "latency 1ms",
        "50%",
        "on up",
        "for 300ms",
        "1 token",
        "success_rate = 0.9",
        "operator",
    ]:
        expect(admin.locator(".alarm")).to_contain_text(words)
    expect(admin.get_by_role("timer")).to_have_text(re.compile("15:00|14:5"))
    button(admin, "Confirm and start in production").click()
    expect(heading(admin)).to_have_text("passedguarded")
    expect(admin.get_by_text("by the-admin at")).to_be_visible()

    visit(admin, "Confirmations")
    declined = team.run(scenario(), "--no-wait")
    admin.get_by_role("link", name="Review guarded").click()
    button(admin, "Decline").click()
    expect(admin.get_by_text("cancelled by person the-admin")).to_be_visible()
    visit(admin, "Confirmations")
    lapsed = team.run(scenario("forgotten"), "--no-wait")
    expect(admin.locator(".alarm")).to_contain_text("forgotten")
    clock.write_text("2031-05-06T10:15:01Z")
    expect(admin.get_by_text("Nothing waits for a person")).to_be_visible()
    expect(admin.get_by_text("lapsed: it had to start")).to_be_visible()
    assert [confirming(admin, declined), confirming(admin, lapsed)] == [409, 409]
    visit(admin, "Audit")
    expect(admin.get_by_role("row").filter(has_text="run.decline")).to_contain_text("person the-admin")
    expect(admin.get_by_role("row").filter(has_text="run.lapse")).to_contain_text("nobody confirmed it")
    button(admin, "Sign out").click()
    expect(button(admin, "Sign in")).to_be_visible()


def test_a_link_works_once_is_not_for_a_token_and_leads_to_no_confirmation(
    site, browse, state, shell, monkeypatch
):
    own = site("production")
    page = browse(own.link)
    page.get_by_label("Share").fill("20%")
    expect(page.locator("output")).to_contain_text("Costs 1 token")
    assert "link" not in page.url
    expect(browse(own.link).get_by_role("alert")).to_contain_text("has been used")
    button(page, "Ask for confirmation").click()
    expect(page.get_by_text("Only an owner or an admin")).to_be_visible()
    assert confirming(page, own.cli("runs", "list")["items"][0]) == 403
    person = {"name": "second", "role": "admin", "password": PASSWORD}
    assert page.evaluate(CALL, ["POST", "/v1/people", person]) == 403

    fresh = own.cli("console")["url"]
    token = (state / "token").read_text().strip()
    assert (
        ask(own, "GET", "/v1/reliability/runs", {"authorization": f"Bearer {fresh.split('/')[-1]}"}).status
        == 401
    )
    assert ask(own, "POST", "/console/api/session", {}, {"link": token}).status == 401
    expect(heading(browse(fresh))).to_have_text("Nothing is being broken")
    monkeypatch.setenv("BROWNOUT_URL", own.url)
    monkeypatch.setenv("BROWNOUT_TOKEN", token)
    assert shell("brownout", "console").returncode == 2


def ask(site, method, path, headers, body=None):
    with contextlib.closing(http.client.HTTPConnection(site.url.removeprefix("http://"))) as connection:
        connection.request(
            method, path, json.dumps(body or {}), {"content-type": "application/json"} | headers
        )
        answer = connection.getresponse()
        answer.text = answer.read().decode()
        return answer


def test_a_session_needs_its_cookie_its_proof_and_the_consoles_own_host(site, state):
    state.mkdir()
    (state / "platform.toml").write_text("console_hosts = ['Ops.test']")
    team = site()
    team.add("the-owner", "owner")
    given = {"account": "acme", "name": "the-owner", "password": PASSWORD}
    answer = ask(team, "POST", "/console/api/session", {}, given)
    cookie, *attributes = answer.headers["set-cookie"].split("; ")
    assert {"HttpOnly", "SameSite=Strict"} <= set(attributes)
    session = {"cookie": f"other=café; {cookie}", "x-csrf-token": json.loads(answer.text)["proof"]}
    port = team.url.split(":")[2]
    for status, headers in [
        (200, session),
        (200, session | {"host": f"ops.test:{port}", "origin": f"http://ops.test:{port}"}),
        (401, {"cookie": cookie}),
        (401, session | {"x-csrf-token": "guessed"}),
        (401, session | {"cookie": ""}),
        (401, {"authorization": f"Bearer {cookie.split('=')[1]}"}),
        (403, session | {"origin": "http://127.0.0.1:1"}),
        (403, session | {"host": f"rebound.test:{port}"}),
    ]:
        assert ask(team, "POST", "/v1/reliability/faults/stop", headers).status == status, headers
    assert "console_hosts" in ask(team, "GET", "/console/", {"host": "rebound.test"}).text
    policy = ask(team, "GET", "/console/", {}).headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    for path in ["now", "session", "runs/run_x/html"]:
        assert ask(team, "GET", f"/console/api/{path}", {}).status == 401

    team.cli("platform", "accounts", "add", "other")
    team.account, team.operator = "other", ["--operator", "other"]
    team.enrol("theirs", "ci")
    run = team.run(scenario(ttl="1m"), "--no-wait")
    assert ask(team, "GET", f"/console/api/runs/{run['id']}/html", session).status == 404
    assert run["id"] not in ask(team, "GET", "/console/api/now", session).text

    assert ask(team, "DELETE", "/v1/sessions/current", session).status == 204
    assert ask(team, "GET", "/console/api/now", session).status == 401
    statuses = [
        ask(team, "POST", "/console/api/session", {}, given | {"password": "x"}).status for _ in range(11)
    ]
    assert statuses == [401] * 10 + [429]


class Cable:
    """Carries TCP, and can be pulled. A connection used while it is silent hangs for good."""

    is_silent = False

    def __init__(self, url):
        self.listener, self.ends, self.is_pulled = socket.create_server(("127.0.0.1", 0)), [], False
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self._accept, args=[int(url.split(":")[2])], daemon=True).start()

    def _accept(self, port):
        with contextlib.suppress(OSError):
            while near := self.listener.accept()[0]:
                pair = [near, socket.create_connection(("127.0.0.1", port))]
                self.ends += pair
                for ends in [pair, pair[::-1]]:
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink):
        is_lost = False
        with contextlib.suppress(OSError):
            while (data := source.recv(65536)) and not self.is_pulled:
                is_lost = is_lost or self.is_silent
                if not is_lost:
                    sink.sendall(data)
        for end in [source, sink]:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def test_an_objective_is_not_said_to_hold_before_any_request(site, browse):
    own = site("dev")
    page = browse(own.link)
    content = scenario(ttl="2m", objective={"p99_ms": 500, "window": "300ms"})
    del content["load"]
    own.run(content, "--no-wait")
    page.get_by_role("link", name="guarded").first.click()
    expect(page.get_by_role("main")).to_contain_text(re.compile(r"[2-9](\.\d)? s in"))
    expect(page.get_by_text("objective not yet tested")).to_have_count(2)
    expect(page.get_by_text("objective holds")).to_have_count(0)


def test_a_live_run_is_drawn_as_it_goes_with_no_gap_after_a_lost_stream(site, browse):
    own = site("dev")
    cable = Cable(own.url)
    page = browse(own.link.replace(own.url, cable.url))
    # A busy machine must not breach this by itself before the page has shown that it holds.
    objective = {"p99_ms": 1500, "window": "300ms", "min_requests": 10, "stop_on_breach": False}
    content = scenario(ttl="2m", objective=objective)
    content["fault"].append({"proxy": "up", "kind": "latency", "delay": "1900ms", "at": "8s", "ttl": "1m"})
    run = own.run(content, "--no-wait")
    expect(page.get_by_text("objective holds")).to_be_visible()
    page.get_by_role("link", name="guarded").click()
    expect(page.locator("canvas")).to_have_count(3)
    cable.is_pulled = True
    expect(page.get_by_role("alert")).to_contain_text("may be out of date")
    url = f"{own.url}/v1/reliability/runs/{run['id']}/events"
    bearer = {"authorization": f"Bearer {(own.folder / 'state/token').read_text().strip()}"}
    with urllib.request.urlopen(urllib.request.Request(url, headers=bearer)) as stream:
        assert any(line == b"event: breach\n" for line in stream)
    cable.is_pulled = False

    expect(page.get_by_role("main").get_by_text("objective breached")).to_be_visible()
    expect(page.locator(".key li")).to_contain_text(
        ["1: latency 1ms", "2: latency 1s 900ms", "objective", "breach at"]
    )
    steps, text = page.locator("[data-steps]").evaluate(
        "place => [place.dataset.steps, place.parentNode.innerText]"
    )
    assert int(steps) == int(re.search(r"(\d+)(\.\d)? s in", text)[1]) >= 5
    button(page, "Cancel this run").click()
    expect(heading(page)).to_contain_text("cancelled")
    expect(page.get_by_role("heading", name="Measured")).to_be_visible()
    cable.listener.close()


def test_two_runs_are_compared_with_their_intervals(site, browse):
    own = site("dev")
    content = {
        "name": "steady",
        "load": {"proxy": "up", "rate": 100, "duration": "7s"},
        "objective": {"success_rate": 0.99},
    }
    content["objective"] |= {"window": "1s"}
    own.run(content, "--change", "main")
    own.server.status = 500
    own.run(content, "--change", HOSTILE)
    page = browse(own.link)
    visit(page, "Compare")
    expect(page.get_by_label("Before").locator(":checked")).to_contain_text("the previous run")
    expect(page.get_by_label("After").locator(":checked")).to_contain_text(HOSTILE)
    expect(page.locator(".alarm h2")).to_have_text("regressedsteady")
    row = page.get_by_role("row").filter(has_text="success rate")
    expect(row).to_contain_text("regressed")
    expect(row.locator(".interval")).to_have_count(2)
    expect(page.locator("canvas")).to_have_count(6)
    assert_fits(page)

    content["load"]["duration"] = "1s"
    own.run(content)
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("The scenario was changed between them")


def test_a_name_with_markup_is_text_on_every_page_and_each_pages_actions_work(site, browse, downloads):
    own = site("production")
    own.add("the-owner", "owner")
    page = own.sign_in(browse(own.url), "the-owner")

    def shows(name, words=HOSTILE):
        visit(page, name)
        expect(page.get_by_role("main")).to_contain_text(words)
        assert page.locator("main img, main script").count() == 0

    content = scenario(HOSTILE, ttl="1m", hypothesis=HOSTILE)
    content["fault"] = {
        "proxy": "up",
        "kind": "drop_answer",
        "match": {"method": "POST"},
        "share": 0.5,
        "ttl": "1m",
    }
    content["objective"] = {"success_rate": 0.9, "window": "300ms", "measure": "load"}
    first = own.run(content, "--no-wait", "--change", HOSTILE)
    shows("Confirmations")
    page.get_by_role("link", name="Review").click()
    button(page, "Confirm and start in production").click()
    expect(heading(page)).to_have_text(f"running{HOSTILE}")
    shows("Agents")
    expect(heading(page)).to_have_text("1 fault live")
    for number in range(12):
        shopper = SHOPPER.replace("order 7", f"order {number}")
        subprocess.run(
            [sys.executable, "-c", shopper], env={"BROWNOUT_PROXY_UP": f"http://{own.proxy}"}, check=True
        )
    button(page, "Cancel").click()
    expect(page.get_by_text("No run is going")).to_be_visible()

    shows("Scenarios")
    page.locator(".version summary").click()
    expect(page.locator("pre")).to_contain_text(json.dumps(HOSTILE))
    button(page, "Run now").click()
    button(page, "Confirm and start in production").click()
    expect(page.locator("canvas")).to_have_count(3)
    button(page, "Cancel this run").click()
    expect(page.get_by_role("cell", name=HOSTILE)).to_be_visible()
    earlier = set(downloads.iterdir())
    button(page, "Save as JUnit").click()
    eventually(
        lambda: any(file.read_text().startswith("<?xml") for file in set(downloads.iterdir()) - earlier)
    )
    shows("Compare", "It takes two finished runs")
    shows("Runs")
    page.get_by_label("Change").fill(HOSTILE)
    page.keyboard.press("Enter")
    # Both runs are listed until the filtered list arrives.
    expect(page.locator("tbody a")).to_have_count(1)
    expect(page.locator("tbody a")).to_have_attribute("href", f"#/runs/{first['id']}")

    own.cli("schedules", "add", "scenario.toml", "--cron", "30 4 * * *")
    shows("Schedules")
    button(page, "Delete").click()
    expect(page.get_by_text("No schedules yet")).to_be_visible()
    shows("Findings", "double_write: POST /orders")
    button(page, "Close").click()
    expect(page.get_by_text("closed by person the-owner")).to_be_visible()
    shows("Audit", "finding.close")
    shows("People", "the-owner")
    page.get_by_label("Token name").fill("ci")
    button(page, "Make token").click()
    bearer = {"authorization": f"Bearer {page.get_by_label('The token for ci').input_value()}"}
    assert ask(own, "GET", "/v1/reliability/runs", bearer).status == 200
    page.get_by_role("row").filter(has_text=re.compile(r"^\s*ci")).get_by_role("button").click()
    expect(button(page, "Revoke")).to_have_count(1)
    assert ask(own, "GET", "/v1/reliability/runs", bearer).status == 401
