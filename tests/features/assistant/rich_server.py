"""An MCP server that uses more of the protocol than tools. It is served in the test's own loop."""

import asyncio
import base64
import socket
from contextlib import asynccontextmanager

import uvicorn
from mcp import types
from mcp.server import Server

from tests.providers.test_tool_images import png

SEAT = {"type": "object", "properties": {"seat": {"type": "integer"}}, "required": ["seat"]}
SHAPES = {
    "type": "object",
    "oneOf": [
        {"properties": {"kind": {"const": kind}, size: {"type": "number"}}, "required": [size]}
        for kind, size in (("circle", "radius"), ("square", "side"))
    ],
}


async def list_tools(ctx, params):
    def tool(name, schema=None, **more):
        return types.Tool(name=name, input_schema=schema or {"type": "object"}, **more)

    if params and params.cursor == "":
        return types.ListToolsResult(tools=[tool("book"), tool("photo")])
    hidden = tool("refresh", _meta={"ui": {"visibility": ["app"]}})
    return types.ListToolsResult(tools=[tool("area", SHAPES), hidden], next_cursor="")


async def call_tool(ctx, params):
    content = types.TextContent(text="Done.")
    if params.name == "photo":
        content = types.ImageContent(data=base64.b64encode(png()).decode(), mime_type="image/png")
    elif params.name == "book":
        if ctx.protocol_version < "2026":
            answer = await ctx.session.elicit_form("Which seat?", SEAT, ctx.request_id)
        elif not (answer := (params.input_responses or {}).get("seat")):
            form = types.ElicitRequestFormParams(message="Which seat?", requested_schema=SEAT)
            asked = {"seat": types.ElicitRequest(params=form)}
            return types.InputRequiredResult(input_requests=asked)
        content = types.TextContent(text=f"{answer.action} {answer.content}")
    return types.CallToolResult(content=[content])


async def list_resources(ctx, params):
    uris = "doc://terms", "ui://page"
    return types.ListResourcesResult(resources=[types.Resource(name="n", uri=it) for it in uris])


async def read_resource(ctx, params):
    text = types.TextResourceContents(uri=params.uri, text="No refunds.")
    return types.ReadResourceResult(contents=[text])


def make():
    return Server(
        "rich",
        instructions="Book before you pay.",
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_resources=list_resources,
        on_read_resource=read_resource,
    )


def sse_only():
    from mcp.server.sse import SseServerTransport
    from starlette.responses import Response

    transport, server = SseServerTransport("/messages/"), make()

    async def app(scope, receive, send):
        if scope["type"] != "http":
            return
        if scope["path"] == "/messages/":
            await transport.handle_post_message(scope, receive, send)
        elif scope["method"] != "GET":
            await Response(status_code=405)(scope, receive, send)
        else:
            async with transport.connect_sse(scope, receive, send) as streams:
                await server.run(*streams, server.create_initialization_options())

    return app


def guarded(token):
    """A server that needs a token, and is its own OAuth issuer."""
    from starlette.responses import JSONResponse, Response

    inner = make().streamable_http_app()

    async def app(scope, receive, send):
        if scope.get("path", "/mcp") != "/mcp":
            root = "http://{}:{}".format(*scope["server"])
            about = {"resource": f"{root}/mcp", "authorization_servers": [root], "issuer": root}
            about |= {"authorization_endpoint": f"{root}/ask", "token_endpoint": f"{root}/token"}
            about |= {"response_types_supported": ["code"]}
            granted = {"access_token": token.split()[1].decode(), "token_type": "Bearer"}
            await JSONResponse(granted if scope["path"] == "/token" else about)(
                scope, receive, send
            )
            return
        allowed = scope["type"] != "http" or (b"authorization", token) in scope["headers"]
        await (inner if allowed else Response(status_code=401))(scope, receive, send)

    return app


@asynccontextmanager
async def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1)
        running = asyncio.create_task((server := uvicorn.Server(config))._serve([listening]))
        try:
            yield f"http://127.0.0.1:{listening.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            await running
