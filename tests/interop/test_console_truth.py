"""What the console shows is true, also while runs queue, requests hang and agents die."""

import re

from playwright.sync_api import expect

from browsing import button, scenario, visit
from test_console import ERRORS, Cable, heading

SUBMIT_TWICE = "form => { form.requestSubmit(); form.requestSubmit(); }"


def test_a_fault_starts_once_ends_alone_and_is_seen_when_it_queues(site, browse):
    own = site("dev")
    page = browse(own.link)
    expect(page.get_by_label("Share")).to_have_value("100%")
    page.get_by_label("Lifetime").fill("2m")
    expect(page.locator("output")).to_contain_text("Costs 2 tokens")
    page.locator("form").evaluate(SUBMIT_TWICE)
    expect(page.locator("output")).to_contain_text("already live or waiting")
    expect(heading(page)).to_have_text("1 fault live")
    page.get_by_label("Delay").fill("7ms")
    button(page, "Start fault").click()
    expect(heading(page)).to_have_text("2 faults live")
    button(page.locator(".faults li").filter(has_text="400ms"), "End").click()
    expect(page.locator(".faults li")).to_have_text([re.compile("latency 7ms")])

    button(page, "Stop everything").click()
    expect(heading(page)).to_have_text("Nothing is being broken")
    own.run(scenario(ttl="2m"), "--no-wait")
    expect(page.locator("output")).to_contain_text("It waits until guarded has ended")
    button(page, "Queue fault").click()
    expect(page.locator(".queued")).to_contain_text("latency 7ms on up")
    expect(page.locator("output")).to_contain_text("already live or waiting")
    button(page, "Withdraw").click()
    expect(page.locator(".queued")).to_have_count(0)


def test_everything_is_stopped_after_requests_have_hung(site, browse):
    own = site("dev")
    cable = Cable(own.url)
    page = browse(own.link.replace(own.url, cable.url))
    own.cli(*ERRORS)
    expect(heading(page)).to_have_text("1 fault live")
    cable.is_silent = True
    for _ in range(7):
        button(page, "Stop everything").click()
    expect(page.get_by_text("Stopping…")).to_be_visible()
    assert len(own.cli("faults", "list")["items"]) == 1
    cable.is_silent = False
    expect(heading(page)).to_have_text("Nothing is being broken")
    expect(page.get_by_role("alert")).to_have_count(0)
    cable.listener.close()


def test_an_objective_is_not_said_to_hold_while_the_baseline_fails(site, browse):
    own = site("dev")
    own.server.status = 500
    page = browse(own.link)
    own.run(scenario(baseline="2m"), "--no-wait")
    expect(page.get_by_text("objective not met")).to_be_visible()
    page.get_by_role("link", name="guarded").click()
    expect(page.locator("canvas")).to_have_count(3)
    expect(page.get_by_text("objective not met")).to_be_visible()
    own.server.status = 200
    expect(page.get_by_text("objective holds")).to_be_visible()


def test_a_killed_agent_is_marked_stays_chosen_and_its_run_keeps_what_it_measured(site, browse):
    team = site()
    team.add("the-owner", "owner")
    team.enrol("first", "staging")
    second = team.enrol("second", "staging")
    page = team.sign_in(browse(team.url), "the-owner")
    choice = page.get_by_label("Agent", exact=True)
    choice.select_option("second")
    content = scenario(objective={"success_rate": 0.9, "window": "300ms", "stop_on_breach": False})
    content["fault"] = {"proxy": "up", "kind": "error", "share": 0.5, "ttl": "2m"}
    run = team.run(content, "--no-wait", "--agent", "second")
    expect(page.get_by_text("objective breached")).to_be_visible()
    watcher = team.sign_in(browse(team.url), "the-owner")
    watcher.get_by_role("link", name="guarded").click()
    expect(watcher.locator("[data-steps]")).to_have_attribute("data-steps", re.compile("[2-9]"))
    second.kill()
    team.enrol("another", "staging")

    # The new agent is absent too, from its enrolment until it links.
    expect(page.locator(".absent h2", has_text="second")).to_contain_text("second staging not connected")
    expect(page.locator(".board")).to_contain_text("not connected second")
    expect(choice.locator("option")).to_have_count(3)
    expect(choice.locator(":checked")).to_have_text("second (not connected)")
    expect(page.locator("output")).to_contain_text("is not connected")
    expect(heading(watcher)).to_contain_text("inconclusive")
    expect(watcher.locator("canvas")).to_have_count(3)
    expect(watcher.locator(".key li")).to_contain_text(["error", "objective", "breach at"])
    assert team.cli("runs", "show", run["id"], *team.operator)["result"]["faults"][0]["hits"] > 20


def test_an_error_goes_once_it_is_mended_and_being_signed_out_is_explained(site, browse):
    team = site()
    for name in ["the-owner", "another"]:
        team.add(name, "owner")
    page = team.sign_in(browse(team.url), "the-owner")
    page.get_by_label("Name of the new agent").fill("no spaces")
    button(page, "Enrol").click()
    expect(page.get_by_role("alert")).to_contain_text("a name has")
    page.get_by_label("Name of the new agent").fill("fine")
    expect(page.get_by_role("alert")).to_have_count(0, timeout=2000)
    visit(page, "Runs")
    team.cli("people", "remove", "the-owner", *team.operator)
    expect(page.get_by_text("You were signed out, because")).to_be_visible()
