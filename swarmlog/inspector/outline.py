"""Each event as one row of the conversation."""

import json
from typing import Any

from swarmlog.actors.session.notes import AWAITED
from swarmlog.events import types as ev
from swarmlog.events.log import CHILD
from swarmlog.inspector import tokens
from swarmlog.inspector.sessions import LoadedSession

Row = dict[str, Any]

_MESSAGE, _PREVIEW_CHARS = 4000, 300
_RESUMED = {"crash": "Resumed after a crash", "wait": "Resumed", "failure": "Retried"}
_REFUSED = {"ban": "Refused: the client is banned", "input": "Input refused"}
_MARKS = ("reconciled", "corrected", "expired", "background")
_PLACE = set(ev.Event.model_fields)
_QUIET = {
    *("session-created", "setup-changed", "model-requested", "tool-started", "turn-waiting"),
    *("input-passed", "noted", "steered", "stop-requested", "tools-inherited"),
}


def cut(text: str, most: int = _PREVIEW_CHARS) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def json_text(value: object, indent: int | None = None) -> str:
    """Users' data goes to the page as text, because JavaScript would round its numbers."""
    return json.dumps(value, ensure_ascii=False, indent=indent, default=repr)


def signature(tool: str, arguments: dict[str, Any]) -> str:
    return f"{tool}({', '.join(f'{name}={json_text(each)}' for name, each in arguments.items())})"


def row(session: LoadedSession, event: ev.Event) -> Row:
    """An event's row. Its `kind` says how it is drawn, and a `quiet` row is shown on request."""
    place = {"seq": event.seq, "type": event.type, "time": event.time, "turn": event.turn}
    fields = _said(event) or _of_call(session, event) or _of_turn(event) or _other(event)
    if spent := tokens.spent_by(event):
        fields |= {"tokens": spent.usage.total, "copied": event.seq <= session.copied}
    if alive := session.attempts.last_alive.get(event.seq):
        fields["between"] = session.event(alive).time, event.time
    fields["depth"] = _depth(session, event)
    fields["imported"] = type(event) is ev.TurnStarted and session.is_imported(event)
    fields["by_fork"] = session.is_written_by_fork(event)
    fields["takes"] = vars(event).get("received") if type(event) is not ev.Refused else None
    return place | {name: value for name, value in fields.items() if value}


def _depth(session: LoadedSession, event: ev.Event) -> int:
    """How many workflows' calls the event is under."""
    depth, call = 0, session.calls.get(vars(event).get("call_id", ""))
    while call := call and session.calls.get(call.parent or ""):
        depth += 1
    return depth


def _row(kind: str, title: str, text: str | None = None, **more: object) -> Row:
    return {"kind": kind, "title": cut(title), "text": cut(text or "")} | more


def _said(event: ev.Event) -> Row | None:
    if type(event) is ev.Message:
        title = event.agent if event.role == "assistant" else event.role
        title = f"{event.by}, an operator" if event.by else "notice" if event.notice else title
        title += ", merged into the turn" if event.received else ""
        files = [each.name for each in event.files]
        metadata = event.metadata and cut(json_text(event.metadata))
        fields = _row(event.role, title, files=files, metadata=metadata)
        return fields | {"text": cut(event.text, _MESSAGE)}
    if type(event) is ev.ModelReplied or type(event) is ev.ModelConsulted:
        used = f"{event.usage.input_tokens:,} tokens in, {event.usage.output_tokens:,} out"
        if type(event) is ev.ModelConsulted:
            title = f"Consulted {event.model} ({event.purpose})"
            return _row("model", title, event.text)
        stop = {"length": " was cut short", "refusal": " refused"}.get(event.stop)
        title = event.model + (stop or " replied")
        kind = "trouble" if stop else "model"
        return _row(kind, title, used, quiet=not stop)
    if type(event) is ev.MessageQueued:
        return _row("note", "Message queued", event.text)
    if type(event) is ev.MessageReceived:
        title = "Notice received" if event.ask.notice else "Message to be merged"
        return _row("note", title, event.text)
    if type(event) is ev.SignalReceived:
        return _row("note", f"Signal {event.name} received", event.content)
    if type(event) is ev.TimerSet:
        return _row("timer", f"Timer {event.key} set", event.text, due=event.due)
    if type(event) is ev.TimerFired or type(event) is ev.TimerCancelled:
        return _row("timer", f"Timer {event.key} {event.type.removeprefix('timer-')}")
    if type(event) is ev.ReplyRejected:
        return _row("trouble", "Reply rejected", event.reason)
    if type(event) is ev.ReplyDropped:
        used = f"{event.usage.total:,} tokens{', estimated' * event.estimated}"
        return _row("note", "Reply dropped for a later message", used)
    if type(event) is ev.ReplyInterrupted:
        return _row("note", "Reply cut off", event.text)
    if type(event) is ev.RequestTooLong:
        return _row("trouble", f"Request too long for {event.model}", "The next is made smaller.")
    if type(event) is ev.Refused:
        by = f" by {event.policy}" if event.policy else ""
        title = "File refused" if event.file else _REFUSED.get(event.cause, "Answer refused")
        about = ": ".join(filter(None, [event.reason, event.file, event.text]))
        return _row("trouble", title + by, about or None)
    return None


def _of_call(session: LoadedSession, event: ev.Event) -> Row | None:
    if not (call := session.calls.get(vars(event).get("call_id", ""))):
        return None
    id = call.call_id
    if type(event) is ev.ToolCall:
        text = event.unreadable or signature("", event.arguments)
        title = f"Undo: {event.tool}" if event.undoes else event.tool
        return _row("call", title, text, call=id, quiet=event.handoff)
    if type(event) is ev.WorkflowRaised:
        return _row("trouble", f"{call.tool} has failed, and is undone", event.error, call=id)
    if type(event) is ev.SignalTaken:
        return _row("note", f"Signal {call.tool} taken", call=id, quiet=True)
    if type(event) is ev.CallWaiting:
        return _row("wait", f"Waiting for {AWAITED[event.kind]}", event.reason, call=id)
    if type(event) is ev.CallApproved:
        title = "Approved" + (f" by {event.by}" if event.by else "")
        changed = None
        if event.arguments is not None:
            changed = f"Corrected to {signature(call.tool, event.arguments)}"
        return _row("approved", title, changed, call=id)
    if type(event) is ev.CallBackgrounded:
        return _row("note", f"{call.tool} goes on in the background", call=id)
    if type(event) is ev.CallResumed:
        kind = "crash" if event.after == "crash" else "note"
        return _row(kind, f"{call.tool}: {_RESUMED[event.after]}", call=id, quiet=kind == "note")
    if type(event) is ev.ToolStarted:
        if number := session.attempts.numbers.get(event.seq):
            return _row("again", f"Started {call.tool} again", f"Start {number}", call=id)
        return _row("note", f"Started {call.tool}", call=id, quiet=True)
    if type(event) is ev.CallReconciled:
        found = "took effect" if event.took_effect else "never took effect"
        return _row("again", f"Reconciled {call.tool}", f"The earlier call {found}.", call=id)
    if type(event) is ev.FileCreated:
        return _row("note", f"{call.tool} made a file", call=id, files=[event.file.name])
    if type(event) is ev.ToolResult:
        title = call.tool + (f", by {event.by}" if event.by else "")
        title += ", withdrawn" if event.withdrawn else ""
        quiet = call.handoff and event.outcome == "ok"
        marks = [name for name in _MARKS if getattr(event, name) not in (None, False)]
        # The approval's row has the correction, of which the first line tells the model.
        is_prefixed = event.corrected is not None and not event.step
        content = event.content.partition("\n")[2] if is_prefixed else event.content
        fields = _row("result", title, content, status=event.outcome, call=id, quiet=quiet)
        return fields | {"marks": marks, "files": [each.name for each in event.files]}
    return None


def _of_turn(event: ev.Event) -> Row | None:
    if type(event) is ev.TurnStarted:
        version = f", version {event.app_version}" if event.app_version else ""
        return _row("turn", f"Turn {event.turn}{version}")
    if type(event) is ev.TurnEnded:
        kind, quiet = ("trouble" if event.error else "note"), event.status == "done"
        return _row(kind, f"Turn {event.status}", event.error, status=event.status, quiet=quiet)
    if type(event) is ev.TurnResumed:
        kind = "crash" if event.after == "crash" else "note"
        return _row(kind, _RESUMED[event.after], quiet=event.after == "wait")
    if type(event) is ev.AgentChanged:
        verb = {"forward": "Handed off", "back": "Handed back", "code": "Moved by code"}
        return _row(
            "handoff",
            verb.get(event.by, "Moved back by the edit"),
            f"{event.previous} → {event.agent}",
        )
    if type(event) is ev.StackChanged:
        return _row("note", "Stack changed", ", ".join(event.stack), quiet=True)
    if type(event) is ev.ChildEnded:
        return _row("note", "Child session ended", link={"session": event.session})
    if type(event) is ev.TurnsDropped:
        first, last = event.first_turn, event.turn - 1
        title = f"Replaces turn {last}" if first == last else f"Replaces turns {first} to {last}"
        return _row("handoff", title, "\n".join(event.effects), drops=(event.since, event.until))
    if type(event) is ev.WindowRestored:
        return _row("note", "Window restored", f"{len(event.earlier):,} turns", quiet=True)
    if type(event) is ev.Rated:
        return _row("rating", f"{event.by} rated turn {event.turn}: {event.score:g}", event.comment)
    if type(event) is ev.Forked:
        return _row("handoff", "Forked from", link={"session": event.source, "at": event.seq - 1})
    return None


def _other(event: ev.Event) -> Row:
    title, quiet = event.type.replace("-", " ").capitalize(), event.type in _QUIET
    if type(event) is ev.SetupChanged:
        return _row("note", title, f"{event.agent}, {event.model}", quiet=True)
    if type(event) is ev.ModelRequested:
        return _row("model", title, quiet=True)
    if type(event) is ev.Custom:
        return _row("custom", event.name, None if event.data is None else json_text(event.data))
    fields = event.model_dump(exclude=_PLACE, exclude_defaults=True)
    return _row("note", title, signature("", fields)[1:-1], quiet=quiet)


def heading(session: LoadedSession) -> dict[str, Any]:
    state = session.state(len(session.events))
    parent = state.parent and {"session": state.parent, "call": session.id.removeprefix(CHILD)}
    return {
        "id": session.id,
        "tenant": state.tenant,
        "swarm": state.swarm,
        "client": state.client,
        "status": "damaged" if session.damage else state.summary().status,
        "origin": str(session.incarnation),
        "events": len(session.events),
        "turns": state.turn.number,
        "tokens": tokens.totals(session.spent(), session.copied),
        "children": [
            {"session": id, "at": each.seq, "turn": each.turn, "tokens": each.usage.total}
            for id, each in session.children.items()
        ],
        "parent": parent,
        "damage": session.damage,
    }
