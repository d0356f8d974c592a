"""What an actor needs in order to run users' code as the caller's process would.

That is the pickled swarm, the working folder, the import path and the environment variables. An
actor on another machine gets fewer variables, and an archive of the app's Python files.
"""

import hashlib
import importlib
import io
import logging
import os
import re
import sys
import sysconfig
import tempfile
import threading
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

from ray import cloudpickle

from swarmlog.actors.hosts.hosting import Deployment
from swarmlog.actors.hosts.ray import internals
from swarmlog.definitions.providers import PROVIDERS
from swarmlog.events.errors import ConfigurationError, describe
from swarmlog.sandbox.entrypoint import ModuleFinder
from swarmlog.sandbox.imports import attributes, import_path, own_modules
from swarmlog.tracing import traces

logger = logging.getLogger("swarmlog")

MAX_SOURCE_BYTES = 20_000_000
"""If the app is larger, only the modules that it has imported are sent."""
_PACKAGE = Path(__file__).parents[3]
_ON_EVERY_NODE = [
    Path(sysconfig.get_path("stdlib")).resolve(),
    _PACKAGE.resolve(),
    *(each.resolve() for each in _PACKAGE.iterdir() if each.is_symlink()),
]
_UNGUARDED = (
    "The swarm's module starts a Runtime as it is imported, and actors must import it too. "
    'Start it in a function, or under `if __name__ == "__main__":`.'
)
_SENT = {
    *(name for each in PROVIDERS.values() for name in each.variables),
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    *("ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"),
    *("PGHOST", "PGPORT", "PGDATABASE", "PGUSER", "PGPASSWORD", "PGSSLMODE", "PGOPTIONS"),
    traces.CAPTURE_CONTENT,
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
        if (reduced := traces.reduced(obj)) is not NotImplemented:
            return reduced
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


class WorkerEnvironment(NamedTuple):
    deployment: bytes
    store: str
    folder: str | None
    path: list[str]
    modules: dict[str, str]
    """The files of the modules that `path` does not lead to."""
    variables: dict[str, str]
    log_level: int
    is_traced: bool
    has_own_code: bool
    """Whether a `runtime_env` brings code, which then comes before the caller's."""
    files: bytes | None = None
    """The app's modules, for a machine that has not got them."""

    def __repr__(self) -> str:
        return "WorkerEnvironment(…)"  # The variables hold secrets.

    @classmethod
    def pack(
        cls, deployment: bytes, store: str, runtime_env: Mapping[str, Any]
    ) -> "WorkerEnvironment":
        overridden = runtime_env.get("env_vars", {})
        variables = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("RAY_") and name not in overridden
        }
        return cls(
            deployment=deployment,
            store=store,
            folder=None if "working_dir" in runtime_env else os.getcwd(),
            path=import_path(),
            modules=_loaded_by_path(),
            variables=variables,
            log_level=logging.getLogger("swarmlog").getEffectiveLevel(),
            is_traced=traces.provider() is not None,
            has_own_code=_brings_code(runtime_env),
        )

    def for_other_machines(self, job_env: Mapping[str, Any]) -> "WorkerEnvironment":
        """`job_env` is the caller's own `runtime_env`, which its actors inherit."""
        names = variables_to_send() & self.variables.keys()
        variables = {name: self.variables[name] for name in names}
        return self._replace(
            folder=None if "working_dir" in job_env else self.folder,
            variables=variables,
            has_own_code=self.has_own_code or _brings_code(job_env),
            files=pack_sources(),
        )

    def unpack(self) -> Deployment:
        _unpacking.set()
        try:
            (self if self.files is None else self._relocated(self.files))._apply()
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

    def _relocated(self, files: bytes) -> "WorkerEnvironment":
        """Unpack the app's files on this node, and return a copy whose paths lead to them."""
        root = unpack_sources(files, internals.session_folder())
        if self.folder:
            os.makedirs(root + self.folder, exist_ok=True)
        modules = {name: root + file for name, file in self.modules.items()}
        return self._replace(
            folder=self.folder and root + self.folder,
            path=[root + each for each in self.path if os.path.isdir(root + each)],
            modules={name: file for name, file in modules.items() if os.path.isfile(file)},
        )

    def _apply(self) -> None:
        os.environ.update(self.variables)
        os.chdir(self.folder or ".")
        paths = [*sys.path, *self.path] if self.has_own_code else [*self.path, *sys.path]
        sys.path[:] = dict.fromkeys(paths)
        position = len(sys.meta_path) if self.has_own_code else 0
        sys.meta_path.insert(position, ModuleFinder(self.modules))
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


def pack_sources() -> bytes:
    """Archive the app's Python files under their absolute paths, which keeps their layout."""
    used = {
        Path(file)
        for name, file in own_modules().items()
        if file and file.endswith(".py") and name in sys.modules and _belongs_to_app(Path(file))
    }
    files = used | _importable(used)
    if sum(map(_size, files)) > MAX_SOURCE_BYTES:
        logger.warning(
            "The app has over %s bytes of Python, so other machines get only the modules that "
            "it has imported. Send the rest in runtime_env.",
            f"{MAX_SOURCE_BYTES:,}",
        )
        files = used
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in sorted(files):
            with suppress(OSError):  # If it is needed, the actor's error names the module.
                archive.write(file)
    return data.getvalue()


def unpack_sources(data: bytes, parent: str) -> str:
    """Return the folder that stands for the sender's `/`. A node's actors share it."""
    root = os.path.join(parent, f"swarmlog-{hashlib.sha256(data).hexdigest()[:16]}")
    if not os.path.isdir(root):
        with tempfile.TemporaryDirectory(dir=parent) as scratch:
            os.mkdir(staging := os.path.join(scratch, "staging"), 0o700)
            zipfile.ZipFile(io.BytesIO(data)).extractall(staging)
            try:
                os.rename(staging, root)
            except OSError:
                if not os.path.isdir(root):  # Otherwise another actor was quicker.
                    raise
    return root


def _importable(used: set[Path]) -> set[Path]:
    """The files that a tool may import later: the app's packages, and the modules beside them."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    anchors = {parent for file in used for parent in file.parents}
    anchors |= {Path.cwd(), Path(script or "script").resolve().parent}
    roots = {each for each in map(Path, import_path()) if each in anchors and _belongs_to_app(each)}
    folders = roots | {file.parent for file in used if file.name == "__init__.py"}
    folders |= {file.parent for file in used if roots.intersection(file.parents)}
    return {file for folder in folders for file in _modules_in(folder)}


def _modules_in(folder: Path) -> Iterator[Path]:
    with suppress(OSError):
        for each in folder.iterdir():
            if each.suffix == ".py" and each.stem.isidentifier():
                yield each
            elif each.name.isidentifier() and _is_package(each) and _belongs_to_app(each):
                yield from _modules_in(each)


def _is_package(folder: Path) -> bool:
    leads_back = folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())
    return os.path.isfile(folder / "__init__.py") and not leads_back


def _belongs_to_app(path: Path) -> bool:
    """Python's, installed packages' and swarmlog's files are not the app's: every node has them."""
    real = path.resolve()
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return not installed and not any(real.is_relative_to(each) for each in _ON_EVERY_NODE)


def _size(file: Path) -> int:
    return file.stat().st_size if file.is_file() else 0
