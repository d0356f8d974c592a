"""What is not plain text in a file keeps its meaning, or is marked where it stands."""

# ruff: noqa: E501, RUF001
import io
import zipfile

import docx
import openpyxl
import pptx
import pytest
from docx.oxml import parse_xml
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.chart import BarChart, Reference
from openpyxl.comments import Comment
from openpyxl.styles import Font
from pptx.chart.data import CategoryChartData

from swarmlog.files.convert import convert
from tests.files import samples
from tests.files.test_refusals import repacked

SCHEMAS = "http://schemas.openxmlformats.org"
NAMES = (
    f'xmlns:w="{SCHEMAS}/wordprocessingml/2006/main" xmlns:m="{SCHEMAS}/officeDocument/2006/math" '
    f'xmlns:a="{SCHEMAS}/drawingml/2006/main" xmlns:mc="{SCHEMAS}/markup-compatibility/2006" '
    'xmlns:a14="http://schemas.microsoft.com/office/drawing/2010/main"'
)


def run(text, looks=""):
    return f'<w:r><w:rPr>{looks}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def math(tag, options="", **parts):
    inner = "".join(f"<m:{k}><m:r><m:t>{v}</m:t></m:r></m:{k}>" for k, v in parts.items())
    return f"<m:oMath><m:{tag}><m:{tag}Pr>{options}</m:{tag}Pr>{inner}</m:{tag}></m:oMath>"


def part(data, name):
    return zipfile.ZipFile(io.BytesIO(data)).read(name).decode()


def with_part(data, owner, kind, name, content):
    folder, _, file = owner.rpartition("/")
    links = f"{folder}/_rels/{file}.rels"
    link = f'<Relationship Id="x{kind}" Type="{SCHEMAS}/officeDocument/2006/relationships/{kind}" '
    linked = part(data, links).replace("</Rel", f'{link}Target="{name}"/></Rel')
    return repacked(repacked(data, links, linked), f"{folder}/{name}", content)


def word(*paragraphs, **parts):
    document = docx.Document()
    for each in paragraphs:
        document.element.body.insert(-1, parse_xml(f"<w:p {NAMES}>{each}</w:p>"))
    data = samples.saved(document)
    for kind, content in parts.items():
        xml = f"<w:{kind} {NAMES}>{content}</w:{kind}>"
        if kind == "numbering":
            data = repacked(data, "word/numbering.xml", xml)
        else:
            data = with_part(data, "word/document.xml", kind, f"{kind}.xml", xml)
    return convert("a.docx", data).text


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (math("f", num=3, den=4), r"$\frac{3}{4}$"),
        (math("sSup", e=10, sup=3), "${10}^{3}$"),
        (math("rad", deg="", e=2), r"$\sqrt{2}$"),
        (math("rad", deg=3, e=8), r"$\sqrt[3]{8}$"),
        (math("nary", '<m:chr m:val="∑"/>', sub="i=1", sup="n", e="i"), "$∑_{i=1}^{n}{i}$"),
        (math("d", '<m:begChr m:val="["/>', e="0,1"), "$[0,1)$"),
        (math("bar", '<m:pos m:val="top"/>', e="x"), r"$\overline{x}$"),
        (f"<m:oMathPara>{math('f', num=1, den=2)}</m:oMathPara>", r"$\frac{1}{2}$"),
        (f'<w:ins w:author="Ann">{run("60")}</w:ins>', "[inserted by Ann: 60]"),
        (
            '<w:del w:author="Bo"><w:r><w:delText>30</w:delText></w:r></w:del>',
            "[deleted by Bo: 30]",
        ),
        (f"<w:moveFrom>{run('x')}</w:moveFrom>", "[moved away: x]"),
        (run("not", "<w:vanish/>"), "[hidden: not]"),
        (run("3", '<w:position w:val="6"/>'), "<sup>3</sup>"),
        (run("1", "<w:b/>") + run("0", "<w:b/>"), "**10**"),
        (
            f"<w:r><w:ruby><w:rt>{run('とう')}</w:rt><w:rubyBase>{run('東')}</w:rubyBase></w:ruby></w:r>",
            "東(とう)",
        ),
        (
            '<w:r><mc:AlternateContent><mc:Choice Requires="a14"/><mc:Fallback><w:t>😊</w:t>'
            "</mc:Fallback></mc:AlternateContent></w:r>",
            "😊",
        ),
        (run("old", "<w:strike/>"), "~~old~~"),
        (run("old", "<w:dstrike/>"), "~~old~~"),
        (run("m", '<w:rFonts w:ascii="Symbol"/>') + run("g"), "μg"),
        ('<w:r><w:sym w:font="Symbol" w:char="F0B3"/><w:t>5</w:t></w:r>', "≥5"),
        ('<w:r><w:sym w:font="Webdings" w:char="F041"/></w:r>', "[Symbol: Webdings 65]"),
        ("<w:r><w:t>1</w:t><w:noBreakHyphen/><w:t>2</w:t></w:r>", "1-2"),
        (
            '<w:r><w:fldChar w:fldCharType="begin"><w:ffData><w:checkBox><w:default w:val="0"/>'
            '<w:checked/></w:checkBox></w:ffData></w:fldChar></w:r><w:r><w:fldChar w:fldCharType="end"/></w:r>',
            "☒",
        ),
        (
            '<w:r><w:fldChar w:fldCharType="begin"><w:ffData><w:ddList><w:result w:val="1"/>'
            '<w:listEntry w:val="S"/><w:listEntry w:val="M"/></w:ddList></w:ffData></w:fldChar>'
            '</w:r><w:r><w:fldChar w:fldCharType="end"/></w:r>',
            "M",
        ),
    ],
)
def test_a_docx_keeps_what_is_not_plain_text_in_its_place(content, text):
    assert word(run("Take ") + content + run(" now.")) == f"Take {text} now."


def test_notes_and_comments_say_what_they_belong_to():
    text = word(
        run("Pay")
        + '<w:r><w:rPr><w:vertAlign w:val="superscript"/></w:rPr><w:footnoteReference w:id="7"/></w:r>'
        + run(" in ")
        + f'<w:commentRangeStart w:id="0"/>{run("30 days")}<w:commentRangeEnd w:id="0"/>'
        + '<w:r><w:commentReference w:id="0"/></w:r><w:r><w:endnoteReference w:id="7"/></w:r>',
        footnotes=f'<w:footnote w:id="7"><w:p><w:r><w:footnoteRef/></w:r>{run("Net.")}</w:p></w:footnote>',
        endnotes=f'<w:endnote w:id="7"><w:p>{run("Working days.")}</w:p></w:endnote>',
        comments=f'<w:comment w:id="0" w:author="Ann"><w:p>{run("Too long")}</w:p></w:comment>'
        f'<w:comment w:id="1"><w:p>{run("Loose")}</w:p></w:comment>',
    )
    assert text.split("\n\n") == [
        'Pay[^1] in 30 days [Comment by Ann on "30 days": Too long][^i]',
        "[Comment: Loose]",
        "[^1]: Net.",
        "[^i]: Working days.",
    ]


def test_clauses_have_the_numbers_that_word_shows():
    levels = "".join(
        f'<w:lvl w:ilvl="{at}"><w:start w:val="1"/><w:numFmt w:val="{style}"/>{tied}'
        f'<w:lvlText w:val="{pattern}"/></w:lvl>'
        for at, (style, pattern, tied) in enumerate(
            [("decimal", "Clause %1", ""), ("decimal", "%1.%2", ""), ("lowerRoman", "(%3)", "")]
        )
    )
    shared = '<w:abstractNumId w:val="0"/>'
    restart = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="9"/></w:lvlOverride>'
    numbering = (
        f'<w:abstractNum w:abstractNumId="0">{levels}</w:abstractNum>'
        f'<w:num w:numId="1">{shared}</w:num><w:num w:numId="2">{shared}{restart}</w:num>'
    )
    items = [(1, 0), (1, 1), (1, 0), (1, 1), (1, 2), (1, 2), (1, 1), (1, 2), (2, 0), (2, 0)]
    paragraphs = (
        f'<w:pPr><w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="{id}"/></w:numPr></w:pPr>{run("x")}'
        for id, depth in items
    )
    labels = "Clause 1|1.1|Clause 2|2.1|(i)|(ii)|2.2|(i)|Clause 9|Clause 10".split("|")  # noqa: SIM905
    assert word(*paragraphs, numbering=numbering).split("\n\n") == [f"{each} x" for each in labels]


def test_text_that_the_library_passes_over_is_added_at_the_end():
    text = word(run("Shown"), f"<w:r><a14:new>{run('Lost')}</a14:new></w:r>")
    assert text.startswith("Shown") and text.endswith("[Text out of place: Lost]")


def test_a_table_keeps_its_columns_around_another_and_in_a_row_that_starts_late():
    document = docx.Document()
    document.styles.add_style("Unseen", 1).font.hidden = True
    document.add_paragraph("Draft", "Unseen")
    table = document.add_table(2, 2)
    table.cell(0, 0).text, table.cell(1, 1).text = "a", "d"
    table.cell(0, 1).add_table(1, 1).cell(0, 0).text = "b"
    late = table.rows[1]._tr
    late.replace(late[0], parse_xml(f'<w:trPr {NAMES}><w:gridBefore w:val="1"/></w:trPr>'))
    assert convert("a.docx", samples.saved(document)).text == (
        "[hidden: Draft]\n\n| a | \\| b \\|<br>\\| --- \\| |\n| --- | --- |\n|  | d |"
    )


def test_a_picture_in_a_docx_is_marked():
    document = docx.Document()
    line = document.add_paragraph("Sign here: ")
    line.add_run().add_picture(io.BytesIO(samples.picture("png")))
    assert convert("a.docx", samples.saved(document)).text == "Sign here: [Image]"


def test_a_slide_keeps_equations_numbers_pictures_and_a_chart_with_a_gap():
    deck = pptx.Presentation()
    shapes = deck.slides.add_slide(deck.slide_layouts[6]).shapes
    body = shapes.add_textbox(0, 0, 9, 9).text_frame._txBody
    numbered = (
        '<a:pPr><a:buAutoNum type="alphaLcParenR" startAt="2"/></a:pPr><a:r><a:t>x</a:t></a:r>'
    )
    raised = '<a:r><a:t>10</a:t></a:r><a:r><a:rPr baseline="30000"/><a:t>3</a:t></a:r>'
    struck = '<a:r><a:rPr strike="sngStrike"/><a:t>old</a:t></a:r>'
    for each in (f"<a14:m>{math('f', num=3, den=4)}</a14:m>", numbered, numbered, raised, struck):
        body.append(parse_xml(f"<a:p {NAMES}>{each}</a:p>"))
    shapes.add_picture(io.BytesIO(samples.picture("png")), 0, 1_000_000)
    data = CategoryChartData(number_format="0%")
    data.categories = ["Q1", "Q2", "Q3"]
    data.add_series("Share", [0.1, None, 0.3])
    shapes.add_chart(51, 0, 3_000_000, 9, 9, data)
    assert list(filter(None, convert("a.pptx", samples.saved(deck)).text.split("\n"))) == [
        *("[Slide 1]", r"$\frac{3}{4}$", "b) x", "c) x", "10<sup>3</sup>", "~~old~~"),
        *("[Image: image.png]", "[Chart: Share: Q1 = 10%, Q3 = 30%]"),
    ]


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("<math><mfrac><mn>3</mn><mn>4</mn></mfrac></math>", r"$\frac{3}{4}$"),
        ("<math><msup><mn>10</mn><mn>3</mn></msup></math>", "${10}^{3}$"),
        ('10<span style="vertical-align: super">3</span>', "10<sup>3</sup>"),
        ('<style>.c1{vertical-align:super}</style>10<span class="c1">3</span>', "10<sup>3</sup>"),
        ('<b style="text-decoration:line-through">9</b> <strike>8</strike>', "**~~9~~** ~~8~~"),
        ("1<b> </b>2", "1 2"),
        ("<del>30</del><ins>60</ins>", "~~30~~[inserted: 60]"),
        ('<p hidden>Old</p><p style="display:none">Older</p>', "[hidden: Old]\n\n[hidden: Older]"),
        ('<input value="Ann"> <input type=checkbox checked>Yes', "[Field: Ann] ☒ Yes"),
        ("<select><option>S<option selected>M</select>", "[Selected: M]"),
        ('<ol type="a" start="2"><li>x<li value="9">y</ol>', "- b. x\n- i. y"),
        (
            "<img src=a><svg><title>Map</title></svg><video></video>",
            "[Image][Image: Map][Recording]",
        ),
        ("<embed src=a>After", "[Embedded object]After"),
    ],
)
def test_a_page_keeps_what_is_not_plain_text(page, text):
    assert convert("a.html", page.encode()).text == text


def test_a_workbook_keeps_comments_links_charts_and_what_is_hidden():
    book = openpyxl.Workbook()
    sheet = book.active
    raised = CellRichText("10", TextBlock(InlineFont(vertAlign="superscript"), "3"))
    for row in (["Item", "Cost", "Size"], ["Tea", 4, raised], ["Gin", 9, 1]):
        sheet.append(row)
    sheet["B2"].comment, sheet["C4"].comment = Comment("Was 5", "Ann"), Comment("Ask", "Bo")
    sheet["A2"].hyperlink, sheet["C3"].font = "https://example.com/tea", Font(strike=True)
    sheet.row_dimensions[3].hidden = sheet.column_dimensions["B"].hidden = True
    chart = BarChart()
    chart.title = "Costs"
    chart.add_data(Reference(sheet, 2, 2, 2, 3))
    book.create_chartsheet("Graph").add_chart(chart)
    assert convert("a.xlsx", samples.saved(book)).text.split("\n")[2:] == [
        "| Item | [hidden column] Cost | Size |",
        "| --- | --- | --- |",
        "| Tea [Link: https://example.com/tea] | 4 [Comment by Ann: Was 5] | 10<sup>3</sup> |",
        "| [hidden row] Gin | 9 | ~~1~~ |",
        "|  |  | [Comment by Bo: Ask] |",
        *("", "## Sheet: Graph", "", "[Chart: Costs; Series: 'Sheet'!$B$2:$B$3]"),
    ]


def pdf(content, *annotations):
    """A page that draws `content` in Helvetica. Its widgets are the fields of a form."""
    refs = [f"{4 + at} 0 R" for at in range(len(annotations))]
    fields = " ".join(ref for ref, each in zip(refs, annotations, strict=True) if "Widget" in each)
    font = "/Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>"
    objects = [
        f"<</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[{fields}]>>>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Resources<<{font}>>"
        f"/Annots[{' '.join(refs)}]/Contents {4 + len(refs)} 0 R>>",
        *(f"<</Type/Annot{each}>>" for each in annotations),
        f"<</Length {len(content)}>>stream\n{content}\nendstream",
    ]
    body = "".join(f"{at} 0 obj{each}\nendobj\n" for at, each in enumerate(objects, 1))
    text = convert("a.pdf", f"%PDF-1.7\n{body}trailer<</Root 1 0 R>>".encode()).text
    return text.removeprefix("[Page 1]\n")


def drawn(*texts, turn="1 0 0 1"):
    return " ".join(f"BT /F 10 Tf {turn} {x} {y} Tm ({text}) Tj ET" for x, y, text in texts)


def test_a_form_has_its_values_beside_their_labels_and_comments_beside_their_text():
    assert pdf(
        drawn((50, 700, "Name:"), (50, 600, "Smoker"), (50, 500, "Pay in 30 days")),
        "/Subtype/Widget/FT/Btn/T(smoker)/V/Yes/AS/Yes/AP<</N<</Yes null>>>>/Rect[90 598 100 608]",
        "/Subtype/Widget/FT/Tx/T(name)/V(Ann Lee)/Rect[90 696 200 712]",
        "/Subtype/Widget/FT/Ch/Ff 131072/T(land)/V(7)/Opt[[(7)(Peru)]]/Rect[90 396 200 412]",
        "/Subtype/StrikeOut/T(Bo)/Contents(60)/Rect[80 497 120 510]"
        "/QuadPoints[81 510 120 510 81 497 120 497]",
    ).split("\n") == [
        "Name:  [Field name: Ann Lee]",
        "Smoker  [Field smoker: ☒]",
        "Pay in 30 days",
        '[Strikeout by Bo on "30 days": 60]',
        "[Field land: Peru]",
    ]


def test_a_flattened_form_has_its_values_on_the_lines_of_their_labels():
    labels = [
        "Name of the applicant: ________________________",
        "Has the applicant ever been refused a visa before?",
    ]
    content = drawn(
        (50, 700, labels[0]),
        (50, 686, labels[1]),
        (50, 600, "End"),
        (170, 701, "Ann"),
        (400, 686, "No"),
    )
    first, second, _ = lines = pdf(content).split("\n")
    assert (first.split()[-1], second.split()[-1]) == ("Ann", "No"), lines


def test_a_drawing_is_marked_and_the_rules_of_a_table_are_not():
    text = drawn((50, 700, "Sales"))
    assert pdf(text + " 50 500 m 90 540 l S" * 5) == "Sales\n[Drawing]"
    assert pdf(text + " 50 500 m 90 500 l S 50 400 40 40 re S" * 5) == "Sales"


CELLS = [(50, 700, "Item"), (150, 700, "In"), (250, 700, "Out"), (50, 685, "Tea"), (250, 685, "4")]
CELLS += [(150, 670, "7"), (50, 655, "Gin"), (150, 655, "9")]
GRID = "| Item | In | Out |\n| --- | --- | --- |\n| Tea |  | 4 |\n|  | 7 |  |\n| Gin | 9 |  |"


@pytest.mark.parametrize(
    "content",
    [
        drawn(*CELLS),
        drawn(*sorted(CELLS, key=lambda each: (each[0], -each[1]))),
        drawn(*((750 - y, x, text) for x, y, text in CELLS), turn="0 1 -1 0"),
        drawn(*((y - 300, 700 - x, text) for x, y, text in CELLS), turn="0 -1 1 0"),
    ],
    ids=["by row", "by column", "turned left", "turned right"],
)
def test_a_table_with_gaps_keeps_its_columns(content):
    assert pdf(content) == GRID


@pytest.mark.parametrize("columns", [2, 4])
def test_columns_of_prose_stay_apart(columns):
    page = f"#set page(columns: {columns})\n" + "left " * 60 + "\n#colbreak()\n" + "right " * 60
    assert convert("a.pdf", samples.pdf(page)).text.split()[2:] == ["left"] * 60 + ["right"] * 60


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("10#super(typographic: false)[3] cells", "10<sup>3</sup> cells"),
        ("office fluff", "office fluff"),
        (
            '#set text(lang: "he")\nשלום Ann Lee מחיר 1,250.50 (היום)',
            "שלום Ann Lee מחיר 1,250.50 (היום)",
        ),
        ('#set text(lang: "ar", font: "DejaVu Sans Mono")\nخلال الأدوات', "خلال الأدوات"),
    ],
)
def test_a_pdf_keeps_its_spelling(markup, text):
    assert convert("a.pdf", samples.pdf(markup)).text == f"[Page 1]\n{text}"


@pytest.mark.parametrize(
    ("encoding", "rows"),
    [
        ("shift_jis", "名前,住所\n佐藤太郎,東京"),
        ("gbk", "姓名,城市\n张三,北京"),
        ("cp1251", "Имя,Город\nИван,Москва"),
        ("cp1250", "Imię,Miasto\nŁukasz,Łódź"),
        (
            "cp1252",
            "Date,Description,Amount\n01/02/2024,TESCO STORES,-£12.30\n02/02/2024,Salary,£2000.00",
        ),
        ("cp1252", "a,b\n" * 60_000 + "José,Müller"),
        ("cp1252", "Müller,Köln\n" + "a,b\n" * 900 + "c,d\0\n"),
        ("utf-16-le", "Name,City\nAnn,Oslo"),
    ],
    ids=range(8),
)
def test_a_table_in_an_old_encoding_is_the_same_table(encoding, rows):
    assert convert("a.csv", rows.encode(encoding)).text == convert("a.csv", rows.encode()).text


@pytest.mark.parametrize(
    ("encoding", "heading"),
    [
        ("cp932", "日付,商品名,数量,金額"),
        ("gbk", "日期,商品,数量,金额"),
        ("cp1251", "Дата,Товар,Количество,Сумма"),
        ("cp1250", "Data,Ilość,Wartość,Sprzedaż"),
        ("utf-16-be", "Дата,Товар,Количество,Сумма"),
    ],
    ids=range(5),
)
def test_rows_of_figures_do_not_hide_the_encoding_of_their_heading(encoding, heading):
    rows = heading + "".join(f"\r\n2024-01-02,Widget {n},3,1200" for n in range(500))
    assert convert("a.csv", rows.encode(encoding)).text == convert("a.csv", rows.encode()).text


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Item,Price\nTea,£5\nCake,£3.50"),
        ("cp1252", "Item,Price\nCafé,£5"),
        ("cp1250", "Name,City\nŁukasz,Warszawa"),
        ("cp1250", "Název;Cena\nčaj;25 Kč"),
    ],
)
def test_a_short_table_keeps_its_signs_and_letters(encoding, text):
    assert convert("a.csv", text.encode(encoding)).text == convert("a.csv", text.encode()).text


def test_a_guess_at_an_encoding_is_named():
    (warning,) = convert("a.csv", "Item,Price\nTea,£5\nCake,£3.50".encode("cp1252")).warnings
    assert "was read as Windows-1252" in warning
    assert not convert("a.csv", b"Item,Price\nTea,5").warnings


def test_a_heading_on_the_left_stays_over_numbers_on_the_right():
    cells = [(50, 700, "Year"), (150, 700, "Ducks"), (100, 685, "2019"), (200, 685, "120")]
    assert pdf(drawn(*cells)) == "| Year | Ducks |\n| --- | --- |\n| 2019 | 120 |"


def test_a_chart_of_boxes_is_marked_and_a_shaded_table_is_not():
    text = drawn((50, 700, "Sales"))
    bars = "".join(f" {50 + 30 * n} 500 20 {40 + 9 * n} re f" for n in range(3))
    heat = "".join(f" 0.{n} 0 0 rg {50 + 30 * n} 500 20 20 re f" for n in range(6))
    stripes = "".join(f" 0.9 g 50 {500 + 30 * n} 200 15 re f" for n in range(9))
    assert pdf(text + bars) == pdf(text + heat) == "Sales\n[Drawing]"
    assert pdf(text + stripes) == "Sales"


@pytest.mark.parametrize(
    ("markup", "marks"),
    [
        ("Take $3/4$ of a tablet.", ["[Fraction: 3 over 4]"]),
        ("$ x = 120/(7 + 8) $", ["[Fraction: 120 over 7+8]"]),
        (
            "$ sum_(i=1)^n i $",
            ["[Formula: its signs are read line by line, and may be out of order]"],
        ),
        ("#underline[Total] due\\ Total paid", []),
        ("#table([12], [34], [56])", []),
    ],
)
def test_a_formula_in_a_pdf_is_marked(markup, marks):
    lines = convert("a.pdf", samples.pdf(markup)).text.split("\n")[1:]
    assert [each for each in lines if each.startswith("[")] == marks


def test_a_page_of_one_column_is_read_from_the_top_whatever_is_drawn_first():
    assert pdf(drawn((50, 50, "Foot"), (50, 600, "Body"), (300, 700, "Top"))) == "Top\nBody\nFoot"


def test_a_table_whose_grid_would_be_a_guess_is_marked():
    spanning = (50, 715, "Stock"), (150, 715, "What came in and what went out")
    assert pdf(drawn(*spanning, *CELLS)).startswith("[Columns aligned by position")


def test_letters_that_a_font_misnames_are_marked():
    for words, is_marked in (("فووا تلووور الوووطن يرسووو", True), ("في تطوير الوطن", False)):
        assert ("wrongly" in convert("a.pdf", samples.pdf(words)).text) == is_marked


def test_an_xls_has_its_comments_charts_and_hidden_cells():
    assert list(filter(None, convert("a.xls", samples.old("notes.xls")).text.split("\n"))) == [
        *("## Sheet: Costs", "| Item | Price | [hidden column] Code |", "| --- | --- | --- |"),
        "| Tea | 4 [Comment by Ann: Was 5] | a |",
        "| [hidden row] Gin | 9 | b |",
        "| [Comment by Bo: Ask Łukasz] |  |  |",
        *("[Chart: Prices]", "## Sheet: Graph", "[Chart: Trend]"),
    ]


def test_the_old_formats_mark_pictures_and_tables_in_their_places():
    # A DOC's text has the code 1 where a picture stands, and 8 where a drawing does.
    end, anchors = (each.encode("utf-16-le") for each in ("The end.", "The \x01 \x08."))
    text = convert("a.doc", samples.old("letter.doc").replace(end, anchors)).text
    assert text.endswith("The [Image or embedded object] [Drawing].")
    first, second = convert("a.ppt", samples.old("slides.ppt")).text.split("[Slide 2]")
    assert "[Table" in second and "[Table" not in first


def test_the_old_formats_say_what_they_may_lose():
    for name in ("letter.doc", "slides.ppt"):
        assert f"Save it as {name[-3:].upper()}X" in convert(name, samples.old(name)).warnings[0]
