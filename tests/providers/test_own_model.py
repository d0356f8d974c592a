"""A `Model` of the user's own."""

import asyncio
import json

import pytest

from swarmlog import Agent, Completion, Model, ProposedCall, ProviderError, Runtime, Usage
from swarmlog.testing import assert_replays
from tests.providers.conftest import weather


class Gateway:
    name = "anthropic/claude-sonnet-4-6"

    def __init__(self):
        self.is_warm = False

    async def complete(self, request, on_text):
        if not self.is_warm:
            self.is_warm = True
            on_text("Lost.")
            raise ProviderError("It is starting.", transient=True, retry_after="0.01")
        last, usage = request.messages[-1], Usage(input_tokens=1000, output_tokens=10)
        if last.role == "user":
            asked = ProposedCall(request.tools[0]["name"], json.dumps({"city": last.text}), "id-1")
            return Completion(calls=[asked], usage=usage)
        assert request.messages[-2].calls[0].provider_id == "id-1"
        await asyncio.to_thread(on_text, last.text)
        return Completion(last.text, usage=usage)


@pytest.mark.parametrize("kind", ["inline", "ray"])
async def test_it_streams_calls_tools_counts_and_is_tried_again(store, kind):
    assert isinstance(Gateway(), Model)
    agent = Agent("a", Gateway(), tools=[weather])
    async with Runtime(agent, store, kind) as runtime:
        session, shown = runtime.session("s"), ""
        async for each in session.stream("Oslo", "messages"):
            shown = "" if each.type == "discard" else shown + each.text
        assert shown == "Sunny in Oslo."
        assert (await session.wait()).usage == Usage(input_tokens=2000, output_tokens=20)
        [row] = await runtime.usage(by="model")
        await session.export(recording := store.parent / "s.jsonl")
    assert (row["model"], row["cost"]) == ("custom/anthropic/claude-sonnet-4-6", 0.0063)
    await asyncio.to_thread(assert_replays, agent, recording)


class Fixed:
    name = "fixed"

    def __init__(self, *replies):
        self.replies, self.requests = list(replies), []

    async def complete(self, request, on_text):
        self.requests.append(request)
        if isinstance(reply := self.replies.pop(0), Exception):
            raise reply
        return reply


async def send(store, model, **keywords):
    async with Runtime(Agent("a", model, tools=[weather], **keywords), store, "inline") as runtime:
        return await runtime.session("s").send("Hi.")


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ("Hello.", "must return a Completion, not str"),
        (Completion(7), "text must be text"),
        (Completion("Hi.", stop="stop"), "stop is one of"),
        (Completion("Hi.", usage={"prompt_tokens": 3}), "Unknown count 'prompt_tokens'"),
        (Completion("Hi.", usage=Usage(input_tokens=-1)), "below 0"),
        (Completion(calls=[{"name": "weather"}]), "must be a ProposedCall"),
        (ProviderError("No credit."), "custom/fixed: No credit."),
        (KeyError("choices"), "KeyError: 'choices'"),
    ],
)
async def test_a_fault_fails_the_turn_at_once_and_is_named(store, reply, said):
    assert said in (await send(store, model := Fixed(reply))).error
    assert len(model.requests) == 1


async def test_what_a_gateways_json_holds_is_taken_as_it_is(store):
    asked = Completion(None, [ProposedCall("weather", {"city": "Oslo"}, 7)], usage=None)
    model = Fixed(asked, Completion("Sunny.", None, usage={"input_tokens": 3}))
    assert (await send(store, model)).usage.input_tokens == 3
    assert model.requests[1].messages[-1].text == "Sunny in Oslo."


async def test_a_fallback_answers_in_its_place(store):
    reply = await send(store, Fixed(ProviderError("Down.")), fallback="mock/echo")
    assert reply.text == "You said: Hi."


async def test_a_request_that_is_too_long_is_cut_and_sent_again(store):
    model = Fixed(Completion("One."), ProviderError("Too long.", too_long=True), Completion("Two."))
    async with Runtime(Agent("a", model), store, "inline") as runtime:
        await runtime.session("s").send("word " * 5000)
        assert (await runtime.session("s").send("Hi.")).text == "Two."
    assert len(str(model.requests[2].messages)) < len(str(model.requests[1].messages))


async def test_a_model_with_no_name_is_recorded_by_its_class(store):
    class Gateway:
        async def complete(self, request, on_text):
            return Completion("Hello.")

    async with Runtime(Agent("a", Gateway()), store, "inline") as runtime:
        await runtime.session("s").send("Hi.")
        assert [row["model"] for row in await runtime.usage(by="model")] == ["custom/Gateway"]


async def test_its_name_alone_reaches_no_model(store):
    assert "Give the agent that object" in (await send(store, "custom/fixed")).error
