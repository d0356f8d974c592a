"""What each step comes to: its changes, if they follow from the state alone, or else an effect."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, assert_never

from swarmlog.actors.turn.core import effects, inbox, navigation, steps, takeover, workflows
from swarmlog.actors.turn.core.call import Call
from swarmlog.actors.turn.core.changes import AppendBans, Changes, HandOver, Withdraw, failure
from swarmlog.actors.turn.core.effects import AdmissionEffect, Plan
from swarmlog.actors.turn.core.env import Env, Prepared
from swarmlog.actors.turn.core.setups import Setup, Setups, all_tools, visible
from swarmlog.actors.turn.core.steps import Step
from swarmlog.definitions.agent import AgentDefinition, Delegate, WorkflowTool
from swarmlog.definitions.context import UnstoredValueLost
from swarmlog.definitions.settings import Settings
from swarmlog.definitions.signature import Companion, InvalidArguments
from swarmlog.definitions.tool import Handoff, Withdrawal
from swarmlog.definitions.workflow import Workflow
from swarmlog.events import types as ev
from swarmlog.events.values import TurnOptions
from swarmlog.projections.history import message_from
from swarmlog.projections.request import in_call_order
from swarmlog.projections.state import Said, SessionState
from swarmlog.projections.window import Window, remembered, requested, seen_by, window_for

DROPPED_EFFECT = "This tool has already run, in a turn that was then edited or regenerated."
NEEDS_APPROVAL = "The call needs approval."

_MAY_NEED_DEPS = (
    *(steps.CheckInput, steps.MergeMessage, steps.PrepareRequest),
    *(steps.AdmitCall, steps.RunTool, steps.StopTool),
)


def plan_step(state: SessionState, step: Step, env: Env) -> Plan:
    state = steps.state_for(step, state)
    if isinstance(step, _MAY_NEED_DEPS) and env.can_load_deps(state):
        return effects.LoadDeps(state)
    match step:
        case steps.StartTurn():
            if state.queue:
                return [*start_turn(state, state.queue[0].text, None, env), *_if_replaced(state)]
            first = state.inbox[0]
            return start_turn(state, first.text, first.ask, env, first.seq)
        case steps.MergeMessage():
            return inbox.plan_merge(state, env)
        case steps.CheckInput():
            return effects.AskInputPolicies(state)
        case steps.DropTurns():
            return effects.ReadDroppedTurns(state)
        case steps.PrepareRequest():
            return _prepare_request(state, env)
        case steps.CallModel():
            env.check_secrets(state)
            assert env.prepared  # A resumed turn prepares its request again.
            return inbox.held_reply(step, env) or effects.AskModel(state, env.prepared)
        case steps.AdmitCall():
            call = Call.of(state, step.call_id, env.setups)
            return effects.FindTool(call) if call.may_be_offered else admit(call, env)
        case steps.RunTool():
            call = Call.of(state, step.call_id, env.setups)
            return effects.FindStartedTool(call) if call.may_be_offered else run(call)
        case steps.StopTool():
            return _stop(Call.of(state, step.call_id, env.setups))
        case steps.UndoWorkflow():
            return workflows.undo_next(Call.of(state, step.call_id, env.setups))
        case steps.Wait():
            is_taken = takeover.is_due(state, env)
            return takeover.take_over(state, env) if is_taken else [ev.TurnWaiting()]
        case steps.EndTurn():
            output_of = _output_of(state, env) if step.status == "done" else None
            ended = ev.TurnEnded(
                status=step.status, error=step.error, code=step.code, output_of=output_of
            )
            return [*_interrupted_reply(state, env), ended]
    assert_never(step)


# Starting, resuming and ending a turn.


def start_turn(
    state: SessionState, text: str, ask: TurnOptions | None, env: Env, received: int | None = None
) -> Changes:
    """`ask` is None for the first message of the queue, whose options are stored already."""
    setups = env.setups
    agent = navigation.active(setups.swarm, state)
    unchecked = not state.parent and (setups.checks_input or bool(env.bans))
    process = setups.wide_settings.process_id
    started = ev.TurnStarted(
        owner=env.owner,
        agent=agent,
        ask=ask,
        process=process,
        app_version=setups.swarm.version,
        unchecked=unchecked,
        received=received,
    )
    said = [message_from(text, ask or state.queue[0].ask, agent)] if text else []
    changes: Changes = [started, *said, *_overrides(setups)]
    return changes if unchecked or state.parent else [*changes, AppendBans()]


def _if_replaced(state: SessionState) -> Changes:
    """A queued message gets no answer if an edit behind it is to drop its turn."""
    number = state.turn.number + 1
    is_replaced = any(0 < (each.ask.replaces or 0) <= number for each in state.queue[1:])
    return [ev.StopRequested(status="cancelled")] if is_replaced else []


def resume_turn(after: Literal["crash", "wait", "failure"], env: Env) -> Changes:
    process = env.latest.wide_settings.process_id
    return [ev.TurnResumed(owner=env.owner, after=after, process=process), *_overrides(env.setups)]


def _overrides(setups: Setups) -> Changes:
    blob = setups.overrides
    return [blob, ev.Noted(step=ev.OVERRIDES, value=blob.digest)] if blob else []


def _output_of(state: SessionState, env: Env) -> str | None:
    """The agent whose own `output` the turn's answer was held to, if one's was."""
    turn, swarm = state.turn, env.setups.swarm
    if not swarm.types.outputs or turn.ask.output or not turn.answered:
        return None
    said = (e for e in reversed(turn.said) if type(e) is ev.Message and e.role == "assistant")
    agent = swarm.agent(next((each.agent for each in said), turn.agent))
    return agent.name if agent.output else None


def _interrupted_reply(state: SessionState, env: Env) -> Changes:
    """What a client was shown of the reply that was in flight when its turn was stopped."""
    request, (seq, text) = state.turn.request, env.shown
    if not (request and request.seq == seq and text.strip()):
        return []
    return [ev.ReplyInterrupted(agent=env.agent(state).name, text=text.strip())]


def refusal_error(state: SessionState, refused: ev.Refused) -> str:
    subject = "A file" if refused.file else f"The {refused.cause}"
    error = "The client is banned" if refused.cause == "ban" else f"{subject} was refused"
    error += f" under policy '{refused.policy}'" if refused.policy else ""
    # A child's error goes to its parent's model, which could pass the reason on to the client.
    return error + (f": {refused.reason}" if refused.reason and not state.parent else ".")


def end_as_refused(state: SessionState, refused: ev.Refused, message: str, agent: str) -> Changes:
    stop = ev.StopRequested(status="refused", error=refusal_error(state, refused))
    if state.turn.may_be_silent:  # The client has asked nothing, and so is told nothing.
        return [stop]
    return [ev.Message(role="assistant", text=message, agent=agent), stop]


# Preparing a model request.


def _prepare_request(state: SessionState, env: Env) -> Plan:
    """The usual request needs no effect, and so shares the commit of what led to it."""
    agent = env.agent(state)
    settings = env.setups.settings(agent, state.turn.ask)
    if refused := state.turn.refused_file:
        return end_as_refused(state, refused, refused.message or "", agent.name)
    keep = settings.window
    another_may_lead = state.turn.ask.errand or agent.operator or agent.capabilities
    is_reworked = settings.compact or env.setups.hooks[agent.name].history_filter
    if (
        another_may_lead
        or state.background
        or _setup_needs_effect(state, agent, env)
        or is_reworked
        or not state.serves(keep)
        or _may_be_over_budget(state, settings)
    ):
        return effects.BuildRequest(state)
    if plan := instead_of_request(state, env):
        return plan
    setup, turns = env.setups.plain(agent, state), seen_by(agent.name, remembered(state))
    return request(state, setup, window_for(setup.event.model, state, turns, keep))


def _setup_needs_effect(state: SessionState, agent: AgentDefinition, env: Env) -> bool:
    """Whether a part of the setup comes from a blob, from users' code or from a turn's key."""
    ask = state.turn.ask
    has_key = ask.secrets or env.private(state).secrets
    return bool(ask.output or ask.client_tools or agent.is_dynamic or ask.inherits_from or has_key)


def _may_be_over_budget(state: SessionState, settings: Settings) -> bool:
    """Only the log knows what a client or a tenant has spent, or the sessions above a child."""
    turn, session = settings.turn_token_budget, settings.session_token_budget
    is_over = (turn and state.turn.usage.total >= turn) or (session and state.tokens >= session)
    is_tenant_capped = settings.tenant_token_budget and state.tenant is not None
    return bool(is_over or settings.client_token_budget or is_tenant_capped or state.parent)


def request(state: SessionState, setup: Setup, shown: Window) -> Changes:
    changed: Changes = [] if setup.is_in_force(state.setup) else [*setup.blobs, setup.event]
    return [Prepared(setup), *changed, requested(state, setup.event, shown)]


def instead_of_request(state: SessionState, env: Env) -> Plan | None:
    """None if the model is to be asked."""
    turn = state.turn
    if plan := _rescue(state, env):
        return plan
    if rolled_up := _rollups(turn.said):
        return effects.DeliverRollup(state, "\n\n".join(rolled_up))
    if turn.model_calls >= env.settings(state).max_model_calls:
        return failure(
            f"The turn made {turn.model_calls} model calls without an answer (max_model_calls)."
        )
    return None


def _rollups(said: Sequence[Said]) -> list[str]:
    """The answers that the last reply's calls have made of their results, if each has."""
    if not said or type(said[-1]) is not ev.ToolResult or said[-1].rollup is None:
        return []
    answers: list[str] = []
    for event in reversed(in_call_order(said)):
        if type(event) is not ev.ToolResult:
            break
        if event.rollup is None:
            return []
        answers.insert(0, event.rollup)
    return answers


# Rescuing a turn whose model has used up its tries: the strategy, once, and then a placeholder.


def _rescue(state: SessionState, env: Env) -> Plan | None:
    turn = state.turn
    if not turn.last_invalid or turn.invalid <= env.settings(state).retries:
        return None
    if turn.rescued_after is not None:
        return None if turn.rescued_after == turn.model_calls else give_up(state, env)
    if text := _last_text(turn.said):
        return effects.AnswerWithLastText(state, text)
    return rescue_strategy(state, env.settings(state))


def rescue_strategy(state: SessionState, settings: Settings) -> Plan:
    rescued = ev.Rescued(strategy=settings.rescue)
    if settings.rescue == "flush":
        return [rescued, ev.HistoryFlushed(), ev.Briefed(text=settings.flush_prompt)]
    if settings.rescue == "recomplete":
        return [rescued, ev.Briefed(text=settings.recomplete_prompt)]
    return effects.AskRescueHook(state)


def give_up(state: SessionState, env: Env) -> Changes:
    placeholders = env.settings(state).placeholders
    text = placeholders[env.commit % len(placeholders)]
    error = f"The model gave {state.turn.invalid} invalid replies. The last: {last_fault(state)}"
    if state.turn.may_be_silent:
        return failure(error)
    return [ev.Message(role="assistant", text=text, agent=env.agent(state).name), *failure(error)]


def _last_text(said: Sequence[Said]) -> str | None:
    """The text that came with the last calls, if they went well and only empty replies followed."""
    rest = [each for each in said if type(each) is not ev.ModelReplied]
    runs: tuple[Callable[[Said], bool], ...] = (
        lambda event: type(event) is ev.ReplyRejected and event.code == "empty",
        lambda event: type(event) is ev.ToolResult and event.outcome == "ok" and not event.handoff,
        lambda event: type(event) is ev.ToolCall,
    )
    for belongs in runs:
        if not (rest and belongs(rest[-1])):
            return None
        while rest and belongs(rest[-1]):
            rest.pop()
    last = rest[-1] if rest else None
    return last.text if type(last) is ev.Message and last.role == "assistant" else None


def last_fault(state: SessionState) -> str:
    for event in reversed(state.turn.said):
        if isinstance(event, ev.ReplyRejected):
            return event.reason
        if isinstance(event, ev.ToolResult) and event.invalid:
            return event.content
    return ""


# Admitting a call. Each check leads to the next, or gives an effect that leads to it later.


def admit(call: Call, env: Env) -> Changes | AdmissionEffect:
    tool, asked = call.tool, call.open.call
    if asked.question:
        return call.result("ok", "It was approved.", by=call.open.approved_by)
    if tool is None:
        return workflows.for_missing_tool(call) if call.is_in_workflow else _no_such_tool(call)
    try:
        arguments = tool.parse(asked.arguments)
    except InvalidArguments as error:
        return call.invalid(f"The call did not run. {error}")
    if call.setups.hooks[call.agent.name].validate_tool_call and not tool.hidden:
        return effects.ValidateCall(call, arguments)
    return admit_valid(call, arguments, env)


def _no_such_tool(call: Call) -> Changes:
    name = call.open.call.tool
    if why := next((each.withheld[name] for each in call.offers if name in each.withheld), None):
        return call.result("error", why)
    tools = visible(all_tools(call.agent, call.offers))
    names = ", ".join([*tools, *call.setups.handoffs(call.agent, call.state)]) or "none"
    return call.invalid(f"There is no tool '{name}'. Your tools are: {names}.")


def admit_valid(call: Call, arguments: dict[str, Any], env: Env) -> Changes | AdmissionEffect:
    tool = call.tool
    assert tool
    if type(tool) is Handoff:
        return [HandOver(call.open, tool)]
    if tool.external and _is_held(call):
        return call.waiting("approval", DROPPED_EFFECT, env.now)
    if type(tool) is Withdrawal:
        return [Withdraw(call.open)]
    if tool.external:
        return call.waiting("external", "The tool is run by the caller.", env.now)
    if call.open.waiting and not tool.has_fingerprint(call.open.waiting.signature):
        return call.waiting("approval", "The tool has changed since it was approved.", env.now)
    if call.open.approved:
        return start_call(call, env)
    if not tool.read_only and (call.state.unsettled or call.has_relatives()):
        return effects.CheckRepeats(call, arguments)
    return admit_new(call, arguments, env)


def admit_new(call: Call, arguments: dict[str, Any], env: Env) -> Changes | AdmissionEffect:
    """The call is known to repeat none whose outcome is unknown."""
    tool = call.tool
    assert tool
    if _is_held(call):
        return call.waiting("approval", DROPPED_EFFECT, env.now)
    if call.state.in_fork and not tool.is_repeatable:
        reason = "This is a fork, and the call would have its effect."
        return call.waiting("approval", reason, env.now)
    if isinstance(tool.approval, Companion):
        return effects.AskIfApprovalNeeded(call, arguments)
    if tool.approval:
        return call.waiting("approval", NEEDS_APPROVAL, env.now)
    return start_call(call, env)


def _is_held(call: Call) -> bool:
    """Whether the call's tool had an effect in a turn that this one replaces."""
    held, tool = call.state.turn.held_tools, call.tool
    is_named = held and any(name in held for name in (tool.names if tool else ()))
    return bool(is_named) and not call.open.approved and not (tool and tool.read_only)


def start_call(call: Call, env: Env) -> Changes | effects.FindRunner:
    if why := call.lacks_deps(env):
        raise UnstoredValueLost(why)
    if isinstance(call.tool, WorkflowTool | Delegate):
        return call.started(env.owner)
    runner = env.runners.get(call.agent.name)
    return call.started(runner) if runner else effects.FindRunner(call)


# Running and stopping a call.


def run(call: Call) -> Plan:
    if call.open.is_workflow and not isinstance(call.tool, Workflow):
        missing = f"Today's code has no workflow '{call.open.call.tool}'."
        return workflows.halt(call, f"{missing} If it is renamed, give former_names.")
    if isinstance(call.tool, Workflow) and not call.open.is_workflow:
        return call.without_result("error", "was begun by a tool that has become a workflow")
    if isinstance(call.tool, WorkflowTool | Delegate):
        return effects.AdvanceWorkflow(call)
    return effects.RunAttempt(call)


def _stop(call: Call) -> Plan:
    if call.open.started is None:
        if call.state.turn.is_background:
            return call.result("cancelled", "The call was cancelled, and did not run.")
        return call.result("cancelled", "The turn was stopped, and this call did not run.")
    return effects.StopAttempt(call)
