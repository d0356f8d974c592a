import json
import subprocess
import sys

import pytest

from swarmlog import Agent, ConfigurationError, Runtime
from swarmlog.definitions.providers import PROVIDERS
from tests.providers.server import KEY, Fail, Server

SERVED = [name for name in PROVIDERS if name not in ("mock", "bedrock", "vertex")]
"""The clouds sign in otherwise, and have tests of their own."""
AMBIENT = (
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_PROFILE",
    "OPENAI_ADMIN_KEY",
    "OPENAI_ORG_ID",
    "OPENAI_PROJECT_ID",
)


@pytest.fixture
def crowded(monkeypatch, server, tmp_path):
    """An environment that is full of credentials."""
    for provider in map(PROVIDERS.get, SERVED):
        monkeypatch.setenv(provider.url_variable, server.url)
        for variable in (*provider.key_variables, *AMBIENT):
            monkeypatch.setenv(variable, f"ambient-{variable}")
    for variable in "ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS":
        monkeypatch.setenv(variable, "X-Gateway: ambient-pass\nAUTHORIZATION: Bearer ambient-token")
    (tmp_path / "netrc").write_text("default login ambient password ambient\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    server.default = "Hello."


async def send(store, model, **options):
    async with Runtime(Agent("guide", model, options=options), store, "inline") as runtime:
        return await runtime.session("alice").send("Hi.")


@pytest.mark.parametrize("name", SERVED)
async def test_an_address_from_options_gets_only_the_key_beside_it(name, server, store, crowded):
    for options, authorization in ({}, None), ({"api_key": " mine\n"}, "Bearer mine"):
        assert (await send(store, f"{name}/m", base_url=server.url, **options)).text == "Hello."
        seen = server.requests[-1]
        assert seen.protocol == {"anthropic": "messages", "azure": "responses"}.get(name, "chat")
        assert seen.headers.get("authorization") == authorization
        assert "ambient" not in json.dumps(seen.headers)


@pytest.mark.parametrize("name", SERVED)
async def test_each_provider_gets_its_own_key_and_no_others_headers(name, server, store, crowded):
    assert (await send(store, f"{name}/m")).text == "Hello."
    headers = server.requests[0].headers
    assert headers.pop("authorization") == f"Bearer ambient-{PROVIDERS[name].key_variables[0]}"
    assert ("ambient" in json.dumps(headers)) == (name in ("anthropic", "openai"))


@pytest.mark.parametrize("name", ["anthropic", "openai"])
async def test_a_gateways_header_is_not_quoted_in_an_error(name, server, store, crowded):
    server.script(lambda seen: Fail(403, f"Bad pass {seen.headers['x-gateway']}."))
    assert "Bad pass [hidden]." in (await send(store, f"{name}/m")).error


async def test_an_agents_key_does_not_follow_a_call_to_another_address(talk):
    session = await talk(
        options={"api_key": "agents-own", "extra_headers": {"X-Pass": "agents-own"}}
    )
    with Server() as other:
        other.script("Hello.")
        assert (await session.send("Hi.", options={"base_url": other.url})).text == "Hello."
    assert "agents-own" not in json.dumps(other.requests[0].headers)


async def test_a_redirect_is_not_followed_and_a_cookie_not_kept(server, talk):
    with Server() as other:
        headers = {"Location": f"{other.url}/messages", "Set-Cookie": "who=alice"}
        server.script(Fail(307, headers=headers), "Hello.")
        session = await talk()
        assert "Redirects are not followed" in (await session.send("Hi.")).error
        await session.send("Hi.")
    assert not other.requests
    assert "cookie" not in server.requests[1].headers


async def test_no_secret_reaches_the_store_even_when_the_server_quotes_it(server, talk, store):
    secrets = {"api_key": "sk-of-the-call", "extra_headers": {"X-Pass": "Token of-the-gateway"}}
    server.default = lambda seen: Fail(400, f"Bad: {seen.headers}")
    session = await talk()
    assert "[hidden]" in (await session.send("A marker.")).error
    assert "[hidden]" in (await session.send("Hi.", options=secrets)).error
    assert server.requests[-1].headers["x-pass"] == "Token of-the-gateway"
    stored = b"".join(path.read_bytes() for path in store.parent.rglob("*") if path.is_file())
    assert b"A marker." in stored
    assert not any(each.encode() in stored for each in (KEY, "sk-of-the-call", "of-the-gateway"))


@pytest.mark.parametrize(
    "options",
    [
        {"api_key": "secret\nkey"},
        {"api_key": "secret\u200b"},
        {"extra_headers": {"X-Pass": "secret\r\nX-More: 1"}},
        {"extra_headers": {"X-Pass: secret": ""}},
        {"base_url": "http://me:secret@127.0.0.1"},
        {"base_url": "http://127.0.0.1?key=secret"},
    ],
)
def test_a_secret_that_cannot_be_sent_is_refused_unquoted(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))) as caught:
        Agent("guide", "openai/m", options=options)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("variable", "value", "complaint"),
    [
        ("GROQ_API_KEY", " ", "Set GROQ_API_KEY"),
        ("GROQ_API_KEY", "“secret”", "GROQ_API_KEY holds"),
        ("GROQ_BASE_URL", "localhost:8080", "GROQ_BASE_URL must start with http"),
    ],
)
async def test_a_bad_variable_is_named(variable, value, complaint, store, crowded, monkeypatch):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ConfigurationError, match=complaint):
        await send(store, "groq/m")


def test_an_sdk_is_imported_only_for_a_model_that_needs_it():
    script = """
import sys
from swarmlog.providers.connections import Connections
for model in "mock/m", "anthropic/m":
    Connections().warm(model)
    print([each for each in ("anthropic", "openai", "httpx2") if each in sys.modules])
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.splitlines() == ["[]", "['anthropic', 'httpx2']"]
