"""From bytes to text."""


def encoding_of(data: bytes) -> str:
    return _detected(data)[0]


def _detected(data: bytes) -> tuple[str, float]:
    import chardet

    era, whole = chardet.EncodingEra.MODERN_WEB, len(data) + 1
    found = chardet.detect(data, encoding_era=era, max_bytes=whole, prefer_superset=True)
    return found["encoding"] or "utf-8", found["confidence"]


def decode(data: bytes) -> tuple[str, tuple[str, ...]] | None:
    """The text and any warning, or None for bytes that are not text."""
    encoding, confidence = _detected(data)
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
