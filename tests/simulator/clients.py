"""Carries out a plan's actions through the public API, and notes what it is told."""

import asyncio
from contextlib import contextmanager, suppress
from functools import partial

from swarmlog import InvalidRequest, RuntimeClosed, SessionErased, StoreError
from tests.simulator import bursts, desk, projections, trips
from tests.simulator.app import SECRET, deps_of
from tests.simulator.edits import REGENERATED, Rate, Regenerate
from tests.simulator.plan import Cancel, Erase, Fault, Fork, Project, Send

CLIENT = "ann"
DEPS = deps_of(CLIENT)
_OPTIONS = {"api_key": f"{SECRET}-key"}


class Clients:
    def __init__(self, world):
        self._world, self._ledger = world, world.ledger
        self._erased = set()
        self._forked = set()

    async def perform(self, action):
        await asyncio.sleep(action.at)
        if isinstance(action, Fault):
            self._world.inject(action)
            return
        if action.session.startswith("f") and action.session not in self._forked:
            return  # A message would take the id of a fork that is yet to be made.
        ways = {
            Project: self._project,
            Send: self._send,
            Cancel: self._cancel,
            Fork: self._fork,
            Erase: self._erase,
        }
        ways |= {Regenerate: self._regenerate, Rate: self._rate}
        ways[bursts.Burst] = self._burst
        ways[desk.Desk] = self._desk
        ways[trips.Trip] = self._trip
        try:
            await ways[type(action)](action)
        except Exception as error:
            if action.session not in self._erased:
                self._ledger.note("raised", action=repr(action), error=repr(error))

    async def read_state(self, session):
        if session in self._erased:  # A message that was under way has made it anew.
            return
        value = await self._ask(0, session, lambda handle: handle.state("count").get())
        self._ledger.note("state", session=session, value=value)

    async def _ask(self, place, session, request):
        """Ask again for as long as the runtime or the store is away."""
        while True:
            if session in self._erased:
                raise SessionErased(session)
            try:
                return await request(self._world.runtimes[place % 2].session(session, CLIENT))
            except (RuntimeClosed, StoreError):
                await asyncio.sleep(0.2)

    @contextmanager
    def _stopping(self, session):
        number = len(self._ledger.notes)
        self._ledger.note("stopping", session=session, id=number)
        yield
        self._ledger.note("stopped", id=number)

    async def _send(self, action):
        session, text = action.session, action.text
        keywords = {"key": text.split()[0], "deps": DEPS}
        keywords |= {"options": _OPTIONS} if action.way == "with key" else {}
        typed = f"{text} {SECRET}" if self._world.plan.redacts else text
        self._ledger.note("asked", session=session, text=text)

        async def start(**more):
            def request(handle):
                return handle.start(typed, **keywords, **more)

            turn = await self._ask(action.runtime, session, request)
            self._ledger.note("accepted", session=session, text=text, turn=turn)

        async def stream(handle):
            shown = ""
            async for chunk in handle.stream(typed, **keywords):
                shown = "" if chunk.type == "discard" else shown + chunk.text
            if chunk.reply.status == "done":
                self._ledger.note("streamed", session=session, shown=shown, answer=chunk.reply.text)
            return chunk.reply

        async def finish(place, request=lambda handle: handle.send(typed, **keywords)):
            while True:
                reply = await self._ask(place, session, request)
                facts = reply.model_dump(include={"session", "turn", "status"})
                self._ledger.note("told", text=text, answer=reply.text, **facts)
                if reply.status != "waiting" or action.answer == "ignore":
                    return reply
                await self._answer(action, reply.pending[0])

        if action.way == "edit" and (turn := await self._turn_back(action, action.back)):

            def edit(handle):
                return handle.edit(turn, typed, **keywords, options=_OPTIONS)

            # Another edit may have dropped the turn meanwhile.
            with self._stopping(session), suppress(InvalidRequest):
                await finish(action.runtime, edit)
            return
        if action.way == "leave":
            await start()
            return
        if action.way == "interrupt":
            with self._stopping(session):
                await start(on_busy="interrupt")
        if action.way == "twice":
            await asyncio.gather(finish(0), finish(1))
            return
        reply = await finish(action.runtime, *[stream] * (action.way == "stream"))
        if reply.status == "failed" and "retry(" in reply.error:
            lost = {"deps": DEPS, "options": keywords.get("options")}
            with suppress(InvalidRequest):  # Another message has had its turn meanwhile.
                await self._ask(action.runtime, session, lambda handle: handle.retry(**lost))

    async def _answer(self, action, pending):
        call = pending.call_id
        owners = [each for each in self._world.plan.actions if isinstance(each, Send)]
        events = await self._ask(action.runtime, action.session, lambda handle: handle.events())
        wait = [each for each in events if each.type == "call-waiting" and each.call_id == call][-1]
        asked = [e.text for e in events[: wait.seq] if e.type == "message" and e.role == "user"]
        how = next(each.answer for each in owners if each.text == asked[-1])
        if how == "ignore":  # The wait is another message's, whose client leaves it alone.
            await asyncio.sleep(0.3)
            return
        left = wait.deadline - self._world.scheduler.time()
        await asyncio.sleep(min(left, 3) + 0.001 if how == "late" else 0.02)

        async def give(place, approves):
            def request(handle):
                if pending.kind == "external":
                    return handle.answer(call, "signed")
                facts = {"session": action.session, "call": call, "tool": pending.tool}
                facts |= {"arguments": pending.arguments, "clock": self._world.scheduler.time()}
                self._ledger.note("approved" if approves else "denied", **facts)
                return handle.approve(call) if approves else handle.deny(call)

            with suppress(InvalidRequest):  # The wait has ended in another way.
                await self._ask(place, action.session, request)

        answers = [give(action.runtime + (how == "elsewhere"), how != "deny")]
        if how in ("twice", "both"):
            answers.append(give(action.runtime + 1, how == "twice"))
        await asyncio.gather(*answers)

    async def _turn_back(self, action, back):
        said = await self._ask(action.runtime, action.session, lambda handle: handle.history())
        return next((each.turn for each in [e for e in said if e.role == "user"][-back:]), None)

    async def _regenerate(self, action):
        keywords = {"key": f"{REGENERATED}{action.at}", "deps": DEPS, "options": _OPTIONS}
        with self._stopping(action.session), suppress(InvalidRequest):  # It has had no message.
            await self._ask(action.runtime, action.session, lambda it: it.regenerate(**keywords))

    async def _rate(self, action):
        if turn := await self._turn_back(action, 1):
            by = f"rater-{action.at}"
            await self._ask(
                action.runtime, action.session, lambda it: it.feedback(turn, action.score, by=by)
            )
            self._ledger.note("rated", session=action.session, by=by)

    async def _burst(self, action):
        ask = partial(self._ask, action.runtime, action.session)
        await bursts.perform(action, ask, self._ledger, DEPS)

    async def _desk(self, action):
        ask = partial(self._ask, action.runtime, action.session)
        await desk.perform(action, ask, self._world, DEPS)

    async def _trip(self, action):
        ask = partial(self._ask, action.runtime, action.session)
        await trips.perform(action, ask, self._world)

    async def _cancel(self, action):
        with self._stopping(action.session), suppress(InvalidRequest):  # It has had no turn.
            await self._ask(action.runtime, action.session, lambda handle: handle.cancel())

    async def _fork(self, action):
        async def request(handle):
            at = round(len(await handle.events()) * action.share)
            await handle.fork(action.to, at)

        with suppress(InvalidRequest):  # There is nothing to copy, or an answer was lost.
            await self._ask(action.runtime, action.session, request)
            self._forked.add(action.to)

    async def _project(self, action):
        session, scope = action.session, action.scope

        async def read(place):
            events = await self._ask(place, session, lambda handle: handle.events())
            value = await self._ask(place, session, lambda handle: handle.projection(scope).get())
            due = projections.due(scope, session, events)
            self._ledger.note("projected", session=session, scope=scope, value=value, due=due)

        await asyncio.gather(read(0), read(1))

    async def _erase(self, action):
        events = await self._ask(action.runtime, action.session, lambda handle: handle.events())
        self._erased.add(action.session)
        self._ledger.note("erasing", session=action.session)
        while True:
            with suppress(StoreError):
                await self._world.runtimes[action.runtime].erase(session=action.session)
                break
        self._ledger.note("erased", session=action.session, commits=[e.commit for e in events[:1]])
