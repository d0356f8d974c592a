"""How the demo looks. What a model or a tool wrote is shown as text, never as markup."""

from typing import Any

from rich.console import Console, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from swarmlog import Chunk

console = Console(highlight=False, markup=False, emoji=False)
console.width = min(console.width, 96)


def plain(text: object) -> str:
    return "".join(each if each.isprintable() or each == "\n" else " " for each in str(text))


def signature(tool: str | None, arguments: dict[str, Any] | None) -> str:
    listed = ", ".join(f"{name}={value!r}" for name, value in (arguments or {}).items())
    return f"{tool}({listed})"


def row(label: str, text: str, colour: str = "none", style: str = "none") -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(width=10, justify="right", style=f"bold {colour}".removesuffix(" none"))
    grid.add_column(style=style, overflow="fold")
    grid.add_row(Text(label), Text(plain(text)))
    return grid


def say(label: str, text: str, colour: str = "none", style: str = "none") -> None:
    console.print(row(label, text, colour, style))


def note(text: str, label: str = "") -> None:
    say(label, text, "dim", "dim")


def heading(number: int, title: str) -> None:
    console.print()
    console.rule(Text(f"{number}. {title}", "bold"), align="left", style="dim")
    console.print()


class Transcript:
    """Shows a turn's chunks as they come."""

    def __init__(self) -> None:
        self.seq = 0
        """The last event that was shown."""
        self._agent, self._text = "triage", ""
        self._live: Live | None = None

    def show(self, chunk: Chunk) -> None:
        self.seq = chunk.seq
        if chunk.type == "text":
            self._text += chunk.text
            self._draw(self._speech())
            return
        if chunk.node == "model":  # The end of the reply's text may follow it.
            return
        if chunk.type == "discard":
            self._text = ""
        self.finish_speech()
        if chunk.type == "on_tool_start":
            say("tool", signature(chunk.tool, chunk.arguments), "yellow", "yellow")
        elif chunk.node == "handoff" and chunk.agent:
            say("hand-off", f"{self._agent} → {chunk.agent}", "magenta", "magenta")
            self._agent = chunk.agent
        elif chunk.type == "on_tool_end":
            outcome = "" if chunk.outcome == "ok" else f"{chunk.outcome}: "
            say("result", f"{outcome}{chunk.content}", "yellow", "dim")
        self.wait()

    def wait(self) -> None:
        """A spinner, since a real model may think for a minute before its first word."""
        self._draw(Padding.indent(Spinner("dots", Text("working", "dim")), 12))

    def _draw(self, passing: RenderableType) -> None:
        if not console.is_terminal:
            return
        if self._live is None:
            self._live = Live(console=console, transient=True, refresh_per_second=10)
            self._live.start()
        self._live.update(passing, refresh=True)

    def finish_speech(self) -> None:
        if self._live:
            self._live.stop()
        if self._text.strip():
            console.print(self._speech())
        self._live, self._text = None, ""

    def _speech(self) -> Table:
        return row(self._agent, self._text.strip(), "green")


def show_log(events: list[dict[str, Any]]) -> None:
    """The events that tell the story, with a line where the process died."""
    table = Table.grid(padding=(0, 2))
    table.add_column(width=10, justify="right", style="dim")
    table.add_column(width=13)
    table.add_column(width=max(console.width - 27, 10), no_wrap=True)
    for event in events:
        if event["type"] == "turn-resumed":
            table.add_row("", "kill -9", "─" * 24, style="bold red")
        if (detail := _detail(event)) is not None:
            table.add_row(str(event["seq"]), event["type"], Text(" ".join(plain(detail).split())))
    console.print(table)


def _detail(event: dict[str, Any]) -> str | None:
    match event["type"]:
        case "message":
            return f"{event['role']}: {event['text']}"
        case "tool-call" | "tool-result" if event["handoff"]:
            return None
        case "tool-call":
            return signature(event["tool"], event["arguments"])
        case "tool-started":
            return "(on disk before the tool runs)"
        case "tool-result":
            return f"{event['outcome']}: {event['content']}"
        case "agent-changed":
            return f"{event['previous']} → {event['agent']}"
        case "turn-resumed":
            return f"after a {event['after']}"
        case "turn-ended":
            return str(event["status"])
    return None
