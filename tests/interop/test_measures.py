"""Checks against grpcio's own health service, and the latency log in HdrHistogram's own reader."""

import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from hdrh.histogram import HdrHistogram
from hdrh.log import HistogramLogReader


def test_grpc_health_checks(shell, tmp_path):
    server, service = grpc.server(ThreadPoolExecutor(2)), health.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(service, server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    service.set("shop.Cart", health_pb2.HealthCheckResponse.SERVING)
    service.set("shop.Till", health_pb2.HealthCheckResponse.NOT_SERVING)
    server.start()
    (tmp_path / "p.toml").write_text(
        f"work.load = true\nproxy = {{ name = 'up', upstream = '{address}', protocol = 'grpc' }}"
    )
    checks = [f"proxy = 'up'\nservice = '{name}'" for name in ("shop.Cart", "shop.Till", "shop.None")]
    checks.append(f"url = 'http://{address}'\nprotocol = 'grpc'")
    (tmp_path / "s.toml").write_text("".join(f"[[check]]\n{check}\n" for check in checks))
    done = shell("brownout", "run", "s.toml", "--policy", "p.toml", "--json")
    server.stop(0)
    assert [check["reason"] for check in json.loads(done.stdout)["result"]["checks"]] == [
        None,
        "the server says NOT_SERVING",
        "the health call ended with not_found",
        None,
    ]


def test_the_latency_log_adds_up_to_the_run(shell, origin, tmp_path):
    words = ["--rate", 100, "--duration", "2500ms", "--hdr-log", "load.hlog", "--json"]
    (tmp_path / "load.hlog").write_text("stale\n" * 10_000)
    measured = json.loads(shell("brownout", "load", origin().url, *words).stdout)["result"]["measured"][
        "load"
    ]
    total = HdrHistogram(1, 3_600 * 10**9, 3)
    reader, intervals = HistogramLogReader(str(tmp_path / "load.hlog"), total), 0
    while reader.add_next_interval_histogram(total):
        intervals += 1
    assert intervals >= 3 and total.get_total_count() == measured["requests"] == 250
    assert total.get_value_at_percentile(50) / 1e6 == pytest.approx(measured["p50_ms"], rel=0.005)
    assert total.get_max_value() / 1e6 == pytest.approx(measured["max_ms"], rel=0.005)
    assert "stale" not in (tmp_path / "load.hlog").read_text()
