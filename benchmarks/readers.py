"""Time and memory of each file reader, for a usual file and for one ten times its size.

Each file is read whole in a fresh process, after a small one that loads the libraries. Time is
the best CPU time of the repeats, and memory is the process's peak.
"""

import argparse
import json
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from io import BytesIO
from multiprocessing import get_context
from typing import Any

SENTENCE = "The supplier delivers within thirty days, and the buyer pays on receipt. "


def saved(document: Any) -> bytes:
    document.save(buffer := BytesIO())
    return buffer.getvalue()


def rows(pages: int) -> list[list[str]]:
    return [[f"Item {n}", f"{n * 7 % 1000}", "Москва", f"{n}.50"] for n in range(pages * 50)]


def make_docx(pages: int) -> bytes:
    import docx

    document = docx.Document()
    for page in range(pages):
        document.add_heading(f"Part {page}")
        for _ in range(10):
            clause = document.add_paragraph(SENTENCE * 4, "List Number")
        document.add_comment(clause.runs, "Check this.", "Ann")
    return saved(document)


def make_pptx(pages: int) -> bytes:
    import pptx

    deck = pptx.Presentation()
    for page in range(pages):
        slide = deck.slides.add_slide(deck.slide_layouts[1])
        slide.shapes.title.text = f"Part {page}"
        slide.placeholders[1].text = slide.notes_slide.notes_text_frame.text = f"{SENTENCE}\n" * 5
    return saved(deck)


def make_xlsx(pages: int) -> bytes:
    import openpyxl

    book = openpyxl.Workbook()
    for name, count, city, price in rows(pages):
        book.active.append([name, int(count), city, float(price)])
    return saved(book)


def make_pdf(pages: int) -> bytes:
    import typst

    cells = ", ".join(f"[{cell}]" for row in rows(1)[:15] for cell in row)
    page = f"{SENTENCE * 20}\n#table(columns: 4, inset: (x: 20pt), {cells})\n"
    return typst.compile("#pagebreak()\n".join([page] * pages).encode())


def make_html(pages: int) -> bytes:
    table = "".join(f"<tr><td>{'<td>'.join(row)}" for row in rows(1)[:10])
    page = f"<h2>Part</h2>{f'<p>{SENTENCE * 4}</p>' * 8}<img alt=Map><table>{table}</table>"
    return (page * pages).encode()


def make_csv(pages: int) -> bytes:
    return "\n".join(map(";".join, rows(pages * 10))).encode("cp1251")


MAKERS = {
    "docx": make_docx,
    "pptx": make_pptx,
    "xlsx": make_xlsx,
    "pdf": make_pdf,
    "html": make_html,
    "csv": make_csv,
}


def measure(format: str, small: bytes, data: bytes, repeats: int) -> tuple[float, float]:
    from swarmlog.files.convert import convert

    convert(f"a.{format}", small)
    times = []
    for _ in range(repeats):
        start = time.process_time()
        convert(f"a.{format}", data)
        times.append(time.process_time() - start)
    return min(times), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=20, help="the size of a usual file")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--formats", nargs="+", default=list(MAKERS), choices=MAKERS)
    given, results = parser.parse_args(), {}
    # A child inherits its parent's peak of memory, so the files are made in children too.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for format in given.formats:
            sizes = (1, given.pages, 10 * given.pages)
            small, *files = pool.map(MAKERS[format], sizes, chunksize=3)
            (seconds, mb), (more_seconds, more_mb) = (
                pool.submit(measure, format, small, each, given.repeats).result() for each in files
            )
            results[format] = {
                "seconds": [round(seconds, 4), round(more_seconds, 4)],
                "peak_mb": [round(mb), round(more_mb)],
                "time_ratio": round(more_seconds / seconds, 1),
                "memory_ratio": round(more_mb / mb, 1),
            }
    print(json.dumps({"pages": given.pages, "readers": results}))


if __name__ == "__main__":
    main()
