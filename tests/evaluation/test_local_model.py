"""A real model, which at a temperature of 0 does again what it did."""

import pytest

from swarmlog import Agent
from swarmlog.evaluation import evaluate
from tests.evaluation.desk import record
from tests.providers.local_model.test_llama import llama, weather

__all__ = ["llama"]

pytestmark = [pytest.mark.model, pytest.mark.timeout(600)]


async def test_a_real_model_answers_and_judges(llama, store, monkeypatch):
    monkeypatch.setenv("TOGETHER_BASE_URL", f"{llama}/v1")
    monkeypatch.setenv("TOGETHER_API_KEY", "local")
    old, new = (
        Agent("guide", "together/smol", tools=tools, options={"max_tokens": 60})
        for tools in ([weather], [])
    )
    await record(old, store, a=["What is the weather in Paris?"])
    (turn,) = (await evaluate(new, store, baseline=old, judge="together/smol")).turns
    assert (turn.verdict, turn.dropped) == ("diverged", ["weather"])
    assert turn.baseline_verdict in ("same", "reworded")
    assert turn.after.usage.total and turn.preference
