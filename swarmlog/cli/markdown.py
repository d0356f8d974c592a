"""Markdown on a terminal. Rich is slow to import, so this module is imported on use."""

from collections.abc import Callable

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.markdown import Markdown
from rich.segment import SegmentLines

from swarmlog.cli import terminal

# Rich drops HTML, and with it the end of `List<int>`.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])


def _rendered(text: str) -> Markdown:
    markdown = Markdown("", hyperlinks=False)  # A link's address must be seen.
    markdown.parsed = _PARSER.parse(terminal.inert(text))
    for block in markdown.parsed:
        for token in block.children or ():
            if token.type == "softbreak":  # Models mean the line breaks that they write.
                token.type = "hardbreak"
    return markdown


class Screen:
    """Shows a draft that can be taken back, and answers that stay."""

    def __init__(self, draft: Callable[[], str]) -> None:
        self._draft = draft
        self._console = Console(file=terminal.answers(), markup=False, emoji=False)
        self._live: Live | None = None

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        # Only the end of the draft is shown, since what has scrolled away cannot be erased.
        lines = console.render_lines(_rendered(self._draft()), options, pad=False)
        yield SegmentLines(lines[-max(1, console.height - 2) :], new_lines=True)

    def show_draft(self) -> None:
        if self._live is None:
            self._live = Live(
                self,
                console=self._console,
                transient=True,
                refresh_per_second=10,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start(refresh=True)

    def erase_draft(self) -> None:
        if self._live:
            self._live.stop()
        self._live = None

    def print(self, text: str) -> None:
        self._console.print(_rendered(text))
