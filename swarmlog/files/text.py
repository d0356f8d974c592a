"""From bytes to text."""

import re

# Such lines fit every encoding, and a table's rows of figures would drown out its heading.
_PLAIN = rb"[\x08\t\x0b-\x1a\x1c-\x7f]*+"
_ASCII_LINE = re.compile(rb"(?im)^(?!.*(?:charset|coding))%b\0?%b(?:\n|\Z)" % (_PLAIN, _PLAIN))


def encoding_of(data: bytes) -> str:
    return detect(data)[0]


def detect(data: bytes) -> tuple[str, float]:
    """The encoding, and the confidence in it, from 0 to 1."""
    import chardet

    data, era = _ASCII_LINE.sub(b"", data), chardet.EncodingEra.MODERN_WEB
    fits = chardet.detect_all(
        data, ignore_threshold=True, encoding_era=era, max_bytes=len(data) + 1, prefer_superset=True
    )
    # Windows-1252 is by far the commonest, so it wins a near tie: "£5" is not the Polish "Ł5".
    found = max(fits, key=lambda fit: fit["confidence"] * (1 + (fit["encoding"] == "Windows-1252")))
    return found["encoding"] or "utf-8", found["confidence"]


def decode(data: bytes) -> tuple[str, tuple[str, ...]] | None:
    """The text and any warning, or None for bytes that are not text."""
    encoding, confidence = detect(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        return None
    if text.count("\0") > len(text) / 50:  # Exports have a stray NUL.
        return None
    text = text.replace("\0", "").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
    if encoding.lower().startswith("utf") or confidence > 0.9:
        return text, ()
    guess = f"It is not UTF-8, and was read as {encoding}. If letters look wrong, save it as UTF-8."
    return text, (guess,)
