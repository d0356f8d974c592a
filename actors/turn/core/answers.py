"""What a person's approval, denial or answer comes to."""

from collections.abc import Iterator
from typing import Any

from swarmlog.actors.requests import Answer
from swarmlog.actors.turn.core import navigation
from swarmlog.actors.turn.core.call import Call
from swarmlog.actors.turn.core.changes import DENIED, Changes, result
from swarmlog.actors.turn.core.env import Env
from swarmlog.definitions.agent import Delegate
from swarmlog.definitions.signature import InvalidArguments
from swarmlog.definitions.tool import AnyTool
from swarmlog.events import types as ev
from swarmlog.events.errors import InvalidRequest
from swarmlog.projections.state import OpenCall, SessionState


def answer(state: SessionState, given: Answer, env: Env) -> Changes:
    """A second answer to a call changes nothing: the first one stands."""
    state = state.around(given.call_id)
    call = state.turn.call(given.call_id)
    if call is None or not call.needs_answer:
        return []
    if state.turn.stop and (state.turn.stop.suspends or not state.turn.is_undoing(call)):
        return []
    _check_kind(call, given)
    settings = env.settings(state)
    if given.verdict == "approve":
        return _approval(Call.of(state, given.call_id, env.setups), given, env)
    if given.verdict == "deny":
        if not state.parent:  # A child is given what its parent has taken.
            settings.bounds("max_message_bytes").check(given.content, "The reason")
        content = f"{DENIED} {given.content}".strip()
        return result(call, "denied", content, settings, by=given.by)
    may_be_empty = state.turn.may_be_silent and not call.call.parent
    if (
        call.waiting
        and call.waiting.kind == "operator"
        and not (may_be_empty or given.content.strip())
    ):
        raise InvalidRequest("An operator's answer cannot be empty.")
    settings.bounds("max_result_bytes").check(given.content, "The result")
    # The move comes first: while its call is open the turn stays with the operator, who answers.
    swarm = env.setups.swarm
    goes_back = given.then == "back" and swarm.agent(state.agent) is swarm.agent(call.call.agent)
    move = navigation.back(swarm, state, "code") if goes_back else []
    fields: dict[str, Any] = {"by": given.by, "is_text": given.is_text}
    if tools := given.client_tools:
        move, fields["client_tools"] = [*move, tools], tools.digest
    return [*move, *result(call, "ok", given.content, settings, **fields)]


def _check_kind(call: OpenCall, given: Answer) -> None:
    assert call.waiting
    about = f"Call {given.call_id} of '{call.call.tool}'"
    fitting = "approve" if call.waiting.kind == "approval" else "answer"
    if given.verdict not in (fitting, "deny"):
        raise InvalidRequest(f"{about} waits for `{fitting}` or `deny`, not for `{given.verdict}`.")
    if given.then and (call.waiting.kind != "operator" or call.call.parent):
        raise InvalidRequest(
            f"{about} is not that of an operator who has the session. Omit `then`."
        )


def _approval(call: Call, given: Answer, env: Env) -> Changes:
    state, arguments = call.state, given.arguments
    # A turn can be suspended until it has its `deps` again. A call without one could only fail.
    if call.fails_alone and call.lacks_deps(env) and not env.can_load_deps(state):
        raise InvalidRequest(
            f"Call {call.id} needs the deps of its turn, which are not stored, and this process "
            "lacks them. Approve it with deps=…, or set the hook load_deps."
        )
    if arguments is not None:
        _check_arguments(call, arguments)
    corrected = None if arguments == call.arguments else arguments
    return [ev.CallApproved(call_id=call.id, by=given.by, arguments=corrected)]


def _check_arguments(call: Call, arguments: dict[str, Any]) -> None:
    name = call.open.call.tool
    call.settings.bounds("max_message_bytes").check(arguments, "The arguments")
    if not (tools := list(_tools_behind(call))):
        raise InvalidRequest(
            f"The schema of '{name}' is not at hand, so its arguments cannot be corrected. "
            "Approve the call as it is, or deny it with a reason."
        )
    try:
        for tool in tools:
            tool.parse(arguments)
    except InvalidArguments as error:
        raise InvalidRequest(f"The arguments do not fit the tool '{name}'. {error}") from None


def _tools_behind(call: Call) -> Iterator[AnyTool]:
    """The tool that would run. A child's wait is its parent's, where only the name is known."""
    asked = call.open.call
    if not asked.question:
        yield from filter(None, [call.tool])
    elif asked.parent:
        tools = [Call.of(call.state, asked.parent, call.setups).tool]
        while children := [each.agent for each in tools if isinstance(each, Delegate)]:
            tools = [each for child in children for each in child.tools.values()]
            yield from (each for each in tools if each and asked.tool in each.names)
