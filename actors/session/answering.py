"""The reply that a person gets for an approval, a denial, an answer, a signal or a cancel."""

from swarmlog.actors.session.driver import Driver
from swarmlog.actors.session.streaming import Accepted, wait_for_reply
from swarmlog.events import types as ev
from swarmlog.events.errors import InvalidRequest
from swarmlog.projections.background import outcome_key
from swarmlog.projections.loading import last_of_call
from swarmlog.projections.reply import CallDecision, Reply, failed_if_halted, pending_calls
from swarmlog.projections.state import SessionState


async def reply_to_answer(driver: Driver, met: SessionState, call_id: str) -> Reply:
    """`met` is the state that the answer met."""
    call = met.around(call_id).turn.call(call_id)
    ended = None if call else await _result(driver, call_id)
    beside = met.background_call(call_id)
    if not (ended.waited if ended else call and (call.waiting or not beside)):
        raise InvalidRequest(f"Session '{driver.ctx.session}' has no call '{call_id}' that waits.")
    if beside or (ended and ended.background):
        reply = await _reply_to_outcome(driver, beside.call.call_id if beside else call_id)
    else:
        reply = await wait_for_reply(driver, Accepted(ended.turn if ended else met.turn.number, 0))
    return reply.model_copy(update={"decision": await _decision(driver, call_id)})


async def outermost_call(driver: Driver, call_id: str) -> str:
    """The call that this one is a step of, however deeply, or else the call itself."""
    log, stream = driver.journal.log, driver.journal.stream
    through = entry.head if (entry := await log.entry(stream)) else 0
    while through:
        made = await last_of_call(log, stream, call_id, (ev.ToolCall,), through)
        if not (isinstance(made, ev.ToolCall) and made.parent):
            break
        call_id, through = made.parent, made.seq
    return call_id


async def reply_to_cancel(driver: Driver, met: SessionState, call_id: str) -> Reply:
    """A background call that has ended already gives the reply to its outcome."""
    if not met.background_call(call_id):
        ended = await _result(driver, call_id)
        if not (ended and ended.background):
            raise InvalidRequest(
                f"Session '{driver.ctx.session}' has no background call '{call_id}'. "
                "To stop its turn, cancel with no call id."
            )
    return await _reply_to_outcome(driver, call_id)


async def reply_to_signal(driver: Driver, key: str) -> Reply:
    """The reply that follows the wait which takes the signal, or else the session's at rest."""
    log, stream = driver.journal.log, driver.journal.stream
    signal = await log.find(stream, ev.signal_key(key))
    assert signal
    was_busy = bool(driver.state.owner)
    while any(each.seq == signal.seq for each in driver.state.signals) and driver.state.owners:
        await driver.ctx.live.moved.wait()
    state, taken = driver.state, await log.find(stream, ev.received_key(signal.seq))
    if isinstance(taken, ev.SignalTaken):
        if taken.beside:
            return await _reply_to_outcome(driver, taken.beside)
        return await wait_for_reply(driver, Accepted(taken.turn, 0))
    if state.turn.is_open or was_busy:
        return await wait_for_reply(driver, Accepted(state.turn.number, 0))
    agent, session = driver.ctx.agent(state).name, driver.ctx.session
    return Reply(agent=agent, status="done", pending=[], turn=state.turn.number, session=session)


async def _reply_to_outcome(driver: Driver, call_id: str) -> Reply:
    """The reply of the turn that takes in a background call's outcome, unless it waits again."""
    while (call := driver.state.background_call(call_id)) and call.turn.owner:
        await driver.ctx.live.moved.wait()
    session, journal = driver.ctx.session, driver.journal
    if call:
        turn = call.turn
        pending = pending_calls(session, driver.state, turn)
        reply = Reply(
            agent=turn.agent, status="waiting", pending=pending, turn=turn.number, session=session
        )
        return failed_if_halted(reply)
    ended = await _result(driver, call_id)
    assert ended
    notice = await journal.log.find(journal.stream, ev.send_key(outcome_key(ended)))
    return await wait_for_reply(driver, Accepted.of(notice) if notice else Accepted(ended.turn, 0))


async def _result(driver: Driver, call_id: str) -> ev.ToolResult | None:
    found = await driver.journal.log.find(driver.journal.stream, ev.answer_key(call_id))
    return found if isinstance(found, ev.ToolResult) else None


async def _decision(driver: Driver, call_id: str) -> CallDecision | None:
    """None if the call waits still, or again."""
    if call := driver.state.around(call_id).turn.call(call_id):
        return "approved" if call.approved else None
    if not (ended := await _result(driver, call_id)):
        return None
    if ended.expired or ended.withdrawn:
        return "expired" if ended.expired else "withdrawn"
    if ended.outcome == "denied":
        return "denied"
    log, stream, kinds = (
        driver.journal.log,
        driver.journal.stream,
        (ev.CallWaiting, ev.CallApproved),
    )
    if type(await last_of_call(log, stream, call_id, kinds, ended.seq)) is ev.CallApproved:
        return "approved"
    return "withdrawn" if ended.outcome == "cancelled" else "answered"
