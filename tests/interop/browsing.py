"""A real Chromium, and platforms for it to visit."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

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
WORK = "work = { faults = true, load = true }\n"

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        # No name resolves, so the browser cannot leave loopback.
        flags = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        yield browser
        browser.close()


@pytest.fixture
def browse(chromium):
    """Opens a URL in a browser of its own. An exception, an alert or a foreign load fails the test."""
    contexts, troubles = [], []

    def start(url, **options):
        contexts.append(chromium.new_context(**options))
        page, home = contexts[-1].new_page(), url.split("/console")[0]
        page.on("pageerror", troubles.append)
        page.on("dialog", lambda box: box.accept() if box.type == "confirm" else troubles.append(box.message))
        page.on("console", lambda line: "Content Security Policy" in line.text and troubles.append(line.text))
        page.on("request", lambda sent: sent.url.startswith((home, "blob:")) or troubles.append(sent.url))
        page.goto(url)
        return page

    yield start
    for context in contexts:
        context.close()
    assert not troubles


def visit(page, name):
    tab = page.get_by_role("navigation").get_by_role("link", name=name)
    tab.click()
    expect(tab).to_have_attribute("aria-current", "page")
    expect(page.get_by_text("Loading…")).to_have_count(0)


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
        self.agent(name, environment, lines).wait_for("linked")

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
            page.keyboard.press("Control+A")
            page.keyboard.insert_text(text)
            page.keyboard.press(key)
        return page


@pytest.fixture
def site(tmp_path, background, shell, origin):
    return lambda environment=None: Site(tmp_path, background, shell, origin(), environment)
