"""Runs that lose answers, and what their verdicts must be."""

import json
import os
from dataclasses import dataclass

import pytest

PASSED, FAILED, INCONCLUSIVE = 0, 1, 3


def lose_answers(match, count=1):
    return f"kind = 'drop_answer'\nmatch = {{ {match} }}\ncount = {count}\n"


@dataclass
class Verdict:
    """What a finished run said."""

    exit_code: int
    result: dict
    log: str
    run_id: str | None = None

    @property
    def hits(self):
        return sum(fault["hits"] for fault in self.result["faults"])

    @property
    def double_writes(self):
        return [finding for finding in self.result["findings"] if finding["kind"] == "double_write"]

    def assert_agrees(self, repeated):
        """The run fails with one sure double write if work was repeated, and otherwise passes with none."""
        __tracebackhide__ = True
        sureness = [finding["sureness"] for finding in self.double_writes]
        expected = (FAILED, ["sure"], False) if repeated else (PASSED, [], True)
        assert (self.exit_code, sureness, self._point["met"]) == expected, self._reasons()

    def assert_passes(self):
        """For a lost answer to something that wrote nothing, where the scorecard may have nothing to say."""
        __tracebackhide__ = True
        assert (self.exit_code, self.double_writes) == (PASSED, []), self._reasons()

    def assert_no_pass(self):
        """For repeated work that the traffic may be too poor to prove."""
        __tracebackhide__ = True
        assert (self.exit_code, self._point["met"]) in [(FAILED, False), (INCONCLUSIVE, None)], (
            self._reasons()
        )

    def assert_no_blame(self):
        """For sound work that the traffic may be too poor to clear."""
        __tracebackhide__ = True
        assert self.exit_code in (PASSED, INCONCLUSIVE) and not self.double_writes, self._reasons()

    @property
    def _point(self):
        return self.result["scorecard"]["no_duplicate_work"]

    def _reasons(self):
        return f"wrong verdict, exit {self.exit_code}: {self._point} {self.result['findings']}\n{self.log}"


def verdict_of(run):
    """Ends a run of the `proxy` fixture."""
    result = run.finish()
    return Verdict(run.process.returncode, result, run.log())


@pytest.fixture
def judge(tmp_path, shell):
    """Runs a scenario of one fault on the proxy `up`, under a policy with the default bounds."""

    def run(upstream, fault, command=(), *, proxy="", agent="", scenario="", env=None):
        driver = os.environ.get("BROWNOUT_TEST_DRIVER", "auto")
        (tmp_path / "policy.toml").write_text(
            f"[agent]\ndriver = '{driver}'\nworkers = 2\n{agent}\n[work]\nfaults = true\nload = true\n"
            f"[[proxy]]\nname = 'up'\nupstream = '{upstream}'\n{proxy}\n"
        )
        (tmp_path / "scenario.toml").write_text(f"{scenario}\n[[fault]]\nproxy = 'up'\nttl = '1m'\n{fault}")
        words = "brownout run scenario.toml --policy policy.toml --json".split()
        done = shell(*words, *(["--", *command] if command else []), env=os.environ | (env or {}))
        report = json.loads(done.stdout)
        assert report.get("result"), done.stdout + done.stderr
        return Verdict(done.returncode, report["result"], done.stderr, report["id"])

    return run


@pytest.fixture
def explore(shell):
    """Explores a command that dials `address` itself. Returns the protocols and the findings."""

    def run(address, only, command, env=None):
        words = ["brownout", "explore", "--json", "--only", only, "--", *command]
        done = shell(*words, env=os.environ | {"BROWNOUT_PROXY_UP": address} | (env or {}))
        report = json.loads(done.stdout)
        assert done.returncode == (FAILED if report["findings"] else PASSED), done.stderr + report["reason"]
        protocols = {dependency["protocol"] for dependency in report["dependencies"]}
        return protocols, [(finding["kind"], finding["operation"]) for finding in report["findings"]]

    return run
