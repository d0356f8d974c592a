"""The load. Run as a module, this is a driver: a runtime with its clients.

All drivers use the same sessions, so their writes meet in the log.
"""

import asyncio
import itertools
import random
import sys
from contextlib import suppress

from swarmlog import InvalidRequest, Runtime, SwarmlogError
from tests.chaos.app import swarm
from tests.chaos.ledger import Ledger
from tests.simulator.app import deps_of

CLIENTS = 12
SESSIONS = 32
SCRIPTS = {
    "": 30,
    "look:@": 10,
    "charge:@": 4,
    "pay:@ ?pay:@": 12,
    "pay:@-drop ?clerk:pay:@-drop": 2,
    "ship:@ ?ship:@": 6,
    "post:@ ?post:@": 6,
    "refund:@": 8,
    "sign:@": 4,
    "look:@+pay:@+post:@": 6,
    "refund:@+pay:@": 3,
    "clerk:pay:@ ?pay:@": 6,
    "invented:@ !empty": 1,
    "transfer": 1,
    "measure:@": 0.3,
}
"""What the model is to do. Each message has an order of its own in place of the `@`."""


async def call_with_retry(action, *arguments, **keywords):
    """What a client does while its runtime cannot reach the store: ask again."""
    while True:
        try:
            return await action(*arguments, **keywords)
        except InvalidRequest:
            raise
        except SwarmlogError as error:
            print(f"A client tries again after {error!r}", file=sys.stderr)
            await asyncio.sleep(0.2)


def _keywords(session, text):
    return {"key": text.split()[0], "deps": deps_of(session.id)}


class Client:
    def __init__(self, runtime, ledger, name, seed, sessions=SESSIONS, pause=0):
        self._runtime, self._ledger, self._name = runtime, ledger, name
        self._random = random.Random(f"{seed} {name}")
        self._keys = (f"m{name}.{number}" for number in itertools.count())
        self._sessions, self._pause = sessions, pause

    async def run(self):
        ways = {self._send: 5, self._stream: 3, self._queue: 1, self._cancel: 1, self._twice: 1}
        while not (self._ledger.folder / "stop").exists():
            session = self._runtime.session(f"s{self._random.randrange(self._sessions)}")
            await self._pick(ways)(session)
            await asyncio.sleep(self._pause)

    async def finish(self, session, text):
        """Send it until its turn has ended, and answer whatever holds it up."""
        while True:
            reply = await call_with_retry(session.send, text, **_keywords(session, text))
            if self._told(text, reply).status != "waiting":
                return
            await self.answer(reply.pending)

    async def answer(self, pending):
        for each in pending:
            session = self._runtime.session(each.session)
            facts = each.model_dump(include={"session", "tool", "arguments"})
            with suppress(InvalidRequest):  # Another client has cancelled the turn.
                if each.kind == "external":
                    await call_with_retry(session.answer, each.call_id, "signed")
                elif self._random.random() < 0.75:
                    self._ledger.note("approved", call=each.call_id, **facts)
                    await call_with_retry(session.approve, each.call_id)
                else:
                    await call_with_retry(session.deny, each.call_id)

    def _pick(self, weights):
        return self._random.choices(list(weights), weights.values())[0]

    def _message(self, session):
        key = next(self._keys)
        text = f"{key} {self._pick(SCRIPTS).replace('@', key)}".strip()
        self._ledger.note("asked", session=session.id, text=text, client=self._name)
        return text

    def _told(self, text, reply):
        facts = reply.model_dump(include={"session", "turn", "status"})
        self._ledger.note("told", text=text, answer=reply.text, client=self._name, **facts)
        return reply

    async def _start(self, session):
        text = self._message(session)
        turn = await call_with_retry(session.start, text, **_keywords(session, text))
        self._ledger.note("accepted", session=session.id, text=text, turn=turn)
        return text

    async def _send(self, session):
        await self.finish(session, self._message(session))

    async def _twice(self, session):
        text = self._message(session)
        await asyncio.gather(self.finish(session, text), self.finish(session, text))

    async def _queue(self, session):
        for text in [await self._start(session) for _ in range(3)]:
            await self.finish(session, text)

    async def _cancel(self, session):
        text = await self._start(session)
        await asyncio.sleep(self._random.uniform(0, 0.1))
        self._ledger.note("stopping", session=session.id, id=text)
        await call_with_retry(session.cancel)
        self._ledger.note("stopped", id=text)
        await self.finish(session, text)

    async def _stream(self, session):
        text = self._message(session)

        async def read():
            shown = ""
            async for chunk in session.stream(text, **_keywords(session, text)):
                shown = "" if chunk.type == "discard" else shown + chunk.text
            return shown, chunk.reply

        shown, reply = await call_with_retry(read)
        if self._told(text, reply).status == "waiting":
            await self.finish(session, text)
        elif reply.status == "done":
            self._ledger.note("streamed", session=session.id, shown=shown, answer=reply.text)


async def settle(runtime, client):
    """Answer what waits for clients that have died. Nothing else is asked for again."""
    while True:
        await client.answer(await call_with_retry(runtime.pending))
        statuses = {each.status for each in await call_with_retry(runtime.sessions)}
        if not statuses & {"running", "waiting"} and not await call_with_retry(runtime._log.owners):
            return
        await asyncio.sleep(0.1)


async def load(runtime, ledger, name, seed, **manner):
    clients = [Client(runtime, ledger, f"{name}.{n}", seed, **manner) for n in range(CLIENTS)]
    ended = {each.text for each in ledger.read("told") if each.status != "waiting"}
    earlier = [each for each in ledger.read("asked") if each.client[0] == name[0]]
    unanswered = [each for each in earlier if each.text not in ended]
    # After a driver's death, half of its clients come back with their keys.
    again = [clients[0].finish(runtime.session(e.session), e.text) for e in unanswered[::2]]
    await asyncio.gather(*again, *(client.run() for client in clients))
    await settle(runtime, clients[0])


async def main(name, seed, pause):
    ledger = Ledger(".")
    runtime = Runtime(swarm(ledger), session_actors=2)
    async with await call_with_retry(runtime.start):  # A fault may fall on the start, too.
        await load(runtime, ledger, name, seed, pause=float(pause))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
