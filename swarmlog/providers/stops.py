"""The option `stop`, for a protocol that does not have it."""

from collections.abc import Sequence

from swarmlog.definitions.model import Completion
from swarmlog.providers.wire import OnText


class Stops:
    """Passes text on up to the first stop sequence. The rest is read only for its usage."""

    def __init__(self, sequences: Sequence[str], on_text: OnText) -> None:
        self._sequences, self._on_text = [each for each in sequences if each], on_text
        self._longest = max(map(len, self._sequences), default=1)
        self._held = ""  # It may be the start of a sequence.
        self._stopped = False

    def on_text(self, text: str) -> None:
        if self._stopped or not text:
            return
        if not self._sequences:
            self._on_text(text)
            return
        text = self._held + text
        end = self._first(text)
        self._stopped = end is not None
        if end is None:
            end = max(0, len(text) - self._longest + 1)
        self._held = text[end:]
        if end:
            self._on_text(text[:end])

    def cut(self, completion: Completion) -> Completion:
        end = self._first(completion.text)
        if end is None or completion.stop == "refusal":
            return completion
        return Completion(completion.text[:end], usage=completion.usage)

    def _first(self, text: str) -> int | None:
        return min((text.index(each) for each in self._sequences if each in text), default=None)
