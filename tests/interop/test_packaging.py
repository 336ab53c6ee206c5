"""What is shipped beside the binary, held against the tools that read it."""

import json
import re
import tomllib
from pathlib import Path

import kubernetes_validate
import yaml
from jsonschema import Draft7Validator

ROOT = Path(__file__).parents[2]


def test_the_schemas_accept_every_example_and_catch_a_slip(shell, tmp_path):
    schemas = {
        kind: json.loads(shell("brownout", "generate", f"{kind}-schema").stdout)
        for kind in ("policy", "scenario")
    }
    pages = "".join(path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    examples = re.findall(r"```toml\n(.*?)```", pages, re.S) + [
        path.read_text() for path in ROOT.glob("docs/examples/*.toml")
    ]
    for number, example in enumerate(examples):
        (tmp_path / f"{number}.toml").write_text(example)
    checked = json.loads(
        shell("brownout", "check", "--json", *(f"{n}.toml" for n in range(len(examples)))).stdout
    )
    known = [
        (file["kind"], text)
        for file, text in zip(checked["files"], examples, strict=True)
        if file["kind"] in schemas
    ]
    assert len(known) > 15
    for kind, example in known:
        Draft7Validator.check_schema(schemas[kind])
        Draft7Validator(schemas[kind]).validate(tomllib.loads(example))
    for slip in [{"kind": "slow"}, {"ttl": 30}, {"share": 99}, {"dealy": "1s"}]:
        fault = {"proxy": "a", "kind": "latency", "ttl": "1s"} | slip
        assert not Draft7Validator(schemas["scenario"]).is_valid({"fault": [fault]})


def test_the_manifests_fit_kubernetes_and_their_files_fit_brownout(shell, tmp_path):
    resources = [
        resource
        for path in ROOT.glob("packaging/kubernetes/*")
        for resource in yaml.safe_load_all(path.read_text())
    ]
    files = {name: text for resource in resources for name, text in resource.get("data", {}).items()}
    for resource in resources:
        kubernetes_validate.validate(resource, "1.33", strict=True)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert len(files) == 2 and shell("brownout", "check", *files).returncode == 0


def test_completions_complete_and_the_manual_has_every_command(shell):
    script = shell("brownout", "generate", "completions", "bash").stdout
    complete = (
        'COMP_WORDS=(brownout camp) COMP_CWORD=1; _brownout brownout camp brownout; echo "${COMPREPLY[@]}"'
    )
    assert shell("bash", input=script + complete).stdout == "campaign\n"
    page = shell("brownout", "generate", "man").stdout
    assert all(f'.SH "BROWNOUT {name}"' in page for name in ("RUN", "FAULTS ADD", "PLATFORM BACKUP"))
