"""Finds the swarm that `--app`, `--actor` or a session's log names, and starts its runtime.

`--app` names a variable in a module. `--actor` names a registered actor, an actor file or a model,
and the swarm and its agent are then both called `local/NAME`, `file/ABSOLUTE/PATH` or
`provider/model`. Actor files and graphs are slow to import, so they are imported on use.
"""

import copy
import importlib
import inspect
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import swarmlog
from swarmlog.cli import terminal
from swarmlog.cli.exits import UsageError
from swarmlog.cli.options import Actor, App, RuntimeKind, Store, TenantId
from swarmlog.definitions.agent import AgentDefinition
from swarmlog.definitions.choice import check_reachable
from swarmlog.definitions.providers import PROVIDERS, split_model
from swarmlog.definitions.settings import Settings
from swarmlog.definitions.swarm import BUILD, Swarm
from swarmlog.events.errors import ConfigurationError, InvalidRequest, describe, suggestion
from swarmlog.events.tenants import qualified
from swarmlog.projections.state import SessionState
from swarmlog.tools.workspace import ACTOR_SUFFIXES

if TYPE_CHECKING:
    from swarmlog.runtime import Runtime

_LIBRARIES = (
    "<",
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib")),
    os.path.dirname(swarmlog.__file__) + os.sep,
)
LOCAL, FILE = "local", "file"
_APP = (Swarm, AgentDefinition)


def _actor_name(state: SessionState) -> str:
    """A build's agent has the name of the actor that it plans with."""
    return state.turn.agent if state.swarm == BUILD else state.swarm


class RunTarget(NamedTuple):
    """What a command line says about which swarm runs, on what store, and where."""

    app: App = None
    actor: Actor = None
    store: Store = None
    runtime: RuntimeKind = None
    tenant: TenantId = None

    def settled(self, state: SessionState | None = None) -> "RunTarget":
        """The target with at most one swarm, from a flag, the session's log or a variable."""
        if self.app and self.actor:
            raise UsageError("Pass --app or --actor, not both.")
        if self.app or self.actor:
            return self
        if state and (actor := actor_named(_actor_name(state))):
            return self._replace(actor=actor)
        app, actor = os.environ.get("AGENTS_APP"), os.environ.get("AGENTS_ACTOR")
        if app and actor:
            raise UsageError("AGENTS_APP and AGENTS_ACTOR are both set. Pass --app or --actor.")
        return self._replace(app=app, actor=actor)

    def swarm(self) -> Swarm:
        target = self.settled()
        if target.app:
            return load_app(target.app)
        if target.actor:
            return load_actor(target.actor)
        raise UsageError(
            "Say who is to answer: --actor provider/model (mock/echo needs no key), "
            "--actor with a registered name or a file, or --app module:name or file.py:name. "
            "The variables AGENTS_ACTOR and AGENTS_APP can stand for these options."
        )

    def named_swarm(self) -> Swarm | None:
        """The swarm, or None if no flag or variable names one."""
        target = self.settled()
        return target.swarm() if target.app or target.actor else None

    def swarm_of(self, session: str, state: SessionState) -> Swarm:
        """The swarm of a session that exists."""
        target, name = self.settled(state), _actor_name(state)
        belongs = f"Session '{session}' belongs to swarm '{state.swarm}'"
        if not (target.app or target.actor):
            raise UsageError(f"{belongs}. Pass {_way_to(name)}.")
        swarm = target.swarm()
        if state.swarm == BUILD and target.actor:
            return planner(swarm)
        if swarm.name == state.swarm:
            return swarm
        old, new = file_of(name), file_of(swarm.name)
        if old and new and old.stem == new.stem and not old.exists():  # The file has moved.
            return Swarm(state.swarm, agents=[swarm.default])
        raise InvalidRequest(f"{belongs}, not '{swarm.name}'. Pass {_way_to(name)}.")

    @contextmanager
    def running(self, swarm: Swarm) -> Iterator["Runtime"]:
        """A runtime on the loop of `blocking.run`. It resumes only sessions that are used."""
        kind = self.runtime or ("ray" if os.environ.get("RAY_ADDRESS") else "inline")
        with (
            terminal.only_answers(),
            swarmlog.Runtime(swarm, self.store, kind, resume=False, session_actors=1) as runtime,
        ):
            yield runtime

    def command(self, name: str, *arguments: str, flags: Sequence[str] = ()) -> str:
        """What to type in order to run another command on the same swarm and store."""
        flags = [*flags]
        for flag, value in self._asdict().items():
            if value:  # A URL may hold a password.
                flags += [f"--{flag}", "URL" if "://" in value and flag != "tenant" else value]
        dashed = any(each.startswith("-") for each in arguments)
        words = [*flags, "--", *arguments] if dashed else [*arguments, *flags]
        return " ".join(["agents", name, *map(terminal.shell_word, words)])


def with_target(command: Callable[..., int]) -> Callable[..., int]:
    """Replace a command's first parameter, a `RunTarget`, with an option for each of its fields.

    The command's `session` is that of the target's tenant.
    """

    @wraps(command)
    def run(**given: Any) -> int:
        target = RunTarget(*(given.pop(name) for name in RunTarget._fields))
        if "session" in given:
            given["session"] = qualified(given["session"], target.tenant)
        return command(target, **given)

    _, *own = inspect.signature(command).parameters.values()
    shared = inspect.signature(RunTarget).parameters.values()
    vars(run)["__signature__"] = inspect.Signature([*own, *shared])  # Typer reads this.
    return run


def planner(actor: Swarm, uses_up: Mapping[str, int] | None = None) -> Swarm:
    """The swarm that plans a build. It has the actor's model and instructions, and no tools."""
    from swarmlog.features.graphs.builtin import PLANNING
    from swarmlog.features.graphs.graph import GraphOptions, GraphRunner

    agent = copy.copy(actor.default)
    graphs = [each.options for each in agent.capabilities if isinstance(each, GraphRunner)]
    options = GraphOptions(context_tokens=[*graphs, GraphOptions()][0].context_tokens)
    agent.tools, agent.capabilities = {}, (GraphRunner(PLANNING, options, uses_up),)
    return Swarm(BUILD, agents=[agent], settings=Settings(keep_messages=0))


def _way_to(name: str) -> str:
    if file_of(name):
        return "the --actor FILE that defines it"
    if actor_named(name):
        return f"--actor {name}"
    return "the --app module:name or file.py:name that defines it, or put that in AGENTS_APP"


def answering(swarm: Swarm, state: SessionState) -> tuple[AgentDefinition, Settings]:
    """The agent that takes the session's next step, and its settings."""
    agent = swarm.agent(state.answering)
    return agent, swarm.settings.under(agent.settings)


def check_model(swarm: Swarm, state: SessionState, options: Mapping[str, Any] | None) -> None:
    """Refuse a wrong option or a missing key now, before it can fail a turn."""
    check_reachable(*answering(swarm, state), None, options or {})


def apply_options(swarm: Swarm, state: SessionState, given: Mapping[str, Any]) -> dict[str, Any]:
    """Set the graph's `--option`s on the swarm's agent, and return the model's, checked."""
    (agent, _), options = answering(swarm, state), dict(given)
    if given and agent.capabilities:
        from swarmlog.features.graphs.graph import tune

        options = tune(agent, given)
    check_model(swarm, state, options)
    return options


def load_app(reference: str) -> Swarm:
    place, module, name = _module_of(reference, "--app", "Swarm or Agent")
    if not hasattr(module, name):
        fitting = [key for key, value in vars(module).items() if isinstance(value, _APP)]
        raise ConfigurationError(f"{place} has no '{name}'. {suggestion(name, fitting)}")
    if not isinstance(found := getattr(module, name), _APP):
        raise ConfigurationError(
            f"{reference} is of type {type(found).__name__}, not a Swarm or an Agent."
        )
    return Swarm.of(found)


def load_function(reference: str, flag: str) -> Any:
    place, module, name = _module_of(reference, flag, "function")
    if not callable(function := getattr(module, name, None)):
        raise ConfigurationError(f"{place} has no function '{name}'.")
    return function


def load_value(reference: str, flag: str) -> Any:
    place, module, name = _module_of(reference, flag, "value")
    if not hasattr(module, name):
        raise ConfigurationError(f"{place} has no '{name}'.")
    return getattr(module, name)


def _module_of(reference: str, flag: str, holds: str) -> tuple[str, ModuleType, str]:
    place, _, name = reference.rpartition(":")
    if not (place and name):
        raise UsageError(
            f"{flag} takes module:name or file.py:name, not '{reference}'. "
            f"The name is that of the variable which holds the {holds}."
        )
    _search_first(Path.cwd())
    is_file = place.endswith(".py") or os.sep in place
    with terminal.only_answers():
        return place, _import_file(place) if is_file else _import(place, place), name


def _search_first(folder: Path) -> None:
    sys.path[:] = [str(folder), *(each for each in sys.path if each != str(folder))]
    importlib.invalidate_caches()


def _import_file(place: str) -> ModuleType:
    """Import the file by its module name, through `sys.path`, as Ray's actors will."""
    file = Path(place).expanduser().resolve()
    if not file.is_file() or file.suffix != ".py":
        raise ConfigurationError(f"There is no Python file {file}.")
    root, parts = file.parent, [] if file.stem == "__init__" else [file.stem]
    _search_first(root)
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    _search_first(root)
    if "." in file.stem:
        raise ConfigurationError(f"{place} cannot be imported with a dot in its name. Rename it.")
    module = _import(".".join(parts), place)
    if Path(getattr(module, "__file__", None) or "").resolve() != file:
        raise ConfigurationError(
            f"{place} cannot be imported, for another module is named '{module.__name__}'. "
            "Rename it."
        )
    return module


def _import(name: str, place: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except SyntaxError as error:
        cause = f"{error.filename}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        own = [each for each in frames if not each.filename.startswith(_LIBRARIES)]
        blamed = own or [each for each in frames if each.name == "<module>"]
        where = f"{blamed[-1].filename}, line {blamed[-1].lineno}: " if blamed else ""
        cause = where + describe(error)
    raise ConfigurationError(f"{place} cannot be imported: {cause}")


def load_actor(name: str) -> Swarm:
    kind, slash, _ = name.strip().lower().partition("/")
    path, has_suffix = Path(os.path.expanduser(name)), name.lower().endswith(ACTOR_SUFFIXES)
    is_model = slash and kind in PROVIDERS and not (has_suffix and os.path.isfile(path))
    is_file = not is_model and (has_suffix or name.startswith(("/", "./", "../", "~")))
    if slash and kind != LOCAL and not is_file:
        model = "/".join(split_model(name))
        return Swarm.of(AgentDefinition(model, model))
    from swarmlog.features.actor_files import registry
    from swarmlog.features.actor_files.config import Config
    from swarmlog.features.actor_files.loading import assemble

    if is_file:
        adding = f"agents actor add --name NAME --config {terminal.shell_word(str(path))} --unsafe"
        way_out = f"Such an actor runs only by its name, after `{adding}`."
        name = FILE + os.path.realpath(path)
        name = name if name.isprintable() else ascii(name)[1:-1]
        config, unsafe = Config.read(path), False
    else:
        name, config, unsafe = registry.get(name.strip())
        way_out = "Add the actor again with --unsafe --update."
    with terminal.only_answers():  # An installed tool may print as it is imported.
        return Swarm.of(assemble(AgentDefinition, config, name, unsafe, way_out))


def is_actor(swarm_name: str) -> bool:
    """Whether a swarm of this name came from `--actor`."""
    kind, _, rest = swarm_name.partition("/")
    return bool(rest) and kind in (LOCAL, FILE, *PROVIDERS)


def file_of(name: str) -> Path | None:
    return Path(name.removeprefix(FILE)) if name.startswith(f"{FILE}/") else None


def actor_named(name: str) -> str | None:
    """The `--actor` value for a swarm's name in the log, or None if the user must give it.

    A store can come with another person's project, so it may not choose where a variable is sent.
    """
    if not (path := file_of(name)):
        return name if is_actor(name) else None
    from swarmlog.features.actor_files.config import Config

    return str(path) if path.is_file() and not Config.read(path).sends_a_variable else None
