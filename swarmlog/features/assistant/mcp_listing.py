"""What an MCP server offers, in a form that every provider takes."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from swarmlog.definitions.given_schema import for_providers
from swarmlog.definitions.schemas import record
from swarmlog.events.plain import to_text
from swarmlog.features.assistant.prompting import logger
from swarmlog.projections.request import shortened

if TYPE_CHECKING:
    import mcp

LIST_RESOURCES, READ_RESOURCE = "list_resources", "read_resource"
_MAX_PAGES = 1000
_RESOURCES_SECONDS = 3
_MAX_INSTRUCTIONS = 20_000


class Listing(NamedTuple):
    tools: list[dict[str, Any]]
    """Each has `name`, `description` and `schema`. One whose schema had to be loosened has the
    server's own as `exact`, and the two that reach resources have `of_resources`."""
    fault: str = ""
    instructions: str = ""


async def listing_of(client: "mcp.Client", server: str, hide: Callable[[str], str]) -> Listing:
    has = client.server_capabilities
    listed = await _all(client.list_tools, "tools") if has.tools or not has.resources else []
    texts = (
        to_text([each.name, hide(each.description or ""), each.input_schema])
        for each in listed
        if _is_for_model(each.meta)
    )
    tools = list(filter(None, map(_normalised_tool, texts)))
    if has.resources and await _has_resources(client):
        taken = {each.name for each in listed}
        tools += [each for each in _resource_tools(server) if each["name"] not in taken]
    return Listing(tools, "", shortened(hide(client.instructions or ""), _MAX_INSTRUCTIONS))


async def _has_resources(client: "mcp.Client") -> bool:
    """Most servers claim resources and have none. A slow list must not hold up their tools."""
    try:
        async with asyncio.timeout(_RESOURCES_SECONDS):
            return bool(await resources_of(client, pages=1))
    except TimeoutError:
        return True


async def resources_of(client: "mcp.Client", pages: int = _MAX_PAGES) -> list[dict[str, Any]]:
    """The resources and their templates, less the pages of an app's own interface."""
    from mcp.shared.exceptions import ConnectionClosedError, MCPError

    found = []
    kinds = {
        "resources": client.list_resources,
        "resource_templates": client.list_resource_templates,
    }
    for field, fetch in kinds.items():
        try:
            found += await _all(fetch, field, pages)
        except ConnectionClosedError:
            raise
        except (MCPError, ValueError) as error:  # Many servers have only one of the two lists.
            logger.debug("An MCP server did not list its %s: %s", field, type(error).__name__)
    shown = {"uri", "uri_template", "name", "description", "mime_type"}
    dumped = (each.model_dump(include=shown, exclude_none=True, mode="json") for each in found)
    return [it for it in dumped if not it.get("uri", it.get("uri_template")).startswith("ui://")]


async def _all(
    fetch: Callable[..., Awaitable[Any]], field: str, most: int = _MAX_PAGES
) -> list[Any]:
    """Only a missing cursor ends a list. Some servers do end it with "", which they then refuse or
    take for the start."""
    from mcp.shared.exceptions import MCPError

    pages: list[list[Any]] = []
    cursor, seen = None, set[str | None]()
    while cursor not in seen and len(pages) < most:
        seen.add(cursor)
        try:
            page = await fetch(cursor=cursor)
        except MCPError:
            if cursor == "":
                break
            raise
        if pages and getattr(page, field) == pages[0]:
            break
        pages.append(getattr(page, field))
        cursor = page.next_cursor
    if len(pages) == _MAX_PAGES:
        logger.warning("An MCP server's list of %s is cut after %d pages.", field, _MAX_PAGES)
    return [each for page in pages for each in page]


def _is_for_model(meta: dict[str, Any] | None) -> bool:
    """A server can keep a tool for the buttons of its own interface."""
    match meta:
        case {"ui": {"visibility": list(visibility)}}:
            return "model" in visibility
    return True


def _resource_tools(server: str) -> list[dict[str, Any]]:
    tools = [
        (LIST_RESOURCES, f"List the documents and data that '{server}' has, by URI.", record()),
        (READ_RESOURCE, f"Read a resource of '{server}'.", record(uri={"type": "string"})),
    ]
    return [
        {"name": name, "description": description, "schema": schema, "of_resources": True}
        for name, description, schema in tools
    ]


@lru_cache(maxsize=4096)
def _normalised_tool(listed: str) -> dict[str, Any] | None:
    """Make a tool's schema acceptable, or drop the tool: one bad schema fails a whole request."""
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for

    name, description, exact = json.loads(listed)
    try:
        kind: Any = validator_for(exact, Draft202012Validator)
        kind.check_schema(exact, format_checker=None)  # Its patterns need not be Python's.
    except Exception as error:
        cause = getattr(error, "message", error)
        logger.warning("The MCP tool %r is left out for its schema: %s", name, cause)
        return None
    description, schema = for_providers(description, exact)
    return {"name": name, "description": description, "schema": schema} | (
        {"exact": exact} if exact.keys() - schema.keys() else {}
    )
