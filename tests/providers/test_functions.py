"""A model and options that functions give, and the key that no other may replace."""

import asyncio
import logging
import threading

import pytest

from swarmlog import (
    Agent,
    ConfigurationError,
    Runtime,
    State,
    Swarm,
    TurnContext,
    tool,
    workflow,
)
from swarmlog.evaluation import evaluate
from swarmlog.testing import ScriptedModel, assert_replays
from swarmlog.testing import call as scripted_call
from tests.features.forging.smithy import ON, add, doubling
from tests.providers.server import KEY, Fail, Server, call
from tests.puppet import until
from tests.tracing.test_traces import CONTENT, provider, spans

__all__ = ["provider", "spans"]

KEYS = {"ann": "ann-0123456789", "bob": "bob-9876543210"}
MODELS = {"ann": "anthropic/claude-sonnet-4-6", "bob": "groq/llama"}
CLAUDE = MODELS["ann"]


def model_of(ctx: TurnContext):
    return MODELS[ctx.client]


async def options_of(ctx: TurnContext):
    return {"api_key": KEYS[ctx.client]}


@pytest.fixture(autouse=True)
def environment(server, monkeypatch):
    """Each provider has a key in the environment, so that a wrong use of it would succeed."""
    for protocol in "messages", "responses", "chat":
        server.model(protocol, monkeypatch)
    server.default = "Fine."


def keys(server):
    return [
        each.headers.get("authorization", "").removeprefix("Bearer ") for each in server.requests
    ]


def models(server):
    return [body["model"] for body in server.bodies]


def stored(store):
    return b"".join(each.read_bytes() for each in store.parent.rglob("*") if each.is_file())


async def test_each_session_gets_its_model_and_key_and_no_key_is_kept(server, store, caplog):
    caplog.set_level(logging.DEBUG)
    server.script("Hi.", "Hi.", Fail(401, f"The key {KEYS['ann']} is revoked."))
    async with Runtime(Agent("a", model_of, options=options_of), store, "inline") as runtime:
        replies = [await runtime.session(who).send("Hi.") for who in ("ann", "bob", "ann")]
        await runtime.session("ann").export(store.parent / "ann.jsonl")
    assert keys(server) == [KEYS["ann"], KEYS["bob"], KEYS["ann"]]
    assert models(server) == ["claude-sonnet-4-6", "llama", "claude-sonnet-4-6"]
    assert "is revoked" in replies[2].error
    for key in KEYS.values():
        assert key not in f"{stored(store)} {caplog.text} {replies}"


@tool(approval=True)
def refund() -> str:
    return "Paid."


async def test_they_are_asked_again_after_a_wait_and_a_restart(server, store, monkeypatch):
    agent = Agent("a", model_of, options=options_of, tools=[refund])
    server.script(call("refund"))
    async with Runtime(agent, store, "inline") as runtime:
        [pending] = (await runtime.session("ann").send("Refund me.")).pending
    monkeypatch.setitem(KEYS, "ann", "rotated-key")
    async with Runtime(agent, store, "inline") as runtime:
        assert (await runtime.session("ann").approve(pending.call_id)).text == "Fine."
    assert keys(server) == ["ann-0123456789", "rotated-key"]


async def test_a_request_that_a_restart_cut_off_is_made_anew(server, store):
    server.script(lambda seen: asyncio.Event().wait())
    agent = Agent("a", lambda: CLAUDE, options=lambda: {"api_key": "old"})
    async with Runtime(agent, store, "inline", drain=0) as runtime:
        await runtime.session("s").start("Hi.")
        await until(lambda: server.requests)
    agent = Agent("a", lambda: "groq/llama", options=lambda: {"api_key": "new"})
    async with Runtime(agent, store, "inline") as runtime:
        assert (await runtime.session("s").wait()).text == "Fine."
    assert (models(server), keys(server)) == (["claude-sonnet-4-6", "llama"], ["old", "new"])


def raising():
    raise RuntimeError("The vault is sealed, for Zq0123456789abcdef.")


@pytest.mark.parametrize(
    ("argument", "fault", "said"),
    [
        ("options", raising, "The vault is sealed"),
        ("options", lambda: None, "must return a dictionary, not None"),
        ("options", lambda: "sk-ant-0123456789abcdef", "must return a dictionary, not str"),
        ("options", lambda: {"api_key": None}, "empty api_key"),
        ("options", lambda: {"api_key": " "}, "empty api_key"),
        ("options", lambda: {"base_url": ""}, "empty base_url"),
        ("options", lambda: {"apikey": "sk-ant-0123456789abcdef"}, "Unknown option 'apikey'"),
        ("options", lambda: {"0123456789abcdef": "api_key"}, "Unknown option '[hidden]'"),
        ("options", lambda: {"api_key": 5}, "Option 'api_key': Input should be"),
        ("options", lambda: {"api_key": b"\xff0123456789abcdef"}, "Option 'api_key'"),
        ("model", raising, "The vault is sealed"),
        ("model", lambda: None, "not None"),
        ("model", lambda: "sk-ant-0123456789abcdef", "provider/model"),
    ],
)
async def test_a_fault_fails_the_turn_and_a_retry_goes_on(server, store, argument, fault, said):
    sound = {"model": lambda: CLAUDE, "options": lambda: {"api_key": "own"}}
    answers = [fault, sound[argument]]
    agent = Agent("a", **sound | {argument: lambda: answers.pop(0)()}, fallback="groq/llama")
    async with Runtime(agent, store, "inline") as runtime:
        reply = await runtime.session("s").send("Hi.")
        assert (reply.status, server.requests) == ("failed", [])
        assert said in reply.error
        assert (await runtime.session("s").retry()).text == "Fine."
        await runtime.session("s").export(recording := store.parent / "s.jsonl")
    assert keys(server) == ["own"]
    assert b"0123456789abcdef" not in stored(store)
    await asyncio.to_thread(assert_replays, Agent("a", **sound), recording)


@pytest.mark.parametrize(
    "key", ["sk-acme-1", "acme-secret", "9f86d081884c7d65", "QmVkcm9jaw+/9A==", "xKqPzLmWvRtYbNcD"]
)
async def test_an_exception_keeps_its_words_and_loses_a_key_of_any_form(store, caplog, key):
    def options(ctx):
        raise PermissionError(f"ACME_API_KEY in /run/secrets is {key!r}, for {ctx.tenant}.")

    caplog.set_level(logging.DEBUG)
    async with Runtime(Agent("agent-no-1", CLAUDE, options=options), store, "inline") as runtime:
        reply = await runtime.tenant("shop-1234").session("s").send("Hi.")
    assert reply.error == (
        "The options function of agent 'agent-no-1' raised PermissionError: "
        "ACME_API_KEY in /run/secrets is '[hidden]', for shop-1234."
    )
    assert key not in f"{stored(store)} {caplog.text}"


@pytest.mark.parametrize("name", ["messages", "responses", "chat", "bedrock", "vertex"])
async def test_no_log_or_span_of_an_sdk_holds_the_key(
    server, store, caplog, spans, monkeypatch, name
):
    caplog.set_level(logging.DEBUG)
    options = {"api_key": KEYS["ann"], "extra_headers": {"x-pass": KEYS["bob"]}}
    server.script(Fail(401, f"{KEYS['ann']} is revoked.", {"x-refused": KEYS["ann"]}))
    agent = Agent("a", server.model(name, monkeypatch)["model"], options=lambda: options)
    async with Runtime(agent, store, "inline") as runtime:
        await runtime.session("s").send("Hi.")
    assert any(each.name.endswith("._base_client") for each in caplog.records)
    said = caplog.text + "".join(each.to_json() for each in spans())
    assert not [key for key in KEYS.values() if key in said]


async def test_a_key_in_a_header_keeps_the_environments_out(server, store):
    server.script(call("clerk", input="Look."), "Seen.", Fail(401))
    clerk = Agent("clerk", options={"extra_headers": {"x-role": "clerk"}})
    options = {"extra_headers": {"Authorization": "Bearer own"}}
    agent = Agent(
        "a", CLAUDE, options=lambda: options, tools=[clerk.as_tool()], fallback="groq/llama"
    )
    async with Runtime(agent, store, "inline") as runtime:
        reply = await runtime.session("s").send("Hi.")
    assert keys(server) == ["own"] * 3
    assert "Check the key in the option extra_headers" in reply.error


async def test_an_address_without_a_key_gets_no_other_secret(server, store):
    server.script(call("clerk", input="Look."))
    tools = [Agent("clerk", CLAUDE, options={"extra_headers": {"x-pass": "ours"}}).as_tool()]
    agent = Agent("a", CLAUDE, options=lambda: {"base_url": server.url}, tools=tools)
    async with Runtime(agent, store, "inline") as runtime:
        await runtime.session("s").send("Hi.")
    assert keys(server) == [""] * 3
    assert not any("x-pass" in each.headers for each in server.requests)


@pytest.mark.parametrize(
    ("parent", "child", "key"),
    [
        ({"model": CLAUDE, "options": lambda: {"max_tokens": 9}}, CLAUDE, "sent"),
        ({"model": model_of}, CLAUDE, "sent"),
        ({"model": model_of, "options": options_of}, None, "sent"),
        ({"model": model_of}, "groq/llama", KEY),
    ],
)
async def test_a_messages_key_goes_to_a_child_that_it_fits(server, store, parent, child, key):
    server.script(call("clerk", input="Look."), call("refund"))
    agent = Agent("a", **parent, tools=[Agent("clerk", child, tools=[refund]).as_tool()])
    async with Runtime(agent, store, "inline") as runtime:
        [pending] = (await runtime.session("ann").send("Hi.", options={"api_key": "sent"})).pending
        await runtime.session("ann").approve(pending.call_id)
    assert keys(server) == ["sent", key, key, "sent"]


async def test_a_refusal_or_a_cookie_for_one_key_changes_nothing_for_another(server, store):
    server.script(Fail(400, "Your plan has no stream_options.", {"set-cookie": "plan=free"}))
    async with Runtime(Agent("a", "groq/llama", options=options_of), store, "inline") as runtime:
        for who in "ann", "bob", "ann":
            await runtime.session(who).send("Hi.")
    assert ["stream_options" in body for body in server.bodies] == [True, False, True, False]
    assert not any("cookie" in each.headers for each in server.requests)


async def test_one_keys_429_delays_no_other(server, store):
    server.script(Fail(429, headers={"retry-after": "100"}))
    agent = Agent("a", CLAUDE, options=options_of, max_concurrency=1)
    async with Runtime(agent, store, "inline") as runtime:
        await runtime.session("ann").start("Hi.")
        await until(lambda: server.requests)
        assert (await runtime.session("bob").send("Hi.")).text == "Fine."
        await runtime.session("ann").cancel()
    assert keys(server) == [KEYS["ann"], KEYS["bob"]]


async def test_options_without_a_key_leave_it_to_the_environment(server, store):
    agent = Agent("a", CLAUDE, options=lambda: {"max_tokens": 77})
    async with Runtime(agent, store, "inline") as runtime:
        await runtime.session("s").send("Hi.")
    assert (keys(server), server.bodies[0]["max_tokens"]) == ([KEY], 77)


async def test_only_a_fallback_of_the_keys_provider_is_asked(server, store):
    server.script(Fail(404))
    agent = Agent("a", CLAUDE, options=options_of, fallback=["groq/llama", "anthropic/other"])
    async with Runtime(agent, store, "inline") as runtime:
        assert (await runtime.session("ann").send("Hi.")).text == "Fine."
    assert (models(server)[1:], keys(server)) == (["other"], [KEYS["ann"]] * 2)


@pytest.mark.parametrize("given", [{"model": "groq/llama"}, {"options": {"api_key": ""}}])
async def test_a_message_cannot_bring_the_environments_key_in(server, store, given):
    async with Runtime(Agent("a", CLAUDE, options=options_of), store, "inline") as runtime:
        reply = await runtime.session("ann").send("Hi.", **given)
    assert "no other is used" in reply.error
    assert not server.requests


async def test_the_environments_headers_do_not_go_with_the_key(server, store, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "the-vendor")
    agent = Agent("a", "openai/gpt-5.4", options=options_of)
    async with Runtime(agent, store, "inline") as runtime:
        assert (await runtime.session("ann").send("Hi.", web_search=True)).text == "Fine."
    assert keys(server) == [KEYS["ann"]]
    assert server.bodies[0]["tools"] == [{"type": "web_search"}]
    assert "the-vendor" not in server.requests[0].headers.values()


@pytest.mark.parametrize(
    "settings", [{}, {"purposes": {"summarization": "groq/llama"}}, {"active_provider": "groq"}]
)
async def test_summaries_use_the_key(server, store, settings):
    settings |= {"compact": True, "keep_messages": 2}
    agent = Agent("a", model_of, options=options_of, settings=settings)
    async with Runtime(agent, store, "inline") as runtime:
        for _ in range(3):
            await runtime.session("ann").send("Hi.")
    assert set(models(server)) == {"claude-sonnet-4-6", "claude-haiku-4-5"}
    assert set(keys(server)) == {KEYS["ann"]}


async def test_a_rescue_uses_the_key(server, store):
    server.script("", "Better.")
    settings = {"retries": 0, "rescue": "recomplete"}
    agent = Agent("a", model_of, options=options_of, settings=settings)
    async with Runtime(agent, store, "inline") as runtime:
        assert (await runtime.session("bob").send("Hi.")).text == "Better."
    assert keys(server) == [KEYS["bob"]] * 2


@pytest.mark.parametrize(
    ("child", "model", "key"),
    [
        ({"model": model_of, "options": options_of}, "claude-sonnet-4-6", KEYS["ann"]),
        ({}, "claude-sonnet-4-6", KEYS["ann"]),
        ({"model": "anthropic/small"}, "small", KEYS["ann"]),
        ({"options": lambda: {"max_tokens": 9}}, "claude-sonnet-4-6", KEYS["ann"]),
        ({"model": "groq/llama", "options": {"api_key": "its-own"}}, "llama", "its-own"),
    ],
)
async def test_a_child_has_its_own_key_or_its_parents(server, store, child, model, key):
    server.script(call("clerk", input="Look."))
    tools = [Agent("clerk", **child).as_tool()]
    agent = Agent("a", model_of, options=options_of, tools=tools)
    async with Runtime(agent, store, "inline") as runtime:
        await runtime.session("s", client="ann").send("Hi.")
        await runtime.session("s").export(recording := store.parent / "s.jsonl")
    assert (models(server)[1], keys(server)) == (model, [KEYS["ann"], key, KEYS["ann"]])
    assert KEYS["ann"].encode() not in stored(store)
    await asyncio.to_thread(assert_replays, agent, recording)


async def test_a_child_of_another_provider_does_not_use_the_environments_key(server, store):
    server.script(call("clerk", input="Look."))
    agent = Agent("a", CLAUDE, options=options_of, tools=[Agent("clerk", "groq/llama").as_tool()])
    async with Runtime(agent, store, "inline") as runtime:
        await runtime.session("ann").send("Hi.")
    assert keys(server) == [KEYS["ann"]] * 2
    assert "no other is used" in str(server.bodies[1])


async def test_a_grandchild_in_a_workflow_gets_the_key_of_the_first_session(
    server, store, monkeypatch
):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    clerk = Agent("clerk", tools=[Agent("intern").as_tool()])

    @workflow
    async def process(flow) -> str:
        return await flow.run(clerk, "Look.")

    async def by_session(ctx):
        return {"api_key": f"{ctx.session}-{ctx.agent}-{await ctx.state('plan').get()}"}

    server.script(call("process"), call("intern", input="Look."))
    agent = Agent("a", CLAUDE, options=by_session, tools=[process])
    async with Runtime(Swarm("w", [agent], states=[State("plan")]), store, "inline") as runtime:
        await runtime.session("s").state("plan").set("gold")
        assert (await runtime.session("s").send("Hi.")).text == "Fine."
    assert keys(server) == ["s-a-gold"] * 5


@pytest.mark.parametrize("argument", ["instructions", "model", "options"])
@pytest.mark.parametrize("is_async", [False, True])
async def test_a_function_that_hangs_is_timed_out_alone(server, store, argument, is_async):
    given = {"instructions": "Be brief.", "model": CLAUDE, "options": {}}
    release = threading.Event()

    def blocking(ctx):
        if ctx.client == "ann":
            release.wait()
        return given[argument]

    async def waiting(ctx):
        if ctx.client == "ann":
            await asyncio.Event().wait()
        return given[argument]

    agent = Agent("a", **given | {argument: waiting if is_async else blocking})
    async with Runtime(agent, store, "inline") as runtime:
        await runtime.session("ann").start("Hi.", settings={"tool_timeout": 0.1})
        assert (await runtime.session("bob").send("Hi.")).text == "Fine."
        reply = await runtime.session("ann").wait()
    release.set()
    assert reply.status == "failed"
    assert "took over 0.1 s" in reply.error


@pytest.mark.parametrize("kind", ["inline", "ray"])
async def test_a_function_may_give_a_model_object(store, kind):
    def model(ctx):
        name = ctx.client
        return ScriptedModel(lambda request: f"{name}: {request.options['api_key'][:3]}")

    keys = dict(KEYS)
    agent = Agent("a", model, options=lambda ctx: {"api_key": keys[ctx.client]})
    async with Runtime(agent, store, kind) as runtime:
        replies = [await runtime.session(each).send("Hi.") for each in keys]
    assert [each.text for each in replies] == ["ann: ann", "bob: bob"]


async def test_a_model_objects_error_does_not_keep_the_key(store):
    model = ScriptedModel(lambda request: ValueError(f"No use for {request.options['api_key']}."))
    async with Runtime(Agent("a", model, options=options_of), store, "inline") as runtime:
        assert "No use for [hidden]" in (await runtime.session("ann").send("Hi.")).error


async def test_a_tests_model_needs_no_key_and_a_real_one_keeps_it(server, store):
    agent = Agent("a", raising, options=raising, tools=[Agent("clerk").as_tool()])
    script = ScriptedModel(
        lambda it: scripted_call("clerk", input="?") if it.tools and it.number == 1 else "Fine."
    )
    async with Runtime(agent, store, "inline", model=script) as runtime:
        assert (await runtime.session("s").send("Hi.")).text == "Fine."
    agent = Agent("a", model_of, options=options_of)
    async with Runtime(agent, store, "inline", model="anthropic/other") as runtime:
        assert (await runtime.session("ann").send("Hi.")).text == "Fine."
        assert "no other is used" in (await runtime.session("bob").send("Hi.")).error
    assert (models(server), keys(server)) == (["other"], [KEYS["ann"]])


async def test_a_replay_needs_no_key_and_still_finds_a_change(server, store):
    settings = {"compact": True, "keep_messages": 2}

    def agent(model=model_of, options=options_of, instructions="Be brief."):
        return Agent("a", model, options=options, instructions=instructions, settings=settings)

    async with Runtime(agent(), store, "inline") as runtime:
        for _ in range(3):
            await runtime.session("bob").send("Hi.")
        await runtime.session("bob").export(recording := store.parent / "bob.jsonl")
    for same in agent(), agent(options=raising), agent(options=lambda: {"api_key": None}):
        await asyncio.to_thread(assert_replays, same, recording)
    for changed in agent(lambda: CLAUDE), agent(options=raising, instructions="Be long."):
        with pytest.raises(AssertionError, match=r"claude|Be long"):
            await asyncio.to_thread(assert_replays, changed, recording)


async def test_an_evaluation_asks_the_functions(server, store):
    agent = Agent("a", model_of, options=options_of)
    async with Runtime(agent, store, "inline") as runtime:
        for who in KEYS:
            await runtime.session(who).send("Hi.")
    report = await evaluate(agent, store)
    assert [each.after.status for each in report.turns] == ["done"] * 2
    assert sorted(keys(server)[2:]) == sorted(KEYS.values())
    assert KEYS["ann"].encode() not in stored(store)


async def test_a_transcription_uses_the_key_or_is_refused(server, store):
    audio = [("note.wav", b"RIFF\x24\0\0\0WAVEfmt " + bytes(32))]
    settings = {"transcription_model": "groq/whisper-large-v3"}
    agent = Agent("a", model_of, options=options_of, settings=settings)
    async with Runtime(agent, store, "inline") as runtime:
        assert (await runtime.session("bob").send("Listen.", files=audio)).text == "Fine."
        with pytest.raises(ConfigurationError, match="no other is used"):
            await runtime.session("ann").send("Listen.", files=audio)
    assert keys(server) == [KEYS["bob"]] * 2


async def test_many_keys_at_once_share_few_connections_and_never_mix(server, store):
    server.default = lambda seen: seen.headers["authorization"]
    agent = Agent("a", CLAUDE, options=lambda ctx: {"api_key": ctx.client}, max_concurrency=4)
    names = [f"client{number}" for number in range(40)]
    async with Runtime(agent, store, "inline") as runtime:
        replies = await asyncio.gather(*[runtime.session(each).send("Hi.") for each in names])
    assert [each.text for each in replies] == [f"Bearer {each}" for each in names]
    assert len({each.port for each in server.requests}) <= 4


@pytest.mark.parametrize("argument", ["model", "options"])
def test_a_function_takes_only_the_context(argument):
    with pytest.raises(ConfigurationError, match=f"{argument} function .* only a TurnContext"):
        Agent("a", **{argument: lambda ctx, tenant: None})


async def test_two_tenants_with_the_same_ids_keep_their_keys_in_children(server, store):
    server.default = lambda seen: (
        call("clerk", input="?")
        if "tools" in seen.body and "Fine" not in str(seen.body)
        else "Fine."
    )

    async def options(turn):
        return {"api_key": f"{turn.tenant}-{await turn.state('plan').get()}"}

    tools = [Agent("clerk").as_tool()]
    agent = Agent("a", CLAUDE, instructions=lambda turn: turn.tenant, options=options, tools=tools)
    async with Runtime(Swarm("w", [agent], states=[State("plan")]), store, "inline") as runtime:
        for tenant in "acme", "zeta":
            session = runtime.tenant(tenant).session("s", client="ann")
            await session.state("plan").set(tenant[0])
            assert (await session.send("Hi.")).text == "Fine."
    assert keys(server) == ["acme-a"] * 3 + ["zeta-z"] * 3


@pytest.mark.parametrize(
    ("config", "model", "key"),
    [
        ({}, "claude-haiku-4-5", KEYS["ann"]),
        ({"judge_model": "groq/llama"}, "claude-haiku-4-5", KEYS["ann"]),
        ({"judge_model": "groq/llama", "judge_options": {"api_key": "own"}}, "llama", "own"),
    ],
)
async def test_a_judge_uses_the_key_unless_it_has_its_own(server, store, config, model, key):
    server.default = '{"approved": true, "confidence": 1, "reason": "Fine."}'
    agent = Agent("a", model_of, options=options_of, tools=[add], emergent=ON | config)
    async with Runtime(agent, store, "inline") as runtime:
        await runtime.session("ann").forge(doubling())
    assert (models(server), keys(server)) == ([model], [key])


@pytest.mark.parametrize("config", [{}, {"judge_model": "openai/judge"}])
async def test_a_judges_own_key_does_not_go_to_a_functions_address(server, store, config):
    server.default = '{"approved": true, "confidence": 1, "reason": "Fine."}'
    emergent = ON | config | {"judge_options": {"api_key": "own"}}
    with Server() as theirs:
        options = {"base_url": theirs.url, "api_key": "theirs"}
        agent = Agent("a", "openai/m", options=lambda: options, tools=[add], emergent=emergent)
        async with Runtime(agent, store, "inline") as runtime:
            await runtime.session("ann").forge(doubling())
    assert (keys(theirs), keys(server)) == ([], ["own"])


async def test_no_span_holds_the_key(server, store, spans, monkeypatch):
    monkeypatch.setenv(CONTENT, "true")
    server.script("Fine.", Fail(401, f"{KEYS['ann']} is revoked."))
    async with Runtime(Agent("a", model_of, options=options_of), store, "inline") as runtime:
        for _ in range(2):
            await runtime.session("ann").send("Hi.")
    exported = "".join(each.to_json() for each in spans())
    assert "claude-sonnet-4-6" in exported
    assert KEYS["ann"] not in exported


async def test_an_evaluation_gives_a_tenants_child_the_tenants_key(server, store):
    server.default = lambda seen: (
        call("clerk", input="?")
        if "tools" in seen.body and "Fine" not in str(seen.body)
        else "Fine."
    )
    tools = [Agent("clerk").as_tool()]
    agent = Agent("a", CLAUDE, options=lambda ctx: {"api_key": ctx.tenant}, tools=tools)
    async with Runtime(agent, store, "inline") as runtime:
        await runtime.tenant("acme").session("s").send("Hi.")
    report = await evaluate(agent, store)
    assert {each.after.status for each in report.turns} == {"done"}
    assert len(server.requests) > 3
    assert set(keys(server)) == {"acme"}


async def test_a_model_from_a_function_takes_no_more_commits_than_instructions_do(store):
    async def commits(name, agent):
        async with Runtime(agent, store, "inline") as runtime:
            await runtime.session(name).send("Hi.")
            return len({each.commit for each in await runtime.session(name).events()})

    one = Agent("a", "mock/echo", instructions=lambda: "Be brief.")
    three = Agent(
        "a", lambda: "mock/echo", instructions=lambda: "Be brief.", options=lambda: {"seed": 1}
    )
    assert await commits("one", one) == await commits("three", three)
