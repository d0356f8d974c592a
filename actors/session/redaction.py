"""The hook `transform_input`, which sees a client's text before any of it is stored."""

import asyncio
from typing import Any, NamedTuple

from swarmlog.actors.requests import Address, Upload
from swarmlog.actors.turn.core.setups import Setups
from swarmlog.definitions.context import TurnContext
from swarmlog.definitions.hooks import Function
from swarmlog.events.errors import InvalidRequest
from swarmlog.events.values import TurnOptions
from swarmlog.files.convert import Shown, cut_to
from swarmlog.files.text import decode
from swarmlog.projections.state import SessionState
from swarmlog.tools.hook_calls import HookCaller, HookFailed

_TITLE = "The hook transform_input"
_NOT_STORED = "Nothing was stored."


class Redactor(NamedTuple):
    hook: Function
    caller: HookCaller
    is_for_client: bool

    @classmethod
    def of(
        cls,
        setups: Setups,
        address: Address,
        state: SessionState,
        agent: str,
        deps: Any = None,
        deps_lost: str | None = None,
    ) -> "Redactor":
        """A child's text comes from its parent's model, and so is not transformed."""
        swarm = setups.swarm
        answering = swarm.agent(agent)
        client = state.client or address.client or address.session
        who = address.session, client, answering.name, deps
        turn = state.last_accepted + 1
        context = TurnContext(*who, swarm=swarm.name, turn=turn, _deps_lost=deps_lost)
        seconds = setups.settings(answering, TurnOptions(key="")).tool_timeout
        hook = None if address.parent else setups.hooks[answering.name].transform_input
        return cls(hook, HookCaller(context, seconds), address.door == "client")

    async def apply(self, text: str) -> str:
        if not (self.hook and text):
            return text
        context = self.caller.context
        try:
            result = await self.caller.decide(
                _TITLE, self.hook, text=text, client=context.client, agent=context.agent
            )
        except HookFailed as error:
            why = f"{_TITLE} failed." if self.is_for_client else str(error)
        else:
            if isinstance(result, str):
                return result
            why = f"{_TITLE} must return text, not {type(result).__name__}."
        # The cause may quote the text. So the error has none, and is of a kind that is not logged.
        raise InvalidRequest(f"{why.rstrip('.')}. {_NOT_STORED}")

    async def message(self, text: str) -> str:
        if text and not (text := await self.apply(text)).strip():
            raise InvalidRequest(f"{_TITLE} left nothing of the message. {_NOT_STORED}")
        return text

    async def file(self, upload: Upload, whole: Shown, shown_chars: int) -> tuple[Upload, Shown]:
        """A file whose text the hook changes is kept only as that text."""
        text = await self.apply(whole.text)
        if text == whole.text and not await self._changes_markup(upload, whole):
            return upload, cut_to(whole, shown_chars)
        text = text if text.strip() else "[Nothing of this file's text was kept.]"
        warnings = tuple([await self.apply(each) for each in whole.warnings])
        shown = cut_to(Shown("text/plain", "text", text, warnings), shown_chars)
        return upload._replace(data=text.encode("utf-8", "replace")), shown

    async def _changes_markup(self, upload: Upload, whole: Shown) -> bool:
        """A page's comments, scripts and attributes are not in its text, yet would be stored."""
        if whole.media_type != "text/html":
            return False
        decoded = await asyncio.to_thread(decode, upload.data)
        return decoded is not None and await self.apply(decoded[0]) != decoded[0]
