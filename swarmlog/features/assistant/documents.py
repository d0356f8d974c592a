"""The tool `export_document`."""

from typing import Literal

import msgpack

from swarmlog.definitions.context import ToolContext
from swarmlog.definitions.tool import tool
from swarmlog.events.errors import InvalidRequest
from swarmlog.events.plain import well_formed
from swarmlog.sandbox.errors import Breach, CodeFailed
from swarmlog.sandbox.limits import Limits

_LIMITS = Limits(memory_mb=1024, timeout_ms=120_000, output_kb=64 * 1024, cpus=0.5)


@tool(read_only=True)
async def export_document(
    ctx: ToolContext, title: str, content: str, format: Literal["pdf", "docx"] = "pdf"
) -> str:
    """Make a document that the user can download.

    Args:
        title: It heads the document, and names the file.
        content: The whole text, in Markdown: headings, lists, tables and code.
    """
    from swarmlog.sandbox.runs import run_limited

    try:
        packed = await run_limited(_packed, *well_formed([title, content, format]), limits=_LIMITS)
    except CodeFailed as error:
        refused = error.raised == InvalidRequest.__name__
        raise InvalidRequest(error.reason if refused else f"Cannot export: {error}") from None
    except Breach as error:
        raise InvalidRequest(f"Cannot export this much at once. Split it. ({error})") from None
    name, media_type, data, warnings = msgpack.unpackb(packed)
    ctx.attach(name, data, media_type, text=f"{title}\n\n{content}")
    made = f"Made {name!r} ({len(data):,} bytes). The user gets it with your answer: give no link."
    return "\n".join([made, *(f"Warning, to pass on to the user: {each}" for each in warnings)])


export_document.takes_context = False  # It uses neither `deps` nor `call_id`.


def _packed(title: str, content: str, format: str) -> bytes:
    """Runs in the limited process, from which a file can come back only as bytes."""
    from swarmlog.files.export import export

    return msgpack.packb(list(export(title, content, format)))
