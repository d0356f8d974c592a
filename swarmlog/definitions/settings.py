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
    """Only the fields that are given count in a layer."""

    noun: ClassVar = "setting"
    swarm_wide: ClassVar = frozenset(
        {"persist", "persist_memory", "persist_embeddings", "search_similarity", "search_pool"}
        | {"process_id", "skip_rename"}
    )

    keep_tokens: Count | None = 32_000
    keep_messages: Count | None = None
    compact: bool = False
    system_prompt: Lines = ()
    max_tool_calls: Limit = 1
    raise_on_recursion: bool = True

    disallowed_tags: Annotated[Texts, AfterValidator(_tag_names)] | None = None
    disallowed_symbols: Texts = ()
    retries: Count = 2
    rescue: Literal["flush", "recomplete", "custom"] = "flush"
    flush_prompt: Text = (
        "The earlier conversation has been set aside. Answer the request above afresh, in plain "
        "words or with one valid tool call."
    )
    recomplete_prompt: Text = (
        "Your last replies could not be used. Read the errors above, and work out what was wrong. "
        "Then make the call again with a listed tool and arguments that fit its schema, or explain "
        "to the user what cannot be done."
    )
    placeholders: Annotated[Texts, Field(min_length=1)] = (
        "Sorry, I could not put an answer together. Could you ask again?",
        "Something went wrong on my side. Could you say that another way?",
        "I did not manage to answer that. Please try once more.",
    )

    ban_message: Text = "I cannot help with that."
    autoban: bool = False

    persist: bool = True
    persist_memory: bool = True
    persist_embeddings: bool = False
    search_similarity: Cosine | None = None
    search_pool: Limit = 5

    log: bool = True
    log_info: bool = False
    log_debug: bool = False
    log_console: bool = False
    process_id: Text | None = None
    skip_rename: bool = False

    active_provider: Annotated[str, AfterValidator(check_provider)] = "anthropic"
    purposes: Annotated[dict[str, str], AfterValidator(check_pins)] = Field(default_factory=dict)

    transcription_model: Text = "whisper/base"
    debug_markers: bool | None = None

    turn_token_budget: Limit | None = None
    session_token_budget: Limit | None = None
    client_token_budget: Limit | None = None

    provider_patience: Annotated[float, BeforeValidator(not_a_flag), Field(ge=0)] = 120
    provider_retries: Count | None = None
    model_timeout: Seconds = 600
    tool_timeout: Seconds = 300
    wait_timeout: Seconds | None = None

    max_message_bytes: Limit = 2**20
    max_file_bytes: Limit = 50 * 2**20
    max_total_file_bytes: Limit = 200 * 2**20
    max_unpacked_bytes: Limit = 200 * 2**20
    shown_file_chars: Limit = 400_000
    max_result_bytes: Limit = 50 * 2**20
    max_batch_bytes: Limit = 100 * 2**20
    shown_result_chars: Limit = 50_000
    max_nesting: Limit = Field(default=64, le=200)
    max_queued: Count = 100
    max_background_calls: Limit = 100
    max_timers: Count = 1000
    max_model_calls: Limit = 25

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
        """agent-swarm-kit's own defaults, where ours differ."""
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
