"""TLS on either side, against OpenSSL."""

import json
import random
import socket
import ssl
from datetime import UTC, datetime

import pytest
import trustme

TLS = "tls = { cert = 'server.pem', key = 'server.key' }\n"
TRUST = "upstream_tls = { ca = 'ca.pem' }\n"
LAST_YEAR = {"not_before": datetime(2020, 1, 1, tzinfo=UTC), "not_after": datetime(2021, 1, 1, tzinfo=UTC)}


def fetch(shell, run):
    return shell("curl", "-s", f"http://{run.address}/").stdout


def test_the_upstream_gets_its_name_and_is_trusted_by_a_ca_or_the_system(proxy, origin, ca, shell, tmp_path):
    ca.issue("named", "engine.test")
    server = origin("named")
    assert (
        fetch(shell, proxy(server.url, "upstream_tls = { ca = 'ca.pem', server_name = 'engine.test' }"))
        == "hello"
    )
    assert server.names == ["engine.test"]
    assert (
        fetch(shell, proxy(origin("server").url, env={"SSL_CERT_FILE": str(tmp_path / "ca.pem")})) == "hello"
    )
    assert fetch(shell, proxy(server.url, "upstream_tls.verify = false")) == "hello"


def test_a_self_signed_certificate_is_trusted_only_when_it_is_named(proxy, origin, ca, shell):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=own -keyout own.key -out own.pem -addext"
    assert shell(*make.split(), "subjectAltName=DNS:localhost").returncode == 0
    url = origin("own").url
    assert fetch(shell, proxy(url, "upstream_tls.ca = 'own.pem'")) == "hello"
    assert "self-signed" in fetch(shell, proxy(url, TRUST))
    assert "another name" in fetch(
        shell, proxy(url, "upstream_tls = { ca = 'own.pem', server_name = 'b.test' }")
    )


def test_what_is_wrong_with_the_upstream_is_named_to_the_caller_and_the_operator(proxy, origin, ca, shell):
    ca.issue("old", "localhost", **LAST_YEAR)
    ca.issue("other", "other.test")
    for url, lines, words in [
        (origin("old").url, TRUST, "certificate that has expired"),
        (origin("other").url, TRUST, "certificate for another name"),
        (origin("server").url, "", "unknown issuer"),
        (origin("server", wants_client=True).url, TRUST, "asks for a client certificate"),
    ]:
        run = proxy(url, lines)
        assert words in fetch(shell, run)
        run.wait_for(words)
        assert words in run.finish()["proxies"]["up"]["trouble"]


def test_client_certificates_work_both_ways(proxy, origin, ca, shell, tmp_path):
    run = proxy(
        origin("server", wants_client=True).url,
        "tls = { cert = 'server.pem', key = 'server.key', client_ca = 'ca.pem' }\n"
        "upstream_tls = { ca = 'ca.pem', cert = 'client.pem', key = 'client.key' }",
    )
    curl = ["curl", "-s", "--cacert", "ca.pem", f"https://{run.address}/"]
    assert shell(*curl, "--cert", "client.pem", "--key", "client.key").stdout == "hello"
    assert shell(*curl).returncode != 0
    run.wait_for("a caller showed no certificate")
    trustme.CA().issue_cert("x.test").private_key_and_cert_chain_pem.write_to_path(tmp_path / "stranger.pem")
    assert shell(*curl, "--cert", "stranger.pem").returncode != 0


@pytest.mark.parametrize(
    ("tls", "words"),
    [
        ("cert = 'old.pem', key = 'old.key'", "old.pem: the certificate expired at 2021-01-01"),
        ("cert = 'server.pem', key = 'client.key'", "client.key: this is not the key of the certificate in"),
        ("cert = 'server.key', key = 'server.key'", "server.key: holds no PEM certificate"),
        ("cert = 'server.pem', key = 'server.pem'", "server.pem: holds no unencrypted PEM private key"),
        ("cert = 'absent.pem', key = 'server.key'", "absent.pem: No such file"),
    ],
)
def test_our_own_bad_files_are_named_by_check_and_at_start(ca, shell, tmp_path, tls, words):
    ca.issue("old", "localhost", **LAST_YEAR)
    (tmp_path / "p.toml").write_text(f"[[proxy]]\nname = 'up'\nupstream = '127.0.0.1:1'\ntls = {{ {tls} }}")
    for command in (["check"], ["agent", "--policy"]):
        done = shell("brownout", *command, "p.toml")
        assert done.returncode == 2 and words in done.stderr, done.stderr


def test_pem_files_as_windows_saves_them(proxy, origin, ca, shell, tmp_path):
    for name in ("server.pem", "server.key"):
        (tmp_path / name).write_bytes(
            b"\xef\xbb\xbf" + (tmp_path / name).read_bytes().replace(b"\n", b" \r\n")
        )
    assert (
        shell("curl", "-s", "--cacert", "ca.pem", f"https://{proxy(origin().url, TLS).address}").stdout
        == "hello"
    )


@pytest.mark.parametrize("protocol", ["http", "tcp"])
@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_bulk_passes_and_only_a_whole_stream_ends_with_close_notify(proxy, origin, ca, protocol, version):
    def exchange(run):
        context = ssl.create_default_context()
        context.maximum_version = version
        ca.configure_trust(context)
        plain = socket.create_connection(("127.0.0.1", run.port), timeout=30)
        with context.wrap_socket(plain, server_hostname="localhost", suppress_ragged_eofs=False) as caller:
            caller.sendall(b"POST / HTTP/1.0\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
            return b"".join(iter(lambda: caller.recv(1 << 16), b""))

    body, lines = random.Random(1).randbytes(10_000_000), f"protocol = '{protocol}'\n{TLS}"
    assert exchange(proxy(origin().url, lines)).endswith(body)
    with pytest.raises((ConnectionResetError, ssl.SSLEOFError)):
        exchange(proxy(origin("server").url, lines + TRUST, ["kind = 'truncate'\nafter_bytes = 5000"]))


@pytest.mark.parametrize("protocol", ["http", "http2"])
def test_our_load_speaks_tls_and_verifies(proxy, origin, ca, shell, protocol):
    url = f"https://{proxy(origin().url, TLS).address}"

    def load(*flags):
        done = shell(
            *f"brownout load {url} --protocol {protocol} --rate 100 --duration 200ms --json".split(), *flags
        )
        return json.loads(done.stdout)["result"]

    assert load("--ca", "ca.pem")["measured"]["load"]["success_rate"] == 1
    assert "unknown issuer" in load()["load"]["trouble"]


def test_load_at_our_own_tls_listener_needs_no_settings_and_a_command_gets_https(origin, ca, shell, tmp_path):
    policy = f"work.load = true\n[[proxy]]\nname = 'up'\nupstream = '{origin().url}'\n{TLS}"
    (tmp_path / "p.toml").write_text(policy)
    (tmp_path / "s.toml").write_text("load = { proxy = 'up', rate = 50 }")
    done = shell(*"brownout run s.toml --policy p.toml --json -- sh -c".split(), "echo $BROWNOUT_PROXY_UP")
    assert json.loads(done.stdout)["result"]["measured"]["load"]["success_rate"] == 1
    assert "https://127.0.0.1:" in done.stderr


def test_an_unframed_answer_without_close_notify_is_not_passed_on_as_whole(proxy, origin, ca, shell):
    server = origin("server")

    class Unframed(server.RequestHandlerClass):
        def do_GET(self):
            self.close_connection = True
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nperhaps cut")

    server.RequestHandlerClass = Unframed
    done = shell("curl", "-sS", "--http2-prior-knowledge", f"http://{proxy(server.url, TRUST).address}")
    assert "INTERNAL_ERROR" in done.stderr
