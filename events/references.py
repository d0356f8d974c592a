"""The blobs that an event refers to. Code that copies events must copy those blobs too."""

from collections.abc import Iterable
from typing import assert_never, cast

from swarmlog.events import types as ev
from swarmlog.events.values import Attachment, Digest


def blobs_named(event: ev.Event) -> list[Digest]:
    """Each digest is given once. A fingerprint, such as a tool's `signature`, is not a blob."""
    return list(dict.fromkeys(filter(None, _named(cast(ev.AnyEvent, event)))))


def _named(event: ev.AnyEvent) -> list[Digest | None]:
    match event:
        case ev.Message():
            return _of_files(event.files)
        case ev.TurnStarted() | ev.MessageQueued() | ev.MessageReceived():
            ask = event.ask
            return [ask.output, ask.client_tools, *_of_files(ask.files)] if ask else []
        case ev.SetupChanged():
            return [event.system, event.tools, event.options, event.settings, event.output]
        case ev.ToolResult():
            return [event.whole, event.client_tools, *_of_files(event.files)]
        case ev.FileCreated():
            return _of_files([event.file])
        case ev.ModelConsulted():
            return [event.request]
        case ev.Noted():
            return [event.value]
        case ev.ItemsUpserted():
            return [event.vectors]
        case (
            ev.ModelRequested() | ev.ModelReplied() | ev.TurnEnded() | ev.ToolCall()
            | ev.ToolStarted() | ev.CallWaiting() | ev.CallApproved() | ev.CallReconciled()
            | ev.ToolForged() | ev.ToolReviewed() | ev.ToolPromoted() | ev.ToolRemoved()
            | ev.ToolsInherited() | ev.TraitChanged() | ev.SkillSwitched() | ev.SelfEvaluated()
            | ev.SelfAdjusted() | ev.Forked() | ev.ForkInherited() | ev.Erased()
            | ev.RequestTooLong() | ev.ReplyRejected() | ev.ReplyInterrupted() | ev.Rescued()
            | ev.Briefed() | ev.HistoryFlushed() | ev.Summarized() | ev.AgentChanged()
            | ev.StackChanged() | ev.InputPassed() | ev.InterruptedChecked() | ev.Refused()
            | ev.Ban() | ev.Unban() | ev.StateChanged() | ev.ItemsRemoved() | ev.SessionCreated()
            | ev.TurnWaiting() | ev.TurnResumed() | ev.StopRequested() | ev.CommandAccepted()
            | ev.NodeEntered() | ev.ChildEnded() | ev.ReplyDropped()
            | ev.TurnsDropped() | ev.WindowRestored() | ev.Rated() | ev.Custom()
            | ev.TimerSet() | ev.TimerCancelled() | ev.TimerFired()
            | ev.CallBackgrounded() | ev.CallResumed() | ev.TurnSuspected()
            | ev.WorkflowRaised() | ev.SignalReceived() | ev.SignalTaken()
        ):  # fmt: skip
            return []
        case _:
            assert_never(event)


def _of_files(files: Iterable[Attachment]) -> list[Digest | None]:
    return [digest for file in files for digest in (file.data, file.text)]
