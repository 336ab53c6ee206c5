"""A team's ordinary jobs, done in the console alone."""

import re

from playwright.sync_api import expect

from browsing import assert_fits, button, scenario, toml, visit
from test_console import ask

NEW_PASSWORD = "a much better password"


def owner_page(site, browse):
    team = site()
    team.add("the-owner", "owner")
    return team, team.sign_in(browse(team.url), "the-owner")


def type_password(page, again=NEW_PASSWORD):
    page.get_by_label("New password").fill(NEW_PASSWORD)
    page.get_by_label("The same again").fill(again)


def store(page, content):
    page.get_by_label("The scenario, in TOML").fill(content if isinstance(content, str) else toml(content))
    button(page, "Store").click()


def test_passwords_are_changed_and_reset_and_a_token_is_copied(site, browse):
    team, page = owner_page(site, browse)
    visit(page, "People")
    page.get_by_label("Name", exact=True).fill("an-admin")
    page.get_by_label("Role").select_option("admin")
    page.get_by_label("Password", exact=True).fill("the first password")
    button(page, "Add person").click()
    button(page, "Reset password").click()
    type_password(page)
    button(page, "Set password").click()
    expect(page.get_by_text("an-admin has the new password")).to_be_visible()
    credentials = {"account": "acme", "name": "an-admin", "password": NEW_PASSWORD}
    assert ask(team, "POST", "/v1/sessions", {}, credentials).status == 201

    page.get_by_label("Token name").fill("ci")
    button(page, "Make token").click()
    button(page, "Copy").click()
    expect(button(page, "Copied")).to_be_visible()
    assert_fits(page)
    page.get_by_label("Token name").press("Control+v")
    expect(page.get_by_label("Token name")).to_have_value(page.get_by_label("The token for ci").input_value())

    visit(page, "Password")
    type_password(page, again="something different")
    button(page, "Change password").click()
    expect(page.get_by_role("alert")).to_contain_text("differ")
    type_password(page)
    button(page, "Change password").click()
    expect(page.get_by_text("Your password is changed")).to_be_visible()
    expect(button(team.sign_in(page, "the-owner", NEW_PASSWORD), "Sign out")).to_be_visible()


def test_an_agent_is_enrolled_from_what_the_page_shows(site, browse, background, tmp_path):
    _, page = owner_page(site, browse)
    page.get_by_label("Name of the new agent").fill("edge")
    button(page, "Enrol").click()
    (tmp_path / "agent.token").write_text(page.get_by_label("The token for edge").input_value())
    (tmp_path / "policy.toml").write_text(page.locator("pre").inner_text().replace(":7001", ":0"))
    background("agent", "--policy", tmp_path / "policy.toml")
    expect(page.get_by_role("heading", name="edge")).to_contain_text("staging connected")
    button(page, "Remove").click()
    expect(page.get_by_text("No agent yet")).to_be_visible()


def test_versions_are_stored_compared_and_not_replaced_by_a_draft(site, browse):
    team, page = owner_page(site, browse)
    team.enrol("edge", "staging")
    visit(page, "Scenarios")
    store(page, "name = 'x'\nfalt = 1")
    expect(page.get_by_role("alert")).to_contain_text("scenario:2")
    for count, delay in enumerate(["1ms", "2ms"], 1):
        store(page, scenario(delay=delay))
        expect(page.locator(".version")).to_have_count(count)
    team.run(scenario(delay="3ms"), "--change", "Feature/Basket")
    versions = page.locator(".version")
    expect(versions.locator("summary")).to_contain_text(["only run", "stored current", "stored"])
    versions.nth(1).locator("summary").click()
    expect(versions.nth(1).locator("tbody td")).to_have_text(["fault[1].delay", '"1ms"', '"2ms"'])
    assert_fits(page)

    current = team.cli("scenarios", "show", "guarded", *team.operator)["version"]
    page.get_by_role("link", name="Edit").click()
    expect(page.get_by_label("The scenario, in TOML")).to_have_value(re.compile('delay = "2ms"'))
    button(page, "Store").click()
    expect(page.get_by_text("Stored guarded as version")).to_contain_text(current)

    visit(page, "Runs")
    for part, count in [("nothing", 0), ("basket", 1)]:
        page.get_by_label("Change").fill(part)
        button(page, "Filter").click()
        expect(page.locator("tbody tr")).to_have_count(count)
    visit(page, "Audit")
    page.get_by_label("Action").fill("store")
    button(page, "Filter").click()
    expect(page.locator("tbody tr")).to_contain_text(["scenario.store"] * 3)


def test_a_schedule_is_added_edited_paused_and_deleted(site, browse, tmp_path, monkeypatch):
    (tmp_path / "clock").write_text("2031-05-06T10:00:00Z")
    monkeypatch.setenv("BROWNOUT_CLOCK_FILE", str(tmp_path / "clock"))
    team, page = owner_page(site, browse)
    team.enrol("edge", "staging")
    visit(page, "Scenarios")
    store(page, scenario())
    page.get_by_role("link", name="Schedule it").click()
    page.get_by_label("Repeats").select_option("every Friday")
    page.get_by_label("Time, in UTC").fill("9:05")
    button(page, "Add schedule").click()
    row = page.locator("tbody tr")
    expect(row).to_contain_text("2031-05-09 09:05 UTC")
    assert_fits(page)

    button(page, "Edit").click()
    expect(page.get_by_label("Time, in UTC")).to_have_value("09:05")
    page.get_by_label("Repeats").select_option("cron")
    page.get_by_label("Cron, in UTC").fill("* * * * *")
    button(page, "Save schedule").click()
    expect(page.get_by_role("alert")).to_contain_text("floor")
    page.get_by_label("Cron, in UTC").fill("17 */6 * * *")
    button(page, "Save schedule").click()
    expect(row).to_contain_text("2031-05-06 12:17 UTC")
    button(page, "Pause").click()
    expect(row).to_contain_text("paused")
    button(page, "Resume").click()
    expect(row).to_contain_text("12:17 UTC")
    button(page, "Delete").click()
    expect(page.get_by_text("No schedules yet")).to_be_visible()
