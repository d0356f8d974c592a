"""An open call, with the tool that today's code has for it, and the events that can follow it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from swarmlog.actors.turn.core.changes import Changes, Detach, failure, result
from swarmlog.actors.turn.core.env import TurnConfig
from swarmlog.actors.turn.core.setups import Setups, all_tools
from swarmlog.definitions.agent import AgentDefinition, Delegate, Offer, WorkflowTool
from swarmlog.definitions.settings import Settings
from swarmlog.definitions.tool import AnyTool
from swarmlog.definitions.workflow import Workflow
from swarmlog.events import types as ev
from swarmlog.events.errors import safe_to_store
from swarmlog.events.log import CHILD
from swarmlog.events.tenants import qualified
from swarmlog.events.values import FailureCode, Outcome, UnknownCall, WaitKind
from swarmlog.projections.state import OpenCall, SessionState


class Call(NamedTuple):
    state: SessionState
    open: OpenCall
    setups: Setups
    agent: AgentDefinition
    settings: Settings
    tool: AnyTool | None
    offers: Sequence[Offer]
    """What the agent's capabilities offer, if they have been asked."""

    @classmethod
    def of(
        cls, state: SessionState, call_id: str, setups: Setups, offers: Sequence[Offer] = ()
    ) -> "Call":
        state = state.around(call_id)
        found = state.turn.call(call_id)
        assert found
        asked, agent = found.call, setups.swarm.agent(found.call.agent)
        tool: AnyTool | None
        if asked.handoff:
            tool = setups.handoffs(agent, state).get(asked.tool)
        else:
            tool = (all_tools(agent, offers) if offers else agent.tools).get(asked.tool)
            tool = tool or agent.tool(asked.tool)
            if tool and tool.hidden and not asked.step:  # Only a workflow may call it.
                tool = None
        settings = setups.settings(agent, state.turn.ask)
        return cls(state, found, setups, agent, settings, tool, offers)

    @property
    def id(self) -> str:
        return self.open.call.call_id

    @property
    def arguments(self) -> dict[str, Any]:
        return self.open.call.arguments

    @property
    def may_be_offered(self) -> bool:
        """Whether the agent lacks the tool, and a capability or the front end may have it."""
        has_offers = self.agent.capabilities or self.state.turn.ask.client_tools
        return not self.tool and bool(has_offers) and not self.open.call.question

    @property
    def is_in_workflow(self) -> bool:
        """Whether the call is a step or an undo of a `@workflow`."""
        parent = self.state.turn.call(self.open.call.parent or "")
        return parent is not None and parent.is_workflow

    @property
    def fails_alone(self) -> bool:
        """Whether there is no turn that a failure could stop: it has gone on, or is stopping."""
        return self.state.turn.is_background or self.state.turn.is_undoing(self.open)

    def lacks_deps(self, config: TurnConfig) -> str | None:
        return config.deps_lost(self.state) if self.tool and self.tool.takes_context else None

    def has_relatives(self) -> bool:
        """Whether another session works for the same turn: a parent, or a child that runs."""
        return bool(self.state.parent or running_children(self.setups, self.state))

    def started(self, runner: str) -> Changes:
        assert self.tool
        is_own = isinstance(self.tool, WorkflowTool | Delegate)  # No runner makes an attempt.
        idempotent = self.tool.idempotent and not is_own
        is_workflow = isinstance(self.tool, Workflow)
        return self._begun(
            ev.ToolStarted(
                call_id=self.id, runner=runner, idempotent=idempotent, workflow=is_workflow
            )
        )

    def _begun(self, event: ev.ToolStarted | ev.CallWaiting) -> Changes:
        """A workflow, a direct call and a child each need the result, and so wait for it."""
        assert self.tool
        stays = self.open.in_background or self.open.call.step or self.state.parent
        return [
            Detach(self.open, self.tool, event) if self.tool.background and not stays else event
        ]

    def waiting(
        self,
        kind: WaitKind,
        reason: str,
        now: float,
        repeats: Sequence[UnknownCall] = (),
        deadline: float | None = None,
    ) -> Changes:
        tool = self.tool
        assert tool
        limit = (tool.timeout if tool.external else None) or self.settings.wait_timeout
        if kind == "approval" and self.state.turn.is_undoing(self.open):
            limit = None  # A deadline would skip the undo, though nobody has decided that.
        event = ev.CallWaiting(
            call_id=self.id,
            kind=kind,
            reason=reason,
            signature=tool.fingerprint,
            deadline=deadline or (limit and now + limit),
            for_client=tool.external == "client",
            repeats=tuple(each.call_id for each in repeats),
        )
        return self._begun(event)

    def result(self, outcome: Outcome, content: str, **fields: Any) -> Changes:
        return result(self.open, outcome, content, self.settings, **fields)

    def invalid(self, content: str) -> Changes:
        return self.result("error", content, invalid=not self.open.call.step)

    def without_result(self, harmless: Outcome, cause: str, **fields: Any) -> Changes:
        """The outcome is `harmless` if the call can have had no effect, and otherwise unknown."""
        if not self.open.started or (self.tool and self.tool.read_only):
            return self.result(harmless, f"The call {cause}.", **fields)
        return self.result(
            "unknown",
            f"The call {cause}, so its outcome is unknown: it may or may not have taken effect. "
            "Say so, and do not assume either.",
            **fields,
        )

    def failed(self, why: str, code: FailureCode) -> Changes:
        """A failed step fails its turn. In the background or in an undo it ends only the call."""
        if not self.fails_alone:
            return failure(why, code)
        if self.open.is_workflow:
            return [ev.WorkflowRaised(call_id=self.id, error=safe_to_store(why), code=code)]
        cause = f"failed ({why.rstrip('.')})"
        return self._leaving_its_child(self.without_result("error", cause, code=code))

    def abandoned(self, why: str) -> Changes:
        """End a call whose stop has failed, since its turn cannot end until it has a result."""
        ending = self.without_result("cancelled", f"could not be stopped ({why.rstrip('.')})")
        return self._leaving_its_child(ending)

    def _leaving_its_child(self, ending: Changes) -> Changes:
        if not isinstance(self.tool, Delegate):
            return ending
        unknown = (  # The child goes on, and may call any of its tools.
            UnknownCall(call_id=f"{self.id}/{tool}", tool=tool, agent=agent, arguments=None)
            for agent, tool in _unrepeatable_tools(self.tool.agent)
        )
        inherited = tuple(map(self.inherited, unknown))
        return [ev.ChildEnded(session=CHILD + self.id, unknown=inherited), *ending]

    def inherited(self, unknown: UnknownCall) -> UnknownCall:
        """An unknown call of this call's child, as the parent records it."""
        here = {"turn": self.state.turn.number, "via": self.open.call.tool}
        return unknown.model_copy(update=here | {"runner": None, "denied_in": None})


def running_children(setups: Setups, state: SessionState) -> list[str]:
    agent = setups.swarm.agent
    return [
        qualified(CHILD + each.call.call_id, state.tenant)
        for each in state.open_calls
        if each.started and isinstance(agent(each.call.agent).tool(each.call.tool), Delegate)
    ]


def _unrepeatable_tools(agent: AgentDefinition) -> Iterator[tuple[str, str]]:
    """The agent's and its children's tools that must not run twice, each with its agent."""
    for tool in agent.tools.values():
        if isinstance(tool, Delegate):
            yield from _unrepeatable_tools(tool.agent)
        elif not tool.is_repeatable:
            yield agent.name, tool.name


def are_equal(tool: AnyTool, earlier: Mapping[str, Any] | None, now: Mapping[str, Any]) -> bool:
    """Whether the tool would get the same values. In doubt, it would."""
    try:
        return earlier is None or earlier == now or tool.parse(earlier) == tool.parse(now)
    except Exception:
        return True
