"""Explorations through the official MCP client."""

import asyncio
import json
import os
import signal
import sys
from pathlib import Path

import pytest
from mcp.shared.exceptions import MCPError

from servers import PATIENCE, eventually
from test_mcp import call, over_http, over_stdio, policy, serve

RETRIES_A_WRITE = """
import sys, urllib.request, uuid
body = ('{"order": "%s"}' % uuid.uuid4()).encode()
try:
    urllib.request.urlopen(sys.argv[1] + "/charges", body).read()
except OSError:
    urllib.request.urlopen(sys.argv[1] + "/charges", body).read()
"""
HANGS = ["sh", "-c", "echo $$ > pid; exec sleep 600"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def hanging_process():
    return Path("/proc") / eventually(lambda: Path("pid").read_text().strip())


async def explore(client, **arguments):
    report = await call(client, "explore", **arguments)
    while not report["done"]:
        report = await call(client, "explore")
    return report


def test_a_double_write_is_found_and_its_report_is_read_on_every_transport(
    origin, background, state, tmp_path
):
    server = origin()

    async def find():
        async with over_stdio("--allow-commands") as client:
            command = [sys.executable, "-c", RETRIES_A_WRITE, server.url]
            return await explore(client, command=command, only=["lost answer"])

    report = asyncio.run(find())
    (finding,) = report["findings"]
    assert report["verdict"] == "fail"
    assert (finding["kind"], finding["operation"]) == ("double_write", "POST /charges")
    assert Path(finding["scenario"]).is_file() and server.url in finding["reproduce"]

    async def read(connection):
        async with connection as client:
            (listed,) = (await call(client, "list_runs", scenario="explore"))["runs"]
            assert listed["run_id"] == report["run_id"]
            run = await call(client, "get_run", run_id=report["run_id"])
            assert [found["kind"] for found in run["exploration"]["found"]] == ["double_write"]
            assert "reliability_get_exploration" in run["next"]

            stored = await call(client, "get_exploration", run_id=report["run_id"])
            assert (stored["run_id"], stored["findings"][0]["fix"]) == (report["run_id"], finding["fix"])
            assert stored["findings"][0]["reproduce"].endswith("-- COMMAND")
            arguments = {"run_id": report["run_id"], "full": True}
            whole = (await client.call_tool("reliability_get_exploration", arguments)).structured_content
            case_run = whole["call_sites"][0]["cases"][0]["run"]
            refusal = await call(client, "get_exploration", True, run_id=case_run)
            assert "keeps no exploration" in refusal["reason"]

    asyncio.run(read(over_stdio()))
    url = serve(background, policy(tmp_path, server.url))
    asyncio.run(read(over_http(url, (state / "token").read_text().strip())))


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_no_command_runs_without_the_flag(transport, origin, background, state, tmp_path):
    if transport == "stdio":
        connection = over_stdio()
    else:
        url = serve(background, policy(tmp_path, origin().url))
        connection = over_http(url, (state / "token").read_text().strip())

    async def story():
        async with connection as client:
            names = [tool.name for tool in (await client.list_tools()).tools]
            assert "reliability_get_exploration" in names and "reliability_explore" not in names
            with pytest.raises(MCPError, match="not found"):
                await client.call_tool("reliability_explore", {"command": ["touch", "ran"]})

    asyncio.run(story())
    assert not Path("ran").exists()


def test_bad_arguments_are_refused_and_none_becomes_a_flag():
    touch = ["touch", "ran"]

    async def story():
        async with over_stdio("--allow-commands") as client:
            assert "reliability_explore" in [tool.name for tool in (await client.list_tools()).tools]
            for arguments, reason in [
                ({}, "no exploration has been started"),
                ({"map": True}, "give a `command`"),
                ({"command": []}, "give a program"),
                ({"command": ["touch", "a\0b"]}, "NUL"),
                ({"command": touch, "cancel": True}, "takes no `command`"),
                ({"command": touch, "time": "--allow=localhost"}, "for '--time"),
                ({"command": touch, "stall": "1h"}, "--stall"),
                ({"command": ["--allow", "localhost", "--", *touch]}, "--allow"),
            ]:
                refusal = await call(client, "explore", True, **arguments)
                assert refusal["status"] == "refused" and reason in refusal["reason"], refusal
            result = await client.call_tool("reliability_explore", {"command": touch, "allow": ["localhost"]})
            assert result.is_error and "unknown field `allow`" in result.content[0].text

    asyncio.run(story())
    assert not Path("ran").exists()


def test_one_exploration_runs_at_a_time_until_it_is_cancelled():
    async def story():
        async with over_stdio("--allow-commands") as client:
            assert not (await call(client, "explore", command=HANGS, timeout_seconds=0))["done"]
            process = hanging_process()
            again = await call(client, "explore", command=HANGS, timeout_seconds=0.3)
            assert (again["done"], again["progress"][-1]) == (False, "fault-free run 1")
            assert "another exploration" in (await call(client, "explore", True, command=["true"]))["reason"]
            assert process == hanging_process() and process.exists()

            cancelled = await call(client, "explore", cancel=True)
            assert (cancelled["done"], cancelled["verdict"], process.exists()) == (
                True,
                "inconclusive",
                False,
            )

            # Once an outcome has been returned, the same arguments start anew.
            failing = ["sh", "-c", "echo once >> runs; echo no database; exit 1"]
            for runs in (2, 4):
                failed = await explore(client, command=failing)
                assert "no database" in failed["log"][-1]
                assert Path("runs").read_text().count("once") == runs

    asyncio.run(story())


@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGKILL])
def test_an_exploration_ends_with_its_server(ending, background):
    server = background("mcp", "--allow-commands").process
    client = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    start = {"name": "reliability_explore", "arguments": {"command": HANGS, "timeout_seconds": 0}}
    for message in [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": start},
    ]:
        print(json.dumps({"jsonrpc": "2.0"} | message), file=server.stdin, flush=True)
    process = hanging_process()
    assert process.exists()
    if ending:
        os.kill(server.pid, ending)
        assert eventually(lambda: not process.exists())
    else:
        server.stdin.close()
        assert (server.wait(PATIENCE), process.exists()) == (0, False)
