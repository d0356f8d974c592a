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
    """Plain values that control a turn.

    `docs/guides/configuring-agents.md` shows where to set them.
    """

    noun: ClassVar = "setting"
    swarm_wide: ClassVar = frozenset(
        {"persist", "persist_memory", "persist_embeddings", "search_similarity", "search_pool"}
        | {"process_id", "skip_rename", "max_tenant_turns"}
        | {"max_client_tools", "max_imported_messages"}
    )

    keep_tokens: Count | None = 32_000
    """How many estimated tokens of earlier turns the model sees.

    None is no limit, so a turn's cost then grows with its session. See
    `docs/guides/choosing-a-context-window.md`.
    """
    keep_messages: Count | None = None
    """How many messages of earlier turns the model sees, within `keep_tokens`."""
    compact: bool = False
    """Whether the messages that leave the context window are folded into a summary."""
    system_prompt: Lines = ()
    """Lines that are added after each agent's instructions."""
    max_tool_calls: Limit = 1
    """How many tool calls one reply may make.

    Above 1, they run side by side. Further calls get an error result that says to ask again.
    """
    raise_on_recursion: bool = True
    """Whether a second hand-off to one agent in a turn fails the turn, or only that hand-off."""

    disallowed_tags: Annotated[Texts, AfterValidator(_tag_names)] | None = None
    """Tags that are removed from answers with their content, outside code.

    With None, a `tool_call`, `toolcall` or `tool` tag is removed only if it holds a call. With
    `[]`, no tag is removed.
    """
    disallowed_symbols: Texts = ()
    """An answer that holds one of these is invalid."""
    retries: Count = 2
    """How many further tries the model gets after an invalid reply."""
    rescue: Literal["flush", "recomplete", "custom"] = "flush"
    """What follows the last try: `flush`, `recomplete` or `custom`.

    See `docs/guides/combining-agents.md#rescue`.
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
    """What a refused client is told, if the policy has no message."""
    autoban: bool = False
    """Whether a refused message bans its client."""

    persist: bool = True
    """False keeps state and storage in their actor only, and out of the log."""
    persist_memory: bool = True
    """False keeps memory in its actor only, and out of the log."""
    persist_embeddings: bool = False
    """Whether vectors are stored with their items, so that a restart embeds nothing again."""
    search_similarity: Cosine | None = None
    """The least cosine that a search's result may have."""
    search_pool: Limit = 5
    """The most results that a search gives."""

    log: bool = True
    """Whether turns that start, wait and end are logged at `INFO`, with bans and rescues."""
    log_info: bool = False
    """Whether moves between agents, model replies and tool calls are logged at `INFO`."""
    log_debug: bool = False
    """Whether every event is logged in full at `DEBUG`. Only this shows what anybody wrote."""
    log_console: bool = False
    """Whether log records are also printed on standard error."""
    process_id: Text | None = None
    """A label on log records, and on the turns that this runtime owns. By default it is random."""
    skip_rename: bool = False
    """Whether diagrams, and the files that a command saves from a reply, are written in place.

    By default each is written beside its place, and then renamed.
    """

    active_provider: Annotated[str, AfterValidator(check_provider)] = "anthropic"
    """The provider of the default models.

    See `docs/guides/combining-agents.md#models-by-purpose`.
    """
    purposes: Annotated[dict[str, str], AfterValidator(check_pins)] = Field(default_factory=dict)
    """Pins a model to `chat`, `memory` or `summarization`."""

    transcription_model: Text = "whisper/base"
    """The model that turns attached audio into text."""
    debug_markers: bool | None = None
    """Whether a leading `[info]` or `[debug]` is taken off a message, and recorded with its turn.

    With None, only `agents tell` and `agents chat` do that.
    """

    turn_token_budget: Limit | None = None
    """Once a turn has used so many tokens, its next model call fails it."""
    session_token_budget: Limit | None = None
    """Once a session has used so many tokens, its next model call fails that turn."""
    client_token_budget: Limit | None = None
    """Once a client has used so many tokens, their next model call fails that turn."""

    tenant_token_budget: Limit | None = None
    """Once a tenant has used so many tokens, its next model call fails that turn.

    The tokens of its erased sessions still count.
    """

    provider_patience: Annotated[float, BeforeValidator(not_a_flag), Field(ge=0)] = 120
    """The seconds for which a model call is tried again after a 429, a 5xx or a time-out.

    See `docs/reference/providers.md#failures`.
    """
    provider_retries: Count | None = None
    """A number of further tries for each model, in place of `provider_patience`."""
    model_timeout: Seconds = 600
    """The seconds that a model call may take."""
    tool_timeout: Seconds = 300
    """The seconds that a tool, a child agent, a hook or one of an agent's functions may take."""
    wait_timeout: Seconds | None = None
    """The seconds for which an approval, an answer or a signal is awaited. None is no limit."""

    max_message_bytes: Limit = 2**20
    """The size of a message. `docs/concepts/log.md#limits` says what else each size covers."""
    max_file_bytes: Limit = 50 * 2**20
    """The size of a file."""
    max_total_file_bytes: Limit = 200 * 2**20
    """The size of all files of a message or of a tool call."""
    max_unpacked_bytes: Limit = 200 * 2**20
    """The size of a file's content once it is unpacked."""
    shown_file_chars: Limit = 400_000
    """How many characters of a file's text the model sees."""
    max_result_bytes: Limit = 50 * 2**20
    """The size of a tool's result."""
    max_batch_bytes: Limit = 100 * 2**20
    """The size of all that one `upsert` or `import_messages` brings."""
    shown_result_chars: Limit = 50_000
    """How many characters of a tool's result the model sees."""
    max_nesting: Limit = Field(default=64, le=200)
    """How deeply JSON may nest."""
    max_queued: Count = 100
    """How many messages may be queued on a session.

    Notices and signals each have the same limit.
    """
    max_tenant_turns: Limit | None = None
    """How many turns one tenant may have under way. Past it, its messages raise `Overloaded`.

    None stands for a tenth of the runtime's `max_busy`, and so by default for 1,000. A turn that
    waits for a person does not count. See `docs/guides/serving-tenants.md#fair-shares`.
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
        """Give the defaults of agent-swarm-kit where swarmlog's differ, with any further settings.

        They are `keep_messages=15`, `search_similarity=0.65`, the disallowed tags `tool_call`,
        `toolcall` and `tool`, and the disallowed symbols `{` and `}`. Those braces reject any
        answer with code or JSON in it.
        """
        defaults = {
            "keep_messages": 15,
            "search_similarity": 0.65,
            "disallowed_tags": ("tool_call", "toolcall", "tool"),
        }
        return cls.strict(**defaults | values)

    @classmethod
    def strict(cls, **values: Any) -> Self:
        """For small models that leak JSON: an answer with a brace in it is invalid."""
        return cls(**{"disallowed_symbols": ("{", "}"), **values})
