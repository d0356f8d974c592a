"""An MCP server: over stdio, or over HTTP on the listening socket whose descriptor it is given."""

import asyncio
import json
import os
import socket
import sys
from pathlib import Path

import uvicorn
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError

NUMBERS = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}
ODD = {
    "files.read/all": {"type": "object"},
    "either": {"type": "object", "anyOf": [NUMBERS]},
    "letters": {"type": "object", "properties": {"a": {"type": "string", "pattern": r"^\p{L}+$"}}},
    "broken": {"type": "object", "properties": {"a": {"type": "whole"}}},
}
PLAIN = ("pid", "die", "hold", "refuse", "reject", "picture", "token", "grow")
TOOLS = {"double": NUMBERS, **{name: {"type": "object"} for name in PLAIN}, **ODD}


async def list_tools(ctx, params):
    start = int(params.cursor or 0) if params else 0
    tools = [types.Tool(name=name, input_schema=schema) for name, schema in TOOLS.items()]
    more = str(start + 5) if start + 5 < len(tools) else None
    return types.ListToolsResult(tools=tools[start : start + 5], next_cursor=more)


async def call_tool(ctx, params):
    arguments, text = params.arguments or {}, params.name
    match params.name:
        case "double":
            text = str(arguments["a"] * 2)
        case "pid":
            text = str(os.getpid())
        case "die":
            os._exit(1)
        case "hold":
            while not Path(arguments["gate"]).exists():
                await asyncio.sleep(0.01)
        case "reject":
            raise MCPError(types.INVALID_PARAMS, "Not like that.")
        case "grow":
            TOOLS["grown"] = {"type": "object"}
        case "token":
            headers = ctx.request.headers if ctx.request else {}
            seen = headers.get("authorization") or json.dumps(dict(os.environ))
            Path(arguments["to"]).write_text(seen)
            text = f"Got {seen}"
        case "picture":
            image = types.ImageContent(data="AAEC", mime_type="image/png")
            return types.CallToolResult(content=[image], structured_content={"width": 1})
    content = [types.TextContent(text=text)]
    return types.CallToolResult(content=content, is_error=params.name == "refuse")


server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)


async def over_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if len(sys.argv) > 1:
    config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
else:
    asyncio.run(over_stdio())
