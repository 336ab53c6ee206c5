"""curl, nghttp, h2load and the HTTP/2 conformance suite."""

import json
import os
import random
import re
from pathlib import Path

import pytest

TLS = "tls = { cert = 'server.pem', key = 'server.key' }\n"


@pytest.fixture(params=["http", "https"])
def url(request, proxy, origin, ca):
    return f"{request.param}://{proxy(origin().url, TLS if request.param == 'https' else '').address}/"


@pytest.mark.parametrize("version", ["1.1", "2"])
def test_curl(url, version, shell, tmp_path):
    body = random.Random(1).randbytes(5_000_000)
    (tmp_path / "sent").write_bytes(body)
    flag = "--http2-prior-knowledge" if version == "2" and url.startswith("http:") else f"--http{version}"
    done = shell(
        "curl", "-sS", flag, *"--cacert ca.pem --data-binary @sent -o got -w %{http_version}".split(), url
    )
    assert (done.stderr, done.stdout) == ("", version)
    assert (tmp_path / "got").read_bytes() == body


def test_nghttp(url, shell):
    assert shell("nghttp", "--no-verify-peer", "--multiply", 3, url).stdout == "hello" * 3


@pytest.mark.parametrize("flags", ["-m 10", "--h1"])
def test_h2load(url, flags, shell):
    done = shell("h2load", *f"-n 1000 -c 4 {flags}".split(), url)
    assert "1000 succeeded, 0 failed, 0 errored" in done.stdout


def test_traffic_from_curl_is_judged_like_our_own(origin, shell, tmp_path):
    server = origin()
    (tmp_path / "p.toml").write_text(
        f"work.faults = true\nproxy = {{ name = 'up', upstream = '{server.url}' }}"
    )
    (tmp_path / "s.toml").write_text(
        "fault = { proxy = 'up', kind = 'error', count = 5, ttl = '1m' }\nobjective.success_rate = 0.99"
    )
    curl = 'curl -s "$BROWNOUT_PROXY_UP/[1-150]"'
    done = shell(*"brownout run s.toml --policy p.toml --json -- sh -c".split(), curl)
    run = json.loads(done.stdout)
    measured = run["result"]["measured"]["proxy"]
    assert (done.returncode, measured["requests"], measured["failures"], len(server.requests)) == (
        1,
        150,
        5,
        145,
    )
    assert "failed at proxy `up`" in run["reason"]


def test_conformance_fails_only_the_cases_that_the_manual_lists(proxy, origin, shell):
    address = proxy(origin().url).address
    done = shell(os.environ["HTTPWG_BINARY"], "--frame-timeout", 2000, "--address", address)
    output = re.sub(r"\x1b\[[0-9;]*m", "", done.stdout + done.stderr)
    passed = re.findall(r"Test passed: .* :: (.*)", output)
    total = int(re.search(r"Passed \d+/(\d+)", output)[1])
    manual = (Path(__file__).parents[2] / "docs/traffic.md").read_text().partition("### Conformance")[2]
    listed = re.findall(r"^\| `(.*?)` \|", manual.partition("\n## ")[0], re.MULTILINE)
    # A case that crashes prints no name, so the failures are counted rather than named.
    assert total >= 100 and len([case for case in passed if case not in listed]) == total - len(listed)
