"""Every event type, in a module for each subject.

To add a type, put it in `AnyEvent` and in `events/__init__.pyi`. mypy then lists the matches that
need a case for it. To change the shape of a type, raise its `version` and add an upcast to the
codec.
"""

from swarmlog.events.types.base import *
from swarmlog.events.types.calls import *
from swarmlog.events.types.custom import *
from swarmlog.events.types.edits import *
from swarmlog.events.types.forging import *
from swarmlog.events.types.models import *
from swarmlog.events.types.policies import *
from swarmlog.events.types.sessions import *
from swarmlog.events.types.state import *
from swarmlog.events.types.timers import *
from swarmlog.events.types.turns import *
from swarmlog.events.types.workflows import *

# ruff: noqa: F405
AnyEvent = (
    ToolCall
    | CallWaiting
    | CallApproved
    | ToolStarted
    | CallReconciled
    | FileCreated
    | ToolResult
    | ToolForged
    | ToolReviewed
    | ToolPromoted
    | ToolRemoved
    | ToolsInherited
    | TraitChanged
    | SkillSwitched
    | SelfEvaluated
    | SelfAdjusted
    | Forked
    | ForkInherited
    | Erased
    | SetupChanged
    | ModelRequested
    | RequestTooLong
    | ModelReplied
    | ReplyDropped
    | ReplyRejected
    | ReplyInterrupted
    | Rescued
    | Briefed
    | HistoryFlushed
    | Summarized
    | AgentChanged
    | StackChanged
    | InputPassed
    | InterruptedChecked
    | Refused
    | Ban
    | Unban
    | StateChanged
    | ItemsUpserted
    | ItemsRemoved
    | SessionCreated
    | MessageQueued
    | TurnStarted
    | TurnWaiting
    | TurnResumed
    | TurnSuspected
    | StopRequested
    | TurnEnded
    | Message
    | CommandAccepted
    | ModelConsulted
    | Noted
    | NodeEntered
    | ChildEnded
    | TurnsDropped
    | WindowRestored
    | Rated
    | MessageReceived
    | TimerSet
    | TimerCancelled
    | TimerFired
    | Custom
    | CallBackgrounded
    | CallResumed
    | WorkflowRaised
    | SignalReceived
    | SignalTaken
)
"""Every type that can be stored. Parquet's columns follow this order."""
