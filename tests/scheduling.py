"""Divides the tests among pytest-xdist's workers, under `--dist loadgroup`.

A file's tests stay together, and so do a package's tests that share actors or a PostgreSQL server.
Each worker starts at most one private Ray cluster, which all of its tests use.
"""

import pytest

from tests.markers import fixtures_of

LONGEST = (
    "tests/chaos/",
    "tests/examples/test_support.py",
    "tests/events/postgres/",
    "tests/docs/test_examples.py",
    "tests/docs/test_tutorial.py",
    "tests/actors/swarms/",
    "tests/actors/cluster/",
    "tests/actors/hosts/",
    "tests/simulator/",
    "tests/features/graphs/",
    "tests/features/assistant/",
    "tests/packaging/",
    "tests/server/test_openapi.py",
    "tests/sandbox/",
    "tests/tools/",
)
"""These start first and in this order, so that no worker is left alone with one at the end."""


def _group(item):
    path = item.nodeid.partition("::")[0]
    is_costly = item.get_closest_marker("ray") or item.get_closest_marker("postgres")
    is_shared = any(each.scope == "package" for each in fixtures_of(item))
    return path.rpartition("/")[0] if is_costly and is_shared else path


def _rank(item):
    ranks = (rank for rank, start in enumerate(LONGEST) if item.nodeid.startswith(start))
    return next(ranks, len(LONGEST))


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    if not hasattr(config, "workerinput"):
        return (yield)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group(item)))
    result = yield
    items.sort(key=_rank)  # The sort is stable, so tests stay ordered by their fixtures.
    return result
