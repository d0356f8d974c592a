"""The `support` workload in each peer's own terms. `support.py` says what it is."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NotRequired

from model_server import answer
from timing import question

Ask = Callable[[int, int], Awaitable[str]]
Add = Callable[[int, int], Awaitable[int]]
HAND_OFF = "transfer_to_desk"


def expected(conv: int, n: int) -> str:
    return answer(f"{conv + n} {conv}", n + 1)


def is_civil(text: str) -> bool:
    return "darn" not in text


def instructions(client: object) -> str:
    return f"You serve client {client}"


def decide(system: str | None, asked: list[str], total: Any) -> str | tuple[str, dict[str, int]]:
    """The model's answer or its call. `total` is the result of `add`, if that came last."""
    if not system:
        return HAND_OFF, {}
    if total is not None:
        return answer(f"{total} {system.split()[3]}", len(asked))
    a, b, _ = asked[-1].split()
    return "add", {"a": int(a), "b": int(b)}


@asynccontextmanager
async def openai_agents(store: Path, add: Add) -> AsyncIterator[Ask]:
    import agents
    from openai.types import responses as api

    class Fake(agents.Model):
        async def get_response(self, *_: Any, **kwargs: Any) -> agents.ModelResponse:
            items = kwargs["input"]
            asked = [each["content"] for each in items if each.get("role") == "user"]
            total = items[-1]["output"] if items[-1].get("call_id", "")[:3] == "add" else None
            reply: Any = decide(kwargs["system_instructions"], asked, total)
            if isinstance(reply, str):
                part = api.ResponseOutputText(type="output_text", text=reply, annotations=[])
                reply = api.ResponseOutputMessage(
                    type="message",
                    id=f"m{len(asked)}",
                    role="assistant",
                    status="completed",
                    content=[part],
                )
            else:
                name, arguments = reply[0], json.dumps(reply[1])
                call = f"{name}{len(asked)}"
                reply = api.ResponseFunctionToolCall(
                    type="function_call", name=name, call_id=call, arguments=arguments
                )
            return agents.ModelResponse([reply], agents.Usage(), None)

        def stream_response(self, *_: Any, **__: Any) -> Any:
            raise NotImplementedError

    @agents.input_guardrail(run_in_parallel=False)  # As in swarmlog, the model waits for it.
    async def manners(_: Any, __: Any, given: Any) -> agents.GuardrailFunctionOutput:
        text = given if isinstance(given, str) else given[-1]["content"]
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=not is_civil(text))

    async def prompt(run: Any, _: Any) -> str:
        return instructions(run.context)

    agents.set_tracing_disabled(True)
    shared: Any = {"model": Fake(), "input_guardrails": [manners]}
    desk = agents.Agent("desk", instructions=prompt, tools=[agents.function_tool(add)], **shared)
    triage = agents.Agent("triage", handoffs=[desk], **shared)
    sessions: dict[int, agents.SQLiteSession] = {}
    active: dict[int, Any] = {}  # The SDK does not store which agent is active.

    async def turn(conv: int, n: int) -> str:
        if conv not in sessions:
            sessions[conv] = agents.SQLiteSession(str(conv), store / "sessions.db")
        result = await agents.Runner.run(
            active.get(conv, triage), question(conv, n), session=sessions[conv], context=conv
        )
        active[conv] = result.last_agent
        return str(result.final_output)

    try:
        yield turn
    finally:
        for session in sessions.values():
            session.close()


def langchain_model(respond: Callable[[Any], Awaitable[Any]]) -> Any:
    """A chat model whose reply to the messages is what `respond` gives."""
    from langchain_core.language_models import BaseChatModel
    from langchain_core.outputs import ChatGeneration, ChatResult

    class Fake(BaseChatModel):
        @property
        def _llm_type(self) -> str:
            return "fake"

        def bind_tools(self, *_: Any, **__: Any) -> Any:
            return self

        def _generate(self, *_: Any, **__: Any) -> ChatResult:
            raise NotImplementedError

        async def _agenerate(self, messages: Any, *_: Any, **__: Any) -> ChatResult:
            return ChatResult(generations=[ChatGeneration(message=await respond(messages))])

    return Fake()


@asynccontextmanager
async def langgraph(store: Path, add: Add) -> AsyncIterator[Ask]:
    """One graph whose state names the active agent, which is cheaper than a subgraph for each."""
    from langchain.agents import AgentState, create_agent
    from langchain.agents.middleware import wrap_model_call
    from langchain.tools import ToolRuntime, tool
    from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.types import Command

    async def respond(messages: Any) -> AIMessage:
        asked = [each.content for each in messages if each.type == "human"]
        system = messages[0].content if messages[0].type == "system" else None
        total = messages[-1].content if messages[-1].name == "add" else None
        if isinstance(step := decide(system, asked, total), str):
            reply = AIMessage(step)
        else:
            call = {"name": step[0], "args": step[1], "id": f"{step[0]}{len(asked)}"}
            reply = AIMessage("", tool_calls=[call])
        return reply

    class State(AgentState[Any]):
        active: NotRequired[str]

    @tool(HAND_OFF)
    async def hand_off(runtime: ToolRuntime[str]) -> Any:
        """Hand the conversation to the desk."""
        done = ToolMessage("Done.", tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [done], "active": "desk"})

    @wrap_model_call
    async def configured(request: Any, handler: Any) -> Any:
        # A check here adds no node, and so no checkpoint.
        if (last := request.messages[-1]).type == "human" and not is_civil(last.content):
            return AIMessage("Please be civil.")
        if request.state.get("active") != "desk":
            return await handler(request.override(tools=[hand_off]))
        system = SystemMessage(instructions(request.runtime.context))
        return await handler(request.override(system_message=system, tools=[adding]))

    adding = tool(add)
    async with AsyncSqliteSaver.from_conn_string(str(store / "graph.db")) as saver:
        await saver.setup()
        agent: Any = create_agent(
            langchain_model(respond),
            [adding, hand_off],
            middleware=[configured],
            state_schema=State,
            context_schema=str,
            checkpointer=saver,
        )

        async def turn(conv: int, n: int) -> str:
            state = await agent.ainvoke(
                {"messages": [HumanMessage(question(conv, n))]},
                {"configurable": {"thread_id": str(conv)}},
                context=str(conv),
                durability="sync",
            )
            return str(state["messages"][-1].content)

        yield turn


def pydantic_workflow(add: Add) -> Callable[[int, str, list[bytes]], Awaitable[tuple[str, bytes]]]:
    """Pydantic AI hands off in the caller's code: the first agent's output names the second."""
    from dbos import DBOS
    from pydantic import BaseModel
    from pydantic_ai import Agent, ModelResponse, RunContext, TextPart, ToolCallPart, ToolOutput
    from pydantic_ai.durable_exec.dbos import DBOSDurability
    from pydantic_ai.messages import ModelMessagesTypeAdapter as Messages
    from pydantic_ai.models.function import FunctionModel

    async def fake(messages: Any, info: Any) -> ModelResponse:
        parts = [part for message in messages for part in message.parts]
        asked = [each.content for each in parts if each.part_kind == "user-prompt"]
        total = parts[-1].content if parts[-1].part_kind == "tool-return" else None
        if isinstance(step := decide(info.instructions, asked, total), str):
            return ModelResponse([TextPart(step)])
        return ModelResponse([ToolCallPart(*step, f"{step[0]}{len(asked)}")])

    async def prompt(ctx: RunContext[int]) -> str:
        return instructions(ctx.deps)

    class Transfer(BaseModel):
        """Hand the conversation to the desk."""

    model, output = FunctionModel(fake), ToolOutput(Transfer, name=HAND_OFF)
    triage = Agent(model, name="triage", output_type=output, capabilities=[DBOSDurability()])
    desk = Agent(
        model,
        name="desk",
        deps_type=int,
        instructions=prompt,
        tools=[DBOS.step()(add)],
        capabilities=[DBOSDurability()],
    )

    @DBOS.workflow()
    async def run(conv: int, text: str, past: list[bytes]) -> tuple[str, bytes]:
        if not is_civil(text):
            return "Please be civil.", b"[]"
        if not past:
            await triage.run(text)
        history = [message for blob in past for message in Messages.validate_json(blob)]
        result = await desk.run(text, message_history=history, deps=conv)
        return result.output, result.new_messages_json()

    return run
