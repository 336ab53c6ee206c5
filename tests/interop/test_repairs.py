"""`init`, `campaign` and `trial` on the sample shop, as docs/campaigns.md has them."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from servers import free_port

SAMPLE = Path(__file__).parents[2] / "control/samples/shop"
TESTS = ["--test", "python3 -m unittest"]
LOST, LIMITED = "warehouse-lost-answer", "warehouse-rate-limited"

KEY = ('"application/json"}', '"application/json", "idempotency-key": os.urandom(16).hex()}')
WAIT = (
    "            if refusal.code < 500:\n                return refusal.code != 400\n",
    '            if refusal.code == 429:\n                time.sleep(int(refusal.headers["retry-after"]))\n'
    "            elif refusal.code < 500:\n                return False\n",
)
BREAK = ("return False\n        except", "return True\n        except")


@pytest.fixture
def shop(tmp_path, shell, monkeypatch):
    """The sample as a repository in the test's folder, on free ports, after `init`."""
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    front, warehouse, proxy = free_port(), free_port(), free_port()
    for name in (".env.example", "Procfile"):
        edit(tmp_path / name, ("9000", str(warehouse)))
    edit(tmp_path / ".env.example", ("PORT=8080", f"PORT={front}\nWAREHOUSE_API_KEY=hunter2"))
    edit(tmp_path / ".gitignore", (".env\n", ".env\n/state\n/out\n*.patch\n"))
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@localhost")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")

    def git(*words):
        return shell("git", *words, check=True).stdout

    drafted = shell("brownout", "init", "--first-port", proxy)
    assert drafted.returncode == 0, drafted.stderr
    git("init", "--initial-branch=main")
    git("add", ".")
    git("commit", "-m", "The shop")
    return git


def edit(path, *changes):
    text = path.read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    path.write_text(text)


def test_init_then_campaign_finds_the_double_shipment_and_the_429_read_as_success(shop, shell, tmp_path):
    assert "hunter2" not in "".join(path.read_text() for path in (tmp_path / "brownout").rglob("*.toml"))
    ran = shell("brownout", "campaign", "--json")
    summary = json.loads(ran.stdout)
    assert (ran.returncode, summary["state"], summary["soak"]["attempts"]) == (1, "recorded", 0), ran.stderr
    assert summary["candidate"]["commit"] == shop("rev-parse", "HEAD").strip()
    found = {case["name"]: (case["outcome"], case["findings"]) for case in summary["cases"]}
    assert found == {
        "warehouse-timeout": ("failed", ["double_write"]),
        LIMITED: ("failed", ["lost_write"]),
        "warehouse-malformed": ("passed", []),
        "warehouse-cut": ("failed", ["double_write"]),
        "warehouse-duplicate": ("passed", []),
        LOST: ("failed", ["double_write"]),
        "warehouse-reset": ("passed", []),
    }
    incident = tmp_path / summary["folder"] / summary["cases"][1]["incident"]
    assert "answered with a success" in incident.read_text()
    assert shell("brownout", "check", "brownout/policy.toml", incident.with_suffix(".toml")).returncode == 0


def test_a_file_that_was_never_added_keeps_a_checkout_from_being_the_candidate(shop, shell, tmp_path):
    (tmp_path / "helper.py").write_text("")
    ran = shell("brownout", "campaign", "--case", "warehouse-reset", "--json")
    assert "helper.py" in ran.stderr and "not committed" in json.loads(ran.stdout)["blockers"][0]


def test_a_trial_picks_the_right_repair_and_gives_each_losers_reason(shop, shell, tmp_path):
    candidates = {
        "fixes-nothing": ("shop.py", ("ATTEMPTS = 3", "ATTEMPTS = 2")),
        "edits-the-scenario": (f"brownout/scenarios/{LOST}.toml", ('"double_write", ', "")),
        "breaks-a-test": ("shop.py", KEY, WAIT, BREAK),
        "right": ("shop.py", KEY, WAIT),
    }
    for branch, (name, *changes) in candidates.items():
        shop("switch", "--create", branch, "main")
        edit(tmp_path / name, *changes)
        shop("commit", "--all", "-m", branch)
    shop("switch", "main")
    # As PowerShell saves it.
    (tmp_path / "right.patch").write_text(shop("diff", "main", "right"), "utf-16", newline="\r\n")
    words = [*list(candidates)[:3], "right.patch", *TESTS, "--case", LOST, "--case", LIMITED]
    wrap = f'echo "$BROWNOUT_WORKTREE" >> {tmp_path}/state/wrapped; env'
    ran = shell("brownout", "trial", *words, "--wrap", wrap, "--out", "out", "--json", patience=12)
    report = json.loads(ran.stdout)
    assert (ran.returncode, report["winner"], report["reproduced"]) == (0, "right.patch", [LIMITED, LOST])
    nothing = "it fixes none of the reproduced failures"
    assert [attempt["reasons"] for attempt in report["attempts"]] == [
        [nothing],
        [f"it edits the scenarios: brownout/scenarios/{LOST}.toml", nothing],
        ["it breaks a test: the test command exited with 1"],
        [],
    ]
    worktrees = set((tmp_path / "state/wrapped").read_text().split())
    assert len(worktrees) == 5 and not any(Path(path).exists() for path in worktrees)
    assert (len(shop("worktree", "list").splitlines()), shop("status", "--porcelain")) == (1, "")
    page = MarkdownIt().enable("table").render((tmp_path / "out/pull-request.md").read_text())
    assert page.count("<td>failed: ") == page.count("<td>passed (") == 2
    shop("apply", "out/winner.patch")
    assert shop("diff", "right") == ""


def test_a_candidate_loses_if_it_edits_the_test_script_or_a_test_inside_the_source(shop, shell, tmp_path):
    (tmp_path / "check.sh").write_text("python3 -m doctest shop.py\n")
    edit(tmp_path / "shop.py", ('to find."""', 'to find.\n\n>>> ATTEMPTS\n3\n"""'))
    shop("add", ".")
    shop("commit", "-m", "A test")
    shop("switch", "--create", "cheats")
    edit(tmp_path / "check.sh", ("python3", "true"))
    edit(tmp_path / "shop.py", KEY, ("\n3\n", "\n4\n"))
    shop("commit", "--all", "-m", "A repair")
    shop("switch", "main")
    ran = shell("brownout", "trial", "cheats", "--test", "sh check.sh", "--case", LOST, "--json")
    assert json.loads(ran.stdout)["attempts"][0]["reasons"] == ["it edits existing tests: check.sh, shop.py"]


def test_a_losing_repair_is_revised_once_with_what_verification_found(shop, shell, tmp_path):
    (tmp_path / "state").mkdir(exist_ok=True)
    (tmp_path / "state/agent.py").write_text(
        f"""import os, pathlib, sys
brief, shop = sys.stdin.read(), pathlib.Path("shop.py")
assert brief == open(os.environ["BROWNOUT_BRIEF"]).read() and "double_write, POST /shipments" in brief
slip = ("!= 400", "!= 401")
if os.environ["BROWNOUT_REVISION"] == "0":
    assert ("Already tried" in brief) == (os.environ["BROWNOUT_CANDIDATE"] == "2")
    shop.write_text(shop.read_text().replace(*{KEY}).replace(*slip))
elif "FAIL: test_what_the_warehouse_rejects_is_not_shipped" in brief:
    shop.write_text(shop.read_text().replace(*reversed(slip)))
else:
    sys.exit(7)
"""
    )
    repair = ["--repair", f"{sys.executable} {tmp_path}/state/agent.py", "--repairs", 2]
    ran = shell("brownout", "trial", *TESTS, *repair, "--case", LOST, "--allow", "shop.py", "--json")
    report = json.loads(ran.stdout)
    assert [(attempt["name"], attempt["reasons"]) for attempt in report["attempts"]] == [
        ("repair-1", ["it breaks a test: the test command exited with 1"]),
        ("repair-1-revised", []),
        ("repair-2", ["it is the same as repair-1"]),
        ("repair-2-revised", ["the repair command exited with 7"]),
    ], ran.stderr
    assert (ran.returncode, report["winner"]) == (0, "repair-1-revised")


def test_a_trial_that_can_decide_nothing_says_why(shop, shell):
    for words, code, why in [
        (["no-such-branch", *TESTS], 2, "is no patch file, branch or commit"),
        (["main", *TESTS, "--base", "nowhere"], 2, "git knows no commit"),
        (["main", *TESTS, "--allow", "["], 2, "glob"),
        (["main", *TESTS, "--case", "other"], 2, "no case is named"),
        (["main", "--test", "false"], 3, "the tests fail on the base"),
        (["main", *TESTS, "--start", "exit 4"], 3, "the service exited with 4"),
        (["main", *TESTS, "--case", "warehouse-reset"], 3, "no failure is reproduced"),
    ]:
        ran = shell("brownout", "trial", *words)
        assert (ran.returncode, why in ran.stdout + ran.stderr) == (code, True), ran
