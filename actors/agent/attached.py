"""The files of one tool call, which wait for the commit of its result."""

from swarmlog.definitions.context import NewFile
from swarmlog.events.errors import InvalidRequest
from swarmlog.events.sizes import Bounds

_MAX_NOTES = 20


class Attached:
    """A file past a limit is let go at once. The tool has done its work, so it gets no error."""

    def __init__(self, one: Bounds, together: Bounds) -> None:
        self._one, self._together, self._bytes = one, together, 0
        self.files: list[NewFile] = []
        self._notes: list[str] = []

    def add(self, file: NewFile) -> None:
        try:
            size = self._one.check(file.data, "it")
            size += self._together.check(file.text, "its text")
            if self._bytes + size > self._together.size:
                raise self._together.refusal("the call's files")
        except InvalidRequest as error:
            self._notes.append(f"[The user does not get the file {file.name!r}, since {error}]")
        else:
            self._bytes += size
            self.files.append(file)

    @property
    def notes(self) -> list[str]:
        """What the model is told of the files that were let go."""
        more = len(self._notes) - _MAX_NOTES
        return self._notes[:_MAX_NOTES] + [f"[The same goes for {more:,} more.]"] * (more > 0)
