"""Equations as LaTeX, from Office's markup (OMML) and from the web's (MathML)."""

from typing import Any

_OFFICE_FORMS = {
    "f": r"\frac{%(num)s}{%(den)s}",
    "sSup": "%(base)s^{%(sup)s}",
    "sSub": "%(base)s_{%(sub)s}",
    "sSubSup": "%(base)s_{%(sub)s}^{%(sup)s}",
    "sPre": "{}_{%(sub)s}^{%(sup)s}%(base)s",
    "rad": r"\sqrt[%(deg)s]{%(e)s}",
    "func": "%(fName)s{%(e)s}",
    "limLow": r"\underset{%(lim)s}{%(e)s}",
    "limUpp": r"\overset{%(lim)s}{%(e)s}",
    "borderBox": r"\boxed{%(e)s}",
}
_OFFICE_PARTS = ("e", "num", "den", "sub", "sup", "deg", "fName", "lim")
_WEB_FORMS = {
    "mfrac": r"\frac{%s}{%s}",
    "msup": "{%s}^{%s}",
    "msub": "{%s}_{%s}",
    "msubsup": "{%s}_{%s}^{%s}",
    "munder": r"\mathop{%s}_{%s}",
    "mover": r"\mathop{%s}^{%s}",
    "munderover": "{%s}_{%s}^{%s}",
}
_OFF = ("0", "off", "false")
# The invisible operators only say that a function is applied, or that a product is meant.
_ESCAPES = str.maketrans({"{": r"\{", "}": r"\}", "%": r"\%", "\u2061": "", "\u2062": ""})


def from_omml(element: Any) -> str:
    """The LaTeX of an lxml element."""
    tag = str(element.tag).rpartition("}")[2]
    if tag in ("t", "delText"):
        return str(element.text or "").translate(_ESCAPES)
    children = [(str(each.tag).rpartition("}")[2], from_omml(each)) for each in element]
    parts = dict.fromkeys(_OFFICE_PARTS, "") | dict(children)
    base, items = parts["e"], [text for name, text in children if name in ("e", "mr")]

    def option(name: str, default: str) -> str:
        found = element.find(f"{{*}}{tag}Pr/{{*}}{name}")
        return default if found is None else str(next(iter(found.values()), "on"))

    match tag:
        case "f" if option("type", "") == "noBar":
            return rf"{{{parts['num']} \atop {parts['den']}}}"
        case "d":
            inner = option("sepChr", "|").join(items)
            start, end = option("begChr", "("), option("endChr", ")")
            return start.translate(_ESCAPES) + inner + end.translate(_ESCAPES)
        case "nary":
            ends = (("_", parts["sub"]), ("^", parts["sup"]))
            limits = "".join(f"{sign}{{{text}}}" for sign, text in ends if text)
            return f"{option('chr', '∫')}{limits}{{{base}}}"
        case "acc":
            accent = option("chr", "\u0302")
            return (base if len(base) == 1 else f"{{{base}}}") + accent
        case "bar":
            return rf"\{'over' if option('pos', 'bot') == 'top' else 'under'}line{{{base}}}"
        case "groupChr":
            side = "over" if option("pos", "bot") == "top" else "under"
            return rf"\{side}set{{{option('chr', '⏟')}}}{{{base}}}"
        case "phant" if option("show", "on") in _OFF:
            return ""
        case "m" | "eqArr":
            return _matrix(items)
        case "mr":
            return " & ".join(items)
        case "del" if deleted := "".join(text for _, text in children):
            return f"[deleted: {deleted}]"
    if form := _OFFICE_FORMS.get(tag):
        parts["base"] = base if len(base) == 1 else f"{{{base}}}"
        return (form % parts).replace(r"\sqrt[]", r"\sqrt")
    return "".join(text for _, text in children)


def from_mathml(tag: Any) -> str:
    """The LaTeX of a Beautiful Soup tag."""
    if tag.name == "math" and (source := tag.find("annotation", encoding="application/x-tex")):
        return str(source.get_text().strip())
    parts = [from_mathml(each) for each in tag.find_all(recursive=False)]
    if not parts:
        return str(tag.get_text().strip().translate(_ESCAPES))
    if (form := _WEB_FORMS.get(tag.name)) and form.count("%s") == len(parts):
        return form % tuple(parts)
    match tag.name:
        case "semantics":
            return parts[0]
        case "msqrt":
            return rf"\sqrt{{{''.join(parts)}}}"
        case "mroot":
            return rf"\sqrt[{parts[-1]}]{{{parts[0]}}}"
        case "mfenced":
            return f"{tag.get('open', '(')}{','.join(parts)}{tag.get('close', ')')}"
        case "mtable":
            return _matrix(parts)
        case "mtr" | "mlabeledtr":
            return " & ".join(parts)
        case "mmultiscripts" | "menclose":
            return f"[{tag.name}: {', '.join(parts)}]"
    return "".join(parts)


def _matrix(rows: list[str]) -> str:
    return r"\begin{matrix}" + r" \\ ".join(rows) + r"\end{matrix}"
