"""The simulator's ledger, in files that all processes share."""

import json
import os
import time
from pathlib import Path
from types import SimpleNamespace


class Ledger:
    def __init__(self, folder):
        self.folder = Path(folder).resolve()
        self._path = self.folder / "ledger"
        self._notes, self._offset = [], 0

    def __reduce__(self):
        return Ledger, (self.folder,)

    def mark(self, name):
        """Give True the first time only."""
        (self.folder / "marks").mkdir(exist_ok=True)
        try:
            (self.folder / "marks" / name).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def is_marked(self, name):
        return (self.folder / "marks" / name).exists()

    def note(self, what, **facts):
        line = json.dumps({"what": what, "time": time.time(), **facts})
        file = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        try:  # A kill can cut a write short, so each starts a line of its own.
            os.write(file, f"\n{line}\n".encode())
        finally:
            os.close(file)

    def from_now(self):
        """A view without the earlier notes, which is quick to read however long the run."""
        view = Ledger(self.folder)
        self.read()
        view._offset = self._offset
        return view

    def read(self, *kinds):
        self._path.touch()
        with self._path.open("rb") as file:
            file.seek(self._offset)
            whole, newline, _ = file.read().rpartition(b"\n")
        self._offset += len(whole + newline)
        lines = [line for line in whole.splitlines() if line.endswith(b"}")]
        self._notes += [SimpleNamespace(**json.loads(line)) for line in lines]
        return [each for each in self._notes if each.what in kinds]
