"""A session whose every request is checked: well formed when sent, and the same when replayed."""

from contextlib import asynccontextmanager

from swarmlog import Agent, Runtime, Swarm
from swarmlog.definitions.model import ProviderError
from swarmlog.events.log import read_all, session_stream
from swarmlog.history.check import check
from swarmlog.projections.loading import request_at
from swarmlog.recording import recording_of
from swarmlog.testing import ScriptedModel, call
from tests.puppet import check_well_formed


def fetch(size: int) -> str:
    return "paid" + "." * size


def size_of(request):
    return sum(len(each.text) + 6400 * len(each.files) for each in request.messages)


class Chat:
    """The message "fetch 5 7" makes two calls, with results of those sizes, one after the other."""

    def __init__(self, limit=None, reply=None):
        self.requests, self.refused, self.summaries = [], [], []
        self.limit, self.is_down, self.reply = limit, lambda request: False, reply or self._obey

    @asynccontextmanager
    async def running(self, store, policies=(), word_delay=0, **given):
        model = ScriptedModel(self._reply, word_delay=word_delay)
        swarm = Swarm("s", [Agent("a", model, **{"tools": [fetch]} | given)], policies=policies)
        async with Runtime(swarm, store, "inline") as runtime:
            yield runtime.session("s")
            log = runtime._log
            events = await read_all(log, session_stream("s"))
            asked = [each for each in events if each.type == "model-requested"]
            assert (await request_at(log, events, asked[-1])) == self.requests[-1]
            if len(asked) == len(self.requests):
                for event, request in list(zip(asked, self.requests, strict=True))[-60:]:
                    assert await request_at(log, events, event) == request
            verdict = await check(swarm, await recording_of(log, "s"))
            assert not verdict.difference, str(verdict.difference)

    @property
    def shown(self):
        return [each.text or each.calls[0].tool for each in self.requests[-1].messages]

    def _reply(self, request):
        check_well_formed(request.messages)
        (self.requests if request.purpose == "chat" else self.summaries).append(request)
        if self.limit and size_of(request) + len(request.system) > self.limit:
            self.refused.append(request)
            return ProviderError("The prompt is too long.", too_long=True)
        return ProviderError("down") if self.is_down(request) else self.reply(request)

    def _obey(self, request):
        if request.purpose != "chat":
            return "The gist."
        last = max(n for n, each in enumerate(request.messages) if each.role == "user")
        word, *sizes = request.messages[last].text.split()
        done = sum(each.role == "tool" for each in request.messages[last:])
        if word == "fetch" and done < len(sizes):
            return call("fetch", size=int(sizes[done]))
        return "Shall I order?" if word == "fetch" else "OK."
