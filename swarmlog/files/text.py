"""From bytes to text."""


def encoding_of(data: bytes) -> str:
    """The encoding of a file that declares none."""
    import chardet

    era, whole = chardet.EncodingEra.MODERN_WEB, len(data) + 1
    found = chardet.detect(data, encoding_era=era, max_bytes=whole, prefer_superset=True)
    return found["encoding"] or "utf-8"


def decode(data: bytes) -> tuple[str, tuple[str, ...]] | None:
    """The text and any warning, or None for bytes that are not text."""
    try:
        text = data.decode(encoding := encoding_of(data))
    except UnicodeDecodeError:
        return None
    if text.count("\0") > len(text) / 50:  # Exports have a stray NUL.
        return None
    text = text.replace("\0", "").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
    if encoding.lower().startswith("utf") or data.isascii():
        return text, ()
    guess = f"It is not UTF-8, and was read as {encoding}. If letters look wrong, save it as UTF-8."
    return text, (guess,)
