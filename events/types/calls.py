"""Tool calls."""

from typing import Any, Literal

from swarmlog.events.types.base import Event, answer_key
from swarmlog.events.values import Attachment, Digest, FailureCode, Outcome, UnknownCall, WaitKind


class ToolCall(Event):
    """A model, a workflow or the app's code has asked for a tool to be called."""

    type: Literal["tool-call"] = "tool-call"
    call_id: str
    tool: str
    arguments: dict[str, Any]
    agent: str
    provider_id: str | None = None
    """The id that the provider gave the call."""
    unreadable: str | None = None
    """The arguments as the model wrote them, if they were not a JSON object."""
    handoff: bool = False
    """A hand-off happens once its sibling calls have their results."""
    step: str | None = None
    """The workflow step that made the call, if one did. The model never sees such a call."""
    parent: str | None = None
    """The call whose workflow made this one."""
    question: bool = False
    """Whether the call exists only to be answered, and runs nothing in this session."""
    undo: str | None = None
    """The tool that takes this call back, should its workflow fail."""
    undoes: str | None = None
    """The call that this one takes back."""

    def as_unknown(self, runner: str | None = None, asked: "ToolCall | None" = None) -> UnknownCall:
        call = self.model_dump(include={"call_id", "tool", "agent", "arguments", "turn"})
        return UnknownCall(**call, runner=runner, asked=asked.arguments if asked else None)


class CallWaiting(Event):
    """A call has begun to wait for a person, a signal, the end of a sleep or its earlier code."""

    type: Literal["call-waiting"] = "call-waiting"
    call_id: str
    kind: WaitKind
    """What the call waits for. `code` means that a workflow has halted."""
    reason: str
    signature: Digest
    """A fingerprint of the tool's schema: an approval holds for no other."""
    deadline: float | None = None
    for_client: bool = False
    """Whether the session's client may answer. Otherwise only an operator may."""
    repeats: tuple[str, ...] = ()
    """The unknown calls that this call might repeat. A person's answer settles them."""


class CallApproved(Event):
    """A person has let a waiting call run."""

    type: Literal["call-approved"] = "call-approved"
    call_id: str
    by: str | None = None
    arguments: dict[str, Any] | None = None
    """What the call runs with, if the person has corrected its arguments."""


class CallBackgrounded(Event):
    """The call goes on beside the session's turns. Its later events keep this turn's number."""

    type: Literal["call-backgrounded"] = "call-backgrounded"
    call_id: str
    content: str
    """What the model sees in place of the call's result."""


class CallResumed(Event):
    """A process has become the owner of a background call."""

    type: Literal["call-resumed"] = "call-resumed"
    call_id: str
    owner: str
    after: Literal["crash", "wait"]


class ToolStarted(Event):
    """A tool is about to run. This is stored first, so that a crash cannot hide the attempt."""

    type: Literal["tool-started"] = "tool-started"
    call_id: str
    runner: str
    """The process that runs this attempt. Once its lock is free, the attempt has stopped."""
    idempotent: bool = False
    workflow: bool = False
    """Whether the tool is a `@workflow`, which is undone if it fails or is stopped."""


class CallReconciled(Event):
    """A tool's `reconcile` has found out what became of a call whose result was `unknown`."""

    type: Literal["call-reconciled"] = "call-reconciled"
    call_id: str
    took_effect: bool


class FileCreated(Event):
    """A tool has made a file for the client. The file's bytes and its text are blobs."""

    type: Literal["file-created"] = "file-created"
    call_id: str
    file: Attachment


class ToolResult(Event):
    """A tool call has ended."""

    type: Literal["tool-result"] = "tool-result"
    call_id: str
    outcome: Outcome
    content: str
    """What the model sees."""
    whole: Digest | None = None
    """The full text, where `content` is only its start."""
    invalid: bool = False
    """Whether the call was the model's mistake, and so uses up one of its `retries`."""
    by: str | None = None
    waited: bool = False
    expired: bool = False
    """Whether the deadline of its wait gave this result, and no person."""
    handoff: bool = False
    step: str | None = None
    rollup: str | None = None
    """The answer that the tool's `rollup` made of the result."""
    files: tuple[Attachment, ...] = ()
    """The images that the model sees with the result."""
    corrected: dict[str, Any] | None = None
    """The arguments that a person put in place of the model's."""
    background: bool = False
    """Whether the call was in the background, so that a notice gives the model this result."""
    withdrawn: bool = False
    """Whether the model or a fork ended the background call. No notice then follows."""
    code: FailureCode | None = None
    """The kind of failure, if one ended a background call where it would have failed a turn."""
    is_text: bool = False
    """For a step, whether its result is text, even if that reads as JSON."""
    reconciled: bool = False
    """Whether the tool's `reconcile` gave this result, since the call itself gave none."""
    client_tools: Digest | None = None
    """The front end's tools for the rest of the turn, if it has brought others with this result."""

    def lookup_key(self) -> str | None:
        # The result is indexed so that a second answer, however late, can be told from a wrong id.
        return answer_key(self.call_id) if self.waited or self.background else None
