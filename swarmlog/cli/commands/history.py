"""`sessions`, `log` and `replay`, and their output as text. They only read the log."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Annotated, Any

import typer

from swarmlog.cli import exits, reading, terminal, times
from swarmlog.cli.exits import DONE, FAILED, UsageError
from swarmlog.cli.options import Actor, App, Json, Store, TenantId
from swarmlog.cli.targets import RunTarget
from swarmlog.cli.terminal import hanging, line
from swarmlog.events import types as ev
from swarmlog.events.codec import event_json, iso_time
from swarmlog.events.errors import InvalidRequest, StoreError, check_choice
from swarmlog.events.log import STATUSES, Log, SessionInfo, read_all, read_pages, session_stream
from swarmlog.events.tenants import qualified, sought
from swarmlog.history.differences import KINDS, checked_kinds
from swarmlog.history.feedback import rated_below
from swarmlog.history.reports import recorded_request, state_report
from swarmlog.projections.loading import in_full
from swarmlog.projections.session import fold
from swarmlog.projections.state import SessionState
from swarmlog.recording import Recording, read_recording, recording_of

commands = typer.Typer()

_FOLLOW_SECONDS = 0.1

Source = Annotated[
    str, typer.Argument(metavar="SESSION", help="The session's id, or a recording's path.")
]
_INDENT = 12
_PREVIEW_CHARS = 500
_BOOKKEEPING = {*ev.Event.model_fields, "owner", "runner", "signature", "native", "basis"}


@commands.command()
def sessions(
    client: Annotated[
        str | None, typer.Option(metavar="ID", help="Include only this client.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="Only sessions changed since then, such as 2h."),
    ] = None,
    status: Annotated[
        str | None,
        typer.Option(
            "--status", metavar="STATUS", help=f"Only this status: {', '.join(STATUSES)}."
        ),
    ] = None,
    feedback_below: Annotated[
        float | None, typer.Option(metavar="SCORE", help="Only sessions with a rating under this.")
    ] = None,
    as_json: Json = False,
    store: Store = None,
    tenant: TenantId = None,
) -> None:
    """List sessions, last changed first."""
    if status is not None:
        check_choice(status := status.lower(), STATUSES, "status", UsageError)
    start = None if since is None else times.parse_since(since, datetime.now())
    client = sought(client, tenant)
    found = reading.run(
        store, lambda log: log.sessions(tenant=tenant, client=client, status=status, since=start)
    )
    if feedback_below is not None:
        rated = reading.run(store, lambda log: rated_below(log, feedback_below))
        found = [each for each in found if each.id in rated]
    if as_json:
        terminal.out_json([_session_json(each) for each in found])
    elif found:
        rows = [(*each[:4], each.seq, times.local(each.updated)) for each in found]
        table = [("SESSION", "SWARM", "CLIENT", "STATUS", "EVENTS", "CHANGED"), *rows]
        terminal.out_table(terminal.with_tenants(table, [each.tenant for each in found]))
    else:
        terminal.note("No sessions.")


@commands.command()
def log(
    session: Source,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Print new events too, until Ctrl-C.")
    ] = False,
    as_json: Json = False,
    store: Store = None,
    tenant: TenantId = None,
) -> None:
    """Print a session's events."""
    asyncio.run(_log(store, qualified(session, tenant), follow, as_json))


@commands.command()
def replay(
    sessions: Annotated[
        list[str],
        typer.Argument(
            metavar="SESSION", help="A session's id, or a recording's path. --check takes many."
        ),
    ],
    to: Annotated[
        int | None, typer.Option(metavar="SEQ", help="Print the state as it was after this event.")
    ] = None,
    request: Annotated[
        int | None, typer.Option(metavar="N", help="Print the Nth model request, from 1.")
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Replay with today's code. Exit 1 if it differs.")
    ] = False,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND", help=f"Ignore a kind of difference: {', '.join(KINDS)}."),
    ] = None,
    app: App = None,
    actor: Actor = None,
    as_json: Json = False,
    store: Store = None,
    tenant: TenantId = None,
) -> int:
    """Show a session's past state, or check new code against it."""
    sessions = [qualified(each, tenant) for each in sessions]
    if not check:
        if ignore or app or actor:
            raise UsageError("--ignore, --app and --actor are for --check.")
        if len(sessions) > 1:
            raise UsageError("Name one session. Only --check takes several.")
        asyncio.run(_replay(store, sessions[0], to, request, as_json))
        return DONE
    if to is not None or request is not None:
        raise UsageError("--check takes the whole session, without --to or --request.")
    ignored = checked_kinds(ignore, UsageError)
    target = RunTarget(app, actor, store)
    if len(sessions) == 1:
        return _check(target, asyncio.run(_recorded(store, sessions[0])), ignored, as_json)
    failed = 0
    for name in sessions:
        try:
            recording = asyncio.run(_recorded(store, name))
            failed += _check(target, recording, ignored, as_json, f"{line(name)}: ") != DONE
        except (InvalidRequest, StoreError) as error:
            failed += 1
            exits.error(f"{line(name)}: {error}")
    terminal.note(f"{len(sessions) - failed:,} of {len(sessions):,} show no difference.")
    return FAILED if failed else DONE


@asynccontextmanager
async def _opened(store: str | None, name: str) -> AsyncIterator[tuple[Log, str, bool]]:
    """Yield a log, the session's id and whether it may grow. An id wins over a file's name."""
    path = os.path.expanduser(name)
    is_path = name.endswith(".jsonl") or (os.path.exists(path) and not os.path.isdir(path))
    if not is_path or await reading.store_exists(store):
        async with reading.opened(store) as log:
            if not is_path or await log.heads([session_stream(name)]):
                await reading.stream_of(log, name)
                yield log, name, True
                return
    recording = read_recording(path)
    yield recording.as_log(), recording.session, False


async def _recorded(store: str | None, name: str) -> Recording:
    async with _opened(store, name) as (log, session, _):
        return await recording_of(log, session)


def _check(
    target: RunTarget, recording: Recording, ignored: frozenset[str], as_json: bool, label: str = ""
) -> int:
    from swarmlog.history.check import check

    session = recording.session
    swarm = target.swarm_of(session, fold(SessionState(0), recording.sessions[session][:1]))
    with terminal.only_answers():
        verdict = asyncio.run(check(swarm, recording, ignored))
    for doubt in verdict.doubts():
        terminal.note(doubt)
    if as_json:
        difference = verdict.difference and verdict.difference.as_json()
        terminal.out_json({"session": session, **vars(verdict), "difference": difference})
    else:
        found = verdict.difference or f"No difference in {verdict.events:,} events."
        terminal.out(f"{label}{found}")
    return FAILED if verdict.difference else DONE


def _session_json(info: SessionInfo) -> dict[str, Any]:
    return info._asdict() | {"created": iso_time(info.created), "updated": iso_time(info.updated)}


async def _log(store: str | None, session: str, follow: bool, as_json: bool) -> None:
    async with _opened(store, session) as (log, session, may_grow):
        stream, after = session_stream(session), 0
        while True:
            async for page in read_pages(log, stream, after):
                for event in page:
                    if as_json:
                        terminal.out_json(event_json(await in_full(log, event)))
                    else:
                        terminal.out(_event_text(event))
                after = page[-1].seq
            if not (follow and may_grow):
                return
            await asyncio.sleep(_FOLLOW_SECONDS)


async def _replay(
    store: str | None, session: str, to: int | None, number: int | None, as_json: bool
) -> None:
    async with _opened(store, session) as (log, session, _):
        events = await read_all(log, session_stream(session))
        if to is not None and not 1 <= to <= len(events):
            raise InvalidRequest(f"There is no event {to}: the session has 1 to {len(events)}.")
        if number is None:
            report, as_text = state_report(session, events[:to]), _state_text
        else:
            request = await recorded_request(log, events[:to], number)
            report, as_text = request.as_json(), _request_text
    if as_json:
        terminal.out_json(report)
    else:
        terminal.out(as_text(report))


def _event_text(event: ev.Event) -> str:
    head = f"{event.seq:>4}  {times.local(event.time)}  {event.type:<16} "
    return (head + hanging(_summary(event), len(head))).rstrip()


def _summary(event: ev.Event) -> str:
    match event:
        case ev.Message():
            files = [f"\n[{line(each.name)}, {each.size:,} bytes]" for each in event.files]
            who = f"operator {line(event.by)}" if event.by else event.role
            return f"{who}: {event.text}{''.join(files)}"
        case ev.MessageQueued():
            return event.text
        case ev.MessageReceived():
            return f"{'notice' if event.ask.notice else 'to be merged'}: {event.text}"
        case ev.TimerSet():
            return f"{line(event.key)}, due {times.local(event.due)}: {event.text}"
        case ev.TurnStarted():
            return f"turn {event.turn}, {event.agent}"
        case ev.TurnEnded() | ev.StopRequested():
            return f"{event.status}: {event.error}" if event.error else event.status
        case ev.TurnsDropped():
            first, last = event.first_turn, event.turn - 1
            turns = f"turn {last} is" if first == last else f"turns {first} to {last} are"
            return "\n".join([f"{turns} replaced", *event.effects])
        case ev.WindowRestored():
            return f"{len(event.earlier):,} earlier turns"
        case ev.Rated():
            rating = f"turn {event.turn} is rated {event.score:g} by {line(event.by)}"
            return f"{rating}: {event.comment}" if event.comment else rating
        case ev.SetupChanged():
            return f"{event.agent}, {event.model}"
        case ev.ModelRequested():
            return ""
        case ev.ModelReplied():
            used = event.usage
            less = f", without earlier turns' {event.left_out}" if event.left_out else ""
            return f"{event.stop}, {used.input_tokens} tokens in, {used.output_tokens} out{less}"
        case ev.ToolCall():
            return f"{event.call_id} {line(event.tool)} {line(event.unreadable or event.arguments)}"
        case ev.ToolStarted() | ev.CallBackgrounded():
            return event.call_id
        case ev.CallWaiting():
            return f"{event.call_id} {event.kind}: {event.reason}"
        case ev.ToolResult():
            return f"{event.call_id} {event.outcome}: {line(event.content, _PREVIEW_CHARS)}"
    fields = event.model_dump(exclude=_BOOKKEEPING, exclude_defaults=True)
    return " ".join(f"{name}={line(value, _PREVIEW_CHARS)}" for name, value in fields.items())


def _state_text(report: Mapping[str, Any]) -> str:
    said = [_entry(each["role"], each["text"]) for each in report["history"]]
    return "\n".join([*_fields(report, "history"), "", *said])


def _request_text(report: Mapping[str, Any]) -> str:
    said = [_entry("system", report["system"])] if report["system"] else []
    for message in report["messages"]:
        parts = [message["text"]] if message["text"] else []
        if message["role"] == "tool":
            parts = [f"{message['call_id']} {message['outcome']}: {message['text']}"]
        for file in message.get("files", ()):
            parts.append(f"[{line(file['name'])}: {file['media_type']}, {file['data']}]")
        for call in message.get("calls", ()):
            parts.append(f"-> {call['call_id']} {line(call['tool'])} {line(call['arguments'])}")
        said.append(_entry(message["role"], "\n".join(parts)))
    return "\n".join([*_fields(report, "system", "messages"), "", *said])


def _fields(report: Mapping[str, Any], *apart: str) -> list[str]:
    return [
        _entry(name, "\n".join(map(line, value if isinstance(value, list | tuple) else [value])))
        for name, value in report.items()
        if name not in apart and (value or value == 0)
    ]


def _entry(label: str, text: str) -> str:
    return f"{label + ':':<{_INDENT - 1}} {hanging(text, _INDENT)}"
