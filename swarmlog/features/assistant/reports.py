"""The skill `reports`."""

from datetime import date

from swarmlog.features.assistant.skills import Skill

_INSTRUCTIONS = """\
When the user wants a report:
1. Gather the facts first, with your tools or from the conversation. Never make a figure up, and say
   what you could not find.
2. Lead with the conclusion. Put figures that are to be compared in a table, with their units.
3. Follow the outline below, and leave out a section that would be empty.
4. If the user wants a file and you have export_document, give it the whole report as Markdown.
   Then answer with the main findings only."""


def _outline() -> str:
    return f"""\
Outline:
# <title>
As of {date.today().isoformat()}
## Summary
## Findings
## Next steps
## Sources"""


REPORTS = Skill(
    "reports",
    "Writes a report, with findings, tables and sources.",
    _INSTRUCTIONS,
    category="writing",
    keywords=["report", "briefing", "executive summary", "one-pager"],
    template=_outline,
)
