"""Estimating tokens without a tokenizer, and choosing which texts to shorten."""

from collections.abc import Iterable, Sequence

from swarmlog.events import types as ev
from swarmlog.events.values import Attachment
from swarmlog.projections.state import Said

IMAGE_TOKENS = 1600
"""An image, or a page of a scan, takes about this many at the size to which providers scale it."""
_FRAME_TOKENS = 6
"""A provider wraps each message in a role and delimiters."""
_MARK_TOKENS = 30
_SHORTEST_TOKENS = 40
_MOST_FILE_TOKENS = 100_000


def text_tokens(text: str) -> int:
    """Four ASCII characters make a token, and so does one CJK character."""
    if text.isascii():
        return len(text) // 4
    further_bytes = len(text.encode("utf-8", "surrogatepass")) - len(text)
    return (len(text) + further_bytes * 3 // 2) // 4


def event_tokens(event: Said) -> int:
    if type(event) is ev.Message and not event.files:
        return _FRAME_TOKENS + text_tokens(event.text)
    if type(event) is ev.ToolResult and not event.files:
        return _FRAME_TOKENS + text_tokens(event.content)
    if type(event) is ev.ToolCall:
        return 2 * _FRAME_TOKENS + text_tokens(f"{event.tool}{event.arguments}")
    if type(event) is ev.ModelReplied:  # Much of a native part is a signature, which is not read.
        return text_tokens(repr(event.native.parts)) // 2 if event.native else 0
    return _FRAME_TOKENS + sum(_parts(event))


def total_tokens(said: Iterable[Said], cuts: Iterable[ev.Cut] = ()) -> int:
    return sum(map(event_tokens, said)) - saved_tokens(cuts)


def saved_tokens(cuts: Iterable[ev.Cut]) -> int:
    return sum(whole - kept - _MARK_TOKENS for _, _, kept, whole in cuts)


def cuts_to_fit(said: Sequence[Said], room: int) -> tuple[ev.Cut, ...]:
    """The longest parts are cut to one length. Many short parts may still exceed `room`."""
    parts = sorted(
        (size, event.seq, part) for event in said for part, size in enumerate(_parts(event))
    )
    media = {cut[:2] for cut in media_cuts(said)}
    room -= total_tokens(said) - sum(size for size, *_ in parts)
    cuts = []
    for place, (size, seq, part) in enumerate(parts):
        share = max(room // (len(parts) - place) - _MARK_TOKENS, _SHORTEST_TOKENS)
        if size > share + _MARK_TOKENS:
            kept = 0 if (seq, part) in media else share
            cuts.append((seq, part, kept, size))
            size = kept + _MARK_TOKENS
        room -= size
    return tuple(sorted(cuts))


def media_cuts(said: Iterable[Said]) -> list[ev.Cut]:
    """The cuts that leave out every image and scan."""
    return [
        (event.seq, part, 0, _file_tokens(file))
        for event in said
        if type(event) is ev.Message or type(event) is ev.ToolResult
        for part, file in enumerate(event.files, 1)
        if _is_media(file)
    ]


def _parts(event: Said) -> list[int]:
    """The tokens of an event's own text, and then of each of its files."""
    if isinstance(event, ev.Message):
        return [text_tokens(event.text), *map(_file_tokens, event.files)]
    if isinstance(event, ev.ToolResult):
        return [text_tokens(event.content), *map(_file_tokens, event.files)]
    if isinstance(event, ev.ToolCall):
        return [text_tokens(str(event.arguments))]
    if isinstance(event, ev.ReplyRejected | ev.ReplyInterrupted | ev.Briefed):
        return [text_tokens(event.text)]
    return []


def _is_media(file: Attachment) -> bool:
    return file.text is None or file.media_type.startswith("image/")


def _file_tokens(file: Attachment) -> int:
    """A file that was stored without an estimate is judged by its kind and size."""
    if file.tokens is not None:
        return file.tokens
    return IMAGE_TOKENS if _is_media(file) else min(file.size // 4, _MOST_FILE_TOKENS)
