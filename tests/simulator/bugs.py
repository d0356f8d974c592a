"""Planted bugs: each takes a safeguard out of swarmlog, to show that the checker notices."""

import asyncio
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest.mock import patch

from swarmlog import Session, Settings, Tool
from swarmlog.actors.agent import attempts, host
from swarmlog.actors.feed.consumer import Consumer
from swarmlog.actors.hosts import sweep
from swarmlog.actors.session import driver
from swarmlog.actors.session.redaction import Redactor
from swarmlog.actors.suspects import SuspectLock, Suspects
from swarmlog.actors.turn import dropping, policies
from swarmlog.actors.turn.calls import admission, running
from swarmlog.actors.turn.core import (
    background,
    commands,
    decide,
    inbox,
    planning,
    steps,
    takeover,
    timers,
    workflows,
)
from swarmlog.actors.turn.core.call import Call
from swarmlog.actors.turn.journal import Journal
from swarmlog.definitions.model import ProviderError
from swarmlog.events import types as ev
from swarmlog.events.errors import StoreError
from swarmlog.events.stores import projection_schema, projection_tables
from swarmlog.events.stores.consumer_tables import _DeliveryTables
from swarmlog.events.stores.sqlite import log as sqlite_log
from swarmlog.events.values import new_id
from swarmlog.projections import background as folding
from swarmlog.projections import workflows as progress
from swarmlog.projections.state import SessionState, Turn
from swarmlog.testing import ScriptedModel
from swarmlog.tools import user_code
from tests.simulator.memory_log import MemoryStore

BUGS = {}
"""Each bug's patches, by its name."""


@contextmanager
def planted(name):
    with ExitStack() as stack:
        for each in BUGS[name]:
            stack.enter_context(each())
        yield


def replaces(owner, attribute, bug=None):
    """The function stands in for the attribute, and is given the real one first."""

    def register(function):
        def patched():
            real = getattr(owner, attribute)
            return patch.object(owner, attribute, lambda *a, **k: function(real, *a, **k))

        BUGS.setdefault(bug or function.__name__, []).append(patched)
        return function

    return register


def _overrides(bug, owner, attribute, getter):
    BUGS[bug] = [lambda: patch.object(owner, attribute, property(getter), create=True)]


# These bugs make a tool pay twice, or without leave.


@replaces(Call, "has_relatives")
def repeat_through_a_child(real, call):
    return False


@replaces(admission, "repeated")
def repeat_in_the_next_turn(real, call, tool, unknown):
    return [each for each in real(call, tool, unknown) if each.turn == call.state.turn.number]


@replaces(attempts, "leaves_outcome_unknown")
def own_timeout_is_an_error(real, error):
    return False


@replaces(running, "_reconciled")
def none_from_reconcile_is_believed(real, ctx, call, job, has_stopped):
    return real(ctx, call, job, True)


_overrides("idempotent_in_a_fork", Tool, "is_repeatable", lambda tool: tool.idempotent)


@replaces(decide, "_carry_out")
def late_approval(real, decision, command):
    """The deadlines that ended before an answer are taken back."""
    if isinstance(command, commands.ToExisting):
        decision.unit = decide.Decision.empty(decision.unit.base, decision.env).unit
    real(decision, command)


@replaces(admission, "missing_tool")
async def renamed_tool(real, ctx, call, unknown):
    return None


@replaces(running.StartedCall, "_settle")
def lost_call_starts_again(real, self, ended, harmless, cause):
    if cause == "lost its process":
        return running.start(self._ctx, self._call)
    return real(self, ended, harmless, cause)


# These bugs are in storing and ordering.


@replaces(Journal, "commit")
async def failed_commit_counts_as_stored(real, self, unit):
    try:
        await real(self, unit)
    except StoreError:
        self.state, self.in_doubt = unit.state, None


@replaces(MemoryStore, "write")
def commit_is_answered_before_it_is_stored(real, self, appends):
    asyncio.get_running_loop().call_later(0.05, real, self, appends)


@replaces(MemoryStore, "write")
def appends_are_unchecked(real, self, appends):
    def moved(append):
        query, name = "SELECT head FROM streams WHERE name = ?", append.stream.encode()
        (head,) = self.tables.db.execute(query, [name]).fetchone() or [0]
        numbered = enumerate(append.events, head + 1)
        events = [each.stamped(seq, each.time, each.turn, each.commit) for seq, each in numbered]
        return append._replace(expected=head, events=events, last_commit=0)

    real(self, [moved(each) if each.expected > 0 else each for each in appends])


@replaces(commands, "checked_message")
def keys_are_ignored(real, state, address, message, env):
    return real(state, address, message._replace(key=new_id()), env)


@replaces(commands, "send")
def every_message_interrupts(real, state, address, message, ask, env):
    return real(state, address, message._replace(on_busy="interrupt"), ask, env)


@replaces(sweep, "_find_stalled")
async def orphans_are_not_swept(real, *arguments):
    return []


@replaces(Session, "_typed")
def reply_is_cut(real, self, reply):
    return reply.model_copy(update={"text": reply.text[:-1]})


@replaces(commands, "without_secrets")
def key_is_stored(real, options):
    return options


@replaces(running, "_state_changes")
def state_changes_are_lost(real, changes):
    return []


@replaces(sqlite_log, "_streams_to_erase")
def children_are_not_erased(real, db, client, streams, tenant):
    return {id: name for id, name in real(db, client, streams, tenant).items() if name in streams}


# These bugs are in merging messages and in timers.


@replaces(inbox, "merged")
def merged_text_is_lost(real, state):
    return real(state).model_copy(update={"text": "Hello?"})


@replaces(steps, "can_merge")
def overtaken_reply_stands(real, state):
    return not state.turn.request and real(state)


@replaces(driver, "debounced_until")
@replaces(decide, "debounced_until")
def debounce_ignores_later_messages(real, state):
    return real(state._replace(inbox=()))


@replaces(timers, "fire_next")
def timer_fires_early(real, state, env):
    return real(state, replace(env, now=env.now + 0.4))


# These bugs are in calling models, tools and policies.


@replaces(host, "complete_with_retries")
async def model_is_asked_twice(real, *arguments):
    await real(*arguments)
    return await real(*arguments)


@replaces(ProviderError, "__init__")
def provider_is_not_retried(real, self, message, *arguments, **keywords):
    real(self, message)


@replaces(ScriptedModel, "complete")
def results_are_left_out(real, self, request, on_text):
    messages = [each for each in request.messages if each.role != "tool"]
    return real(self, request._replace(messages=messages), on_text)


@replaces(ScriptedModel, "complete")
def results_are_cut_in_silence(real, self, request, on_text):
    messages = [each._replace(text=each.text[:300]) for each in request.messages]
    return real(self, request._replace(messages=messages), on_text)


@replaces(ScriptedModel, "complete")
def request_is_not_recorded_whole(real, self, request, on_text):
    return real(self, request._replace(system=f"{request.system} Be brief."), on_text)


_overrides("window_is_ignored", Settings, "keep_tokens", lambda settings: 10**6)


@replaces(running, "_timeout")
def tools_time_out_early(real, call):
    return real(call) / 10


@replaces(Call, "invalid")
def step_is_not_repeatable(real, self, message):
    return real(self, f"{message} {new_id()}")


@replaces(user_code, "_awaited")
async def exit_is_not_contained(real, function, timeout):
    try:
        return user_code.Returned(await function())
    except Exception as error:
        return user_code.Returned(error=error)


@replaces(running, "_job")
def deps_are_not_passed(real, ctx, call):
    return real(ctx, call)._replace(private=None)


@replaces(policies, "check_input")
async def input_is_not_checked(real, ctx, state):
    return [ev.InputPassed()]


# These bugs break edits, ratings and redaction.


@replaces(dropping, "drop_turns")
async def edit_drops_only_the_last_turn(real, ctx, state):
    ask = state.turn.ask.model_copy(update={"replaces": state.turn.number - 1})
    return await real(ctx, state._replace(turn=state.turn._replace(ask=ask)))


@replaces(planning, "_is_held")
def child_repeats_a_dropped_call(real, call):
    return real(call) and not call.state.parent


@replaces(commands, "_rate")
def rating_is_not_stored(real, state, given, env):
    return []


@replaces(Redactor, "message")
async def message_is_not_redacted(real, self, text):
    return text


# These bugs make a projection count an event twice, or keep one that has been erased.


@replaces(projection_tables.ProjectionTables, "value")
async def value_is_stored_without_its_checkpoint(real, self, key):
    checkpoint, data = await real(self, key)
    return checkpoint._replace(position=0), data


@replaces(projection_schema, "_without_values")
def erasure_spares_projections(real, ids):
    return []


# These bugs lose, reorder or repeat what is delivered.


@replaces(_DeliveryTables, "advance")
def checkpoint_moves_without_its_deliveries(real, self, seen, position, ids):
    return real(self, seen, position, {})


@replaces(Consumer, "_put_off")
def failed_delivery_is_dropped(real, self, delivery, error):
    return self._table.delete([delivery.id])


@replaces(Consumer, "_is_or_becomes_ours")
async def dead_owners_deliveries_are_left(real, self, owner):
    return owner == self._owner


@replaces(_DeliveryTables, "of_stream")
async def latest_delivery_goes_first(real, self, *arguments):
    return (await real(self, *arguments))[::-1]


@replaces(_DeliveryTables, "delete")
async def delivered_is_not_recorded(real, self, ids):
    pass


# These bugs are in background calls, and at the desks of managers and operators.


@replaces(background, "announce")
def outcome_is_not_announced(real, state, call, env):
    return []


@replaces(background, "are_equal")
def pending_call_is_made_again(real, *arguments):
    return False


@replaces(background, "withdraw")
def running_call_is_withdrawn(real, state, call, env):
    def unstarted(each):
        calls = tuple(one._replace(started=None) for one in each.turn.calls)
        return each._replace(turn=each.turn._replace(calls=calls))

    return real(state._replace(background=tuple(map(unstarted, state.background))), call, env)


@replaces(folding, "_held_in_this_turn")
def repeat_in_the_turn_of_the_notice(real, state, ids):
    return state


@replaces(background, "claim")
def background_call_is_not_taken_over(real, state, call, env):
    return [] if call.turn.owner else real(state, call, env)


@replaces(running, "_job")
def correction_is_ignored(real, ctx, call):
    return real(ctx, call)._replace(arguments=(call.open.asked or call.open.call).arguments)


_overrides("background_wait_is_not_listed", SessionState, "waits", lambda state: ())


@replaces(commands, "change_session")
def operator_is_not_heard(real, state, command, env):
    return [] if isinstance(command.change, commands.Say) else real(state, command, env)


@replaces(takeover, "is_due")
def operator_waits_for_the_manager(real, state, env):
    return False


_overrides("every_death_counts_against_all", Turn, "is_suspect", lambda turn: False)


@replaces(SuspectLock, "acquire")
async def suspect_calls_run_together(real, lock, key):
    pass


@replaces(Suspects, "_admit")
def last_try_has_company(real, suspects, suspect, is_last_try):
    return real(suspects, suspect, False)


@replaces(running.StartedCall, "stop")
async def child_outlives_its_timeout(real, started, cause="", harmless="cancelled"):
    if not cause.startswith("timed out"):
        return await real(started, cause, harmless)
    return started._call.without_result(harmless, cause)


# These bugs are in workflows.


@replaces(progress, "undo_called")
def undo_is_called_twice(real, turn, event):
    is_second = any(each.step.startswith(event.step[:-1]) for each in turn.step_results)
    return real(turn, event) if is_second else turn


@replaces(workflows, "undo_next", "undo_is_called_twice")
def _with_a_new_id(real, call):
    undo, *rest = real(call)
    if type(undo) is ev.ToolCall:
        undo = undo.model_copy(update={"call_id": new_id()})
    return [undo, *rest]


@replaces(workflows, "undo_next")
def unknown_call_is_undone_unasked(real, call):
    return real(call)[:1]


@replaces(steps, "_stops")
def cancel_undoes_nothing(real, turn):
    return [steps.StopTool(each.call.call_id) for each in turn.innermost_calls]


@replaces(Session, "signal")
def signal_ignores_its_key(real, session, name, value, key):
    return real(session, name, value)
