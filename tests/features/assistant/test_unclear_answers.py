"""A call of a server or a program is `unknown`, unless its answer proves that it was refused."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from swarmlog import MCPServer, cli_tool
from tests.features.assistant.prompts import result, results
from tests.puppet import of_type, script, use

TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("pay", "look")]


class Handler(BaseHTTPRequestHandler):
    """A server whose tools answer as their arguments say."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        match request["method"]:
            case "initialize":
                about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "", "version": ""}}
                wish = {"result": {"protocolVersion": "2025-11-25", **about}}
            case "tools/list":
                wish = {"result": {"tools": TOOLS}}
            case "tools/call":
                wish = request["params"]["arguments"]
            case _:
                wish = {"code": -32601} if "id" in request else {"status": 202}
        body = {"jsonrpc": "2.0", "id": request.get("id")}
        if "code" in wish:
            body["error"] = {"code": wish["code"], "message": wish.get("message", "No.")}
        else:
            body["result"] = wish.get("result")
        self.send_response(wish.get("status", 200))
        self.send_header("Content-Type", wish.get("type", "application/json"))
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{running.server_port}"
        yield MCPServer("bank", url=url, read_only="look", connect_timeout=90)
        running.shutdown()


def text(words, **more):
    return {"content": [{"type": "text", "text": words}], **more}


ANSWERS = [
    ({"code": -32001}, "unknown"),
    ({"code": -32603}, "unknown"),
    ({"code": 1}, "unknown"),
    ({"code": -32602, "status": 504}, "unknown"),
    ({"code": -32602, "message": "Output validation error"}, "unknown"),
    ({"status": 202}, "unknown"),
    ({"type": "text/html"}, "unknown"),
    ({"type": "text/html", "status": 502}, "unknown"),
    ({"result": text("Request timed out", isError=True)}, "unknown"),
    ({"result": text("No such order", isError=True)}, "error"),
    ({"code": -32600}, "error"),
    ({"code": -32602}, "error"),
    ({"code": -32601, "status": 404}, "error"),
    ({"type": "text/html", "status": 401}, "error"),
    ({"type": "text/html", "status": 429}, "error"),
]


@pytest.mark.parametrize(("answer", "outcome"), ANSWERS)
async def test_only_a_refusal_is_an_error(session_with, server, answer, outcome):
    session = await session_with(server)
    assert (await result(session, "look", **answer))[0] == "error"
    assert (await result(session, "pay", **answer))[0] == outcome


async def test_calls_side_by_side_are_each_judged_by_their_own_answer(session_with, server):
    session = await session_with(server)
    await session.send(script([use("pay", status=each, code=-32600) for each in (202, 401) * 4]))
    status = {
        each.call_id: each.arguments["status"] for each in await of_type(session, "tool-call")
    }
    got = {(status[each.call_id], each.outcome) for each in await of_type(session, "tool-result")}
    assert got == {(202, "unknown"), (401, "error")} and len(await results(session)) == 8


@pytest.mark.parametrize(
    ("words", "structured", "shown"),
    [
        ("1 ticket", {"id": 7}, '1 ticket\n{"id": 7}'),
        ('{\n "id": 7}', {"id": 7}, '{\n "id": 7}'),
        ("7", {"result": "7"}, "7"),
        ("7", {"result": 7}, "7"),
    ],
)
async def test_text_and_data_come_once_each(session_with, server, words, structured, shown):
    answer = text(words, structuredContent=structured)
    assert await result(await session_with(server), "look", result=answer) == ("ok", shown)


@pytest.mark.parametrize(
    ("code", "outcome"),
    [
        ("raise TimeoutError('timed out')", "unknown"),
        ("raise SystemExit(124)", "unknown"),
        ("raise SystemExit('Failed to connect to bank: timed out')", "error"),
        ("raise SystemExit('No such order')", "error"),
    ],
)
async def test_a_program_whose_own_request_timed_out(session_with, code, outcome):
    python = [sys.executable, "-Sc"]
    session = await session_with(
        cli_tool(python, name="pay", help=None),
        cli_tool(python, name="look", help=None, read_only=True),
    )
    assert (await result(session, "look", args=[code]))[0] == "error"
    assert (await result(session, "pay", args=[code]))[0] == outcome


async def test_a_password_inside_a_variable_is_hidden(session_with):
    env = {"DATABASE_URL": "postgresql://ann:correct-horse@db/a?sslpassword=battery-staple"}
    session = await session_with(cli_tool([sys.executable, "-Sc"], name="it", help=None, env=env))
    _, shown = await result(session, "it", args=["import os; print(os.environ['DATABASE_URL'])"])
    assert shown.strip() == "postgresql://ann:[hidden]@db/a?sslpassword=[hidden]"
