"""The reference pages are those that the code gives, and they show all that is public."""

import re

import pytest

from scripts import reference
from swarmlog import Hooks, Settings
from swarmlog.events.codec import TYPES


def committed(name):
    return (reference.FOLDER / name).read_text()


@pytest.mark.parametrize("name", reference.PAGES)
def test_a_page_is_up_to_date(name):
    assert committed(name) == reference.page(name), "Run: make docs"


def test_every_public_name_is_shown():
    shown = set(re.findall(r"\w+", " ".join(map(committed, reference.PAGES))))
    assert {name for _, name, _ in reference.public_names()} - shown == set()


def test_all_that_is_shown_has_a_docstring():
    classes = [each for _, _, each in reference.public_names() if isinstance(each, type)]
    methods = [
        getattr(kind, name)
        for kind in classes
        for name in reference.member_names(kind)
        if name not in reference.declared(kind)
    ]
    functions = [each for _, _, each in reference.public_names() if callable(each)]
    shown = [*functions, *methods, *TYPES.values()]
    assert [each for each in shown if not next(reference.described(each))] == []


@pytest.mark.parametrize("layer", [Settings, Hooks])
def test_every_setting_and_hook_is_described(layer):
    described = {name for name, text in reference.declared(layer).items() if text}
    assert described == set(layer.model_fields)


@pytest.mark.parametrize(
    "private", ["Swarm.everyone", "Flow.consult", "check_deps", "lookup_key", "has_stable_start"]
)
def test_a_private_member_is_not_shown(private):
    assert private not in " ".join(map(committed, reference.PAGES))
