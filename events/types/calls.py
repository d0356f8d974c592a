"""Tool calls."""

from typing import Any, Literal

from swarmlog.events.types.base import Event, answer_key
from swarmlog.events.values import Attachment, Digest, FailureCode, Outcome, UnknownCall, WaitKind


class ToolCall(Event):
    """A model, a workflow or the app's code has asked for a tool to be called."""

    type: Literal["tool-call"] = "tool-call"
    call_id: str
    """swarmlog's id for the call. The call's later events have it too."""
    tool: str
    arguments: dict[str, Any]
    agent: str
    provider_id: str | None = None
    """The id that the provider gave the call."""
    unreadable: str | None = None
    """The arguments as the model wrote them, if they were not a JSON object."""
    handoff: bool = False
    """Whether the call is a hand-off. That happens after the reply's other calls have ended."""
    step: str | None = None
    """The name of the step, if code made the call, as in a workflow. No model sees such a call."""
    parent: str | None = None
    """For a step of a workflow, the `call_id` of the workflow's own call."""
    question: bool = False
    """Whether the call runs no tool, and only stands for a wait, such as one for an operator."""
    undo: str | None = None
    """The name of the tool that undoes this call if its workflow fails."""
    undoes: str | None = None
    """If this call is an undo, the `call_id` of the call that it undoes."""

    def as_unknown(self, runner: str | None = None, asked: "ToolCall | None" = None) -> UnknownCall:
        call = self.model_dump(include={"call_id", "tool", "agent", "arguments", "turn"})
        return UnknownCall(**call, runner=runner, asked=asked.arguments if asked else None)


class CallWaiting(Event):
    """A tool call has begun to wait, for example for a person's approval."""

    type: Literal["call-waiting"] = "call-waiting"
    call_id: str
    kind: WaitKind
    """What the call waits for.

    `approval` is a person's decision, `external` is the result of an external tool, and `operator`
    is an operator's answer. The others are a workflow's waits: for a `signal`, for the end of a
    `sleep`, or, after it has halted, for the `code` that it began under.
    """
    reason: str
    """Why the call waits, in words for the person who decides."""
    signature: Digest
    """A hash of the tool's schema. If the schema changes, approval is asked for again."""
    deadline: float | None = None
    """The Unix time at which the wait ends, or None if it has no end."""
    for_client: bool = False
    """Whether the session's client may answer. Otherwise only an operator may."""
    repeats: tuple[str, ...] = ()
    """The ids of earlier calls with the outcome `unknown` that this call might repeat.

    A person's answer to this call settles those too.
    """


class CallApproved(Event):
    """A person has let a waiting call run."""

    type: Literal["call-approved"] = "call-approved"
    call_id: str
    by: str | None = None
    """Who approved, if the caller named anybody."""
    arguments: dict[str, Any] | None = None
    """What the call runs with, if the person has corrected its arguments."""


class CallBackgrounded(Event):
    """A tool call has moved to the background, so that the conversation can go on.

    The call's later events keep the number of the turn that made it.
    """

    type: Literal["call-backgrounded"] = "call-backgrounded"
    call_id: str
    content: str
    """What the model sees in place of the call's result."""


class CallResumed(Event):
    """A process has taken up a background call, after a crash or a wait."""

    type: Literal["call-resumed"] = "call-resumed"
    call_id: str
    owner: str
    """The actor that runs the call from now on."""
    after: Literal["crash", "wait"]


class ToolStarted(Event):
    """A tool is about to run. This is stored first, so that a crash cannot hide the attempt."""

    type: Literal["tool-started"] = "tool-started"
    call_id: str
    runner: str
    """The process that runs this attempt. After a crash, swarmlog checks that it has stopped."""
    idempotent: bool = False
    """Whether the tool was declared safe to run again with the same `call_id`."""
    workflow: bool = False
    """Whether the tool is a `@workflow`, which is undone if it fails or is stopped."""


class CallReconciled(Event):
    """A tool's `reconcile` has found out what became of a call whose result was `unknown`."""

    type: Literal["call-reconciled"] = "call-reconciled"
    call_id: str
    took_effect: bool
    """Whether the call did have its effect."""


class FileCreated(Event):
    """A tool has made a file for the client. The file's bytes and its text are blobs."""

    type: Literal["file-created"] = "file-created"
    call_id: str
    file: Attachment
    """The file's name, media type and size, and the names of its blobs."""


class ToolResult(Event):
    """A tool call has ended."""

    type: Literal["tool-result"] = "tool-result"
    call_id: str
    outcome: Outcome
    """How the call ended. See `docs/guides/writing-tools.md#outcomes`."""
    content: str
    """The result, or the error's text, as the model sees it."""
    whole: Digest | None = None
    """If the result was too long and `content` is only its start, the blob with all of it."""
    invalid: bool = False
    """Whether the call was the model's mistake, and so uses up one of its `retries`."""
    by: str | None = None
    """Who answered or denied the call, if a person did and was named."""
    waited: bool = False
    """Whether the call has waited, as for an approval or an external result."""
    expired: bool = False
    """Whether the call ended because its wait reached the deadline."""
    handoff: bool = False
    """Whether the call was a hand-off."""
    step: str | None = None
    """The name of the step, if code made the call, as in a workflow."""
    rollup: str | None = None
    """The answer for the client that the tool's `rollup` function made from the result."""
    files: tuple[Attachment, ...] = ()
    """The images that the model sees with the result."""
    corrected: dict[str, Any] | None = None
    """The arguments that a person put in place of the model's."""
    background: bool = False
    """Whether the call was in the background, so that a notice gives the model this result."""
    withdrawn: bool = False
    """Whether the model or a fork ended the background call. No notice then follows."""
    code: FailureCode | None = None
    """The failure code, if a background call ended with a fault that would have failed a turn."""
    is_text: bool = False
    """For a step, whether the result is a string, which must not be parsed as JSON."""
    reconciled: bool = False
    """Whether the tool's `reconcile` gave this result, since the call itself gave none."""
    client_tools: Digest | None = None
    """The blob with the tools that a front end has sent along with this result.

    They replace the front end's earlier tools for the rest of the turn.
    """

    def lookup_key(self) -> str | None:
        # The result is indexed so that a second answer, however late, can be told from a wrong id.
        return answer_key(self.call_id) if self.waited or self.background else None
