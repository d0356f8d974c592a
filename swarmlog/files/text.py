"""From bytes to text."""

import re

# A pound or yen sign before a price is a letter in these encodings, which can seem to fit.
_PRICE, _WITHOUT_POUND = re.compile(rb"[\xa3\xa5](?<![\w\x80-\xff].) ?\d"), ("cp1250", "cp1251")


def decode(data: bytes) -> tuple[str, tuple[str, ...]] | None:
    """The text and any warning, or None for bytes that are not text."""
    import chardet

    found = chardet.detect(
        data,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(data) + 1,
        prefer_superset=True,
        exclude_encodings=_WITHOUT_POUND if _PRICE.search(data) else None,
    )
    encoding = found["encoding"] or "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        return None
    if text.count("\0") > len(text) / 50:  # Exports have a stray NUL.
        return None
    text = text.replace("\0", "").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
    if encoding.lower().startswith("utf") or found["confidence"] > 0.9:
        return text, ()
    guess = f"It is not UTF-8, and was read as {encoding}. If letters look wrong, save it as UTF-8."
    return text, (guess,)
