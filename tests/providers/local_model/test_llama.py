"""A real model behind a server that was written elsewhere, on Ray, in all three protocols."""

import json
import socket
import subprocess
import time
from pathlib import Path
from typing import Literal
from urllib.request import urlopen

import pytest
from pydantic import BaseModel

from swarmlog import Agent, Runtime
from tests.programs import missing

HERE = Path(__file__).parent
HOME = HERE.parents[2] / ".cache" / "local-model"
PROGRAM, MODEL = HOME / "llama" / "bin" / "llama-server", HOME / "smol.gguf"
MODELS = {"messages": "anthropic/smol", "responses": "openai/smol", "chat": "together/smol"}

pytestmark = [pytest.mark.model, pytest.mark.timeout(600)]


def weather(city: Literal["Paris", "Oslo"]) -> str:
    """Tell a city's weather."""
    return f"It is sunny in {city}."


class Capital(BaseModel):
    city: Literal["Paris", "Oslo"]


def is_ready(url):
    try:
        with urlopen(f"{url}/health", timeout=5) as response:
            return json.load(response)["status"] == "ok"
    except OSError:
        return False


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    if not (PROGRAM.exists() and MODEL.exists()):
        missing("llama.cpp with its model", ".ci/local-model")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} -c 4096 -np 1 -t 1 --temp 0 --offline --no-webui"
    command = [PROGRAM, "-m", MODEL, "--chat-template-file", HERE / "tools.jinja", *flags.split()]
    url, log = f"http://127.0.0.1:{port}", tmp_path_factory.mktemp("llama") / "log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as process,
    ):
        try:
            while not is_ready(url):
                assert process.poll() is None, log.read_text()
                time.sleep(0.1)
            yield url
        finally:
            process.kill()


@pytest.fixture(scope="module", params=MODELS)
def model(request, llama):
    with pytest.MonkeyPatch.context() as patch:
        for prefix in "ANTHROPIC", "OPENAI", "TOGETHER":
            patch.setenv(f"{prefix}_BASE_URL", f"{llama}/v1")
            patch.setenv(f"{prefix}_API_KEY", "local")
        yield MODELS[request.param]


@pytest.mark.ray
@pytest.mark.ray
async def test_a_streamed_turn_calls_a_tool(model, store):
    agent = Agent("guide", model, tools=[weather], options={"max_tokens": 60})
    async with Runtime(agent, store, session_actors=1) as runtime:
        session = runtime.session("alice")
        chunks = [chunk async for chunk in session.stream("What is the weather in Paris?")]
    reply = chunks[-1].reply
    assert (reply.status, reply.error) == ("done", None)
    ended = next(each for each in chunks if each.type == "on_tool_end")
    assert (ended.tool, ended.outcome) == ("weather", "ok")
    assert ended.content == weather(**ended.arguments)
    texts = [each.text for each in chunks[chunks.index(ended) :] if each.type == "text"]
    assert len(texts) > 1
    assert "".join(texts).endswith(reply.text)
    assert reply.usage.input_tokens > reply.usage.output_tokens > 0


@pytest.mark.parametrize("model", ["chat"], indirect=True)
async def test_an_answer_is_held_to_its_schema(model, store):
    async with Runtime(Agent("guide", model), store, "inline") as runtime:
        reply = await runtime.session("alice").send("The capital of France?", output=Capital)
    assert isinstance(reply.output, Capital), reply.error
