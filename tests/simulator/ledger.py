"""What clients were told, what tools and models did and which faults struck, outside the log."""

from types import SimpleNamespace


class Ledger:
    def __init__(self, clock):
        self._clock = clock
        self.notes = []
        self._marks = set()

    def note(self, what, **facts):
        self.notes.append(SimpleNamespace(what=what, time=self._clock(), **facts))
        return self.notes[-1]

    def read(self, *kinds):
        return [each for each in self.notes if each.what in kinds]

    def mark(self, name):
        """Give True the first time only."""
        is_new = name not in self._marks
        self._marks.add(name)
        return is_new

    def is_marked(self, name):
        return name in self._marks
