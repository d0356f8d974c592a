"""Marks the tests that need Ray, PostgreSQL, a browser or a model. `make quick` leaves them out.

A test gets a marker from a parameter whose value is "ray" or "postgres", from a fixture that is
decorated with `needs`, or from `pytest.mark`. Without its marker, neither the test nor a process
that it starts can start Ray or PostgreSQL.
"""

import os

import pytest

# Ray creates its folder before it starts any process, and cannot create this one.
NO_RAY = "/dev/null/this-test-needs-pytest.mark.ray"
_NO_POSTGRES = "SWARMLOG_TEST_WITHOUT_POSTGRES"


def needs(*markers):
    """Marks every test that uses the fixture. It goes below `pytest.fixture`."""

    def decorate(function):
        function.needed_markers = markers
        return function

    return decorate


def fixtures_of(item):
    return [definitions[-1] for definitions in item._fixtureinfo.name2fixturedefs.values()]


def check_postgres_marker():
    assert _NO_POSTGRES not in os.environ, "This test starts PostgreSQL: add pytest.mark.postgres."


def pytest_itemcollected(item):
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    markers = {each for each in values if isinstance(each, str)} & {"ray", "postgres"}
    for fixture in fixtures_of(item):
        markers.update(getattr(fixture.func, "needed_markers", ()))
    for marker in sorted(markers):
        item.add_marker(marker)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """This is a hook and not a fixture, so that it covers the fixtures of wider scopes too."""
    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("ray"):
            _forbid_ray(patch)
        if not item.get_closest_marker("postgres"):
            patch.setenv(_NO_POSTGRES, "1")
        return (yield)


def _forbid_ray(patch):
    from swarmlog import Runtime

    host = Runtime._host

    def host_inline(runtime, *arguments):
        # An earlier test may have left a cluster running in this process.
        assert runtime._kind == "inline", "This test uses Ray: add pytest.mark.ray."
        return host(runtime, *arguments)

    patch.setattr(Runtime, "_host", host_inline)
    patch.setenv("RAY_TMPDIR", NO_RAY)
