"""Each turn is one trace, whatever it goes through."""

import asyncio
import json
import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.semconv.schemas import Schemas

from swarmlog import Agent, Runtime, tool
from swarmlog.definitions.model import ProviderError
from swarmlog.server import create_app
from swarmlog.testing import ScriptedModel, call
from tests.server.apps import client_of, served

CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@pytest.fixture
def provider(monkeypatch):
    """OpenTelemetry lets a process set its provider only once."""
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", own := TracerProvider(shutdown_on_exit=False))
    return own


@pytest.fixture
def spans(provider):
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    return exporter.get_finished_spans


def tree(spans):
    """Each span as the path to it. A parent that was never exported fails the test."""
    by_id = {each.context.span_id: each for each in spans}
    assert len(by_id) == len(spans) and len({each.context.trace_id for each in spans}) == 1

    def path(span):
        return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

    return sorted(map(path, spans))


def named(spans, name):
    return [each for each in spans if each.name == name]


def shop(approval=False):
    tracer = trace.get_tracer("shop")

    @tool(approval=approval)
    def refund(reason: str) -> str:
        with tracer.start_as_current_span("bank", attributes={"amount": 49}) as span:
            span.add_event("paid")
        return "secret result"

    clerk = Agent(
        "clerk", ScriptedModel([call("refund", reason="secret"), "Paid."]), tools=[refund]
    )
    model = ScriptedModel([call("clerk", input="secret request"), "secret answer"])
    return Agent("desk", model, tools=[clerk.as_tool()])


def whole_turn(top=""):
    desk = f"{top}invoke_agent desk"
    clerk = f"{desk} > execute_tool clerk > invoke_agent clerk"
    chats = [f"{agent} > chat scripted" for agent in (desk, clerk)] * 2
    tools = [f"{clerk} > execute_tool refund", f"{clerk} > execute_tool refund > bank"]
    return sorted([desk, f"{desk} > execute_tool clerk", clerk, *chats, *tools])


@pytest.mark.parametrize("kind", ["inline", "ray"])
async def test_a_turn_is_under_its_caller_with_its_child_and_its_tools_spans(spans, store, kind):
    async with Runtime(shop(), store, kind) as runtime:
        with trace.get_tracer("app").start_as_current_span("app"):
            reply = await runtime.session("s").send("secret message")
    assert tree(spans()) == ["app", *whole_turn("app > ")]
    (turn,), (bank,) = named(spans(), "invoke_agent desk"), named(spans(), "bank")
    assert turn.attributes["gen_ai.conversation.id"] == "s"
    assert turn.attributes["gen_ai.usage.output_tokens"] == reply.usage.output_tokens > 0
    assert turn.attributes["swarmlog.outcome"] == "done"
    assert turn.start_time <= bank.start_time <= bank.end_time <= turn.end_time
    assert (bank.attributes["amount"], bank.events[0].name) == (49, "paid")
    assert bank.instrumentation_scope.name == "shop"
    assert "secret" not in "".join(each.to_json() for each in spans())


async def test_names_are_the_conventions_and_content_comes_when_asked_for(
    spans, store, monkeypatch
):
    monkeypatch.setenv(CONTENT, "true")
    async with Runtime(shop(), store, "inline") as runtime:
        await runtime.session("s").send("secret message")
    used = {name for each in spans() for name in each.attributes if name.startswith("gen_ai.")}
    assert used <= {each for each in vars(gen_ai_attributes).values() if isinstance(each, str)}
    (turn,), (paid,) = named(spans(), "invoke_agent desk"), named(spans(), "execute_tool refund")
    assert turn.instrumentation_scope.schema_url == Schemas.V1_45_0.value
    assert json.loads(turn.attributes["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "secret message"}]}
    ]
    assert "secret answer" in turn.attributes["gen_ai.output.messages"]
    assert paid.attributes["gen_ai.tool.call.result"] == "secret result"
    first = named(spans(), "chat scripted")[0].attributes
    assert (first["gen_ai.provider.name"], first["gen_ai.response.model"]) == ("mock", "scripted")
    assert first["gen_ai.response.finish_reasons"] == ("tool_call",)


async def test_a_wait_and_a_queued_message_keep_their_traces_in_another_runtime(spans, store):
    async with Runtime(shop(approval=True), store, "inline") as runtime:
        (pending,) = (await runtime.session("s").send("One.")).pending
        with trace.get_tracer("app").start_as_current_span("second") as second:
            await runtime.session("s").send("Two.")
    async with Runtime(shop(approval=True), store, "inline") as runtime:
        await runtime.session("s").approve(pending.call_id)
        await runtime.session("s").wait()
    later = [each for each in spans() if each.context.trace_id == second.context.trace_id]
    assert "second > invoke_agent desk" in tree(later)
    assert tree([each for each in spans() if each not in later]) == whole_turn()


async def test_a_turn_that_is_taken_over_keeps_its_trace(spans, store):
    asked = asyncio.Event()

    async def hang(request):
        asked.set()
        await asyncio.Event().wait()

    async with Runtime(Agent("a", ScriptedModel(hang)), store, "inline", drain=0) as runtime:
        await runtime.session("s").start("Hello.")
        await asked.wait()
    async with Runtime(Agent("a", ScriptedModel(["Hi."])), store, "inline") as runtime:
        await runtime.session("s").wait()
    assert tree(spans()) == ["invoke_agent a", *["invoke_agent a > chat scripted"] * 2]
    errors = [each.attributes.get("error.type") for each in spans()]
    assert errors == ["process_lost", None, None]


async def test_a_providers_retries_share_a_span_and_a_failed_turn_can_go_on(spans, store):
    busy = ProviderError("secret", transient=True, retry_after=0)
    replies = iter([ProviderError("secret"), busy, "Hi."])
    agent = Agent("a", ScriptedModel(lambda request: next(replies)))
    async with Runtime(agent, store, "inline") as runtime:
        assert (await runtime.session("s").send("Hello.")).status == "failed"
        assert (await runtime.session("s").retry()).text == "Hi."
    assert tree(spans()) == sorted(["invoke_agent a", "invoke_agent a > chat scripted"] * 2)
    assert [each.status.is_ok for each in spans()] == [False, False, True, True]
    assert "secret" not in "".join(each.to_json() for each in spans())


async def test_a_turn_that_is_not_sampled_has_no_span_at_all(provider, spans, store):
    provider.sampler = sampling.ParentBasedTraceIdRatio(0)
    async with Runtime(shop(), store, "inline") as runtime:
        assert (await runtime.session("s").send("Hello.")).status == "done"
    assert spans() == ()


async def test_a_turn_continues_the_traceparent_of_its_request(spans, store):
    headers = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
    async with (
        Runtime(shop(), store, "inline") as runtime,
        served(create_app(runtime)) as address,
        client_of(address) as client,
    ):
        await client.post("/sessions/s/messages", json={"text": "Hello."}, headers=headers)
    ours = [each for each in spans() if "gen_ai.operation.name" in each.attributes]
    assert len(ours) == 8 and {each.context.trace_id for each in ours} == {int("ab" * 16, 16)}


PROGRAM = """
import sys
from swarmlog import Agent, Runtime
with Runtime(Agent("shop", "mock/echo"), ":memory:", "inline") as runtime:
    runtime.session("s").send_sync("Hello.")
print(any(name.startswith("opentelemetry") for name in sys.modules))
"""


def imports_opentelemetry(**variables):
    command = [sys.executable, "-c", PROGRAM]
    return subprocess.check_output(command, env=os.environ | variables, text=True) == "True\n"


def test_the_variable_alone_sends_spans_and_without_it_nothing_is_imported():
    received = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received.extend(ExportTraceServiceRequest.FromString(body).resource_spans)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        Thread(target=server.handle_request, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        assert imports_opentelemetry(OTEL_EXPORTER_OTLP_ENDPOINT=address)
    (batch,) = received
    assert [each.name for each in batch.scope_spans[0].spans] == ["chat echo", "invoke_agent shop"]
    assert {e.key: e.value.string_value for e in batch.resource.attributes}[
        "service.name"
    ] == "shop"
    assert not imports_opentelemetry()


async def test_two_tenants_turns_with_the_same_ids_have_spans_of_their_own(spans, store):
    async with Runtime(Agent("a", "mock/echo"), store, "inline") as runtime:
        with trace.get_tracer("app").start_as_current_span("request"):
            for tenant in "acme", "globex":
                await runtime.tenant(tenant).session("s1").send("Hi.", key="k")
    turns = named(spans(), "invoke_agent a")
    assert [each.attributes["swarmlog.tenant"] for each in turns] == ["acme", "globex"]
    assert [each.attributes["gen_ai.conversation.id"] for each in turns] == ["s1", "s1"]
    assert len({each.context.span_id for each in spans()}) == len(spans())
