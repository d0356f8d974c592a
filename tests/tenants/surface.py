"""One use of each public call, route and command. `test_isolation.py` checks that none is missing.

Each use is made in several tenants, with the same ids and each tenant's own mark in its data. It
gives back all that it was told. A name that ends in `!` is of a use that must be told the mark.
"""

import asyncio
import json
from datetime import timedelta
from urllib.parse import quote

from tests.puppet import ECHO, fail, script, until, use
from tests.tenants.app import SCOPES, forged


class Place:
    """A tenant, or the runtime itself, with the ids that all the others use too."""

    def __init__(self, runtime, tenant, mark, session, client, folder):
        self.runtime, self.tenant, self.mark, self.folder = runtime, tenant, mark, folder
        self.view = runtime if tenant is None else runtime.tenant(tenant)
        self.id, self.client = session, client
        self.main = self.view.session(session, client)
        self.remember = script(use("remember", text=mark), ECHO)

    def fresh(self, name):
        return self.view.session(f"{name} {self.id}", self.client)

    async def used(self, name):
        await (session := self.fresh(name)).send(self.mark)
        return session

    async def waiting(self, name, tool="refund"):
        reply = await (session := self.fresh(name)).send(script(use(tool, text=self.mark), ECHO))
        return session, reply.pending[0].call_id

    async def failed(self, name):
        await (session := self.fresh(name)).send(script(fail(self.mark)))
        return session

    async def signalled(self, name):
        await (session := self.fresh(name)).start_tool("wait")
        return session

    async def lingering(self, name):
        await (session := self.fresh(name)).send(script(use("linger")))
        calls = [each for each in await session.events() if each.type == "tool-call"]
        return session, calls[0].call_id

    async def timed(self, name):
        await (session := self.fresh(name)).schedule(self.mark, after=3600, key="k")
        return session

    async def fill(self):
        """Put the mark in every kind of place."""
        child = use("helper", input=script(use("remember", text=self.mark), ECHO))
        await self.main.send(self.mark, surface="web", files=[("a.txt", self.mark.encode())])
        await self.main.send(self.remember, key="k")
        await self.main.send(script(child, ECHO))
        await self.main.feedback(1, 0, self.mark)
        await self.main.forge(forged(self.mark, "kept"))
        await self.main.call_tool("kept")
        await self.main.promote("kept")
        await self.view.ban("banned", reason=self.mark)
        await self.waiting("filled")


async def at_rest(runtime):
    """Wait for the work that follows turns, such as the persona's notes and promotions."""
    cache = (await runtime._ref.hosting().locate("")).host._cache
    while work := cache._work():
        await asyncio.wait(work)


async def listed(items):
    return [each async for each in items]


# Calls


async def _decided(p, name, tool, *arguments):
    session, call_id = await p.waiting(name, tool)
    return await getattr(session, name)(call_id, *arguments)


async def _in_child(p):
    child = use("helper", input=script(use("refund", text=p.mark), ECHO))
    reply = await (session := p.fresh("child")).send(script(child, ECHO))
    return await session.approve(reply.pending[0].call_id)


async def _fork(p):
    fork = await p.main.fork(f"fork {p.id}")
    await fork.state("shared").set(["The fork's own."])
    return await fork.send(script(ECHO), surface="web"), await p.view.state("shared").get()


async def _export(p):
    await p.main.export(path := p.folder / f"{p.mark}.jsonl")
    return path.read_text()


async def _fired(p):
    await (session := p.fresh("fired")).schedule(script(p.mark), after=0)
    await until(lambda: session.history())
    return await session.wait(), await session.events()


async def _pages(p):
    first, *_ = pending = await p.view.pending(client=p.client)
    return pending, *[await p.view.pending(after=each) for each in (first, first.call_id)]


async def _erase(p):
    await p.view.session("doomed", "leaver").send(p.remember)
    await p.used("single")
    erased = await p.view.erase("leaver"), await p.view.erase(session=f"single {p.id}")
    assert erased == (1, 1)
    assert await p.view.erase(idle_for=timedelta(days=1)) == 0
    return await p.view.session("doomed", "leaver").state("client").get()


async def _ban(p):
    session = p.view.session("rude", "rude")
    assert (await session.send("Hello.")).status == "done"
    assert (await session.send("Rude.")).status == "refused"
    await p.view.ban("rude", reason=p.mark)
    return (reply := await session.send("Hello.")), reply.status == "refused" and p.mark


async def _unban(p):
    session = p.view.session("banned")
    assert (await session.send("Hello.")).status == "refused"
    await p.view.unban("banned")
    return await session.send(p.mark)


async def _evict(p):
    await (session := p.fresh("evict")).forge(forged(p.mark, "short"))
    return await session.evict("short")


async def _promote(p):
    await (session := p.fresh("promote")).forge(forged(p.mark, "second"))
    await session.call_tool("second")
    return await session.promote("second"), await p.fresh("promoted").call_tool("second")


async def _then(first, name, *arguments, **keywords):
    """Call a method of a session, and give its result with the session's events."""
    session = await first
    return await getattr(session, name)(*arguments, **keywords), await session.events()


async def _each(read, scopes=SCOPES):
    return [await read(scope) for scope in scopes]


async def _send_sync(p):

    return await asyncio.to_thread(p.fresh("sync").send_sync, p.mark)


async def _import(p):
    await (session := p.fresh("import")).import_messages([{"role": "user", "content": p.mark}])
    return await session.send(script(ECHO))


CALLS = {
    "Tenant.session!": lambda p: p.view.session(p.id).history(),
    "Tenant.sessions": lambda p: _each(lambda c: p.view.sessions(client=c), (None, p.client)),
    "Tenant.agent!": lambda p: p.view.agent("other").run(p.mark, p.client, key="k"),
    "Tenant.pending!": _pages,
    "Tenant.state!": lambda p: _each(lambda n: p.view.state(n).get(), ("shared", "unstored")),
    "Tenant.storage!": lambda p: p.view.storage("shared").search("Anything"),
    "Tenant.memory!": lambda p: p.view.memory("shared").read(),
    "Tenant.projection!": lambda p: p.view.projection("shared").get(),
    "Tenant.usage": lambda p: _each(p.view.usage, ("session", "client", "model", "tenant")),
    "Tenant.feed!": lambda p: listed(p.view.feed()),
    "Tenant.erase": _erase,
    "Tenant.ban!": _ban,
    "Tenant.unban!": _unban,
    "AgentHandle.run!": lambda p: p.view.agent("helper").run(p.remember),
    "Session.send!": lambda p: p.main.send(p.remember, key="k"),
    "Session.send_sync!": _send_sync,
    "Session.start!": lambda p: _then(p.used("start"), "start", p.mark),
    "Session.stream!": lambda p: listed(p.fresh("stream").stream(script(ECHO), surface="web")),
    "Session.follow!": lambda p: listed(p.main.follow()),
    "Session.notify!": lambda p: _then(p.used("notify"), "notify", p.mark),
    "Session.schedule!": _fired,
    "Session.timers!": lambda p: _then(p.timed("timers"), "timers"),
    "Session.unschedule!": lambda p: _then(p.timed("unschedule"), "unschedule", "k"),
    "Session.wait!": lambda p: _then(p.used("wait"), "wait"),
    "Session.cancel!": lambda p: _then(_first(p.waiting("cancel")), "cancel"),
    "Session.retry!": lambda p: _then(p.failed("retry"), "retry"),
    "Session.regenerate!": lambda p: _then(p.used("regenerate"), "regenerate"),
    "Session.edit!": lambda p: _then(p.used("edit"), "edit", 1, script(ECHO)),
    "Session.feedback!": lambda p: _then(p.used("feedback"), "feedback", 1, 1),
    "Session.approve!": _in_child,
    "Session.deny!": lambda p: _decided(p, "deny", "refund"),
    "Session.answer!": lambda p: _decided(p, "answer", "lookup", p.mark),
    "Session.signal!": lambda p: _then(p.signalled("signal"), "signal", "go", p.mark, "k"),
    "Session.say!": lambda p: _then(p.used("say"), "say", p.mark, key="k"),
    "Session.go_to!": lambda p: _then(p.used("go_to"), "go_to", "other"),
    "Session.go_back!": lambda p: _then(p.used("go_back"), "go_back"),
    "Session.go_default!": lambda p: _then(p.used("go_default"), "go_default"),
    "Session.active_agent": lambda p: p.main.active_agent(),
    "Session.stack": lambda p: p.main.stack(),
    "Session.add_message!": lambda p: _then(p.used("add"), "add_message", p.mark),
    "Session.projection!": lambda p: _each(lambda scope: p.main.projection(scope).get()),
    "Session.emit!": lambda p: _then(p.used("emit"), "emit", "noticed", p.mark),
    "Session.flush!": lambda p: _then(p.used("flush"), "flush"),
    "Session.call_tool!": lambda p: p.fresh("call").call_tool("kept", key="k"),
    "Session.start_tool!": lambda p: p.fresh("tool").start_tool("refund", {"text": p.mark}),
    "Session.forge!": lambda p: _then(p.used("forge"), "forge", forged(p.mark)),
    "Session.promote!": _promote,
    "Session.evict": _evict,
    "Session.history!": lambda p: p.main.history(queued=True),
    "Session.events!": lambda p: p.main.events(),
    "Session.fork!": _fork,
    "Session.import_messages!": _import,
    "Session.export!": _export,
    "Session.state!": lambda p: _each(lambda scope: p.main.state(scope).get()),
    "Session.storage!": lambda p: _each(lambda scope: p.main.storage(scope).list()),
    "Session.memory!": lambda p: _each(lambda scope: p.main.memory(scope).read()),
}
COVERING_ALL = "Tenant.sessions", "Tenant.pending!", "Tenant.usage", "Tenant.feed!"
"""On the runtime itself, these are about all tenants."""
OF_THE_RUNTIME = {"start", "close", "configure", "subscriptions", "tenant"}
"""The runtime's calls that a tenant lacks, since they are about the deployment."""


async def _first(pair):
    return (await pair)[0]


# Routes. Each gives the session, the path's other parameters, and the request's keywords.


async def _on(first, **request):
    session, call_id = found if isinstance(found := await first, tuple) else (found, "")
    return session, {"call_id": call_id}, request


async def _main(p, **parameters):
    return p.main, parameters, {}


async def _file(p):
    reply = await (session := p.fresh("file")).send(p.remember)
    return session, {"digest": reply.files[0].digest}, {}


def _said(p, name, **more):
    return _on(p.used(name), json={"text": p.mark, **more})


def _chat(p):
    return [{"id": "m", "role": "user", "content": p.mark}]


async def _body(p, **request):
    return p.main, {}, request


ROUTES = {
    "POST /sessions/{session}/messages!": lambda p: _said(p, "send"),
    "GET /sessions/{session}/messages!": _main,
    "GET /sessions/{session}/turns/{turn}!": _main,
    "GET /sessions/{session}/turns/{turn}/stream!": _main,
    "GET /sessions/{session}/stream!": _main,
    "POST /sessions/{session}/cancel": lambda p: _on(p.waiting("cancel")),
    "POST /sessions/{session}/retry!": lambda p: _on(p.failed("retry")),
    "POST /sessions/{session}/calls/{call_id}/approve!": lambda p: _on(p.waiting("approve")),
    "POST /sessions/{session}/calls/{call_id}/deny!": lambda p: _on(p.waiting("deny")),
    "POST /sessions/{session}/calls/{call_id}/answer!": lambda p: _on(
        p.waiting("answer", "lookup"), json={"result": p.mark}
    ),
    "POST /sessions/{session}/calls/{call_id}/cancel": lambda p: _on(p.lingering("linger")),
    "GET /sessions/{session}/files/{digest}!": _file,
    "GET /sessions": _main,
    "GET /pending!": _main,
    "GET /feed!": lambda p: _body(p, params={"follow": "false"}),
    "POST /sessions/{session}/regenerate!": lambda p: _on(p.used("regenerate")),
    "POST /sessions/{session}/turns/{turn}/edit!": lambda p: _said(p, "edit"),
    "POST /sessions/{session}/turns/{turn}/feedback": lambda p: _on(
        p.used("feedback"), json={"score": 1}
    ),
    "POST /sessions/{session}/notices!": lambda p: _on(
        p.used("notice"), json={"text": script(p.mark)}
    ),
    "POST /sessions/{session}/timers!": lambda p: _said(p, "timer", after=3600),
    "GET /sessions/{session}/timers!": lambda p: _on(p.timed("timers")),
    "DELETE /sessions/{session}/timers/{key}": lambda p: _on(p.timed("unschedule")),
    "POST /sessions/{session}/say": lambda p: _said(p, "say"),
    "POST /sessions/{session}/agent": lambda p: _on(p.used("agent"), json={"agent": "other"}),
    "POST /sessions/{session}/calls!": lambda p: _on(p.used("calls"), json={"tool": "kept"}),
    "POST /sessions/{session}/signals!": lambda p: _on(
        p.signalled("signal"), json={"name": "go", "value": p.mark}
    ),
    "POST /v1/chat/completions!": lambda p: _body(
        p, json={"model": "desk", "messages": _chat(p)}, headers={"X-Session-Id": "chat"}
    ),
    "POST /ag-ui!": lambda p: _body(
        p, json={"threadId": f"ag-ui {p.id}", "runId": "r", "messages": _chat(p)}
    ),
    "GET /v1/models": _main,
    "GET /v1/models/{name}": _main,
}
LISTS = "GET /sessions", "GET /pending!", "GET /feed!"
WITHOUT_DATA = {"GET /openapi.json", "GET /health", "GET /metrics"}


def path_of(route, session, parameters):
    method, path = route.removesuffix("!").split()
    given = {"session": quote(session.id, safe=""), "turn": 1, "key": "k", "name": "desk"}
    return method, path.format(**given | parameters)


# Commands. Each gives the arguments that follow the command's name.

APP = "--app", "tests.tenants.app:swarm"


async def _words(*words):
    """Await those that make a session, and name it and its call."""
    found = []
    for word in words:
        word = await word if hasattr(word, "__await__") else word
        for each in word if isinstance(word, tuple) else [word]:
            found.append(getattr(each, "id", each))
    return found


async def _importing(p):
    record = {"id": f"import {p.id}", "messages": [{"role": "user", "content": p.mark}]}
    (path := p.folder / f"{p.mark}.json").write_text(json.dumps(record))
    return [path, *APP]


async def _erasing(p):
    await p.view.session("doomed", "leaver").send(p.mark)
    return ["leaver", "--yes"]


COMMANDS = {
    "tell!": lambda p: _words(script(ECHO), "--session", p.main, "--no-stdin", APP),
    "chat": lambda p: _words(APP),
    "approve!": lambda p: _words(p.waiting("approve"), APP),
    "deny!": lambda p: _words(p.waiting("deny"), APP),
    "answer!": lambda p: _words(p.waiting("answer", "lookup"), p.mark, APP),
    "cancel": lambda p: _words(_first(p.waiting("cancel")), APP),
    "resume!": lambda p: _words(p.used("resume"), APP),
    "retry!": lambda p: _words(p.failed("retry"), APP),
    "sessions": lambda p: _words("--feedback-below", "0.5", "--json"),
    "log!": lambda p: _words(p.main),
    "replay": lambda p: _words(p.main, "--check", APP),
    "ban": lambda p: _words("rude", APP),
    "unban": lambda p: _words("rude", APP),
    "bans!": lambda p: _words(),
    "regenerate!": lambda p: _words(p.used("regenerate"), APP),
    "edit!": lambda p: _words(p.used("edit"), 1, p.mark, APP),
    "feedback": lambda p: _words(p.used("feedback"), 1, 1, APP),
    "eval!": lambda p: _words(p.used("eval"), "--to", p.folder / "runs.db", "--json", APP),
    "feed!": lambda p: _words(),
    "tools!": lambda p: _words("--json"),
    "import": _importing,
    "fork": lambda p: _words(p.main, f"fork {p.id}"),
    "erase": _erasing,
    "verify": lambda p: _words(),
    "export": lambda p: _words(p.main, "--to", p.folder / f"{p.mark}.jsonl"),
    "notify!": lambda p: _words(p.used("notify"), script(p.mark), APP),
    "schedule!": lambda p: _words(p.used("schedule"), p.mark, "--after", 3600, APP),
    "timers!": lambda p: _words(p.timed("timers")),
    "unschedule": lambda p: _words(p.timed("unschedule"), "k", APP),
    "say": lambda p: _words(p.used("say"), p.mark, APP),
    "go-to": lambda p: _words(p.used("go-to"), "other", APP),
    "pending!": lambda p: _words("--client", p.client),
    "subscriptions": lambda p: _words(),
    "usage": lambda p: _words("--json"),
    "start!": lambda p: _words(p.used("start"), "kept", APP),
    "signal!": lambda p: _words(p.signalled("signal"), "go", p.mark, APP),
    "check": lambda p: _words(APP),
}
LISTING = "sessions", "bans!", "feed!", "tools!", "pending!", "usage"
"""Without `--tenant`, these are about all tenants."""
OF_THE_STORE = {"actor", "apply", "build", "copy", "diagram", "migrate", "serve"}
"""The commands that are about code, files or a whole store."""
SERVING = {"inspect"}
"""These do not end. `test_tenants.py` asks the inspector's routes."""
