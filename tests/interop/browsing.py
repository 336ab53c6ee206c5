"""Real browsers, and platforms for them to visit."""

import json
import os
import shutil
from dataclasses import dataclass
from itertools import product

import pytest
from playwright.sync_api import expect, sync_playwright

import keyboard
from servers import PATIENCE

PASSWORD = "correct horse battery"
PAGES = [
    "Agents",
    "Runs",
    "Compare",
    "Confirmations",
    "Scenarios",
    "Findings",
    "Schedules",
    "Audit",
    "People",
]
HOSTILE = """<img src=x onerror="alert(1)"> & 'q' </script> | *b* ]]> @all"""
PHONE = {"width": 360, "height": 700}
OVERFLOWING = """[...document.querySelectorAll("main *")]
    .filter((element) => element.getBoundingClientRect().right > innerWidth + 1 && !element.closest(".uplot"))
    .map((element) => element.outerHTML.slice(0, 80))"""
WORK = "work = { faults = true, load = true }\n"

expect.set_options(timeout=PATIENCE * 1000)


@dataclass(frozen=True)
class Visitor:
    browser: str
    is_on_phone: bool
    uses_keyboard: bool

    def __str__(self):
        screen, hands = "phone" if self.is_on_phone else "desktop", "keys" if self.uses_keyboard else "mouse"
        return f"{self.browser}-{screen}-{hands}"


# Two visitors cover each choice once. BROWNOUT_TEST_EVERY_VISITOR=1 tries every combination.
VISITORS = [Visitor("chromium", False, False), Visitor("firefox", True, True)]
if os.environ.get("BROWNOUT_TEST_EVERY_VISITOR"):
    VISITORS = [Visitor(*choices) for choices in product(["chromium", "firefox"], *[[False, True]] * 2)]


@pytest.fixture(scope="module")
def playwright():
    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def chromium(playwright, downloads):
    # No name resolves, so the browser cannot leave loopback.
    flags = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    browser = playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=flags, downloads_path=downloads
    )
    yield browser
    browser.close()


@pytest.fixture(scope="module")
def firefox(playwright, downloads):
    """Debian's own build, driven through WebDriver BiDi."""
    browser = playwright.firefox.launch(
        channel="moz-firefox",
        executable_path=shutil.which("firefox-esr"),
        downloads_path=downloads,
        firefox_user_prefs={
            "browser.download.alwaysOpenPanel": False,
            "network.dns.disabled": True,
            "network.proxy.type": 0,
        },
    )
    yield browser
    browser.close()


@pytest.fixture(params=VISITORS, ids=str)
def browse(request, monkeypatch):
    """Opens a URL in a browser of its own. An exception, an alert or a foreign load fails the test."""
    visitor, contexts, troubles = request.param, [], []
    browser = request.getfixturevalue(visitor.browser)
    if visitor.uses_keyboard:
        keyboard.replace_pointer(monkeypatch)

    def start(url, **options):
        screen = {"viewport": PHONE} if visitor.is_on_phone else {}
        contexts.append(browser.new_context(**screen | options))
        page, home = contexts[-1].new_page(), url.split("/console")[0]
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("dialog", lambda box: box.accept() if box.type == "confirm" else troubles.append(box.message))
        page.on("console", lambda line: "Content Security Policy" in line.text and troubles.append(line.text))
        page.on("request", lambda sent: sent.url.startswith((home, "blob:")) or troubles.append(sent.url))
        page.goto(url)
        return page

    yield start
    for context in contexts:
        context.close()
    assert not troubles


def assert_fits(page):
    """Nothing is wider than the screen, or hidden behind a sideways scroll."""
    assert page.evaluate(OVERFLOWING) == []


def visit(page, name):
    tab = page.get_by_role("navigation").get_by_role("link", name=name)
    tab.click()
    expect(tab).to_have_attribute("aria-current", "page")
    expect(page.get_by_text("Loading…")).to_have_count(0)
    assert_fits(page)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def scenario(name="guarded", delay="1ms", ttl="300ms", **more):
    return {
        "name": name,
        "baseline": "300ms",
        "load": {"proxy": "up", "rate": 100},
        "fault": [{"proxy": "up", "kind": "latency", "delay": delay, "share": 0.5, "ttl": ttl}],
        "objective": {"success_rate": 0.9, "p99_ms": 1500, "window": "300ms", "min_requests": 10},
    } | more


def toml(value, is_root=True):
    if isinstance(value, dict):
        pairs = [f"{key} = {toml(inner, False)}" for key, inner in value.items()]
        return "\n".join(pairs) if is_root else f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list):
        return f"[{', '.join(toml(inner, False) for inner in value)}]"
    return json.dumps(value)


class Site:
    """With an environment, an agent and its embedded platform. Without, a platform with one account."""

    def __init__(self, folder, background, shell, server, environment):
        self.folder, self.background, self.shell, self.server = folder, background, shell, server
        self.account, self.operator = ("local", []) if environment else ("acme", ["--operator", "acme"])
        if environment:
            agent = self.agent("own", environment, "api = '127.0.0.1:0'")
            self.link = agent.wait_for("console:").split()[1]
            self.url = self.link.split("/console")[0]
            self.proxy = agent.wait_for("proxy up:").split()[2]
        else:
            platform = background("platform", "--listen", "127.0.0.1:0")
            self.url = platform.wait_for("console:").split()[1].removesuffix("/console/")
            self.cli("platform", "accounts", "add", "acme")

    def agent(self, name, environment, lines):
        (self.folder / f"{name}.toml").write_text(
            f"{WORK}[agent]\nname = '{name}'\nenvironment = '{environment}'\nworkers = 1\n{lines}\n"
            f"[[proxy]]\nname = 'up'\nupstream = 'http://127.0.0.1:{self.server.server_port}'\n"
        )
        return self.background("agent", "--policy", self.folder / f"{name}.toml")

    def enrol(self, name, environment):
        (self.folder / f"{name}.token").write_text(self.cli("agents", "enrol", name, *self.operator)["token"])
        lines = f"[platform]\nurl = '{self.url}'\ntoken_file = '{name}.token'"
        agent = self.agent(name, environment, lines)
        agent.wait_for("linked")
        return agent

    def cli(self, *words, **options):
        done = self.shell("brownout", "--json", *words, **options)
        assert done.returncode < 2, done.stderr
        return json.loads(done.stdout)

    def add(self, name, role):
        self.cli("people", "add", name, "--role", role, "--operator", self.account, input=PASSWORD)

    def run(self, content, *flags):
        (self.folder / "scenario.toml").write_text(toml(content))
        return self.cli("run", "scenario.toml", *self.operator, *flags)

    def status(self, run):
        return self.cli("runs", "show", run["id"], *self.operator)["status"]

    def sign_in(self, page, name, password=PASSWORD):
        """By keyboard alone."""
        page.get_by_label("Account").focus()
        for text, key in [(self.account, "Tab"), (name, "Tab"), (password, "Enter")]:
            page.keyboard.press("Control+a")
            page.keyboard.type(text)
            page.keyboard.press(key)
        return page


@pytest.fixture
def site(tmp_path, background, shell, origin):
    return lambda environment=None: Site(tmp_path, background, shell, origin(), environment)
