from datetime import date

import pytest

from swarmlog import Agent, ConfigurationError
from swarmlog.definitions.providers import RETIREMENTS
from swarmlog.features.forging.config import EmergentConfig


def test_the_defaults():
    assert EmergentConfig().model_dump() == {
        "enabled": False,
        "max_session_tools": 10,
        "max_agent_tools": 50,
        "allow_sandbox_tools": False,
        "persist_sandbox_source": False,
        "sandbox_memory_mb": 128,
        "sandbox_timeout_ms": 5000,
        "sandbox_runner": "process",
        "promotion_threshold": {"uses": 5, "confidence": 0.8},
        "judge_model": "gpt-4o-mini",
        "promotion_judge_model": "gpt-4o",
        "judge_options": {},
        "self_improvement": None,
    }


def test_camel_case_and_partial_values():
    config = EmergentConfig(
        sandboxMemoryMB=64,
        sandboxTimeoutMs=10,
        promotionThreshold={"uses": 2},
        selfImprovement={"personality": {"maxDeltaPerSession": 0.2}},
    )
    assert (config.sandbox_memory_mb, config.sandbox_timeout_ms) == (64, 10)
    assert dict(config.promotion_threshold) == {"uses": 2, "confidence": 0.8}
    bounds = config.self_improvement.personality
    assert (bounds.max_delta_per_session, bounds.decay_rate) == (0.2, 0.05)


def test_only_a_default_judge_gives_way_to_its_successor(monkeypatch):
    monkeypatch.setitem(RETIREMENTS, "openai/gpt-4o-mini", (date(2020, 1, 1), "openai/next"))
    assert EmergentConfig().judge == "openai/next"
    assert EmergentConfig(judgeModel="gpt-4o-mini").judge == "openai/gpt-4o-mini"


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"maxSesionTools": 1}, "Did you mean 'max_session_tools'"),
        ({"promotionThreshold": {"confidence": 2}}, "confidence"),
        ({"promotionThreshold": {"confidence": True}}, "confidence"),
        ({"sandbox_timeout_ms": 0}, "sandbox_timeout_ms"),
        ({"judgeModel": "a", "judge_model": "b"}, "twice"),
        ({"judge_model": "nobody/x"}, "Unknown provider"),
        ({"judge_options": {"top_k": 1}}, "no option 'top_k'"),
        (True, "EmergentConfig or a dictionary"),
    ],
)
def test_a_wrong_value_is_named(given, words):
    with pytest.raises(ConfigurationError, match=words):
        Agent("a", "mock/a", emergent=given)


def test_the_judges_key_is_not_shown():
    assert "sk-1" not in repr(EmergentConfig(judge_options={"api_key": "sk-1"}))
