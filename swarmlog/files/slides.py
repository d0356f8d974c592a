"""Writing out in a PPTX, as ordinary text, whatever its reader would drop or flatten."""

from typing import Any

from swarmlog.files.equations import from_omml
from swarmlog.files.numbering import numeral
from swarmlog.files.package import Package
from swarmlog.files.symbols import in_font, private_signs

_STYLES = {
    "alphaLc": "lowerLetter",
    "alphaUc": "upperLetter",
    "romanLc": "lowerRoman",
    "romanUc": "upperRoman",
}
_FORMS = {"ParenBoth": "({})", "ParenR": "{})", "Plain": "{}"}


def spell_out(package: Package, main: str) -> None:
    for slide, content in package.related(main, "slide"):
        for name, root in [(slide, content), *package.related(slide, "notesSlide")]:
            _rewrite(package, name, root)
            package.replace(name, root)


def _rewrite(package: Package, name: str, root: Any) -> None:
    p = root.tag.partition("}")[0] + "}"
    a = p.replace("presentationml", "drawingml")

    def run(text: str) -> Any:
        made = _nested(root, a + "r", a + "t")
        made[0].text = text
        return made

    for choices in list(root.iter("{*}AlternateContent")):
        # The first choice has an equation's markup, and the last only a picture of it.
        if choices.find(".//{*}oMath") is not None:
            for each in list(choices[0]):
                choices.addprevious(each)
            choices.getparent().remove(choices)
    for each in list(root.iter("{*}m")):
        if equations := each.findall(".//{*}oMath"):
            text = " ".join(f"${from_omml(one)}$" for one in equations)
            each.getparent().replace(each, run(text))
    for each in root.iter(a + "r"):
        # A run names one font for its letters, and another for the codes of symbols.
        letters, signs = (each.find(f"{a}rPr/{a}{kind}") for kind in ("latin", "sym"))
        for words in each.iter(a + "t") if letters is not None or signs is not None else ():
            text = in_font(words.text or "", "" if letters is None else letters.get("typeface"))
            words.text = text if signs is None else private_signs(text, signs.get("typeface"))
    for frame in list(root.iter(p + "graphicFrame", p + "pic")):
        if frame.find(".//{*}tbl") is None:
            shape = _nested(root, p + "sp", p + "txBody", a + "p")
            shape[0][0].append(run(package.drawing(name, frame)))
            if (place := frame.find(".//{*}xfrm")) is not None:
                place.tag = a + "xfrm"
                shape.insert(0, root.makeelement(p + "spPr"))
                shape[0].append(place)
            frame.getparent().replace(frame, shape)
    for body in root.iter("{*}txBody"):
        counts: dict[int, tuple[Any, int]] = {}
        for paragraph in body.iterfind("{*}p"):
            if (label := _label(paragraph, counts)) is not None:
                bullet = paragraph.find("{*}pPr/{*}buAutoNum")
                bullet.getparent().replace(bullet, root.makeelement(a + "buNone"))
                paragraph.insert(1, run(f"{label} "))


def _label(paragraph: Any, counts: dict[int, tuple[Any, int]]) -> str | None:
    """Count a paragraph. A list goes on past deeper and empty paragraphs, and past no other."""
    if paragraph.find(".//{*}t") is None:
        return None
    own, bullet = paragraph.find("{*}pPr"), paragraph.find("{*}pPr/{*}buAutoNum")
    depth = 0 if own is None else int(own.get("lvl", 0))
    before, count = counts.get(depth, (None, 0))
    for at in [each for each in counts if each >= depth]:
        del counts[at]
    if bullet is None:
        return None
    kind, start = scheme = bullet.get("type", ""), int(bullet.get("startAt", 1))
    counts[depth] = scheme, count + 1 if scheme == before else start
    form = next((form for ending, form in _FORMS.items() if kind.endswith(ending)), "{}.")
    return form.format(numeral(counts[depth][1], _STYLES.get(kind[:7], "decimal")))


def _nested(near: Any, tag: str, *inner: str) -> Any:
    element = near.makeelement(tag)
    if inner:
        element.append(_nested(near, *inner))
    return element
