"""Claude on Bedrock and Vertex. Each test has made-up credentials, and a local address."""

import json
from types import SimpleNamespace

import pytest

from swarmlog import Agent, ConfigurationError, Runtime
from swarmlog.definitions.providers import endpoint
from tests.providers.server import KEY, Fail, Raw, Say, call

PATHS = {
    "bedrock": "/model/eu.anthropic.claude-sonnet-4-6/invoke-with-response-stream",
    "vertex": "/projects/shop/locations/europe-west1/publishers/anthropic/models/"
    "claude-sonnet-4-6:streamRawPredict",
}


@pytest.fixture(params=PATHS)
def protocol(request):
    return request.param


@pytest.fixture
def credentials(monkeypatch):
    """Made-up credentials of the machine, which both SDKs take before they look elsewhere."""
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIDMACHINE")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "machine-secret")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "MachineSession/Token==")
    google = SimpleNamespace(token="machine-token", expired=False, refresh=lambda request: None)
    monkeypatch.setattr("google.auth.default", lambda scopes: (google, "another-project"))


async def test_a_tool_is_called_with_thinking_and_a_cached_conversation(server, talk, protocol):
    server.script(Say("Wait.", [call("weather", city="Zürich \ud83d")], "Hm."), "It is sunny.")
    session = await talk()
    texts = [each.text async for each in session.stream("Weather?", "messages")]
    assert "".join(texts).endswith("It is sunny.")
    assert server.requests[0].path.endswith(PATHS[protocol])
    assert {each.headers["authorization"] for each in server.requests} == {f"Bearer {KEY}"}
    _, reply, results = server.bodies[1]["messages"]
    assert reply["content"][0]["type"] == "thinking"
    assert results["content"][-1]["cache_control"] == {"type": "ephemeral"}


async def test_only_a_request_that_samples_has_the_older_version(server, talk, protocol):
    server.default = "Fine."
    session = await talk()
    for options in {}, {"temperature": 0.7}:
        assert (await session.send("Hi.", options=options)).text == "Fine."
    new, old = [body["anthropic_version"] for body in server.bodies]
    assert (new, old.partition("-")[0]) == ("2026-10-21", protocol)


async def test_with_no_key_the_machines_credentials_sign_in(
    server, store, protocol, credentials, monkeypatch
):
    model = server.model(protocol, monkeypatch)["model"]
    monkeypatch.delenv("AWS_BEARER_TOKEN_BEDROCK", raising=False)
    server.script("Hello.", Fail(403, "Signed: x-amz-security-token:MachineSession/Token==\n"))
    async with Runtime(Agent("a", model), store, "inline") as runtime:
        assert (await runtime.session("s").send("Hi.")).text == "Hello."
        error = (await runtime.session("s").send("Hi.")).error
    signed = (
        "AWS4-HMAC-SHA256 Credential=AKIDMACHINE/" if protocol == "bedrock" else "Bearer machine"
    )
    assert server.requests[0].headers["authorization"].startswith(signed)
    assert "cloud's credentials" in error
    assert "MachineSession" not in error


async def test_the_machines_credentials_replace_no_key_and_go_to_no_given_address(
    server, store, protocol, credentials, monkeypatch
):
    model = server.model(protocol, monkeypatch)["model"]
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Gateway: machine-pass")
    server.default = "Fine."
    url = server.url.removesuffix("v1") + f"as/{protocol}/v1"
    given = {"ann": {"api_key": "a"}, "bob": {"api_key": "b"}, "eve": {"base_url": url}}
    agent = Agent("a", model, options=lambda ctx: given[ctx.client])
    async with Runtime(agent, store, "inline") as runtime:
        for client in given:
            assert (await runtime.session(client).send("Hi.")).text == "Fine."
    headers = [each.headers for each in server.requests]
    assert [each.get("authorization") for each in headers] == ["Bearer a", "Bearer b", None]
    assert "machine" not in json.dumps(headers).lower()


async def test_an_error_inside_bedrocks_stream_is_tried_again_only_if_it_may_pass(server, talk):
    def failing(kind):
        return Raw([{"type": "error", "error": {"type": kind, "message": "Not now."}}])

    server.script(failing("throttlingException"), "Fine.", failing("validationException"))
    session = await talk("bedrock")
    assert (await session.send("Hi.")).text == "Fine."
    assert "error 400: Not now." in (await session.send("Hi.")).error
    assert len(server.requests) == 3


async def test_a_stream_that_is_cut_is_tried_again(server, talk):
    server.script(Say("one two", cut="connection"), Fail(529), "Whole.")
    assert (await (await talk()).send("Hi.")).text == "Whole."


@pytest.mark.parametrize(
    ("model", "region", "host"),
    [
        ("bedrock/m", "us-east-1", "bedrock-runtime.us-east-1.amazonaws.com"),
        ("vertex/m", "us-east5", "us-east5-aiplatform.googleapis.com"),
        ("vertex/m", "global", "aiplatform.googleapis.com"),
        ("vertex/m", "eu", "aiplatform.eu.rep.googleapis.com"),
    ],
)
def test_the_region_gives_the_address(model, region, host):
    assert endpoint(model, {"region": region, "project": "shop"}).host == host


async def test_a_place_that_is_missing_or_malformed_is_refused(store, protocol, monkeypatch):
    with pytest.raises(ConfigurationError, match="Option 'region'"):
        Agent("a", f"{protocol}/m", options={"region": "elsewhere.example/"})
    async with Runtime(Agent("a", f"{protocol}/m"), store, "inline") as runtime:
        with pytest.raises(ConfigurationError, match=r"needs a region. Set (AWS|CLOUD_ML)_REGION"):
            await runtime.session("s").send("Hi.")


async def test_a_missing_library_is_named(talk, monkeypatch):
    monkeypatch.setattr("swarmlog.providers.anthropic_client.find_spec", lambda name: None)
    assert "[bedrock]" in (await (await talk("bedrock")).send("Hi.")).error
