"""curl, nghttp, h2load, Java's HttpClient and the HTTP/2 conformance suite."""

import json
import os
import random
import re
import signal
from pathlib import Path

import pytest

from servers import free_port, serving

TLS = "tls = { cert = 'server.pem', key = 'server.key' }\n"
HOUR_MS = 3_600_000


@pytest.fixture
def nghttpx(origin, tmp_path):
    """The URL of a server that speaks both versions of HTTP."""
    port, server = free_port(), origin()
    ends = [f"--frontend=127.0.0.1,{port};no-tls", f"--backend=127.0.0.1,{server.server_port}"]
    (tmp_path / "empty.conf").touch()
    words = ["nghttpx", "--single-process", "--conf", tmp_path / "empty.conf", *ends]
    with serving(words, port, signal.SIGKILL):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(params=["http", "http2"])
def upstream(request, origin):
    """An upstream's URL, and the policy's line for its protocol."""
    address = request.getfixturevalue("nghttpx") if request.param == "http2" else origin().url
    return address, f"protocol = '{request.param}'\n"


@pytest.fixture(params=["http", "https"])
def url(request, proxy, upstream, ca):
    address, lines = upstream
    return f"{request.param}://{proxy(address, lines + (TLS if request.param == 'https' else '')).address}/"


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


def test_java_offers_h2c_and_every_request_is_still_faulted_and_counted(proxy, nghttpx, shell):
    # nghttpx accepts the offer, where Python's server would ignore it.
    java = ["java", Path(__file__).parent / "java/Posts.java"]
    direct = shell(*java, nghttpx, "/a", "/a")
    assert direct.stdout.splitlines()[-1] == "200 HTTP_2", direct
    run = proxy(nghttpx, faults=["kind = 'error'\nmatch.path = '/b'"])
    done = shell(*java, f"http://{run.address}", "/a", "/b", "/a", "/b")
    assert done.stdout.split()[::2] == ["200", "503", "200", "503"], done
    measured = run.finish()["measured"]["proxy"]
    assert (measured["requests"], measured["failures"]) == (4, 2)


def test_traffic_from_curl_is_judged_like_our_own(origin, shell, tmp_path):
    server = origin()
    (tmp_path / "p.toml").write_text(
        f"work.faults = true\nproxy = {{ name = 'up', upstream = '{server.url}' }}"
    )
    # The second error breaches, which by default could end the fault before its fifth.
    (tmp_path / "s.toml").write_text(
        "fault = { proxy = 'up', kind = 'error', count = 5, ttl = '1m' }\n"
        "objective = { success_rate = 0.99, stop_on_breach = false }"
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


def test_conformance_fails_only_the_cases_that_the_manual_lists(proxy, upstream, shell):
    address = proxy(*upstream).address
    # The suite has one thread, which a failing case's backtrace would hold for seconds.
    env = os.environ | {"RUST_BACKTRACE": "0", "RUST_LIB_BACKTRACE": "0"}

    def httpwg(*flags):
        suite = [os.environ["HTTPWG_BINARY"], "--address", address, "--connect-timeout", HOUR_MS]
        done = shell(*suite, *flags, env=env, patience=1)
        return done.stdout + done.stderr

    cases = re.findall(r"Running test: (.* :: (.*))", httpwg("--verbose"))
    manual = (Path(__file__).parents[2] / "docs/traffic.md").read_text().partition("### Conformance")[2]
    listed = re.findall(r"^\| `(.*?)` \|", manual.partition("\n## ")[0], re.MULTILINE)
    assert len(cases) >= 100 and set(listed) <= {name for _, name in cases}
    for case, name in cases:
        if name not in listed or "http2" in upstream[1]:
            # The suite takes its own timeout for a close, so silence would pass if it could time out.
            output = httpwg("--filter", case, "--frame-timeout", HOUR_MS)
            assert f"Test passed: {case}\n" in output, output
