"""The official MCP client, over stdio and over HTTP."""

import asyncio
import json
import os
import urllib.error
import urllib.request
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client


def policy(folder, upstream, environment="ci"):
    (folder / "policy.toml").write_text(
        f"agent = {{ name = 'a', api = '127.0.0.1:0', environment = '{environment}' }}\n"
        f"work = {{ faults = true, load = true }}\nproxy = {{ name = 'up', upstream = '{upstream}' }}"
    )
    return str(folder / "policy.toml")


def over_stdio(*words):
    return Client(
        StdioServerParameters(command=os.environ["BROWNOUT_BINARY"], args=["mcp", *words], env=os.environ)
    )


@asynccontextmanager
async def over_http(url, token):
    async with httpx2.AsyncClient(
        headers={"authorization": f"Bearer {token}"}, timeout=60, trust_env=False
    ) as http:
        async with Client(streamable_http_client(url, http_client=http)) as client:
            yield client


def serve(background, path):
    agent = background("agent", "--policy", path)
    url = agent.wait_for("api: ").split()[1].rstrip(",") + "/mcp"
    agent.wait_for("ready")
    return url


async def call(client, tool, is_error=False, **arguments):
    result = await client.call_tool(f"reliability_{tool}", arguments)
    assert result.is_error == is_error and len(result.content[0].text) < 4000, result.content
    return result.structured_content


async def finish(client, tool="start_run", **arguments):
    run = await call(client, tool, **arguments)
    return await call(client, "wait_run", run_id=run["run_id"])


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_two_runs_are_started_awaited_and_compared(transport, origin, background, state, tmp_path):
    server = origin()
    path = policy(tmp_path, server.url)
    scenario = {
        "check": {"proxy": "up", "name": "up"},
        "load": {"proxy": "up", "rate": 100, "duration": "500ms"},
    }
    if transport == "stdio":
        connection = over_stdio("--policy", path)
    else:
        connection = over_http(serve(background, path), (state / "token").read_text().strip())

    async def story():
        async with connection as client:
            started = await call(client, "start_run", scenario=scenario, idempotency_key="k")
            before = await finish(client, scenario=scenario, idempotency_key="k")
            assert before["run_id"] == started["run_id"] and not started["done"]
            assert (before["verdict"], before["checks_passed"], before["load"]["requests"]) == ("pass", 1, 50)

            same = await finish(client, replay=before["run_id"])
            compared = await call(client, "compare_runs", before=before["run_id"], after=same["run_id"])
            assert (same["kind"], compared["verdict"]) == ("replay", "unchanged")

            server.status = 500
            after = await finish(client, scenario=scenario, change="core#212")
            compared = await call(client, "compare_runs", before=before["run_id"], after=after["run_id"])
            assert compared["verdict"] == "regressed"
            lines = {line["what"]: line for line in compared["lines"]}
            assert list(lines) == ["verdict", "check up", "success rate", "statuses at load"]
            assert (lines["statuses at load"]["before"], after["load"]["statuses"]) == (
                "200: 50",
                {"500": 50},
            )
            assert [
                run["run_id"] for run in (await call(client, "list_runs", change="core#212"))["runs"]
            ] == [after["run_id"]]

    asyncio.run(story())


def test_faults_are_bounded_and_a_refusal_says_what_would_be_accepted(origin, tmp_path):
    fault = {"proxy": "up", "kind": "latency", "delay": "5ms", "ttl": "300ms"}

    async def story():
        async with over_stdio("--policy", policy(tmp_path, origin().url)) as client:
            assert all(
                tool.description and "confirm_" not in tool.name for tool in (await client.list_tools()).tools
            )
            (proxy,) = (await call(client, "list_agents"))["agents"][0]["proxies"]
            kinds = {kind["kind"] for kind in (await call(client, "list_faults"))["kinds"]}
            assert kinds - set(proxy["kinds"]) >= {"restart", "slow_close", "blackhole", "packet_loss"}
            assert {"latency", "error", "drop_answer", "duplicate"} <= set(proxy["kinds"])

            run = await finish(client, "run_faults", faults=[fault], load={"proxy": "up", "rate": 100})
            assert run["verdict"] == "pass" and run["faults"][0]["hits"] > 0
            refused = await call(client, "run_faults", True, faults=[fault | {"delay": "3s"}])
            assert "max_latency" in refused["reason"] and refused["accepted"]["proxies"] == [proxy]
            assert (
                "`delay`"
                in (await call(client, "run_faults", True, faults=[fault | {"dealy": "3s"}]))["reason"]
            )

            text = "load = { proxy = 'up', rate = 200 }\ncapacity = { max_rate = 200, rest = '0s' }\n"
            search = await finish(
                client, scenario=text + "objective = { success_rate = 0.9, window = '500ms' }"
            )
            assert (search["kind"], search["knee"]["low"]) == ("capacity", 200)

            long = (await call(client, "run_faults", faults=[fault | {"ttl": "5m"}]))["run_id"]
            assert not (await call(client, "wait_run", run_id=long, timeout_seconds=0.2))["done"]
            await call(client, "cancel_run", run_id=long)
            assert (await call(client, "wait_run", run_id=long))["status"] == "cancelled"

    asyncio.run(story())


def test_scopes_hold_and_production_is_only_queued(origin, background, shell, tmp_path):
    url = serve(background, policy(tmp_path, origin().url, "production"))
    reader = shell(
        "brownout", "tokens", "add", "reader", "--scope", "reliability:read", "--operator", "local"
    ).stdout
    shell(
        "brownout",
        "people",
        "add",
        "olive",
        "--role",
        "owner",
        "--operator",
        "local",
        input="correct horse battery",
    )
    sign_in = {"account": "local", "name": "olive", "password": "correct horse battery"}
    owner = httpx2.post(url.replace("/mcp", "/v1/sessions"), json=sign_in, trust_env=False).json()["token"]
    order = {
        "faults": [{"proxy": "up", "kind": "error", "share": 0.1, "ttl": "1s"}],
        "objective": {"success_rate": 0.99},
    }

    async def story():
        async with over_http(url, owner) as client:
            run = await call(client, "run_faults", **order)
            run = await call(client, "wait_run", run_id=run["run_id"], timeout_seconds=0.5)
            assert run["status"] == "queued" and "brownout runs confirm" in run["next"]
        async with over_http(url, reader.strip()) as client:
            assert (await call(client, "get_run", run_id=run["run_id"]))["status"] == "queued"
            assert "reliability:run" in (await call(client, "run_faults", True, **order))["reason"]

    asyncio.run(story())
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}).encode()
    for headers in ({}, {"authorization": "Bearer wrong"}):
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(urllib.request.Request(url, body, headers))
