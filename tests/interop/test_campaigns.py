"""The fence, resuming, the soak, and what keeps evidence from becoming final."""

import hashlib
import json
import shutil
import signal
import socket

import pytest

from servers import eventually, free_port

SOAK = """
[soak]
duration = "2s"
sample_every = "500ms"
canary = [{ scenario = "smoke.toml", every = "500ms", min_count = 2 }]
metric = [{ name = "queue", command = "cat queue", at_most = 10 }]
"""
HEAD = "policy = 'policy.toml'\nsmoke = 'smoke.toml'\n"
CANDIDATE = (
    "candidate = { commit = { command = 'cat commit' }, image = { command = 'echo a/b@sha256:ab' } }\n"
)
SLOW = "[[case]]\nscenario = 'slow.toml'\n"
PLANTED = "ghp_" + "a1" * 18


class Campaign:
    def __init__(self, folder, shell, server):
        self.folder, self.shell, self.server, self.evidence = folder, shell, server, folder / "evidence"
        self.write("commit", "abc123\n")
        self.write("queue", "3\n")
        self.write("policy.toml", self.policy())
        self.write("smoke.toml", f"[[check]]\nurl = '{server.url}/health'")
        self.write(
            "slow.toml",
            "load = { proxy = 'up', rate = 20, headers = { x-key = 'hunter2' } }\n"
            "fault = [{ proxy = 'up', kind = 'latency', delay = '5ms', ttl = '300ms' }]",
        )
        self.plan(SLOW)

    def policy(self, agent=""):
        proxy = f"[[proxy]]\nname = 'up'\nupstream = '{self.server.url}'"
        return f"agent = {{ {agent} }}\nwork = {{ faults = true, load = true }}\n{proxy}"

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def plan(self, cases, head=HEAD + CANDIDATE, soak=SOAK):
        self.write("plan.toml", head + cases + soak)

    def words(self):
        return ["campaign", self.folder / "plan.toml", "--evidence", self.evidence]

    def call(self, *words):
        ran = self.shell("brownout", *words, "--json")
        return ran.returncode, json.loads(ran.stdout)

    def run(self, *flags):
        return self.call(*self.words(), *flags)

    def receipts(self):
        return [json.loads(path.read_text()) for path in sorted(self.evidence.glob("receipts/*"))]

    def blockers(self):
        code, summary = self.call("campaign", "finalize", self.evidence)
        assert (code, summary["seal"]) == (1, None) and summary["state"] != "final"
        assert self.call("campaign", "verify", self.evidence) == (1, summary)
        return "\n".join(summary["blockers"])

    def forge(self, name, change):
        """Edits a file, and mends every checksum."""
        document = json.loads((self.evidence / name).read_text())
        change(document)
        (self.evidence / name).write_text(json.dumps(document))
        manifest = json.loads((self.evidence / "manifest.json").read_text())

        def digest(name):
            return hashlib.sha256((self.evidence / name).read_bytes()).hexdigest()

        manifest["files"][name] = digest(name)
        (self.evidence / "manifest.json").write_text(json.dumps(manifest))
        sums = [f"{digest(name)}  {name}\n" for name in [*manifest["files"], "manifest.json"]]
        (self.evidence / "SHA256SUMS").write_text("".join(sums))


@pytest.fixture
def campaign(tmp_path, shell, origin):
    return Campaign(tmp_path, shell, origin())


def test_evidence_becomes_final_only_while_nothing_is_wrong_with_it(campaign, shell):
    code, summary = campaign.run()
    assert (code, summary["state"], summary["blockers"]) == (0, "recorded", [])
    assert summary["candidate"] == {"commit": "abc123", "image": "sha256:ab"}
    assert campaign.call("campaign", "verify", campaign.evidence)[0] == 3
    evidence, kept, soak = campaign.evidence, campaign.folder / "kept", "receipts/0002.json"
    shutil.copytree(evidence, kept)

    def append(name, text):
        with (evidence / name).open("a") as file:
            file.write(text)

    def issue(**keys):
        keys = {"title": "a", "severity": "low", "owner": "b", "disposition": "c"} | keys
        append("known-issues.toml", "[[issue]]\n" + "".join(f"{k} = '{v}'\n" for k, v in keys.items() if v))

    def forge_soak(**keys):
        campaign.forge(soak, lambda receipt: receipt["soak"].update(keys))

    def forge_case(**keys):
        campaign.forge("receipts/0001.json", lambda receipt: receipt.update(keys))

    for harm, words in [
        (lambda: append("receipts/0001.json", " "), "receipts/0001.json has been edited"),
        (lambda: (evidence / "receipts/0001.json").unlink(), "0001.json cannot be read"),
        (lambda: forge_soak(canary_passes=[]), "the canary `smoke` has 0 of 2 passes"),
        (lambda: forge_soak(measured_ms=1500), "it measured 1s 500ms of 2s"),
        (lambda: forge_soak(samples=[]), "0 of 4 samples"),
        (lambda: forge_case(candidate={"commit": "other"}), "about another candidate"),
        (lambda: forge_case(outcome="not_applicable"), "`slow`: it has not been attempted"),
        (lambda: forge_case(smoke=None), "a smoke check after it"),
        (lambda: forge_case(reason=PLANTED), "0001.json:1 holds a credential"),
        (lambda: issue(title=PLANTED), "holds a credential"),
        (lambda: issue(title="on 10.0.0.7"), "holds a private address"),
        (lambda: issue(severity="High"), "known issue `a` is high"),
        (lambda: issue(owner=None), "owner: this key is required"),
        (lambda: append("notes.txt", "hello"), "notes.txt is not part of the evidence"),
        (lambda: (evidence / "plan.json").chmod(0o644), "has mode 0644"),
    ]:
        harm()
        blockers = campaign.blockers()
        assert words in blockers and PLANTED not in blockers
        shutil.rmtree(evidence)
        shutil.copytree(kept, evidence)

    issue(title="<b>slow</b>")
    code, final = campaign.call("campaign", "finalize", evidence)
    assert (code, final["state"]) == (0, "final")
    assert r"\<b\>slow" in (evidence / "report.md").read_text()
    assert {path.stat().st_mode & 0o777 for path in evidence.rglob("*") if path.is_file()} == {0o600}
    assert shell("sh", "-c", "cd evidence && sha256sum --check SHA256SUMS").returncode == 0
    assert campaign.call("campaign", "verify", evidence, "--seal", final["seal"]) == (0, final)
    assert "it is final" in campaign.run()[1]["reason"]
    forge_case(recovery_ms=1)
    assert campaign.call("campaign", "verify", evidence, "--seal", final["seal"])[0] == 1
    issue()
    assert campaign.call("campaign", "verify", evidence)[1]["blockers"] == [
        "known-issues.toml has been edited"
    ]


def test_a_failed_last_attempt_blocks_and_a_later_pass_erases_nothing(campaign):
    campaign.plan(SLOW + "command = 'sleep 0.2; test -e mended && test -n \"$BROWNOUT_PROXY_UP\"'\n")
    assert campaign.run()[0] == 1
    assert "`slow`: its last attempt failed" in campaign.blockers()
    first = campaign.receipts()
    campaign.write("mended", "")
    code, summary = campaign.run()
    assert (code, summary["cases"][0]["attempts"], summary["cases"][0]["failures"]) == (0, 2, 1)
    assert campaign.receipts()[:1] == first and (campaign.evidence / "incidents/0001-slow.md").exists()
    assert not any("hunter2" in path.read_text() for path in campaign.evidence.rglob("*.*"))
    assert campaign.run("--case", "slow")[0] == 0
    assert "soak: there has been none since the last case" in campaign.blockers()


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (lambda campaign, _: campaign.write("commit", "def456"), "the candidate changed to def456"),
        (lambda campaign, _: campaign.write("queue", "11"), "`queue` is 11, and may be at most 10"),
        (lambda campaign, _: setattr(campaign.server, "status", 500), "failed: the canary `smoke`"),
        (lambda _, process: process.send_signal(signal.SIGINT), "s of 1m"),
    ],
)
def test_a_soak_that_goes_wrong_blocks(campaign, background, harm, words):
    campaign.plan(SLOW, soak=SOAK.replace('"2s"', '"1m"'))
    running = background(*campaign.words())
    running.wait_for("soak: 1s")
    harm(campaign, running.process)
    assert running.process.wait(20) in (1, 3)
    assert words in campaign.blockers()
    campaign.write("commit", "def456")
    campaign.server.status = 200
    assert "the candidate is now def456" in campaign.run()[1]["reason"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_restore_always_runs_and_an_interrupted_campaign_resumes(campaign, background, ending):
    port = free_port()
    inject = "touch broken; test -e resumed || sleep 60"
    start = f"start = 'python3 -m http.server --bind 127.0.0.1 {port} & wait'\n"
    campaign.write("smoke.toml", f"[[check]]\nurl = 'http://127.0.0.1:{port}/commit'")
    probe = f"candidate.commit.url = 'http://127.0.0.1:{port}/commit'\n"
    outage = f"[[case]]\nname = 'down'\nscenario = 'smoke.toml'\ninject = '{inject}'\nrestore = 'rm broken'\n"
    campaign.plan(SLOW + outage, HEAD + start + probe)
    running, broken = background(*campaign.words()), campaign.folder / "broken"
    eventually(broken.exists)
    assert "another command is using" in campaign.call("campaign", "verify", campaign.evidence)[1]["reason"]
    assert "something already listens" in campaign.run()[1]["reason"]
    running.process.send_signal(ending)
    running.process.wait(20)
    eventually(lambda: not broken.exists())

    def is_closed():
        with socket.socket() as knock:
            return knock.connect_ex(("127.0.0.1", port)) != 0

    eventually(is_closed)
    campaign.write("resumed", "")
    assert campaign.run()[0] == 0 and not broken.exists()
    receipts = campaign.receipts()
    expected = [("slow", "passed"), ("down", "interrupted"), ("down", "passed"), (None, "passed")]
    assert [(receipt["case"], receipt["outcome"]) for receipt in receipts] == expected
    assert receipts[2]["restored"] and receipts[2]["recovery_ms"] is not None
    assert receipts[3]["soak"]["samples"][0]["metrics"].keys() == {"queue", "resident_bytes", "descriptors"}


def test_a_failure_stands_even_if_its_attempt_is_killed_and_the_next_begins_with_a_reset(
    campaign, background
):
    campaign.write("down.toml", f"[[check]]\nurl = 'http://127.0.0.1:{free_port()}/'")
    restore = "test -e restoring || { touch restoring; sleep 60; }"
    outage = f"[[case]]\nscenario = 'down.toml'\ninject = 'true'\nrestore = '{restore}'\n"
    campaign.plan(outage, HEAD + CANDIDATE + "reset = 'touch was-reset'\n")
    running = background(*campaign.words())
    eventually((campaign.folder / "restoring").exists)
    running.kill()
    assert campaign.run()[1]["cases"][0]["failures"] == 2 and (campaign.folder / "was-reset").exists()
    campaign.write("policy.toml", campaign.policy().replace("localhost", "127.0.0.1"))
    assert "an upstream has changed" in campaign.run()[1]["reason"]


def test_nothing_is_injected_without_a_healthy_baseline_or_after_a_failed_restore(campaign):
    outage = "[[case]]\nscenario = 'smoke.toml'\ninject = 'touch injected; false'\nrestore = 'false'\n"
    campaign.plan(outage + SLOW)
    campaign.server.status = 503
    code, summary = campaign.run()
    assert (code, summary["state"]) == (3, "draft") and not (campaign.folder / "injected").exists()
    campaign.server.status = 200
    code, summary = campaign.run()
    assert (code, summary["cases"][0]["reason"]) == (1, "the restore command exited with 1")
    assert summary["cases"][1]["attempts"] == 0


def test_the_fence_and_a_dry_run_send_nothing(campaign):
    head, smoke = HEAD + CANDIDATE, "[[case]]\nscenario = 'smoke.toml'\n"
    assert campaign.run("--dry-run")[0] == 0
    for agent, plan, words in [
        ("environment = 'live'", (SLOW, head), "counts as production"),
        ("production = true", (SLOW, head), "counts as production"),
        ("", (SLOW, head + "deny = ['localhost']\n"), "the proxy `up` names localhost"),
        ("", (SLOW + "command = 'echo db.shop.test'\n", head + "deny = ['shop.test']\n"), "a command names"),
        ("", (smoke, head), "a case needs a failure"),
        ("", (SLOW + "inject = 'true'\nrestore = 'true'\n", head), "one failure at a time"),
        ("", (SLOW + SLOW, head), "two cases are named"),
        ("", (SLOW, head.replace("smoke.toml", "slow.toml")), "cannot have a fault"),
    ]:
        campaign.write("policy.toml", campaign.policy(agent))
        campaign.plan(*plan)
        for flags in ([], ["--dry-run"]):
            code, refusal = campaign.run(*flags)
            assert code == 2 and words in refusal["reason"]
    campaign.plan(SLOW, head + "deny = ['127.0.0.0/8']\n")
    assert "on the deny list" in campaign.run()[1]["reason"]
    assert campaign.server.requests == [] and not campaign.evidence.exists()


def test_a_campaign_runs_on_an_agent_that_stays_up(campaign, background):
    campaign.write("policy.toml", campaign.policy("name = 'staging-1', api = '127.0.0.1:0'"))
    background("agent", "--policy", campaign.folder / "policy.toml").wait_for("ready")
    campaign.plan(SLOW, "agent = 'staging-1'\nsmoke = 'smoke.toml'\n" + CANDIDATE)
    assert campaign.run("--case", "slow")[0] == 0
    shown = campaign.call("runs", "show", campaign.receipts()[0]["run"]["id"])[1]
    assert shown["executor"] == "staging-1"
