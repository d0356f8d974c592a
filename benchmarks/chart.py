"""What `compare.py` measured, as one SVG of bars. It brings its own background, for any page."""

from collections.abc import Iterator
from html import escape

from report import NAMES, PEERS, Result, Results, figure

MORE = "turns a second, more is better"
PANELS = [
    ("wire", "turns_per_s", "Streaming through OpenAI's SDK", MORE),
    ("support", "turns_per_s", "With a policy, dynamic instructions and a hand-off", MORE),
    ("throughput", "turns_per_s", "Throughput, with a scripted model", MORE),
    ("crowd", "turns_per_s", "A crowd, with a 200 ms model", MORE),
    ("latency", "p50_ms", "Latency of one turn", "median ms, less is better"),
]
MARGIN, PANEL, LABEL, BAR, ROW, HEADING = 24, 440, 168, 200, 24, 48
STYLE = """
text { font: 13px system-ui, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
.title { font-size: 15px; font-weight: 600 } .note { font-size: 12px; fill: #59636e }
.page { fill: #fff; stroke: #d1d9e0 } rect.ours { fill: #0969da } rect.peer { fill: #9aa4af }
text.ours { font-weight: 600 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 } .page { fill: #0d1117; stroke: #3d444d }
  rect.ours { fill: #4493f8 } rect.peer { fill: #656c76 }
}
"""


def _text(x: float, y: float, kind: str, words: str, anchor: str = "start") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text {place} class="{kind}">{escape(words)}</text>'


def _bars(runs: dict[str, Result], field: str, x: int, y: int) -> Iterator[str]:
    values = {who: runs[who][field] for who in NAMES if who in runs}
    for row, (who, value) in enumerate(values.items()):
        kind, top = "peer" if who in PEERS else "ours", y + row * ROW
        width = max(1, BAR * value / max(values.values()))
        yield _text(x + LABEL, top + 13, kind, NAMES[who], "end")
        size = f'width="{width:.1f}" height="17" rx="2"'
        yield f'<rect x="{x + LABEL + 8}" y="{top}" {size} class="{kind}"/>'
        yield _text(x + LABEL + 14 + width, top + 13, kind, figure(value))


def draw(results: Results, machine: str) -> str:
    panels, shapes, y = [each for each in PANELS if each[0] in results], [], MARGIN
    for pair in (panels[at : at + 2] for at in range(0, len(panels), 2)):
        for column, (workload, field, title, unit) in enumerate(pair):
            x = MARGIN + column * PANEL
            shapes += [_text(x, y + 14, "title", title), _text(x, y + 32, "note", unit)]
            shapes += _bars(results[workload], field, x, y + HEADING)
        y += max((HEADING + ROW * len(results[each[0]]) + MARGIN for each in pair), default=0)
    footer = f"A turn is a message, a tool call and an answer, all stored. {machine}."
    width, height = 2 * (MARGIN + PANEL), y + MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img">',
        "<title>swarmlog beside other agent frameworks</title>",
        f"<style>{STYLE}</style>",
        f'<rect x=".5" y=".5" width="{width - 1}" height="{height - 1}" rx="8" class="page"/>',
        *shapes,
        _text(MARGIN, y + 4, "note", footer),
        "</svg>\n",
    ]
    return "\n".join(lines)
