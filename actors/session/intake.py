"""Slow work before a message is accepted: its files, its direct call, and a new session's hooks.

It comes before the first commit, so that a refusal leaves nothing stored.
"""

import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from swarmlog.actors.agent.host import AgentHost
from swarmlog.actors.requests import Address, Private, SendRequest, Upload
from swarmlog.actors.session.edits import Original, original_of, replacing
from swarmlog.actors.session.front_end import with_redacted_tools
from swarmlog.actors.session.redaction import Redactor
from swarmlog.actors.turn.agent_functions import resolved
from swarmlog.actors.turn.conversion import as_attachment, converted, limited
from swarmlog.actors.turn.core.changes import Changes
from swarmlog.actors.turn.core.commands import check_text
from swarmlog.actors.turn.flow import TurnFlow
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.agent import AgentDefinition
from swarmlog.definitions.checks import listed
from swarmlog.definitions.choice import Choice, connection_of, for_chat
from swarmlog.definitions.hooks import method
from swarmlog.definitions.model import TRANSCRIPTION, Completion, ProposedCall, ProviderError
from swarmlog.definitions.providers import endpoint, media_limits, split_model
from swarmlog.definitions.settings import Settings
from swarmlog.events import types as ev
from swarmlog.events.codec import Blob
from swarmlog.events.errors import FORGING_DISABLED, ConfigurationError, InvalidRequest, suggestion
from swarmlog.events.plain import parse_json, to_text
from swarmlog.events.tenants import beside, tenant_of, unqualified
from swarmlog.events.values import Attachment, DirectToolCall, TurnOptions
from swarmlog.files import convert
from swarmlog.files.convert import Shown
from swarmlog.files.errors import check_size, refused
from swarmlog.projections.request import PDF, ModelFile, ModelMessage, ModelRequest
from swarmlog.projections.session import fold
from swarmlog.projections.state import SessionState
from swarmlog.providers.retries import ModelJob
from swarmlog.sandbox.limits import Limits
from swarmlog.tools.hook_calls import HookFailed

ROLES = ("user", "assistant", "system")

logger = logging.getLogger("swarmlog")

_LOCAL = "whisper"
_MEDIA = "image", "document"
_MOST_AUDIO_BYTES = 25 * 2**20  # What OpenAI and Groq take.
_MOST_SCANNED_PAGES = 100  # What Anthropic takes.


async def made_ready(
    ctx: StepContext, address: Address, state: SessionState, message: SendRequest
) -> SendRequest:
    if message.errand:
        return message._replace(errand=await _received(ctx, state, message.errand))
    setups, edits = ctx.host.setups, message.edits
    if not (message.uploads or edits is not None or setups.transforms_input):
        return message
    if await ctx.log.find(ctx.journal.stream, ev.send_key(message.key)):
        # The key is a repeat, so nothing is read. Nor may its text be stored as it came.
        return message._replace(text="", uploads=())
    original = None if edits is None else await original_of(ctx, state, edits)
    redactor = await _redactor(ctx, address, state, message, original)
    if redactor.hook and not (message.extra or {}).get("notice"):
        ask = TurnOptions(key="", settings=message.settings)
        check_text(message.text, setups.settings(ctx.agent(state), ask))
        uploads = [
            each._replace(name=(await redactor.apply(each.name)).strip() or "file")
            for each in message.uploads
        ]
        message = message._replace(text=await redactor.message(message.text), uploads=(*uploads,))
        message = await with_redacted_tools(redactor, message)
    if original:
        message = await replacing(ctx, message, original)
    if not message.uploads:
        return message
    agent = ctx.agent(state)
    settings = ctx.host.setups.settings(agent, TurnOptions(key="", settings=message.settings))
    choose = partial(_chat_for, ctx, state, agent, settings, message, redactor)
    files, blobs = await attach(ctx, agent, settings, message, redactor, choose)
    extra = (message.extra or {}) | {"files": files}
    return message._replace(uploads=(), extra=extra, blobs=(*message.blobs, *blobs))


async def _chat_for(
    ctx: StepContext,
    state: SessionState,
    agent: AgentDefinition,
    settings: Settings,
    message: SendRequest,
    redactor: Redactor,
) -> Choice:
    """The model that is to answer. Functions see the turn that the message would start."""
    ask = TurnOptions(key=message.key, metadata=(message.extra or {}).get("metadata"))
    turn = state.turn._replace(ask=ask, number=state.last_accepted + 1)
    state = state._replace(client=beside(ctx.session, redactor.caller.context.client), turn=turn)
    ctx = replace(ctx, setups=ctx.host.setups, privates={ask.key: message.private or Private()})
    agent = await resolved(ctx, state, agent)
    return for_chat(agent, settings, message.model, message.options or {})


async def _redactor(
    ctx: StepContext,
    address: Address,
    state: SessionState,
    message: SendRequest,
    original: Original | None,
) -> Redactor:
    """The hook is that of the agent which is to answer."""
    setups, agent = ctx.host.setups, state.answering
    if original and setups.hooks[setups.swarm.agent(original.agent).name].transform_input:
        agent = original.agent
    elif not state.seq and len({id(each.transform_input) for each in setups.hooks.values()}) > 1:
        first = [each for each in await opening(ctx, address) if isinstance(each, ev.Event)]
        agent = fold(state, first).agent
    return Redactor.of(setups, address, state, agent, message.private and message.private.deps)


async def _received(
    ctx: StepContext, state: SessionState, direct: DirectToolCall
) -> DirectToolCall:
    """Capabilities see a direct call as they see a model's, and may keep parts unstored."""
    agent = ctx.agent(state)
    if direct.hidden and direct.tool not in agent.tools:
        raise InvalidRequest(FORGING_DISABLED)
    completion = Completion(calls=(ProposedCall(direct.tool, to_text(direct.arguments)),))
    for capability in agent.capabilities:
        completion = await capability.receive(TurnFlow(ctx, state, agent), completion)
    try:
        arguments = parse_json(completion.calls[0].arguments, ctx.settings(state).max_nesting)
    except ValueError as error:
        raise InvalidRequest(f"The arguments cannot be used: {error}.") from None
    return direct.model_copy(update={"arguments": arguments})


async def opening(ctx: StepContext, address: Address) -> Changes:
    setups = ctx.host.setups
    swarm, hooks = setups.swarm, setups.wide_hooks
    client = address.session if address.client is None else address.client
    setups.check_adapters(tenant := tenant_of(address.session))
    created: dict[str, Any] = {"swarm": swarm.name, "tenant": tenant, "client": str(client)}
    created |= {"parent": unqualified(address.parent), "door": address.door}
    if address.agent or not (hooks.default_agent or hooks.default_stack or hooks.history_adapter):
        return [ev.SessionCreated(**created, agent=address.agent)]
    caller, who = (
        replace(ctx, setups=setups).caller(SessionState(0, client=client)),
        {"client": client, "swarm": swarm.name},
    )
    agent, stack = None, []
    if hooks.default_agent:
        default = swarm.default.name
        agent = await caller.decide(
            "The hook default_agent", hooks.default_agent, **who, default=default
        )
    if hooks.default_stack:
        given = await caller.decide("The hook default_stack", hooks.default_stack, **who)
        stack = listed(given or (), str, "What the hook default_stack gives", "agents' names")
    for name in [agent, *stack] if agent else stack:
        if not isinstance(name, str) or name not in swarm.agents:
            raise InvalidRequest(
                f"A hook starts the session at {name!r}, which is no agent of '{swarm.name}'. "
                f"{suggestion(str(name), swarm.agents)}"
            )
    changes: Changes = [ev.SessionCreated(**created, agent=agent)]
    if stack and not agent:
        changes.append(ev.AgentChanged(agent=stack[-1], previous=swarm.default.name))
    if stack:
        changes.append(ev.StackChanged(stack=stack))
    if get := method(hooks.history_adapter, "get"):
        name = agent or (stack[-1] if stack else swarm.default.name)
        await replace(ctx, setups=setups).wait_for_adapter("history_adapter", client)
        earlier = await caller.ask("The history adapter's get", get, client=client, agent=name)
        redactor = Redactor.of(setups, address, SessionState(0), name)
        for said in [_message(each, name) for each in earlier or ()]:
            text = await redactor.apply(said.text) if said.role == "user" else said.text
            changes += [said.model_copy(update={"text": text})] if text.strip() else []
    return changes


def _message(given: Any, agent: str) -> ev.Message:
    if isinstance(given, Mapping):
        role, text = given.get("role"), given.get("text", given.get("content"))
    else:
        role, text = getattr(given, "role", None), getattr(given, "text", None)
    if role not in ROLES or not isinstance(text, str) or not text.strip():
        raise HookFailed(
            "The history adapter's get must give messages that have some `text`, and a `role` "
            f"of {', '.join(ROLES)}."
        )
    return ev.Message(role=role, text=text, agent=agent, loaded=True)


async def attach(
    ctx: StepContext,
    agent: AgentDefinition,
    settings: Settings,
    message: SendRequest,
    redactor: Redactor,
    choose: Callable[[], Awaitable[Choice]],
) -> tuple[tuple[Attachment, ...], tuple[Blob, ...]]:
    for name, data in message.uploads:
        check_size(name, len(data), settings.max_file_bytes)
    if (
        sum(len(data) for _, data in message.uploads)
        > (total := settings.bounds("max_total_file_bytes")).size
    ):
        raise total.refusal("The files")
    shown_chars = settings.shown_file_chars
    if redactor.hook:  # The hook must see what is past the cut, since the file itself holds it.
        settings = settings.model_copy(update={"shown_file_chars": settings.max_unpacked_bytes})
    read = [(each, await converted(each, settings)) for each in message.uploads]
    if not agent.operator and any(seen.kind in _MEDIA for _, seen in read):
        with suppress(HookFailed):  # The turn then fails with that error, and can be retried.
            _check_sight(await choose(), read)
    files: list[Attachment] = []
    blobs: list[Blob] = []
    for upload, seen in read:  # Last, since it is slow and may cost money.
        if seen.kind == "audio":
            said = await _transcript(ctx, agent, settings, choose, upload, seen.media_type)
            seen = convert.of_speech(seen.media_type, said, settings.shown_file_chars)
        if redactor.hook and seen.kind == "text":
            upload, seen = await redactor.file(upload, seen, shown_chars)
        for warning in seen.warnings:
            logger.warning("%r: %s", upload.name, warning, extra={"session": str(ctx.session)})
        file, stored = await as_attachment(upload, seen)
        files.append(file)
        blobs += stored
    return tuple(files), tuple(blobs)


def _check_sight(chat: Choice, read: list[tuple[Upload, Shown]]) -> None:
    """Refuse what would go to the provider as it is, and that the provider would not take."""
    seeing, size = media_limits(chat.model, chat.options), 0
    media = [(upload, seen) for upload, seen in read if seen.kind in _MEDIA]
    for count, ((name, data), seen) in enumerate(media, 1):
        scan = "it is a scan, with no text, and"
        if seen.media_type == PDF and not seeing.documents:
            way_out = "Run it through OCR, or send its pages as images."
            raise refused(name, f"{scan} '{chat.model}' does not read PDFs. {way_out}")
        if seen.pages > _MOST_SCANNED_PAGES:
            raise refused(name, f"{scan} has over {_MOST_SCANNED_PAGES} pages. Split it.")
        if (size := size + len(seen.jpeg or data)) > seeing.bytes or count > seeing.files:
            raise refused(
                name,
                f"it is too much for '{chat.model}', which takes {seeing.files} images and scans "
                f"at once, of {seeing.bytes:,} bytes together.",
            )


async def _transcript(
    ctx: StepContext,
    agent: AgentDefinition,
    settings: Settings,
    choose: Callable[[], Awaitable[Choice]],
    upload: Upload,
    media_type: str,
) -> str:
    model = settings.transcription_model.strip()
    maker, _, name = model.partition("/")
    if maker.lower() == _LOCAL and name:
        return await _transcribed_here(upload, name, settings)
    try:
        choice = _transcriber(model, await choose())
    except HookFailed as error:
        # This is no refusal of the file, whose words a client would be shown.
        raise ConfigurationError(f"{upload.name!r} could not be transcribed. {error}") from None
    if len(upload.data) > _MOST_AUDIO_BYTES:
        raise refused(
            upload.name, f"it is too large: '{model}' takes {_MOST_AUDIO_BYTES:,} bytes. Split it."
        )
    heard = ModelMessage("user", "", files=(ModelFile(upload.name, media_type, upload.data),))
    request = ModelRequest(agent.name, model, "", [heard], purpose=TRANSCRIPTION)
    job = ModelJob.of(request, choice, settings, tenant=tenant_of(ctx.session))
    try:
        return (await ctx.ask_agent(agent, AgentHost.consult, job)).completion.text
    except ProviderError as error:
        raise refused(upload.name, f"it could not be transcribed. {error}") from None


def _transcriber(model: str, chat: Choice) -> Choice:
    """On the agent's own provider, the agent's address and key hold."""
    try:
        is_own = split_model(model)[0] == split_model(chat.model)[0]
        options = connection_of(chat) if is_own else {}
        if not endpoint(model, options, chat.has_own_key).provider.transcribes:
            raise ConfigurationError(f"The provider of '{model}' transcribes nothing.")
    except ConfigurationError as error:
        raise ConfigurationError(
            f"{error} The setting transcription_model takes a model such as 'whisper/base' or "
            "'openai/gpt-transcribe'."
        ) from None
    return Choice(model, options, has_own_key=chat.has_own_key)


async def _transcribed_here(upload: Upload, model: str, settings: Settings) -> str:
    from swarmlog.files.speech import transcribe

    is_large = any(size in model.lower() for size in ("medium", "large", "turbo"))
    limits = Limits(
        memory_mb=(4096 if is_large else 1536) + 30 * len(upload.data) // 2**20,
        timeout_ms=min(int(settings.model_timeout * 1000) + 1, 2**31 - 1),
        disk_mb=8192,  # The first use downloads the model.
        cpus=1,
    )
    return str(await limited(transcribe, upload, model, settings.max_unpacked_bytes, limits=limits))
