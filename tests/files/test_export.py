"""Exported documents read back whole, stay on the page, and run nothing."""

import functools
import re
import socket
import zipfile
from io import BytesIO

import pypdfium2
import pytest
import typst
from hypothesis import given, settings
from hypothesis import strategies as st

from swarmlog import InvalidRequest
from swarmlog.files.convert import convert
from swarmlog.files.export import export
from tests.programs import missing

both = pytest.mark.parametrize("format", ["pdf", "docx"])
REPORT = """\
# Report
## Findings
Office staff say "**yes**" -- *mostly*: [source](https://example.com/a?b=1), `x_1`.

Привет, мир. Γειά. שלום

1. first
   - inner
2. second

Between.

7. seventh

> Quoted words.

```python
def total(rows):
    return sum(rows)
```

---

| Code | Price |
| :-- | --: |
| 007 | 1,50 € |
| a\\|b | one<br>two |
"""


def read_back(markdown, format, title="Title"):
    exported = export(title, markdown, format)
    converted = convert(exported.name, exported.data)
    assert converted.media_type == exported.media_type
    return converted.text


def squeezed(text):
    return "".join(text.split())


@both
def test_a_report_reads_back_whole(format):
    text = read_back(REPORT, format, "Report")
    parts = ["Report", "Findings", 'Office staff say "', "yes", '" -- ', "mostly", "source", "x_1"]
    parts += ["Привет, мир. Γειά. שלום", "1. first", "inner", "2. second", "7. seventh"]
    parts += ["Quoted words.", "def total(rows):", "return sum(rows)", "Code", "Price", "007"]
    parts += ["1,50 €", "|b", "one", "two"]
    assert re.search(".*".join(map(re.escape, parts)), text, re.DOTALL), text
    assert text.count("Report") == 1
    assert export("Report", REPORT, format).warnings == ()


def test_a_docx_keeps_its_structure():
    text = read_back(REPORT, "docx")
    assert "## Findings" in text and "[source](https://example.com/a?b=1)" in text
    assert "\n    return sum(rows)" in text
    assert text.endswith("| 007 | 1,50 € |\n| a\\|b | one<br>two |")


@both
def test_chinese_japanese_korean_and_arabic_read_back(format):
    if not {"WenQuanYi Micro Hei", "DejaVu Sans"} <= set(typst.Fonts().families()):
        missing("A font", "apt-get install fonts-wqy-microhei fonts-dejavu-core")
    markdown = "你好世界\n\nこんにちは\n\n`안녕하세요`\n\nكيف صحتك"
    assert squeezed(markdown.replace("`", "")) in squeezed(read_back(markdown, format))
    assert export("报告", markdown, format).warnings == ()


@pytest.mark.parametrize(
    ("text", "script"),
    [("สวัสดี", "Thai"), ("你好", "Chinese"), ("नमस्ते", "Devanagari"), ("🦩", "symbols or emoji")],
)
def test_a_script_with_no_font_gives_a_warning(text, script, monkeypatch):
    monkeypatch.setattr(typst, "Fonts", functools.partial(typst.Fonts, include_system_fonts=False))
    for title, markdown in ((text, "Привет"), ("Title", f"| Grüße |\n|-|\n| `{text}` |")):
        [warning] = export(title, markdown, "pdf").warnings
        assert f"lacks a font for some characters ({script})" in warning


def table(columns, rows, cell):
    lines = ["|".join(cell(r, c) for c in range(columns)) for r in range(rows)]
    return "\n".join([lines[0], "|-" * columns + "|", *lines[1:]])


@pytest.mark.parametrize(
    "markdown",
    [
        "x" * 500,
        "```\n" + "W" * 500 + "\n" + "word " * 100 + "\n```",
        table(40, 3, lambda row, column: f"r{row}c{column}value"),
        table(5, 3, lambda row, column: f"r{row}c{column}" + "WM" * 40),
        table(3, 200, lambda row, column: f"r{row}c{column}"),
        table(2, 2, lambda row, column: "words " * (3000 if row else 1)),
        "".join(f"{'  ' * depth}- item{depth}\n" for depth in range(30)),
    ],
    ids=["word", "code", "wide", "wide cells", "long", "tall cell", "deep"],
)
def test_everything_is_inside_the_margins(markdown):
    docx = read_back(markdown, "docx")
    shown = ""
    for page in pypdfium2.PdfDocument(export("T", markdown, "pdf").data):
        inside = page.get_textpage().get_text_bounded(
            50, 50, page.get_width() - 50, page.get_height()
        )
        shown += squeezed(inside)
    for word in set(re.findall(r"\w+", markdown)):
        assert min(shown.count(word), docx.count(word)) >= markdown.count(word)


@both
def test_markup_stays_text_and_nothing_is_fetched_or_read(format, tmp_path):
    (tmp_path / "note").write_text("private words")
    lines = [
        f'#read("{tmp_path}/note")',
        '"); #panic("ran") \\u{41} $x^2$ @label <label> // comment',
        '<script>alert(1)</script> </w:t><w:fldSimple w:instr="DATE"/> { INCLUDETEXT note }',
        f"[a](file://{tmp_path}/note) [b](javascript:go) ![c](note)",
    ]
    with socket.create_server(("127.0.0.1", 0)) as server:
        image = f"![chart](http://127.0.0.1:{server.getsockname()[1]}/a.png)"
        exported = export(lines[1], "\n\n".join([*lines, image]), format)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    text = squeezed(convert(exported.name, exported.data).text)
    assert all(squeezed(line) in text for line in [lines[1] + lines[0], *lines, "[Image: chart]"])
    assert exported.warnings == ("Images are not fetched, so each became a link.",)
    if format == "docx":
        assert b"<w:fld" not in zipfile.ZipFile(BytesIO(exported.data)).read("word/document.xml")


@both
@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    st.text(max_size=10),
    st.lists(
        st.sampled_from(
            [*'\n#*`>|"\\\0\ud800', "- ", "1. ", "\n|-|\n", "&#1;", "\n```\n", "\n---\n"]
        )
        | st.text(max_size=3),
        max_size=30,
    ),
)
def test_any_text_can_be_exported(format, title, pieces):
    try:
        assert "Start" in read_back("Start\n\n" + "".join(pieces), format, title)
    except InvalidRequest as error:
        assert "more cells than its header" in str(error)


@pytest.mark.parametrize(
    ("title", "name"),
    [
        ("Q1 Отчёт.PDF", "Q1 Отчёт.pdf"),
        ('../../a\\b: "c"\r\n', "a b c.pdf"),
        ("", "document.pdf"),
        ("NUL", "_NUL.pdf"),
        ("語" * 300, "語" * 50 + ".pdf"),
    ],
)
def test_the_name_is_a_safe_file_name(title, name):
    assert export(title, "Text", ".PDF").name == name


@pytest.mark.parametrize(
    ("markdown", "format", "cause"),
    [
        ("Text", "odt", "Choose 'pdf' or 'docx'"),
        (" \n", "pdf", "empty"),
        ("x" * 1_000_001, "pdf", "more than 1,000,000 characters"),
        (">" * 100 + " deep", "docx", "nested too deeply"),
        ("*" * 3000 + "deep" + "*" * 3000, "pdf", "nested too deeply"),
        ("a|b\n-|-\n1|2|3", "docx", "line 3 has more cells"),
    ],
    ids=["format", "empty", "long", "deep", "deep inline", "cells"],
)
def test_what_cannot_be_exported_whole_is_refused(markdown, format, cause):
    with pytest.raises(InvalidRequest, match=cause):
        export("Title", markdown, format)
