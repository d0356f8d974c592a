"""What is imported only on use is all there, and no sooner."""

import ast
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import swarmlog


def test_every_export_is_there_for_programs_and_type_checkers():
    tree = ast.parse(Path(swarmlog.__file__).with_suffix(".pyi").read_text())
    imports = [each for each in ast.walk(tree) if isinstance(each, ast.ImportFrom)]
    typed = {n.name: f"swarmlog.{each.module}" for each in imports for n in each.names}
    assert sorted(typed) == sorted(swarmlog.__all__) and set(typed) <= set(dir(swarmlog))
    for name, module in typed.items():
        assert getattr(swarmlog, name) is getattr(sys.modules[module], name)
    assert pickle.loads(pickle.dumps(swarmlog.Agent)) is swarmlog.Agent
    assert not hasattr(swarmlog, "Agnet")


def test_importing_the_package_imports_only_its_check_of_the_system():
    code = "import sys, swarmlog; print([m for m in sys.modules if m.startswith('swarmlog.')])"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"['swarmlog.platforms']\n"


@pytest.mark.parametrize("command", ["sessions", "log s", "replay s --request 1", "actor list"])
def test_a_reading_command_loads_nothing_that_runs_a_turn(agents, spawn, command):
    agents("tell", "hi", "--actor", "mock/m", "--session", "s")
    child = spawn(*command.split(), python=["-X", "importtime"])
    _, imported = child.communicate()
    assert child.returncode == 0 and b"swarmlog.actors.turn" not in imported
