"""The signs of symbol fonts, as Unicode."""

import re

from swarmlog.files.marks import mark

# These fonts draw other signs than their codes stand for: "mg" in Symbol reads as "μγ".
SYMBOL_FONTS = {
    "Symbol": str.maketrans(
        "abcdefghijklmnopqrstuvwxyzDFGLPQSWXY£³¹»´¸¥®¬·Öå¶",  # noqa: RUF001
        "αβχδεφγηιϕκλμνοπθρστυϖωξψζΔΦΓΛΠΘΣΩΞΨ≤≥≠≈×÷∞→←•√∑∂",  # noqa: RUF001
    ),
    "Wingdings": str.maketrans("ûüýþ¨oq§àè", "✗✓☒☑☐☐☐▪→→"),
    "Wingdings 2": str.maketrans("OPQRST£", "✗✓☒☑☒☒☐"),
}
_SAME_IN_SYMBOL = " !#%&()+,-./0123456789:;<=>?[]_{|}°±"


def in_font(text: str, font: str) -> str:
    if font not in SYMBOL_FONTS:
        return text
    return re.sub("[!-\xff\uf021-\uf0ff]", lambda at: symbol(chr(ord(at[0]) & 0xFF), font), text)


def private_signs(text: str, font: str) -> str:
    """Replace the private codes, which mean something only in their font."""
    return re.sub("[\uf021-\uf0ff]", lambda at: symbol(chr(ord(at[0]) & 0xFF), font), text)


def symbol(code: str, font: str) -> str:
    if ord(code) in SYMBOL_FONTS.get(font, ()) or (font == "Symbol" and code in _SAME_IN_SYMBOL):
        return code.translate(SYMBOL_FONTS[font])
    return mark("Symbol", f"{font} {ord(code)}")
