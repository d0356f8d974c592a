"""Settings: plain values that control a turn, layered as defaults, swarm, agent and call."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from swarmlog.definitions.checks import not_a_flag
from swarmlog.definitions.layers import Layer
from swarmlog.definitions.purposes import check_pins, check_provider
from swarmlog.events.sizes import Bounds
from swarmlog.projections.state import UNLIMITED, Horizon


def _one_or_several(value: object) -> object:
    return () if value is None else [value] if isinstance(value, str) else value


def _tag_names(tags: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(each.strip("</> ") for each in tags)
    if not all(re.fullmatch(r"[^\s<>/]{1,100}", name) for name in names):
        raise ValueError("It must be a list of tags' names, such as ['think', 'tool']")
    return names


Count = Annotated[int, BeforeValidator(not_a_flag), Field(ge=0)]
Limit = Annotated[int, BeforeValidator(not_a_flag), Field(ge=1)]
Seconds = Annotated[float, BeforeValidator(not_a_flag), Field(gt=0)]
Cosine = Annotated[float, BeforeValidator(not_a_flag), Field(ge=-1, le=1)]
Text = Annotated[str, StringConstraints(pattern=r"\S")]
Lines = Annotated[tuple[str, ...], BeforeValidator(_one_or_several)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_one_or_several)]
SizeSetting = Literal[
    "max_message_bytes",
    "max_result_bytes",
    "max_batch_bytes",
    "max_file_bytes",
    "max_total_file_bytes",
]
_PARTS = {"max_total_file_bytes": "max_file_bytes", "max_batch_bytes": "max_result_bytes"}


class Settings(Layer):
    """Plain values, such as limits and time-outs, that control how a turn runs.

    `docs/guides/configuring-agents.md` shows where to set them.
    """

    noun: ClassVar = "setting"
    swarm_wide: ClassVar = frozenset(
        {"persist", "persist_memory", "persist_embeddings", "search_similarity", "search_pool"}
        | {"process_id", "skip_rename", "max_tenant_turns"}
        | {"max_client_tools", "max_imported_messages"}
    )

    keep_tokens: Count | None = 32_000
    """How many tokens of earlier turns the model sees, by swarmlog's estimate.

    None means no limit, so that each turn of a session costs more than the last. See
    `docs/guides/choosing-a-context-window.md`.
    """
    keep_messages: Count | None = None
    """The most messages of earlier turns that the model sees. `keep_tokens` applies too."""
    compact: bool = False
    """Whether a model summarizes the messages that leave the context window."""
    system_prompt: Lines = ()
    """Lines that are added after each agent's instructions."""
    max_tool_calls: Limit = 1
    """How many tools the model may call in one reply. These calls run concurrently.

    A call beyond this number is not run, and the model is told to make it again.
    """
    raise_on_recursion: bool = True
    """Whether a second hand-off to the same agent in one turn fails the turn.

    With False, only that hand-off is refused.
    """

    disallowed_tags: Annotated[Texts, AfterValidator(_tag_names)] | None = None
    """The names of tags that are removed from answers, together with their content.

    With None, a `tool_call`, `toolcall` or `tool` tag is removed only if it contains a tool call.
    With `[]`, no tag is removed. See `docs/guides/combining-agents.md#from-reply-to-answer`.
    """
    disallowed_symbols: Texts = ()
    """Strings that make an answer invalid if it contains one, so that the model is asked again."""
    retries: Count = 2
    """How many further tries the model gets after an invalid reply."""
    rescue: Literal["flush", "recomplete", "custom"] = "flush"
    """What swarmlog does if the reply is still invalid after those tries.

    It is `flush`, `recomplete` or `custom`. See `docs/guides/combining-agents.md#rescue`.
    """
    flush_prompt: Text = (
        "The earlier conversation has been set aside. Answer the request above afresh, in plain "
        "words or with one valid tool call."
    )
    """What the model is told under the rescue strategy `flush`."""
    recomplete_prompt: Text = (
        "Your last replies could not be used. Read the errors above, and work out what was wrong. "
        "Then make the call again with a listed tool and arguments that fit its schema, or explain "
        "to the user what cannot be done."
    )
    """What the model is told under the rescue strategy `recomplete`."""
    placeholders: Annotated[Texts, Field(min_length=1)] = (
        "Sorry, I could not put an answer together. Could you ask again?",
        "Something went wrong on my side. Could you say that another way?",
        "I did not manage to answer that. Please try once more.",
    )
    """Apologies, of which the client gets one when a rescue fails."""

    ban_message: Text = "I cannot help with that."
    """What a client is told when a policy refuses, unless that policy has its own `message`."""
    autoban: bool = False
    """Whether a client whose message a policy refuses is also banned."""

    persist: bool = True
    """Whether states and storages are kept in the log. With False, a restart loses them."""
    persist_memory: bool = True
    """Whether the built-in memory is kept in the log. With False, a restart loses it."""
    persist_embeddings: bool = False
    """Whether vectors are stored with their items, so that a restart embeds nothing again."""
    search_similarity: Cosine | None = None
    """The lowest score that a result of a storage's `search` may have, from -1 to 1."""
    search_pool: Limit = 5
    """How many results a storage's `search` returns if it is given no `limit`."""

    log: bool = True
    """Whether bans, rescues, and the start, waits and end of each turn are logged at `INFO`."""
    log_info: bool = False
    """Whether moves between agents, model replies and tool calls are logged at `INFO`."""
    log_debug: bool = False
    """Whether every event is logged in full at `DEBUG`.

    This is the only setting that puts the text of messages into log records.
    """
    log_console: bool = False
    """Whether log records are also printed on standard error."""
    process_id: Text | None = None
    """A label for this runtime, on its log records and on the turns that it runs.

    By default it is random.
    """
    skip_rename: bool = False
    """Whether diagrams, and the files that a command saves from a reply, are written directly.

    By default each is written to a temporary file and then renamed. Set this on a file system that
    cannot rename.
    """

    active_provider: Annotated[str, AfterValidator(check_provider)] = "anthropic"
    """The provider whose default model an agent uses if it names no model.

    See `docs/guides/combining-agents.md#models-by-purpose`.
    """
    purposes: Annotated[dict[str, str], AfterValidator(check_pins)] = Field(default_factory=dict)
    """A dictionary that names the model for any of `chat`, `memory` and `summarization`."""

    transcription_model: Text = "whisper/base"
    """The model that turns attached audio into text."""
    debug_markers: bool | None = None
    """Whether `[info]` or `[debug]` at the start of a message asks for details of its turn.

    With None, these markers work only in `agents tell` and `agents chat`. See
    `docs/guides/streaming-replies.md#info-and-debug`.
    """

    turn_token_budget: Limit | None = None
    """The tokens that one turn may use. After that, the turn fails at its next model call."""
    session_token_budget: Limit | None = None
    """The tokens that one session may use. After that, a turn fails at its next model call."""
    client_token_budget: Limit | None = None
    """The tokens that one client may use. After that, a turn fails at its next model call."""

    tenant_token_budget: Limit | None = None
    """The tokens that one tenant may use. After that, a turn fails at its next model call.

    The tokens of the tenant's erased sessions still count.
    """

    provider_patience: Annotated[float, BeforeValidator(not_a_flag), Field(ge=0)] = 120
    """For how many seconds swarmlog retries a model call after a 429, a 5xx or a time-out.

    See `docs/reference/providers.md#failures`.
    """
    provider_retries: Count | None = None
    """How many times each model is retried. If it is set, it replaces `provider_patience`."""
    model_timeout: Seconds = 600
    """The seconds that a model call may take."""
    tool_timeout: Seconds = 300
    """The seconds that a tool, a child agent, a hook or an instructions function may take.

    The limit also applies to an agent's `model` and `options` functions.
    """
    wait_timeout: Seconds | None = None
    """The seconds that a call may wait for an approval, an answer or a signal.

    None means no limit.
    """

    max_message_bytes: Limit = 2**20
    """The largest message. `docs/concepts/log.md#limits` says what else each size limits."""
    max_file_bytes: Limit = 50 * 2**20
    """The largest file that a message or a tool can attach."""
    max_total_file_bytes: Limit = 200 * 2**20
    """The largest total size of the files of one message, or of one tool call."""
    max_unpacked_bytes: Limit = 200 * 2**20
    """The largest size to which an attached file may unpack."""
    shown_file_chars: Limit = 400_000
    """How many characters of a file's text the model sees."""
    max_result_bytes: Limit = 50 * 2**20
    """The largest tool result, state value or storage item."""
    max_batch_bytes: Limit = 100 * 2**20
    """The largest total size of the data in one `upsert` or `import_messages`."""
    shown_result_chars: Limit = 50_000
    """How many characters of a tool's result the model sees."""
    max_nesting: Limit = Field(default=64, le=200)
    """How deeply JSON may nest."""
    max_queued: Count = 100
    """How many messages may be queued on a session.

    Notices and signals each have the same limit.
    """
    max_tenant_turns: Limit | None = None
    """How many turns one tenant may have under way. Further messages raise `Overloaded`.

    None means a tenth of the runtime's `max_busy`, which by default gives 1,000. A turn that waits
    for a person does not count. See `docs/guides/serving-tenants.md#fair-shares`.
    """

    max_background_calls: Limit = 100
    """How many background calls a session may have pending."""
    max_timers: Count = 1000
    """How many timers a session may have pending."""
    max_client_tools: Count = 128
    """How many tools an AG-UI front end may bring with a run. With 0, it may bring none."""
    max_imported_messages: Count = 2000
    """How many earlier messages a chat UI may bring to a new session. Each file counts as one."""
    max_model_calls: Limit = 25
    """How many model calls a turn may make."""

    @property
    def window(self) -> Horizon:
        messages, tokens = self.keep_messages, self.keep_tokens
        return Horizon(
            UNLIMITED if messages is None else min(messages, UNLIMITED),
            UNLIMITED if tokens is None else min(tokens, UNLIMITED),
        )

    def bounds(self, setting: SizeSetting) -> Bounds:
        """A sum is never held to less than one of its parts, so raising one limit is enough."""
        part = _PARTS.get(setting, setting)
        return Bounds(max(getattr(self, setting), getattr(self, part)), setting)

    @property
    def value_bounds(self) -> Bounds:
        """The limits of a state's value, an item, and a custom event's data."""
        return Bounds(self.max_result_bytes, "max_result_bytes", self.max_nesting)

    def check_layer(self, given: object) -> None:
        """A low limit on clients' messages must not refuse the app's own `system_prompt`."""
        size = max(self.max_message_bytes, Settings.model_fields["max_message_bytes"].default)
        Bounds(size, "max_message_bytes").check(given, "The settings")

    @classmethod
    def kit(cls, **values: Any) -> Self:
        """Return settings that match the defaults of the library agent-swarm-kit.

        These are `keep_messages=15`, `search_similarity=0.65`, the disallowed tags `tool_call`,
        `toolcall` and `tool`, and the disallowed symbols `{` and `}`. The braces make any answer
        with code or JSON in it invalid. Pass further settings as keyword arguments.
        """
        defaults = {
            "keep_messages": 15,
            "search_similarity": 0.65,
            "disallowed_tags": ("tool_call", "toolcall", "tool"),
        }
        return cls.strict(**defaults | values)

    @classmethod
    def strict(cls, **values: Any) -> Self:
        """Return settings under which an answer that contains a brace is invalid.

        Use them for small models that leak JSON into their answers.
        """
        return cls(**{"disallowed_symbols": ("{", "}"), **values})
