"""Confirming a production run: what is shown is exact, and no click lands on something unread."""

import json
import subprocess
import sys

from playwright.sync_api import expect

from browsing import assert_fits, button, scenario, visit
from test_console import SHOPPER, ask

CONFIRM = "Confirm and start in production"
# Clicks each button of this name in the frame in which it appears, as the second half of a stray click would.
CLICK_AT_ONCE = """(name) => new MutationObserver(() => {
    for (const button of document.querySelectorAll("button:not([data-tried])"))
        if (button.textContent.trim() === name) { button.dataset.tried = "yes"; button.click(); }
}).observe(document.body, { childList: true, subtree: true })"""

# Notes whether each button of this name is disabled in the first frame that shows it.
NOTE_FIRST_FRAME = """(name) => new MutationObserver(() => requestAnimationFrame(() => {
    for (const button of document.querySelectorAll("button:not([data-began-disabled])"))
        if (button.textContent.trim() === name) button.dataset.beganDisabled = button.ariaDisabled;
})).observe(document.body, { childList: true, characterData: true, subtree: true })"""


def production(site, browse):
    team = site()
    team.add("the-owner", "owner")
    team.enrol("shop", "production")
    return team, team.sign_in(browse(team.url), "the-owner")


def test_the_timeline_counts_the_baseline_and_shows_all_that_is_sent_and_who_asked(site, browse):
    team, page = production(site, browse)
    token = team.cli("tokens", "add", "ci", *team.operator)["token"]
    query = "/pay?account=" + "7" * 120
    content = scenario(ttl="20s", baseline="45s")
    content["load"] |= {"path": query, "body": '{"sum": 99}'}
    content["fault"][0]["at"] = "10s"
    content["invariant"] = {"url": "http://127.0.0.1:9/stock?shelf=2", "pointer": "/left", "at_least": 0}
    started = ask(
        team, "POST", "/v1/reliability/runs", {"authorization": f"Bearer {token}"}, {"scenario": content}
    )
    assert "at 55s" in json.loads(started.text)["confirmation"]["faults"][0]

    visit(page, "Confirmations")
    page.get_by_role("link", name="Review guarded").click()
    steps = page.locator(".timeline li")
    expect(steps.filter(has_text="Fault 1 starts").locator("b")).to_have_text("55s")
    expect(steps.filter(has_text="Fault 1 ends").locator("b")).to_have_text("1m 15s")
    for words in [query, '{"sum": 99}', "/stock?shelf=2", "the token ci, not a person"]:
        expect(page.locator(".review")).to_contain_text(words)
    assert_fits(page)


def test_the_queue_is_sorted_by_risk_and_confirms_nothing_unread(site, browse):
    team, page = production(site, browse)
    mild, harsh = scenario("mild"), scenario("harsh", ttl="5m")
    mild["fault"][0]["share"] = 0.01
    harsh["fault"][0] = {"proxy": "up", "kind": "error", "share": 0.5, "ttl": "5m"}
    mild, harsh = (team.run(content, "--no-wait") for content in [mild, harsh])
    visit(page, "Confirmations")
    cards = page.locator(".alarm")
    expect(cards.locator("h2")).to_contain_text(["high riskharsh", "low riskmild"])
    for why in [
        "it runs in production",
        "breaks 50% of the calls",
        "it costs 10 tokens",
        "every caller of 1 proxy",
    ]:
        expect(cards.first).to_contain_text(why)
    expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)

    page.evaluate(CLICK_AT_ONCE, CONFIRM)
    page.get_by_role("link", name="Review mild").click()
    expect(button(page, CONFIRM)).to_have_attribute("data-tried", "yes")
    expect(button(page, CONFIRM)).to_be_enabled()
    assert (
        team.status(mild) == "queued"
        and not team.cli("audit", "--action", "run.confirm", *team.operator)["items"]
    )
    button(page, CONFIRM).dblclick()
    expect(page.get_by_text("by the-owner at")).to_be_visible()
    assert team.cli("runs", "show", harsh["id"], *team.operator)["confirmation"]["confirmed_by"] is None


def test_a_closed_finding_stays_under_the_pointer(site, browse):
    own = site("dev")
    for path in ["/orders", "/refunds"]:
        own.cli("faults", "add", "up", "drop_answer", "--count", "1", "--ttl", "1m")
        shopper = SHOPPER.replace("/orders", path)
        subprocess.run(
            [sys.executable, "-c", shopper], env={"BROWNOUT_PROXY_UP": f"http://{own.proxy}"}, check=True
        )
        own.shell("brownout", "faults", "stop")
        own.shell("brownout", "runs", "watch", own.cli("runs", "list")["items"][0]["id"])
    page = browse(own.link)
    visit(page, "Findings")
    page.get_by_role("link", name="open", exact=True).click()
    buttons = page.get_by_role("main").get_by_role("button")
    expect(buttons).to_have_text(["Close", "Close"])
    page.evaluate(NOTE_FIRST_FRAME, "Reopen")
    buttons.first.dblclick()
    expect(buttons).to_have_text(["Reopen", "Close"])
    expect(buttons.first).to_have_attribute("data-began-disabled", "true")
    assert [found["status"] for found in own.cli("findings", "list")["items"]] == ["closed", "open"]
