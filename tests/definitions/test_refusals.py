"""A wrong definition is refused when it is written, by name."""

import functools
import socket
from collections.abc import Callable

import pytest

from swarmlog import Agent, ConfigurationError, Runtime, Settings, Swarm, tool
from swarmlog.definitions.options import Options
from swarmlog.definitions.providers import PROVIDERS
from tests.definitions.test_schemas import Shop


def pay(amount: float): ...
def spread(*amounts: float): ...
def loose(**more: float): ...
def positional(amount, /): ...
def connected(amount: float, link: socket.socket): ...
def called(then: Callable[[], None]): ...
def yields():
    yield


AGENT = Agent("a", "mock/echo")


@pytest.mark.parametrize(
    ("function", "rules", "words"),
    [
        ("pay", {}, "'pay' cannot be a tool"),
        (lambda: None, {}, "'<lambda>' cannot name a tool"),
        (Shop("Oslo"), {}, "has no name"),
        (functools.partial(tool(pay, approval=True), 1), {}, "'pay' is a tool already"),
        (yields, {}, "'yields' yields"),
        (spread, {}, r"'spread' has the parameter '\*amounts"),
        (loose, {}, r"'loose' has the parameter '\*\*more"),
        (positional, {}, "'positional' has the parameter 'amount'"),
        (connected, {}, "'connected' has the parameter 'link', which JSON cannot carry"),
        (called, {}, "'called' has the parameter 'then', which JSON cannot carry"),
        (dict, {}, "'dict' has no signature"),
        *((pay, {"name": name}, "cannot name a tool") for name in ("", "a b", "a\n", "x" * 65, 1)),
        (pay, {"description": 1}, "description of tool 'pay'"),
        (pay, {"idempotent": "false"}, "idempotent of tool 'pay' must be True or False"),
        (pay, {"external": "no"}, "external of tool 'pay'"),
        (pay, {"approval": None}, "approval of tool 'pay'"),
        (pay, {"reconcile": True}, "reconcile of tool 'pay'"),
        *((pay, {"timeout": each}, "timeout of tool 'pay'") for each in (0, "5", True, 1e999)),
        (pay, {"aproval": True}, "no 'aproval'. Did you mean 'approval'"),
        (pay, {"external": True, "approval": True}, "'pay' is external"),
        (pay, {"approval": lambda sum: True}, "approval function of tool 'pay' takes 'sum'"),
        (pay, {"approval": lambda *given: any(given)}, r"takes '\*given'"),
        (pay, {"reconcile": positional}, "reconcile function of tool 'pay' takes 'amount'"),
    ],
)
def test_a_wrong_tool(function, rules, words):
    with pytest.raises(ConfigurationError, match=words):
        tool(function, **rules)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        *(({"name": name}, "cannot name an agent") for name in ("", " ", "a\nb", None)),
        ({"model": "gpt-5.4"}, "'gpt-5.4' is not of the form provider/model"),
        ({"model": "antropic/x"}, "Did you mean 'anthropic'"),
        ({"model": 5}, "model of 'a'"),
        ({"instructions": ["Serve."]}, "instructions of 'a'"),
        ({"instructions": lambda one, two: ""}, "only a TurnContext"),
        *(({"tools": given}, "tools of 'a'") for given in (None, print)),
        *(({"replicas": given}, "replicas") for given in ("2", 1.5)),
        *(({"fallback": given}, "fallback of 'a'") for given in (None, [5])),
        ({"lifespan": 5}, "lifespan of 'a'"),
        ({"settings": 5}, "a Settings or a dictionary"),
        ({"settings": {"retries": True}}, "'retries': It must be a number"),
        ({"tools": [pay, tool(pay)]}, "2 tools named 'pay'"),
        ({"tools": [None]}, "None cannot be a tool"),
        ({"tools": [Shop.decorated]}, "'Shop.decorated' is a method"),
        ({"options": {"temprature": 1}}, "Did you mean 'temperature'"),
        ({"options": {"max_tokens": True}}, "'max_tokens': It must be a number"),
        ({"options": {"temperature": 3}}, "Option 'temperature'"),
        ({"model": "openai/x", "options": {"top_k": 1}}, "no option 'top_k'"),
        ({"options": {"base_url": "localhost"}}, "Option 'base_url'"),
        ({"settings": {"retry": 1}}, "Did you mean 'retries'"),
        ({"fallback": ["nowhere/x"]}, "Unknown provider 'nowhere'"),
        ({"replicas": 0}, "replicas"),
        ({"max_concurrency": 0}, "max_concurrency"),
    ],
)
def test_a_wrong_agent(given, words):
    with pytest.raises(ConfigurationError, match=words):
        Agent(**{"name": "a", "model": "mock/echo"} | given)


@pytest.mark.parametrize(
    "options", [{"api_key": ["SECRET"]}, {"apikey": "SECRET"}, {"base_url": "http://a:SECRET@b"}]
)
def test_a_refusal_repeats_no_secret(options):
    with pytest.raises(ConfigurationError) as refusal:
        Agent("a", "mock/echo", options=options)
    assert "SECRET" not in str(refusal.value)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"name": ""}, "cannot name a swarm"),
        ({"agents": []}, "one or more Agents"),
        ({"agents": ["a"]}, "list of Agent objects"),
        ({"agents": [AGENT, AGENT]}, "2 agents named 'a'"),
        ({"settings": {"keep": 1}}, "Unknown setting 'keep'"),
    ],
)
def test_a_wrong_swarm(given, words):
    with pytest.raises(ConfigurationError, match=words):
        Swarm(**{"name": "s", "agents": [AGENT]} | given)


@pytest.mark.parametrize("name", Settings.model_fields)
def test_a_wrong_setting(name):
    for value in (-2, float("nan"), object()):
        with pytest.raises(ConfigurationError, match=f"Setting '{name}"):
            Settings(**{name: value})


@pytest.mark.parametrize(
    "name", [name for name, value in Settings() if type(value) in (int, float)]
)
def test_true_is_no_number(name):
    with pytest.raises(ConfigurationError, match=f"Setting '{name}"):
        Settings(**{name: True})


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"swarm": [AGENT]}, "a Swarm or an Agent, not list"),
        ({"store": 5}, "store must be"),
        ({"store": "a\0b"}, "store must be"),
        ({"runtime": "Inline"}, "Did you mean 'inline'"),
        ({"model": "nowhere/x"}, "Unknown provider 'nowhere'"),
        ({"model": 5}, "model of 'a'"),
        ({"session_actors": 0}, "session_actors"),
        ({"session_actors": True}, "session_actors"),
        ({"drain": True}, "drain"),
        ({"session_actors": "all"}, "session_actors"),
        *(({name: -1}, name) for name in ("drain", "idle_timeout", "max_sessions", "max_busy")),
    ],
)
def test_a_wrong_runtime(given, words):
    with pytest.raises(ConfigurationError, match=words):
        Runtime(**{"swarm": AGENT, "runtime": "inline"} | given)


def test_the_mock_refuses_no_option_of_any_provider():
    offered = set().union(*(each.options for each in PROVIDERS.values()))
    assert PROVIDERS["mock"].options == offered == set(Options.model_fields)
