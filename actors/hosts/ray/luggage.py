"""What an actor needs in order to run users' code as the process that wrote it would."""

import importlib
import importlib.util
import io
import logging
import os
import re
import sys
import threading
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import FunctionType
from typing import Any, NamedTuple

from ray import cloudpickle
from ray._private import worker

from swarmlog.actors.hosts.hosting import Deployment
from swarmlog.actors.hosts.ray import sources
from swarmlog.definitions.providers import PROVIDERS
from swarmlog.events.errors import ConfigurationError, describe
from swarmlog.sandbox.imports import attributes

_UNGUARDED = (
    "The swarm's module starts a Runtime as it is imported, and actors must import it too. "
    'Start it in a function, or under `if __name__ == "__main__":`.'
)
_SENT = {
    *(name for each in PROVIDERS.values() for name in (*each.key_variables, each.url_variable)),
    *("ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"),
    *("PGHOST", "PGPORT", "PGDATABASE", "PGUSER", "PGPASSWORD", "PGSSLMODE", "PGOPTIONS"),
}
"""The variables that mean the same on every machine."""
_unpacking = threading.Event()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        # Pickling by name would wait for that import to end, which waits for the runtime.
        if isinstance(obj, type | FunctionType):
            spec = getattr(sys.modules.get(obj.__module__), "__spec__", None)
            if getattr(spec, "_initializing", False):
                raise ConfigurationError(_UNGUARDED)
        return super().reducer_override(obj)  # type: ignore[no-untyped-call]


def pickled(deployment: Deployment) -> bytes:
    if _unpacking.is_set():  # Each actor would start actors of its own, without end.
        raise ConfigurationError(_UNGUARDED)
    try:
        _Pickler(data := io.BytesIO()).dump(deployment)  # type: ignore[no-untyped-call]
    except ConfigurationError:
        raise
    except Exception as error:
        raise ConfigurationError(
            f"Swarm '{deployment.swarm.name}' cannot be sent to Ray's actors: "
            f"{describe(error).rstrip('.')}. Open connections and locks in the agent's lifespan."
        ) from error
    return data.getvalue()


def variables_to_send() -> set[str]:
    named = set(os.environ.get("AGENTS_SEND_ENV", "").replace(",", " ").split())
    if not all(re.fullmatch(r"[\w.-]+", name) for name in named):  # Not shown: it may be a value.
        raise ConfigurationError("AGENTS_SEND_ENV takes only names, as in CRM_URL,CRM_TOKEN.")
    if unset := sorted(named - os.environ.keys()):
        raise ConfigurationError(f"AGENTS_SEND_ENV names {unset[0]}, which is not set.")
    return named | {name for name in os.environ if name in _SENT}


class Luggage(NamedTuple):
    deployment: bytes
    store: str
    folder: str | None
    path: list[str]
    modules: dict[str, str]
    """The files of the modules that `path` does not lead to."""
    environment: dict[str, str]
    log_level: int
    has_own_code: bool
    """Whether a `runtime_env` brings code, which then comes before the caller's."""
    files: bytes | None = None
    """The app's modules, for a machine that has not got them."""

    def __repr__(self) -> str:
        return "Luggage(…)"

    @classmethod
    def pack(cls, deployment: bytes, store: str, runtime_env: Mapping[str, Any]) -> "Luggage":
        overridden = runtime_env.get("env_vars", {})
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("RAY_") and name not in overridden
        }
        return cls(
            deployment=deployment,
            store=store,
            folder=None if "working_dir" in runtime_env else os.getcwd(),
            path=[os.path.abspath(each) for each in sys.path],
            modules=_loaded_by_path(),
            environment=environment,
            log_level=logging.getLogger("swarmlog").getEffectiveLevel(),
            has_own_code=_brings_code(runtime_env),
        )

    def for_other_machines(self, job_env: Mapping[str, Any]) -> "Luggage":
        """`job_env` is the caller's own `runtime_env`, which its actors inherit."""
        names = variables_to_send() & self.environment.keys()
        environment = {name: self.environment[name] for name in names}
        return self._replace(
            folder=None if "working_dir" in job_env else self.folder,
            environment=environment,
            has_own_code=self.has_own_code or _brings_code(job_env),
            files=sources.pack(),
        )

    def unpack(self) -> Deployment:
        _unpacking.set()
        try:
            (self if self.files is None else self._moved(self.files))._settle_in()
            deployment: Deployment = cloudpickle.loads(self.deployment)
        except ConfigurationError:
            raise
        except (Exception, SystemExit) as error:  # An exit would leave the actor hanging.
            raise ConfigurationError(
                f"An actor could not load the swarm: {describe(error)}. "
                "Every node needs the packages that it imports. Other files than Python's reach "
                "other machines in runtime_env={'working_dir': …}."
            ) from error
        finally:
            _unpacking.clear()
        return deployment

    def _moved(self, files: bytes) -> "Luggage":
        """With paths that lead to this node's copy, which lies among Ray's own files."""
        node: Any = worker._global_node
        root = sources.unpack(files, node.get_session_dir_path())
        if self.folder:
            os.makedirs(root + self.folder, exist_ok=True)
        modules = {name: root + file for name, file in self.modules.items()}
        return self._replace(
            folder=self.folder and root + self.folder,
            path=[root + each for each in self.path if os.path.isdir(root + each)],
            modules={name: file for name, file in modules.items() if os.path.isfile(file)},
        )

    def _settle_in(self) -> None:
        os.environ.update(self.environment)
        os.chdir(self.folder or ".")
        paths = [*sys.path, *self.path] if self.has_own_code else [*self.path, *sys.path]
        sys.path[:] = dict.fromkeys(paths)
        sys.meta_path.insert(len(sys.meta_path) if self.has_own_code else 0, _Finder(self.modules))
        importlib.invalidate_caches()


def _brings_code(runtime_env: Mapping[str, Any]) -> bool:
    return bool(runtime_env.keys() - {"env_vars", "config"})


def _loaded_by_path() -> dict[str, str]:
    files = {}
    for name, module in list(sys.modules.items()):
        spec = None if "." in name else attributes(module).get("__spec__")
        if spec and spec.name == name and isinstance(spec.loader, SourceFileLoader):
            found = PathFinder.find_spec(name)
            if found is None or found.origin != spec.origin:
                files[name] = os.path.abspath(spec.origin)
    return files


class _Finder:
    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._files:
            return None
        file = self._files[name]
        return importlib.util.spec_from_file_location(
            name, file, loader=SourceFileLoader(name, file)
        )
