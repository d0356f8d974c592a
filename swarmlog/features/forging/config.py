"""What an agent may forge, and how far it may change itself."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator
from pydantic.alias_generators import to_snake

from swarmlog.definitions.checks import check_type, not_a_flag
from swarmlog.definitions.layers import Layer
from swarmlog.definitions.options import check_options
from swarmlog.definitions.providers import CONNECTION
from swarmlog.definitions.purposes import JUDGE, REVIEWER, current, is_like_defaults
from swarmlog.definitions.settings import Count, Limit, Text, Texts
from swarmlog.events.errors import ConfigurationError
from swarmlog.sandbox.runs import Runner, best_runner

Share = Annotated[float, BeforeValidator(not_a_flag), Field(ge=0, le=1)]
Parameter = Literal["temperature", "verbosity", "personality"]


class _Config(Layer):
    def __init__(self, /, **values: Any) -> None:
        fields = {to_snake(name): value for name, value in values.items()}
        if len(fields) < len(values):
            raise ConfigurationError(f"One {self.noun} is given twice, in two spellings.")
        super().__init__(**fields)


class PromotionThreshold(_Config):
    noun: ClassVar = "threshold"

    uses: Limit = 5
    confidence: Share = 0.8


class PersonalityBounds(_Config):
    noun: ClassVar = "personality setting"

    max_delta_per_session: Share = 0.15
    persist_with_decay: bool = True
    decay_rate: Share = 0.05


class SkillBounds(_Config):
    noun: ClassVar = "skills setting"

    allowlist: Texts = ("*",)
    require_approval_for_new_categories: bool = True


class WorkflowBounds(_Config):
    noun: ClassVar = "workflows setting"

    max_steps: Limit = 10
    allowed_tools: Texts = ("*",)


class EvaluationBounds(_Config):
    noun: ClassVar = "evaluation setting"

    max_evaluations_per_session: Count = 10
    adjustable_params: tuple[Parameter, ...] = ("temperature", "verbosity", "personality")


class SelfImprovementConfig(_Config):
    """Gives an agent four tools with which it changes its own behaviour.

    The tools are `adapt_personality`, `manage_skills`, `create_workflow` and `self_evaluate`.
    `docs/guides/forging-tools.md#self-improvement` lists their limits, and shows how to change
    them.
    """

    noun: ClassVar = "self-improvement setting"

    enabled: bool = True
    personality: PersonalityBounds = Field(default_factory=PersonalityBounds)
    skills: SkillBounds = Field(default_factory=SkillBounds)
    workflows: WorkflowBounds = Field(default_factory=WorkflowBounds)
    self_eval: EvaluationBounds = Field(default_factory=EvaluationBounds)

    if TYPE_CHECKING:  # Users give the groups as dictionaries, which the fields' types do not say.

        def __init__(
            self,
            *,
            enabled: bool = ...,
            personality: PersonalityBounds | Mapping[str, Any] = ...,
            skills: SkillBounds | Mapping[str, Any] = ...,
            workflows: WorkflowBounds | Mapping[str, Any] = ...,
            self_eval: EvaluationBounds | Mapping[str, Any] = ...,
        ) -> None: ...


class EmergentConfig(_Config):
    """Lets an agent write tools for itself. See `docs/guides/forging-tools.md`.

    Every field is optional, and its name may also be written in camel case.
    """

    noun: ClassVar = "emergent setting"

    enabled: bool = False
    """Whether forging is on. While it is off, calls of tools that were forged earlier fail too."""
    max_session_tools: Count = 10
    """How many tools each agent may forge in each session."""
    max_agent_tools: Count = 50
    """How many promoted tools each agent may have."""
    allow_sandbox_tools: bool = False
    """Whether the agent may write tools as code. Otherwise it can only combine existing tools."""
    persist_sandbox_source: bool = False
    """Whether the source code of such tools is stored."""
    sandbox_memory_mb: Annotated[Limit, Field(lt=2**31)] = 128
    """The megabytes of memory that one run of such a tool may use."""
    sandbox_timeout_ms: Annotated[Limit, Field(lt=2**31)] = 5000
    """The milliseconds that one run of such a tool may take."""
    sandbox_runner: Runner = Field(default_factory=best_runner)
    """Which kind of sandbox runs new tools. See `docs/concepts/sandbox.md`.

    The default is `process`, if the operating system can confine a process. A tool always stays
    with the runner in which it passed its tests.
    """
    promotion_threshold: PromotionThreshold = Field(default_factory=PromotionThreshold)
    """How well a tool must have done to be promoted from one session to all of the agent's.

    The default is `{"uses": 5, "confidence": 0.8}`, where confidence is the share of uses that
    succeeded.
    """
    judge_model: Text = JUDGE
    """The model that judges a new tool. A name without a provider means one of OpenAI's.

    If the agent is not on OpenAI, the default is the small model of the agent's provider. Once a
    default model is retired, its successor is used.
    """
    promotion_judge_model: Text = REVIEWER
    """The model that reviews a tool before it is promoted.

    If you name a `judge_model` that is not OpenAI's, that is the default here too. Otherwise an
    agent that is not on OpenAI uses the default chat model of its own provider.
    """
    judge_options: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Provider options for both judges, such as `base_url`.

    If they include an `api_key`, you must also name the `judge_model`.
    """
    self_improvement: SelfImprovementConfig | None = None
    """See `docs/guides/forging-tools.md#self-improvement`."""

    if TYPE_CHECKING:  # Users give the groups as dictionaries, which the fields' types do not say.

        def __init__(
            self,
            *,
            enabled: bool = ...,
            max_session_tools: int = ...,
            max_agent_tools: int = ...,
            allow_sandbox_tools: bool = ...,
            persist_sandbox_source: bool = ...,
            sandbox_memory_mb: int = ...,
            sandbox_timeout_ms: int = ...,
            sandbox_runner: Runner = ...,
            promotion_threshold: PromotionThreshold | Mapping[str, float] = ...,
            judge_model: str = ...,
            promotion_judge_model: str = ...,
            judge_options: Mapping[str, Any] = ...,
            self_improvement: SelfImprovementConfig | Mapping[str, Any] | None = ...,
        ) -> None: ...

    @classmethod
    def of(cls, given: "Self | Mapping[str, Any] | None") -> Self:
        if isinstance(given, cls):
            return given
        check_type(given, Mapping, "emergent", "an EmergentConfig or a dictionary")
        return cls(**{str(name): value for name, value in dict(given or {}).items()})

    @property
    def judge(self) -> str:
        return self._model("judge_model")

    @property
    def reviewer(self) -> str:
        return self._model("promotion_judge_model")

    def model_for(self, role: str) -> str | None:
        """Return the judge's or a reviewer's model, or None if the agent's provider supplies it."""
        has_judge = "judge_model" in self.model_fields_set
        has_reviewer = "promotion_judge_model" in self.model_fields_set
        has_address = "base_url" in self.judge_options
        if role == "judge":
            if has_reviewer and not has_judge and CONNECTION & self.judge_options.keys():
                return self.reviewer  # The address and the key were given for that model.
            return self.judge if has_judge or has_address else None
        if has_judge and not has_reviewer:
            is_openai = self.judge.startswith("openai/") and is_like_defaults(self.judge)
            return self.reviewer if is_openai else self.judge
        return self.reviewer if has_reviewer or has_address else None

    def _model(self, field: str) -> str:
        name = getattr(self, field).strip()
        model = name if "/" in name else f"openai/{name}"
        return model if field in self.model_fields_set else current(model)

    @model_validator(mode="after")
    def _judges_take_the_options(self) -> Self:
        for role in ("judge", "safety"):
            check_options(self.model_for(role) or self.judge, self.judge_options)
        return self
