"""Each client reports its own error for a refusal, a slow connect and a bad certificate."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from conftest import BINARY
from servers import free_port

TLS = "tls = { cert = 'server.pem', key = 'server.key', issuer = { cert = 'ca.pem', key = 'ca.key' } }"
PYTHON = "import requests, sys; print(requests.get(sys.argv[1], timeout=(int(sys.argv[2]), 30)).text)"
NODE = "fetch(process.argv[1]).then((r) => r.text()).then(console.log, (e) => console.log(e.cause.code))"
JAVA = ["java", "-XX:TieredStopAtLevel=1", "-Djavax.net.ssl.trustStore=ca.p12"]
JAVA += ["-Djavax.net.ssl.trustStorePassword=password", Path(__file__).parent / "java/Connect.java"]

# What curl, Python, Node and Java each say.
EXPECTED = {
    "": ["hello"] * 4,
    "kind = 'refuse'": ["curl: (7)", "Connection refused", "ECONNREFUSED", "java.net.ConnectException"],
    "kind = 'connect_delay'\ndelay = '30s'": [
        "curl: (28)",
        "ConnectTimeout",
        "UND_ERR_CONNECT_TIMEOUT",
        "HttpConnectTimeoutException",
    ],
    "kind = 'bad_certificate'\nproblem = 'expired'": [
        "certificate has expired",
        "certificate has expired",
        "CERT_HAS_EXPIRED",
        "CertificateExpiredException",
    ],
    "kind = 'bad_certificate'\nproblem = 'wrong_name'": [
        "no alternative certificate subject name matches",
        "Hostname mismatch",
        "ERR_TLS_CERT_ALTNAME_INVALID",
        "No subject alternative DNS name matching localhost",
    ],
    "kind = 'bad_certificate'\nproblem = 'untrusted'": [
        "unable to get local issuer certificate",
        "unable to get local issuer certificate",
        "UNABLE_TO_VERIFY_LEAF_SIGNATURE",
        "unable to find valid certification path",
    ],
}


@pytest.mark.parametrize("fault", EXPECTED, ids="none refuse delay expired wrong_name untrusted".split())
def test_clients_report_their_own_errors(proxy, origin, ca, shell, tmp_path, fault):
    ca.private_key_pem.write_to_path(tmp_path / "ca.key")
    shell(
        *"keytool -importcert -noprompt -file ca.pem -keystore ca.p12 -storepass password".split(), check=True
    )
    run = proxy(origin().url, f"max_latency = '1m'\n{TLS}", [f"{fault}\nttl = '3m'"] if fault else [])
    # The timeout covers the handshake too, which can be slow on a busy machine.
    url, seconds = f"https://localhost:{run.port}/", 1 if "delay" in fault else 30
    trust = os.environ | dict.fromkeys(
        ["CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"], "ca.pem"
    )
    commands = [
        ["curl", "-sS", "--connect-timeout", seconds, url],
        [sys.executable, "-c", PYTHON, url, seconds],
        ["node", "-e", NODE, url],
        [*JAVA, url, seconds],
    ]
    for command, words in zip(commands, EXPECTED[fault], strict=True):
        done = shell(*command, env=trust)
        assert words in done.stdout + done.stderr


UNPRIVILEGED = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}

# Fails on a kernel that keeps filters on TCP sockets from ordinary users.
ATTACH_FILTER = """
import ctypes, socket, struct
program = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 1))
socket.socket().setsockopt(socket.SOL_SOCKET, 26, struct.pack("HP", 1, ctypes.addressof(program)))
"""


def test_without_privilege_a_connect_is_refused_and_is_delayed_if_the_kernel_allows(origin, shell):
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        folder.chmod(0o777)
        binary = shutil.copy(BINARY, folder)
        (folder / "policy.toml").write_text(
            f"work.faults = true\n[[proxy]]\nname = 'up'\nlisten = '127.0.0.1:{port}'\n"
            f"upstream = '{origin().url}'\nmax_error_share = 1"
        )

        def curl(fault, seconds):
            (folder / "s.toml").write_text(f"[[fault]]\nproxy = 'up'\nttl = '1m'\n{fault}")
            words = [binary, "run", folder / "s.toml", "--policy", folder / "policy.toml", "--json", "--"]
            words += ["curl", "-s", "--connect-timeout", seconds, f"http://127.0.0.1:{port}/"]
            done = shell(*words, env={"PATH": "/usr/bin:/bin", "HOME": name}, **UNPRIVILEGED)
            run = json.loads(done.stdout)
            return run["result"]["command"]["code"], run["result"]["faults"][0]["hits"], run["reason"]

        assert curl("kind = 'refuse'", 30)[0] == 7
        timed_out = curl("kind = 'connect_delay'\ndelay = '2s'", 1)
        if shell("/usr/bin/python3", "-c", ATTACH_FILTER, **UNPRIVILEGED).returncode == 0:
            assert timed_out[:2] == (28, 1)
            assert curl("kind = 'connect_delay'\ndelay = '1s'", 30)[:2] == (0, 1)
        else:
            assert timed_out[:2] == (0, 0) and "only with CAP_NET_ADMIN" in timed_out[2]


def test_without_privilege_a_captured_connect_is_delayed(origin, shell):
    with tempfile.TemporaryDirectory() as name:
        folder, url = Path(name), origin().url
        folder.chmod(0o777)
        binary = shutil.copy(BINARY, folder)
        fault = f"proxy = '{url.removeprefix('http://')}'\nkind = 'connect_delay'\ndelay = '2s'\nttl = '1m'"
        (folder / "s.toml").write_text(f"[[fault]]\n{fault}")
        for seconds, code in [(1, 28), (30, 0)]:
            words = [binary, "run", folder / "s.toml", "--capture", "--json", "--"]
            words += ["curl", "-s", "-o", "/dev/null", "--connect-timeout", seconds, url]
            done = shell(*words, env={"PATH": "/usr/bin:/bin", "HOME": name}, **UNPRIVILEGED)
            result = json.loads(done.stdout)["result"]
            assert result["command"]["code"] == code and result["faults"][0]["hits"] > 0
