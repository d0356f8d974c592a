"""Files for the tests.

Those in `old/` were saved by LibreOffice 7.4 and gzipped. `python -m tests.files.samples` writes
them again, except the locked ones, which are blank, with the password "secret".
msoffcrypto-tool encrypted locked.docx, and Perl's Spreadsheet::WriteExcel wrote notes.xls.
"""

import gzip
import subprocess
import tempfile
from datetime import date, datetime, time, timedelta
from io import BytesIO
from pathlib import Path

import docx
import openpyxl
import pptx
import typst
from PIL import Image

OLD = Path(__file__).with_name("old")
# A value, its number format, and what a spreadsheet shows for the two.
CELLS = [
    ("007", "@", "007"),
    (7, "000", "007"),
    (0.1 + 0.2, "General", "0.3"),
    (4006381333931, "0", "4006381333931"),
    (0.256, "0.0%", "25.6%"),
    (1234.5, '"$"#,##0.00', "$1,234.50"),
    (-1234.5, "#,##0.00 [$€-407]", "-1,234.50 €"),
    (-42, "#,##0.00_);[Red](#,##0.00)", "(42.00)"),
    (2.675, "0.00", "2.68"),
    (12345, "0.00E+00", "1.23E+04"),
    (date(2024, 2, 1), "dd.mm.yyyy", "01.02.2024"),
    (datetime(2024, 2, 1, 15, 4), "d mmm yyyy h:mm AM/PM", "1 Feb 2024 3:04 PM"),
    (time(9, 5), "hh:mm", "09:05"),
    (timedelta(hours=30, minutes=15), "[h]:mm", "30:15"),
    (True, "General", "TRUE"),
    ("a|b\nc_*d*", "General", "a\\|b<br>c_*d*"),
    ("Grüße 東京", "General", "Grüße 東京"),
]


def saved(document):
    buffer = BytesIO()
    document.save(buffer)
    return buffer.getvalue()


def old(name):
    return gzip.decompress((OLD / f"{name}.gz").read_bytes())


def picture(format, size=(64, 48)):
    buffer = BytesIO()
    Image.radial_gradient("L").resize(size).convert("RGB").save(buffer, format)
    return buffer.getvalue()


def pdf(*pages):
    """Each page is Typst markup, in which `#scan` is a picture that fills the page."""
    pixels = 'image(bytes((0, 99, 200, 255)), format: (encoding: "luma8", width: 2, height: 2)'
    scan = f"#let scan = place({pixels}, width: 100%, height: 100%))\n"
    return typst.compile((scan + "\n#pagebreak()\n".join(pages)).encode())


def workbook():
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title = "Cells"
    sheet.append(["Sales report"])
    sheet.merge_cells("A1:B1")
    sheet.append([])
    sheet.append(["Case", "Value"])
    for number, (value, number_format, _) in enumerate(CELLS):
        sheet.append([f"case {number}", value])
        sheet.cell(sheet.max_row, 2).number_format = number_format
    sums = book.create_sheet("Sums")
    for row in (["Region", "Total"], ["North", "=20+22"], [None, "=1/0"]):
        sums.append(row)
    sums.merge_cells("A2:A3")
    book.create_sheet("Blank")
    hidden = book.create_sheet("Rates")
    hidden.append(["VAT", 19])
    hidden.sheet_state = "hidden"
    return saved(book)


def letter():
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Acme letterhead"
    document.add_heading("Quarterly report", 1)
    document.add_paragraph("Grüße aus 東京: snake_case costs 2*3 <b> [sic].")
    document.add_paragraph("First point", "List Bullet")
    document.add_paragraph("Step one", "List Number")
    document.add_paragraph("Step two", "List Number")
    fill(document.add_table(3, 2))
    document.add_paragraph("The end.")
    return saved(document)


def slides():
    deck = pptx.Presentation()
    first = deck.slides.add_slide(deck.slide_layouts[1])
    first.shapes.title.text = "Roadmap"
    first.placeholders[1].text = "Grüße aus 東京\nShip in May"
    first.notes_slide.notes_text_frame.text = "Mention the budget."
    second = deck.slides.add_slide(deck.slide_layouts[5])
    second.shapes.title.text = "Numbers"
    fill(second.shapes.add_table(3, 2, 500_000, 2_000_000, 6_000_000, 2_000_000).table)
    second.notes_slide.notes_text_frame.text = "Thank the team."
    return saved(deck)


def fill(table):
    for row, cells in enumerate([["Code", "Price"], ["007", "1,50"], ["a|b", "one\ntwo"]]):
        for column, text in enumerate(cells):
            table.cell(row, column).text = text


if __name__ == "__main__":
    makers = {
        "book.xls": workbook,
        "book.xlsx": workbook,
        "letter.doc": letter,
        "slides.ppt": slides,
    }
    with tempfile.TemporaryDirectory() as folder:
        office = ["soffice", "--headless", f"-env:UserInstallation=file://{folder}/profile"]
        for name, make in makers.items():
            stem, format = name.split(".")
            source, out = Path(folder, f"{stem}.{format[:3]}x"), Path(folder, "out")
            source.write_bytes(make())
            subprocess.run([*office, "--convert-to", format, "--outdir", out, source], check=True)
            (OLD / f"{name}.gz").write_bytes(gzip.compress((out / name).read_bytes(), mtime=0))
