"""A file that cannot be read is refused by name and cause."""

import struct
import zipfile
import zlib
from io import BytesIO

import docx
import openpyxl
import pptx
import pytest

from swarmlog import InvalidRequest
from swarmlog.files.convert import convert
from tests.files import samples

WHOLE = {
    "a.docx": samples.letter(),
    "a.pptx": samples.slides(),
    "a.xlsx": samples.workbook(),
    "a.doc": samples.old("letter.doc"),
    "a.ppt": samples.old("slides.ppt"),
    "a.xls": samples.old("book.xls"),
    "a.pdf": samples.pdf("Hello"),
    **{f"a.{format}": samples.picture(format) for format in ("jpeg", "png", "gif", "webp")},
}


def refused(name, data, cause, *limit):
    with pytest.raises(InvalidRequest, match=f"Cannot read '{name}': .*{cause}"):
        convert(name, data, *limit)


def repacked(data, part, content):
    buffer = BytesIO()
    with zipfile.ZipFile(BytesIO(data)) as source, zipfile.ZipFile(buffer, "w", 8) as target:
        target.writestr(part, content)
        for name in source.namelist():
            if name != part:
                target.writestr(name, source.read(name))
    return buffer.getvalue()


@pytest.mark.parametrize("name", WHOLE)
def test_half_a_file_is_corrupt(name):
    refused(name, WHOLE[name][: len(WHOLE[name]) // 2], "corrupt")


@pytest.mark.parametrize("name", [*WHOLE, "a.mp3"])
@pytest.mark.parametrize("data", [b"Not found", bytes(range(256))], ids=["text", "bytes"])
def test_something_else_under_the_name_is_corrupt(name, data):
    refused(name, data, "corrupt")


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("a.docx", "word/document.xml"),
        ("a.pptx", "ppt/slides/slide2.xml"),
        ("a.xlsx", "xl/worksheets/sheet2.xml"),
    ],
)
def test_a_part_that_breaks_off_is_not_read_in_part(name, part):
    content = zipfile.ZipFile(BytesIO(WHOLE[name])).read(part)
    cut = content[: content.index(b"<", len(content) // 2)]
    refused(name, repacked(WHOLE[name], part, cut), "corrupt")


def test_a_file_with_nothing_in_it_is_empty():
    blanks = {"a.png": b"", "a.txt": b"\xef\xbb\xbf \n", "a.html": b"<p>", "a.pdf": samples.pdf("")}
    documents = {"a.docx": docx.Document, "a.pptx": pptx.Presentation, "a.xlsx": openpyxl.Workbook}
    for name, data in (blanks | {n: samples.saved(new()) for n, new in documents.items()}).items():
        refused(name, data, "empty")


@pytest.mark.parametrize("name", ["locked.doc", "locked.docx", "locked.xls"])
def test_an_office_file_with_a_password(name):
    refused(name, samples.old(name), "encrypted")


def test_a_pdf_with_a_password():
    lock = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'ab' * 32}>/U<{'cd' * 32}>>>/Root"
    refused("a.pdf", WHOLE["a.pdf"].replace(b"/Root", lock.encode()), "encrypted")


def test_other_types_are_unsupported():
    archive = BytesIO()
    with zipfile.ZipFile(archive, "w") as target:
        target.writestr("a.txt", "a")
    refused("a.zip", archive.getvalue(), "not supported")
    refused("a.bmp", samples.picture("bmp"), "not supported")
    refused("a.doc", rb"{\rtf1 Hello}", "RTF")
    refused("a.txt", bytes(range(256)), "Save it as UTF-8")


def test_a_zip_bomb_is_too_large_and_one_that_hides_its_size_is_corrupt():
    bomb = repacked(WHOLE["a.docx"], "word/document.xml", bytes(5_000_000))
    refused("a.docx", bomb, "too large.* 2,000,000 bytes", 2_000_000)
    hidden = bomb.replace(struct.pack("<I", 5_000_000), struct.pack("<I", 1000))
    refused("a.docx", hidden, "corrupt", 2_000_000)


def test_one_far_cell_is_named():
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    refused("a.xlsx", samples.saved(book), "too large.*XFD1048576")


def test_tables_that_grow_when_laid_out():
    book = openpyxl.Workbook()
    for _ in range(100):
        book.active.append(["x" * 30_000])
    refused("a.xlsx", samples.saved(book), "too large", 1_000_000)
    refused("a.csv", b"a,b\n" * 10_000 + b"x," * 10_000, "too large")


@pytest.mark.parametrize("side", [10_000, 60_000])
def test_an_image_is_measured_before_it_is_decoded(side):
    png = WHOLE["a.png"]
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    refused(
        "a.png", png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:], "too large"
    )


def test_a_ppt_marked_as_encrypted():
    marked = WHOLE["a.ppt"].replace(struct.pack("<I", 0xE391C05F), struct.pack("<I", 0xF3D1C4DF))
    refused("a.ppt", marked, "encrypted")
