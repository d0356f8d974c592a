"""What `build` and `apply` do.

A build collects what actors have been told since the last one, runs one turn of the planning graph
in the folder's own session, and shows the plan as a diff. `apply` writes that plan to the files.
"""

import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from swarmlog import blocking
from swarmlog.chunks import Chunk
from swarmlog.cli import exits, reading, terminal
from swarmlog.cli.conversation import Conversation, options_for_build, url_of
from swarmlog.cli.targets import RunTarget, actor_named, apply_options, is_actor, planner
from swarmlog.cli.terminal import line
from swarmlog.definitions.options import check_options, merge_options, without_secrets
from swarmlog.events import types as ev
from swarmlog.events.codec import Blob
from swarmlog.events.errors import InvalidRequest
from swarmlog.events.log import Log, SessionInfo, read_pages, session_stream
from swarmlog.events.stores.sqlite.locks import exclusively
from swarmlog.features.graphs import plans
from swarmlog.features.graphs.excerpts import as_data, clipped
from swarmlog.features.graphs.plans import (
    NO_PLAN,
    Plan,
    PlanStore,
    apply_latest,
    built,
    load_plan,
    plan_store_of,
)
from swarmlog.projections.loading import file_blobs, load_state
from swarmlog.projections.reply import Reply
from swarmlog.projections.request import with_files

_NOTHING_TOLD = "There is nothing to build. Give an actor an instruction with `agents tell`."
_HALF_APPLIED = "A plan is half applied. Run `agents apply`, or `agents apply --undo`, first."
_ANSWERS = "Those are my messages. They may refer to these answers, which you gave in between."
_LEFT_OUT = "[Some earlier answers are left out.]"
_PREVIEW_CHARS, _ANSWER_CHARS, _ANSWERS_BYTES = 100, 24_000, 100_000
_COLOURS = {"+": 32, "-": 31, "@": 36}
_DONE = {"create": "Created", "modify": "Changed", "delete": "Deleted"}
_UNDONE = {"create": "Removed", "modify": "Restored", "delete": "Restored"}
_REORDERING = re.compile(r"[\u2028-\u202e\u2066-\u2069]")


class Instruction(NamedTuple):
    text: str
    actor: str
    session: str
    time: float
    base_url: str | None
    answer: str = ""
    follows: str = ""
    """The answer before it, if that was to an instruction which an earlier build used up."""


class PendingInstructions(NamedTuple):
    instructions: list[Instruction]
    """The instructions, oldest first."""
    marks: dict[str, int]
    """For each session, the last event that the build covers. The plan store records these."""

    def answers(self, room: int) -> str:
        """What the actors answered, to which an instruction may refer. The latest get the room."""
        blocks: list[str] = []
        for number, each in reversed(list(enumerate(self.instructions, 1))):
            for text, place in ((each.answer, "after"), (each.follows, "before")):
                if text:
                    block = as_data(clipped(text, _ANSWER_CHARS), f'{place}="message {number}"')
                    if (room := room - len(block.encode(errors="replace")) - 2) < 0:
                        return "\n\n".join(["", _ANSWERS, _LEFT_OUT, *blocks]) if blocks else ""
                    blocks.insert(0, block)
        return "\n\n".join(["", _ANSWERS, *blocks]) if blocks else ""

    def as_request(self) -> str:
        texts = [each.text for each in self.instructions]
        if len(texts) == 1:
            return texts[0]
        numbered = [f"{number}. {text}" for number, text in enumerate(texts, 1)]
        return "\n\n".join([*numbered, "Where two of these conflict, the later holds."])


async def pending_instructions(log: Log, stored: PlanStore) -> PendingInstructions:
    told = PendingInstructions([], {})
    for session in reversed(await log.sessions()):
        if session.tenant is not None or not is_actor(session.swarm):
            continue
        mark = await _mark(log, session)
        if session.seq <= (after := stored.built.get(mark, 0)):
            continue
        # What a client writes to a served actor is no instruction about the project's files.
        if (await load_state(log, session_stream(session.id))).door != "client":
            told.instructions.extend(await _instructions(log, session, after))
        told.marks[mark] = session.seq
    told.instructions.sort(key=lambda each: each.time)
    return told


async def _mark(log: Log, session: SessionInfo) -> str:
    """A session's key in the plan store. It is a hash, since ids can be erased and used again."""
    first = await log.read(session_stream(session.id), limit=1)
    # A session from a store of format 1 has no commit id, and is identified by its time.
    start = first[0].commit if first and first[0].commit > 0 else session.created
    return Blob.of([session.id, start]).digest[:24]


async def _instructions(log: Log, session: SessionInfo, after: int) -> list[Instruction]:
    found: list[Instruction] = []
    said, earlier = "", ""
    latest, urls = 0.0, dict[int, str | None]()
    # Reading starts at event 1, since a message queued before the last build may have run since.
    async for page in read_pages(log, session_stream(session.id)):
        for event in page[: max(0, session.seq + 1 - page[0].seq)]:
            if isinstance(event, ev.TurnStarted | ev.MessageQueued) and event.ask:
                urls[event.turn] = url_of(event.ask)
            elif isinstance(event, ev.Message) and event.role == "assistant":
                # An echo, as from a mock, would only give the planner an instruction twice.
                if not (said and event.text.endswith(said)):
                    if found:
                        answer = f"{found[-1].answer}\n\n{event.text}".strip()
                        found[-1] = found[-1]._replace(answer=answer)
                    earlier = event.text
            elif event.seq <= after:
                said = event.text if isinstance(event, ev.Message) else said
            elif isinstance(event, ev.Forked):  # The earlier messages belong to the fork's source.
                found.clear()
            elif isinstance(event, ev.Message) and event.role == "user":
                latest = max(latest, event.time)  # The order holds even if the clock steps back.
                text = with_files(event, await file_blobs(log, [event])).text
                told = Instruction(text, session.swarm, session.id, latest, urls.get(event.turn))
                found.append(told if found else told._replace(follows=earlier))
                said = text
    return found


class _Build(Conversation):
    async def _show(self, chunks: AsyncIterator[Chunk]) -> None:
        await super()._show(_announced(chunks))


async def _announced(chunks: AsyncIterator[Chunk]) -> AsyncIterator[Chunk]:
    async for chunk in chunks:
        if chunk.type == "node" and terminal.answers().isatty():
            terminal.note(f"[{chunk.node}]")
        yield chunk


def run_build(
    target: RunTarget,
    told: PendingInstructions,
    options: Mapping[str, Any],
    folder: str,
    is_named: bool,
) -> Reply:
    """Run the planning turn. A killed build is resumed if this one equals it, or else cancelled."""
    swarm, request = planner(target.swarm(), told.marks), told.as_request()
    agent, session = swarm.default, f"build-{Blob.of(folder).digest[:8]}"
    state = blocking.run(reading.state_or_empty(target.store, session))
    # Only --actor names a provider for what was told to another actor, at another address.
    urls = [each.base_url for each in told.instructions if each.actor == agent.name or not is_named]
    options = options_for_build(urls, options)
    for_model = apply_options(swarm, state, options)
    # The turn records the options for `resume`. The agent gets them too, as a key is not recorded.
    agent.options = merge_options(agent.options, check_options(agent.model_name or "", for_model))
    if (size := len(request.encode(errors="replace"))) > (most := swarm.settings.max_message_bytes):
        raise InvalidRequest(
            f"The instructions come to {size:,} bytes, and a build takes {most:,}. "
            "Drop them with `agents build --discard`."
        )
    build = Blob.of(
        [request, agent.model_name, without_secrets(agent.options), options.get("context_tokens")]
    )
    with target.running(swarm) as running:
        conversation = _Build(running, session, state, quiet=True)
        if state.turn.is_open and state.turn.ask.key.startswith(build.digest):
            return conversation.continue_turn(conversation.session.wait)
        if state.turn.is_open:
            conversation.cancel()
        request += told.answers(min(_ANSWERS_BYTES, most - size - len(_ANSWERS + _LEFT_OUT) - 4))
        return conversation.say(request, for_model, f"{build.digest}/{state.last_accepted}")


def build(target: RunTarget, options: Mapping[str, Any], as_json: bool) -> int:
    folder, (stored, told) = os.getcwd(), blocking.run(_pending(target.store))
    if folder in stored.unfinished:
        raise InvalidRequest(_HALF_APPLIED)
    is_waiting = stored.latest and stored.latest.folder == folder and not stored.is_applied
    earlier = blocking.run(_latest_plan(target.store)) if is_waiting else None
    if not told.instructions:
        if not (earlier and earlier.changes):
            raise InvalidRequest(_NOTHING_TOLD)
        terminal.note("There are no new instructions. This is the plan that waits to be applied.")
        _show(earlier, target, as_json)
        return exits.DONE
    actor = target.actor or os.environ.get("AGENTS_ACTOR") or _last_actor(told)
    for each in () if as_json else told.instructions:
        terminal.note(f"* {line(each.text, _PREVIEW_CHARS)}")
    reply = run_build(target._replace(actor=actor), told, options, folder, bool(target.actor))
    if reply.status != "done":
        terminal.note("The instructions are kept for the next build. --discard drops them.")
        return exits.FAILED
    if earlier and earlier.changes:
        terminal.note("This plan takes the place of one that was not applied.")
    _show(blocking.run(_latest_plan(target.store)), target, as_json)
    return exits.DONE


def _last_actor(told: PendingInstructions) -> str:
    last = told.instructions[-1].actor
    if not (actor := actor_named(last)):
        raise exits.UsageError(
            f"The last actor told, '{last}', has moved, or sends a variable to its own base_url. "
            "Name it again, as --actor FILE."
        )
    return actor


async def discard(store: str | None) -> int:
    """Drop the pending instructions and any plan that waits. Return the number of the former."""
    stored, told = await _pending(store)
    if os.getcwd() in stored.unfinished:
        raise InvalidRequest(_HALF_APPLIED)
    events = [built(told.marks)] if told.instructions else []
    if is_waiting := stored.latest and not stored.is_applied:
        events.append(plans.discarded())
    if events:
        async with reading.opened(store) as log:
            await plan_store_of(log).append(lambda _: events)
    if is_waiting:
        terminal.note("The plan that waited is dropped.")
    return len(told.instructions)


def apply(store: str | None, as_json: bool) -> None:
    plan, is_new = blocking.run(_apply(store))
    with suppress(BrokenPipeError):
        if as_json:
            terminal.out_json(_described(plan) | {"written": is_new})
        elif is_new:
            terminal.out("\n".join(f"{_DONE[c.action]} {line(c.path)}" for c in plan.changes))
        else:
            terminal.note("The plan is applied already." if plan.changes else "The plan is empty.")


async def _apply(store: str | None) -> tuple[Plan, bool]:
    if not await reading.store_exists(store):
        raise InvalidRequest(NO_PLAN)
    async with reading.opened(store) as log:
        with exclusively(Path(folder := os.getcwd())):
            return await apply_latest(log, folder)


def undo(store: str | None, as_json: bool) -> None:
    plan = blocking.run(_undo(store))
    with suppress(BrokenPipeError):
        if as_json:
            terminal.out_json(_described(plan) | {"undone": True})
        else:
            terminal.out("\n".join(f"{_UNDONE[c.action]} {line(c.path)}" for c in plan.changes))


async def _undo(store: str | None) -> Plan:
    if not await reading.store_exists(store):
        raise InvalidRequest(plans.NOT_APPLIED)
    async with reading.opened(store) as log:
        with exclusively(Path(folder := os.getcwd())):
            return await plans.undo_latest(log, folder)


async def _pending(store: str | None) -> tuple[PlanStore, PendingInstructions]:
    if not await reading.store_exists(store):
        return PlanStore(), PendingInstructions([], {})
    async with reading.opened(store) as log:
        stored = await plan_store_of(log).refresh()
        return stored, await pending_instructions(log, stored)


async def _latest_plan(store: str | None) -> Plan | None:
    """The latest plan, or None if it has been erased."""
    async with reading.opened(store) as log:
        if entry := (await plan_store_of(log).refresh()).latest:
            with suppress(InvalidRequest):
                return await load_plan(log, entry)
    return None


def _described(plan: Plan) -> dict[str, Any]:
    changes = [{"path": each.path, "action": each.action} for each in plan.changes]
    return {"folder": plan.folder, "summary": plan.summary, "changes": changes}


def _show(plan: Plan | None, target: RunTarget, as_json: bool) -> None:
    if plan is None:
        raise InvalidRequest("The plan was erased as soon as it was made.")
    if as_json:
        terminal.out_json(_described(plan) | {"diff": plans.readable(plan)})
        return
    if plan.summary:
        terminal.note(plan.summary)
    if not plan.changes:
        terminal.note("The plan changes no file.")
        return
    answers = terminal.answers()
    shown = _coloured(plan).encode(answers.encoding, "backslashreplace")
    with open(answers.fileno(), "wb", closefd=False) as raw:
        raw.write(shown if answers.isatty() else plans.patch(plan))
    command = RunTarget(store=target.store).command("apply")
    terminal.note(f"Nothing is written until you run: {command}")


def _coloured(plan: Plan) -> str:
    text = _REORDERING.sub(lambda found: line(found[0]), terminal.inert(plans.readable(plan)))
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return text
    return re.sub(r"(?m)^[-+@].*", lambda row: f"\x1b[{_COLOURS[row[0][0]]}m{row[0]}\x1b[0m", text)
