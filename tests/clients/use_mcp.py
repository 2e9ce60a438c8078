"""Uses cfleet's tools through the official MCP client: use_mcp.py URL TESTER_TOKEN TRADER_TOKEN"""

import asyncio
import sys
from contextlib import asynccontextmanager

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

URL, TESTER, TRADER = sys.argv[1:]
BOT = {"cbot": "demo", "account": 123, "symbol": "EURUSD", "period": "h1"}
BACKTEST = BOT | {"from": "2025-01-01", "to": "2025-03-01"}


@asynccontextmanager
async def connect(token):
    headers = {"Authorization": f"Bearer {token}"}
    async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http:
        async with Client(streamable_http_client(URL, http_client=http)) as client:
            yield client


async def call(client, tool, arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.structured_content


async def refusal(client, tool, arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error, result.content
    return result.content[0].text


async def test(client):
    tools = {tool.name for tool in (await client.list_tools()).tools}
    reading = {"list", "inspect", "logs", "rank", "verdict", "cluster_status", "pnl", "positions"}
    assert tools == reading | {"backtest", "sweep", "extend_sweep", "stop"}, tools
    assert [cbot["name"] for cbot in (await call(client, "list", {"what": "cbots"}))["items"]] == ["demo"]
    assert "Fast" in str(await call(client, "inspect", {"cbot": "demo"}))
    assert (await call(client, "cluster_status", {}))["nodes"]
    assert (await call(client, "pnl", {"by": "symbol"}))["rows"] == []
    assert (await call(client, "positions", {}))["accounts"] == []

    backtest = await call(client, "backtest", BACKTEST | {"parameters": {"Fast": 7}})
    assert backtest["state"] == "completed" and backtest["summary"]["trades"] > 0, backtest
    assert "Fitness" in (await call(client, "logs", {"instance": backtest["id"]}))["log"]
    assert "to: " in await refusal(client, "backtest", BACKTEST | {"to": "soon"})

    sweep = await call(client, "sweep", {"backtest": BACKTEST, "vary": {"Fast": "6..8"}})
    async with asyncio.timeout(60):
        while (ranked := await call(client, "rank", {"sweep": sweep["id"]}))["state"] != "completed":
            await asyncio.sleep(0.1)
    by_fast = {row["parameters"]["Fast"]: row["summary"] for row in ranked["ranking"]}
    assert by_fast.keys() == {"6", "7", "8"} and by_fast["7"] == backtest["summary"], ranked

    search = {"backtest": BACKTEST, "vary": {"Fast": "2..20"}, "search": "guided", "budget": 2, "idempotencyKey": "a"}
    guided = {"sweep": (await call(client, "sweep", search))["id"]}
    assert (await call(client, "sweep", search))["id"] == guided["sweep"]
    assert "key" in (await refusal(client, "sweep", search | {"budget": 9})).lower()
    assert (await call(client, "extend_sweep", guided | {"budget": 3}))["members"]["total"] == 3
    verdict = await call(client, "verdict", {"sweep": sweep["id"]})
    assert verdict["rating"] == "tooLittleData" and verdict["evidence"]["trials"] == 3, verdict


async def main():
    async with connect(TESTER) as tester, connect(TRADER) as trader:
        await test(tester)
        assert "`trade`" in await refusal(tester, "run", BOT | {"name": "live"})
        run = {"instance": (await call(trader, "run", BOT | {"name": "live"}))["id"]}
        assert "`trade`" in await refusal(tester, "stop", run)
        await call(trader, "stop", run)
        assert (await call(trader, "inspect", run | {"wait": True}))["state"] == "stopped"


asyncio.run(main())
