"""A running call's question, as a wait. It is a call of its own, which its parent waits for."""

from swarmlog.actors.turn.calls.ids import CallIds
from swarmlog.actors.turn.core.call import Call
from swarmlog.actors.turn.core.changes import Changes
from swarmlog.actors.turn.policies import refused_file
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.context import NewFile, Question
from swarmlog.events import ambient
from swarmlog.events import types as ev
from swarmlog.events.plain import to_text


def _steps_of(call: Call) -> str:
    """An attempt that starts afresh may ask other things, so it gets no earlier one's answers."""
    return f"{call.id}/question {call.open.attempts}/"


def answers_to(call: Call) -> tuple[ev.ToolResult, ...]:
    results = (each for each in call.state.turn.step_results if type(each) is ev.ToolResult)
    return tuple(each for each in results if (each.step or "").startswith(_steps_of(call)))


async def put(ctx: StepContext, call: Call, question: Question) -> Changes:
    tool, arguments = call.open.call.tool, {"message": question.text, **question.details}
    asked = ev.ToolCall(
        call_id=CallIds(ctx, call.state).next(tool, arguments),
        tool=tool,
        arguments=arguments,
        agent=call.agent.name,
        step=f"{_steps_of(call)}{len(answers_to(call)) + 1}",
        parent=call.id,
        question=True,
    )
    shown = NewFile(tool, "text/plain", to_text(arguments).encode(errors="replace"))
    if ctx.setups.checks_output and await refused_file(ctx, call.state, shown):
        why = "The question has not passed the output policies."
        return [
            asked,
            ev.ToolResult(call_id=asked.call_id, outcome="denied", content=why, step=asked.step),
        ]
    limit = call.settings.wait_timeout
    waiting = ev.CallWaiting(
        call_id=asked.call_id,
        kind="external",
        reason=question.text,
        signature="",
        deadline=limit and ambient.now() + limit,
        for_client=True,
    )
    return [asked, waiting]
