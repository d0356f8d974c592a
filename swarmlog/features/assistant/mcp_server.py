"""`MCPServer`: the tools of a Model Context Protocol server, as an agent's own."""

import asyncio
import os
import re
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from importlib.util import find_spec
from itertools import count
from typing import Any, NamedTuple

from swarmlog.definitions.agent import Capability, Flow, Offer
from swarmlog.definitions.checks import (
    check_line,
    check_seconds,
    fits_a_header,
    handoff_name,
    is_http,
    listed,
    tool_name,
)
from swarmlog.definitions.schemas import misfit
from swarmlog.definitions.signature import InvalidArguments
from swarmlog.definitions.swarm import BACK
from swarmlog.definitions.tool import ServiceTool
from swarmlog.events.errors import ConfigurationError
from swarmlog.events.values import TurnOptions
from swarmlog.features.assistant import external
from swarmlog.features.assistant.cli import CliTool
from swarmlog.features.assistant.mcp_client import McpAddress, McpClient
from swarmlog.features.assistant.mcp_listing import Listing
from swarmlog.features.assistant.prompting import warn

_PROVIDER_TOOL = "web_search"

Listed = Mapping[str, Any]
"""A tool as its server gives it: `name`, `description` and `schema`."""


class MCPServer(Capability):
    """An MCP server, whose tools an agent gets when you list the server in its `tools`.

    Pass either `command` or `url`. In the arguments that list tools, `*` matches anything.

    Args:
        command: The command that starts a local server, which speaks over standard input and
            output.
        url: The address of a server that speaks streamable HTTP. If it answers 400, 404 or 405, the
            older SSE transport is tried at the same address.
        auth: An `httpx2.Auth`, such as the MCP SDK's `OAuthClientProvider`, or a function that
            makes one in each worker process. The calls for all of your clients use this one
            identity.
        env: Environment variables for `command`, which otherwise gets only HOME, LOGNAME, PATH,
            SHELL, TERM and USER.
        exclude: The tools that the model is never shown.
        source: The name by which `send(sources=…)` selects this server. By default, `name`.
        vendor: The name by which `send(vendors=…)` selects this server. A server with no vendor is
            never left out by `vendors`.
        approval: The tools whose calls wait for a person, or True for all.
        idempotent: The tools that are safe to run twice, or True for all. swarmlog ignores what the
            server itself claims about its tools.
        read_only: The tools that change nothing, or True for all. This implies `idempotent`.
        timeout: The seconds that one call may take. By default, the setting `tool_timeout`.
        connect_timeout: The seconds for which a turn waits for the server's list of tools.
    """

    def __init__(
        self,
        name: str,
        command: external.Command | None = None,
        *,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        auth: Any = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        exclude: str | Iterable[str] = (),
        source: str | None = None,
        vendor: str | None = None,
        approval: bool | str | Iterable[str] = False,
        idempotent: bool | str | Iterable[str] = False,
        read_only: bool | str | Iterable[str] = False,
        timeout: float | None = None,
        connect_timeout: float = 15,
    ) -> None:
        self.name = f"mcp:{check_line(name, 'an MCP server')}"
        owner = f"MCP server '{name}'"
        if find_spec("mcp") is None:
            raise ConfigurationError(
                f'{owner} needs the mcp SDK. In a clone of swarmlog, run: pip install ".[mcp]"'
            )
        self._address = _address(owner, command, url, headers, env, cwd)
        if auth is not None:
            if not (self._address.url and (callable(auth) or hasattr(auth, "async_auth_flow"))):
                raise ConfigurationError(
                    f"auth of {owner} must be an httpx2.Auth, or a function that makes one, and "
                    "needs a url. Give a fixed token in headers or env."
                )
            self._address = replace(self._address, auth=auth)
        self._source = ToolSource(
            name,
            check_line(name if source is None else source, "a source"),
            None if vendor is None else check_line(vendor, "a vendor"),
            _patterns(exclude, f"exclude of {owner}"),
        )
        self._approval = _patterns(approval, f"approval of {owner}")
        self._idempotent = _patterns(idempotent, f"idempotent of {owner}")
        self._read_only = _patterns(read_only, f"read_only of {owner}")
        if timeout is not None:
            check_seconds(timeout, f"The timeout of {owner}")
        check_seconds(connect_timeout, f"connect_timeout of {owner}")
        self._timeout, self._patience = timeout, connect_timeout

    def __repr__(self) -> str:
        return f"MCPServer({self._source.server!r})"

    @asynccontextmanager
    async def service(self) -> AsyncIterator[McpClient]:
        client = McpClient(self._source.server, self._address, self._patience)
        async with aclosing(client):
            yield client

    async def offer(self, flow: Flow) -> Offer:
        """The agent's first server offers the tools of all, since their names must not collide."""
        agent, ask = flow.agent, flow.state.turn.ask
        servers = {e._source.server: e for e in agent.capabilities if isinstance(e, MCPServer)}
        if self is not next(iter(servers.values())):
            return Offer()
        wanted = {name: each for name, each in servers.items() if each._source.is_wanted(ask)}
        recorded = await flow.remember("tools", partial(self._listings, flow, wanted))
        # Format 1 recorded a server's tools alone.
        listings = {
            name: Listing(each) if isinstance(each, list) else Listing(**each)
            for name, each in recorded.items()
        }
        clis = [each for each in agent.capabilities if isinstance(each, CliTool)]
        handoffs = [BACK.name, *map(handoff_name, agent.handoffs)]
        visible = visible_tools(
            [each._source for each in servers.values()],
            {name: each.tools for name, each in listings.items()},
            ask,
            superseded=[pattern for each in clis for pattern in each.supersedes],
            taken={*agent.tools, *handoffs, _PROVIDER_TOOL},
        )
        in_use = {server for server, _ in visible.values()}
        return Offer(
            [servers[server]._tool(name, tool) for name, (server, tool) in visible.items()],
            [
                f"# MCP server: {name}\n\n{each.instructions.strip()}"
                for name, each in listings.items()
                if name in in_use and each.instructions.strip()
            ],
        )

    @staticmethod
    async def _listings(flow: Flow, servers: Mapping[str, "MCPServer"]) -> dict[str, Any]:
        asking = (flow.serve(each, McpClient.listing) for each in servers.values())
        listings = dict(zip(servers, await asyncio.gather(*asking), strict=True))
        for name, listing in listings.items():
            if listing.fault:
                warn(flow, f"This turn goes without MCP server '{name}': {listing.fault}")
        return {name: each._replace(fault="")._asdict() for name, each in listings.items()}

    def _tool(self, name: str, listed: Listed) -> ServiceTool:
        own, server = listed["name"], self._source.server
        only_reads = listed.get("of_resources", False)
        method = McpClient.read if only_reads else McpClient.call
        tool = _Tool(name, listed["description"], listed["schema"], self.name, method, own)
        tool.exact = listed.get("exact", tool.schema)
        tool.approval = is_among(server, own, self._approval)
        tool.read_only = only_reads or is_among(server, own, self._read_only)
        tool.idempotent = tool.read_only or is_among(server, own, self._idempotent)
        tool.timeout = self._timeout
        return tool


class _Tool(ServiceTool):
    exact: dict[str, Any]
    """The server's own schema. The one that the model gets may be looser."""

    def parse(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        # The server validates against a schema that Python cannot apply.
        with suppress(re.error, RecursionError):
            if fault := misfit(arguments, self.exact):
                raise InvalidArguments(fault)
        return dict(arguments)


def _patterns(given: bool | str | Iterable[str], subject: str) -> list[str]:
    if isinstance(given, bool):
        return ["*"] if given else []
    return listed(given, str, subject, "tools' names")


def _address(owner: str, command: Any, url: Any, headers: Any, env: Any, cwd: Any) -> McpAddress:
    if url is None and isinstance(command, str) and "://" in command:
        command, url = None, command
    if (command is None) == (url is None):
        raise ConfigurationError(f"{owner} needs either a command or a url.")
    if url is None:
        if headers:
            raise ConfigurationError(f"{owner} is a command, which takes env and no headers.")
        words = external.checked_command(command, owner)
        env = external.checked_texts(env, f"env of {owner}")
        return McpAddress(words, "", env, None if cwd is None else os.fspath(cwd))
    if env or cwd:
        raise ConfigurationError(f"{owner} has a url, which takes headers and no env or cwd.")
    if not (isinstance(url, str) and is_http(url.lstrip())):
        raise ConfigurationError(f"The url of {owner} must start with http:// or https://.")
    sent = {n: v.strip() for n, v in external.checked_texts(headers, f"headers of {owner}").items()}
    for name, value in sent.items():
        if not fits_a_header(value):
            raise ConfigurationError(f"The header {name!r} of {owner} must be one line of ASCII.")
    return McpAddress([], url.strip(), sent, None)


class ToolSource(NamedTuple):
    server: str
    source: str
    vendor: str | None = None
    exclude: Sequence[str] = ()

    def is_wanted(self, ask: TurnOptions) -> bool:
        """A server with no vendor is the application's own, and `vendors` leaves it in."""
        return _is_selected(self.source, ask.sources) and _is_selected(self.vendor, ask.vendors)


def _is_selected(name: str | None, wanted: Iterable[str] | None) -> bool:
    return name is None or wanted is None or name.casefold() in map(str.casefold, wanted)


def is_among(server: str, tool: str, patterns: Iterable[str]) -> bool:
    """Only a pattern with a slash sees the server's name, or `get*` would match all of 'getty'."""
    return any(
        fnmatchcase(tool, each) or ("/" in each and fnmatchcase(f"{server}/{tool}", each))
        for each in patterns
    )


def visible_tools(
    sources: Sequence[ToolSource],
    listings: Mapping[str, Sequence[Listed]],
    ask: TurnOptions,
    superseded: Collection[str],
    taken: Collection[str],
) -> dict[str, tuple[str, Listed]]:
    """For each name that the model is to see, the server and its tool.

    The agent's own tools, whose names are `taken`, are always visible, and keep their names.
    """
    # Sorted, because a server that lists in another order would spoil the provider's cache.
    chosen = [
        (source.server, tool)
        for source in sources
        if source.is_wanted(ask)
        for name, tool in sorted({t["name"]: t for t in listings.get(source.server, ())}.items())
        if name and not is_among(source.server, name, [*source.exclude, *superseded])
    ]
    claims = Counter([*taken, *(tool_name(tool["name"]) for _, tool in chosen)])
    visible: dict[str, tuple[str, Listed]] = {}
    for server, tool in chosen:
        name = tool_name(tool["name"])
        if claims[name] > 1:
            names = (tool_name(f"{server}_{name}{f'_{n}' if n > 1 else ''}") for n in count(1))
            name = next(each for each in names if each not in claims and each not in visible)
        visible[name] = server, tool
    return visible
