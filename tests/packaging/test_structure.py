"""The rules for the source as a whole: imports form no cycle, and class names are unique."""

import ast
import os
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parents[2]
KERNEL = ("events", "projections", "actors", "sandbox")


@pytest.fixture(scope="module")
def imports():
    """What each module imports, also inside functions and under `TYPE_CHECKING`."""
    graph = grimp.build_graph("swarmlog", exclude_type_checking_imports=False, cache_dir=None)
    assert {f"swarmlog.{name}" for name in KERNEL} <= graph.modules
    return {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}


def test_no_modules_import_each_other(imports):
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(f"An import cycle: {' -> '.join(reversed(error.args[1]))}", pytrace=False)


def test_the_kernel_imports_no_feature(imports):
    kernel = tuple(f"swarmlog.{name}." for name in KERNEL)
    importer_of = {module: None for module in imports if f"{module}.".startswith(kernel)}
    for module in (reached := list(importer_of)):
        # The top package imports a public name only when that name is used.
        for imported in imports[module] - importer_of.keys() - {"swarmlog"}:
            importer_of[imported] = module
            reached.append(imported)
    assert not {k: v for k, v in importer_of.items() if k.startswith("swarmlog.features")}


def test_no_class_name_is_defined_twice():
    places = defaultdict(list)
    for folder, _, names in os.walk(ROOT / "swarmlog", followlinks=True):
        for path in (Path(folder, name) for name in names if name.endswith(".py")):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.ClassDef):
                    places[node.name].append(f"{path.relative_to(ROOT)}:{node.lineno}")
    assert not {name: found for name, found in places.items() if len(found) > 1}
