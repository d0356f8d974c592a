"""A test without its marker cannot start what `make quick` must do without."""

import subprocess
import sys

import pytest

from swarmlog import Agent, Runtime
from tests.events.postgres.server import Server

SCRIPT = "from swarmlog import *; Runtime(Agent('a', 'mock/echo'), ':memory:').__enter__()"


async def test_ray_is_refused_in_this_process(store):
    with pytest.raises(AssertionError, match=r"pytest\.mark\.ray"):
        await Runtime(Agent("a", "mock/echo"), store).start()


def test_ray_is_refused_in_a_child_process():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode and "pytest.mark.ray" in done.stderr


def test_postgres_is_refused():
    with pytest.raises(AssertionError, match=r"pytest\.mark\.postgres"):
        Server()


@pytest.mark.parametrize("kind", ["inline", "ray", "postgres"])
def test_a_parameter_gives_its_marker(kind, request):
    found = {each.name for each in request.node.iter_markers()} & {"ray", "postgres"}
    assert found == {kind} - {"inline"}
