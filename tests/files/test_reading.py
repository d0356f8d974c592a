"""Each type of file reaches the model whole, whatever it is called."""

import socket
import subprocess
import sys

import docx
import pptx
import pytest

from swarmlog.files.convert import Shown, convert, needs_process
from tests.files import samples

TABLE = "| Code | Price |\n| --- | --- |\n| 007 | 1,50 |\n| a\\|b | one<br>two |"
HTML_TABLE = (
    "<table><tr><td>Code<td>Price<tr><td>007</td><td>1,50</td></tr>"
    "<tr><td>a|b</td><td>one<br>two</td></tr></table>"
)


@pytest.mark.parametrize(
    ("name", "media_type"),
    [
        ("a.txt", "text/plain"),
        ("A.MD", "text/markdown"),
        ("a.json", "application/json"),
        ("a.py", "text/plain"),
        ("Makefile", "text/plain"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_text_arrives_as_it_was_written(name, media_type, encoding):
    text = '{\n\t"Grüße 東京": 1.50, "<b>": 12345678901234567890\n}\n'
    data = text.replace("\n", "\r\n").encode(encoding)
    assert convert(name, data) == Shown(media_type, "text", text)
    assert not needs_process(name, data)


def test_windows_1252_is_read_and_the_guess_is_stated():
    converted = convert("a.txt", "Grüße, 5 €".encode("windows-1252"))
    assert converted.text == "Grüße, 5 €"
    assert "Windows-1252" in converted.warnings[0]


@pytest.mark.parametrize("start", ["ID3 tags", "GIF89a is a format", "PK", "RIFF", "OggS"])
def test_text_that_starts_like_a_binary_file_is_text(start):
    assert convert("notes.txt", start.encode()).text == start


def test_html_gives_what_a_browser_shows_and_fetches_nothing():
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/"
        page = (
            f'<meta charset="koi8-r"><title>Shop</title><link rel="stylesheet" href="{url}">'
            f'<style>p {{}}</style><script src="{url}">run()</script><h1>Привет</h1>'
            f'<p>Q&amp;A <a href="{url}">here</a> <img src="{url}" alt="logo"></p>{HTML_TABLE}'
        )
        converted = convert("page.HTM", page.encode("koi8-r"))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    text = f"Shop\n\n# Привет\n\nQ&A [here]({url}) [Image: logo]\n\n{TABLE}"
    assert converted == Shown("text/html", "text", text)


@pytest.mark.parametrize("text", [HTML_TABLE, 'Code\tPrice\n007\t1,50\na|b\t"one\ntwo"\n'])
def test_an_xls_that_is_really_text_is_read_as_its_table(text):
    assert convert("export.XLS", text.encode("utf-16")).text == TABLE


@pytest.mark.parametrize("data", [samples.letter(), samples.old("letter.doc")], ids=["docx", "doc"])
def test_a_word_document_has_its_text_and_tables(data):
    text = convert("letter.doc", data).text
    assert text.startswith("Acme letterhead\n\n# Quarterly report\n\n")
    assert "Grüße aus 東京: snake_case costs 2*3 <b> [sic]." in text
    assert all(item in text for item in ("First point", "Step one", "Step two"))
    assert text.endswith(f"{TABLE}\n\nThe end.")


@pytest.mark.parametrize("data", [samples.slides(), samples.old("slides.ppt")], ids=["pptx", "ppt"])
def test_each_slide_has_its_text_cells_and_speaker_notes(data):
    first, second = convert("deck.ppt", data).text.split("[Slide 2]")
    assert all(part in first for part in ("[Slide 1]", "Roadmap", "Grüße aus 東京", "Ship in May"))
    assert first.endswith("[Speaker notes]\n\nMention the budget.\n\n")
    assert all(part in second for part in ("Numbers", "Code", "Price", "007", "1,50"))
    assert second.endswith("[Speaker notes]\n\nThank the team.")


def test_a_pptx_table_keeps_its_rows():
    assert TABLE in convert("deck.pptx", samples.slides()).text


def test_a_pdf_gives_its_pages_and_a_blank_one_is_no_scan():
    text = "[Page 1]\nGrüße, Привет\n\n[Page 3]\nThe end"
    data = samples.pdf("Grüße, Привет", "", "The end")
    assert convert("a.pdf", data) == Shown("application/pdf", "text", text)


@pytest.mark.parametrize("page", ["#scan", "#scan Scanned with a phone"])
def test_a_scanned_pdf_goes_as_a_document(page):
    assert convert("a.pdf", samples.pdf(page, page)) == Shown("application/pdf", "document")


def test_a_scan_with_recognised_text_is_text():
    assert convert("a.pdf", samples.pdf("#scan #lorem(60)")).text.startswith("[Page 1]\nLorem")


def test_a_partly_scanned_pdf_says_which_pages_were_not_read():
    converted = convert("a.pdf", samples.pdf("#scan", "#scan", "Contract", "#scan"))
    assert "Contract\n\n[Page 4]\n[This page is scanned" in converted.text
    assert converted.warnings == ("It is partly scanned. These pages were not read: 1-2, 4.",)


@pytest.mark.parametrize("format", ["jpeg", "png", "gif", "webp"])
def test_an_image_has_the_type_of_its_content(format):
    assert convert("photo.JPG", samples.picture(format)) == Shown(f"image/{format}", "image")


def test_whatever_needs_a_parser_needs_a_process_under_any_name():
    for data in (
        samples.letter(),
        samples.old("book.xls"),
        samples.pdf("a"),
        samples.picture("png"),
    ):
        assert needs_process("notes.txt", data)
    assert needs_process("a.html", b"<p>") and needs_process("a.xls", b"<table>")
    assert needs_process("a.csv", b"a,b\n" * 100_000) and not needs_process("a.csv", b"a,b\n")


def test_text_is_read_without_the_extras_and_the_rest_names_them():
    script = """
import sys
extras = "markdownify lxml pypdfium2 PIL openpyxl av numpy typst docx"
sys.modules.update(dict.fromkeys(extras.split()))
from swarmlog.files import convert, export, speech
print(convert.convert("a.csv", b"a;b").text)
for call, *arguments in [
    (convert.convert, "a.pdf", b"%PDF-1.7"),
    (speech.transcribe, "a.mp3", b"ID3", "tiny"),
    (export.export, "a", "b", "pdf"),
    (export.export, "a", "b", "docx"),
]:
    try:
        call(*arguments)
    except ValueError as error:
        print(str(error).partition("run: ")[2])
"""
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert lines[0] == "| a | b |"
    assert lines[2:] == [
        f'pip install ".[{e}]"' for e in ("documents", "speech", "export", "export")
    ]


def test_merged_cells_in_a_page_keep_the_columns_and_layout_tables_go():
    rows = (
        "<tr><td colspan=3>Title<tr><th>A<th colspan=2>B<tr><td rowspan=2>1<td>2<td>3<tr><td>4<td>5"
    )
    page = f"<table><tr><td>Menu<td><table><caption>Sales</caption>{rows}</table></table></html>End"
    assert convert("a.html", page.encode()).text == (
        "Menu\n\nSales\n\nTitle\n\n| A | B | [merged ←] |\n| --- | --- | --- |\n"
        "| 1 | 2 | 3 |\n| [merged ↑] | 4 | 5 |\n\nEnd"
    )


def test_slides_keep_their_numbers_after_a_blank_one():
    deck = pptx.Presentation()
    _, second, _, fourth = (deck.slides.add_slide(deck.slide_layouts[6]) for _ in range(4))
    second.shapes.add_textbox(0, 0, 9, 9).text = "Two"
    fourth.shapes.add_textbox(0, 0, 9, 9).text = "Four"
    fourth.element.set("show", "0")
    text = convert("a.pptx", samples.saved(deck)).text
    assert text == "[Slide 2]\n\nTwo\n\n[Slide 4, hidden]\n\nFour"


def test_raised_and_lowered_digits_do_not_join_their_number():
    letter, written = docx.Document(), "10<sup>3</sup><sub>2</sub>"
    line = letter.add_paragraph("10")
    line.add_run("3").font.superscript = line.add_run("2").font.subscript = True
    assert convert("a.docx", samples.saved(letter)).text == written
    assert convert("a.html", written.encode()).text == written
