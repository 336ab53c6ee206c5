"""Prometheus's own checker on the metrics, and a renewed certificate under a real TLS client."""

import http.client
import signal
import ssl
import urllib.request

import pytest


def test_promtool_accepts_the_metrics(background, origin, shell, tmp_path):
    name = 'a "quoted" \\ name'
    (tmp_path / "policy.toml").write_text(
        "agent = { api = '127.0.0.1:0', metrics = '127.0.0.1:0' }\nwork = { faults = true, load = true }\n"
        f"proxy = {{ name = '{name}', upstream = '{origin().url}' }}"
    )
    (tmp_path / "s.toml").write_text(
        f"load = {{ proxy = '{name}', rate = 100 }}\n"
        f"fault = {{ proxy = '{name}', kind = 'latency', delay = '1ms', ttl = '300ms' }}"
    )
    agent = background("agent", "--policy", tmp_path / "policy.toml")
    url = agent.wait_for("metrics: ").split()[1]
    agent.wait_for("ready")
    assert shell("brownout", "run", "s.toml").returncode == 0
    page = urllib.request.urlopen(url).read().decode()
    checked = shell("promtool", "check", "metrics", input=page)
    assert (checked.returncode, checked.stderr) == (0, "") and "brownout_fault_hits_total{" in page


def test_a_reload_takes_up_a_renewed_certificate(background, origin, ca, tmp_path):
    (tmp_path / "policy.toml").write_text(
        f"agent.api = '127.0.0.1:0'\n[[proxy]]\nname = 'up'\nupstream = '{origin().url}'\n"
        "tls = { cert = 'server.pem', key = 'server.key' }"
    )
    agent = background("agent", "--policy", tmp_path / "policy.toml")
    port = int(agent.wait_for("proxy up:").split()[2].split(":")[1])
    context = ssl.create_default_context(cafile=tmp_path / "ca.pem")

    def fetch(connection):
        connection.request("GET", "/")
        return connection.getresponse().read()

    old = http.client.HTTPSConnection("127.0.0.1", port, context=context)
    assert fetch(old) == b"hello"
    ca.issue("server", "localhost")
    agent.process.send_signal(signal.SIGHUP)
    agent.wait_for("reloaded")
    assert fetch(old) == fetch(http.client.HTTPSConnection("localhost", port, context=context)) == b"hello"
    with pytest.raises(ssl.SSLCertVerificationError):
        fetch(http.client.HTTPSConnection("127.0.0.1", port, context=context))
