"""Standard input, output and error. Control characters are escaped in all that is written."""

import io
import json
import logging
import os
import re
import select
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TextIO

from swarmlog.events.errors import InvalidRequest, describe
from swarmlog.events.plain import to_text, well_formed
from swarmlog.files.text import decode

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_OFF_THE_LINE = re.compile(r"[\t\n\u2028-\u202e\u2066-\u2069]")  # breaks, and changes of direction

_real_stdout: list[TextIO] = []
SILENCE_SECONDS = 3.0
"""Seconds after which the user is told that the command waits for a silent pipe."""


def _escaped(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()


def inert(text: str) -> str:
    """The text, with the control characters that a terminal would obey escaped."""
    return _CONTROLS.sub(_escaped, well_formed(text).replace("\r\n", "\n"))


def line(value: object, most: int | None = None) -> str:
    """Text or plain data on one line, so that it cannot pass for a line of ours."""
    text = to_text(value)
    if most is not None and len(text) > most:
        text = f"{text[:most]}..."
    return _OFF_THE_LINE.sub(_escaped, inert(text))


def hanging(text: str, indent: int) -> str:
    """The text with its later lines indented, so that they cannot pass for lines of ours."""
    return inert(text).replace("\n", "\n" + " " * indent)


def shell_word(word: str) -> str:
    """What to type in order to pass exactly this argument."""
    if word.isprintable():
        return shlex.quote(word)
    data = well_formed(word).encode() if re.search("[\ud800-\udc7f]", word) else os.fsencode(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in data) + "'"


def answers() -> TextIO:
    """The real standard output."""
    return _real_stdout[-1] if _real_stdout else sys.stdout


def out(text: str, end: str = "\n") -> None:
    """Write an answer. Raises `BrokenPipeError` if nobody reads any more."""
    _write(answers(), inert(text), end)


def out_json(value: object) -> None:
    """One line of ASCII, which carries any text exactly, whatever the locale."""
    _write(answers(), json.dumps(value))


def named(id: str, tenant: str | None) -> str:
    """An id in a list that may cover several tenants, as it is typed in a command."""
    return line(id) if tenant is None else f"{line(id)} --tenant {shell_word(tenant)}"


def with_tenants(
    table: Sequence[Sequence[object]], tenants: Sequence[str | None]
) -> Sequence[Sequence[object]]:
    """The table with a first column for its rows' tenants, unless no row has one."""
    if not any(tenants):
        return table
    return [(cell or "-", *row) for cell, row in zip(["TENANT", *tenants], table, strict=True)]


def out_table(rows: Sequence[Sequence[object]]) -> None:
    """Aligned columns. No cell is ever cut, since ids are there to be copied."""
    cells = [[line(cell) for cell in row] for row in rows]
    widths = [min(40, max(map(len, column))) for column in zip(*cells, strict=True)]
    out("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))


def note(text: str) -> None:
    """Write anything that is not an answer."""
    with suppress(BrokenPipeError):
        _write(sys.stderr, inert(text))


def _write(stream: TextIO, text: str, end: str = "\n") -> None:
    try:
        stream.write(text if text.endswith(end) else text + end)
        stream.flush()
    except OSError:  # What is still buffered would fail again when Python exits.
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        raise


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        cause = record.exc_info and record.exc_info[1]
        note(f"WARNING: {record.getMessage()} {describe(cause) if cause else ''}".rstrip())


class _PlainNotes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


@contextmanager
def showing(logger: logging.Logger) -> Iterator[None]:
    """Write all that a logger says as notes, for a command whose progress that is."""
    handler, level = _PlainNotes(), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = True


@contextmanager
def in_use() -> Iterator[None]:
    """While a command runs, no character stops a write, and no warning brings a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    logger, handler = logging.getLogger("swarmlog"), _Notes(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def only_answers() -> Iterator[None]:
    """Send what users' code and its child processes print to standard error."""
    if _real_stdout:
        yield
        return
    number, encoding = sys.stdout.fileno(), sys.stdout.encoding
    with open(os.dup(number), "w", encoding=encoding, errors="backslashreplace") as real:
        os.dup2(sys.stderr.fileno(), number)
        _real_stdout.append(real)
        try:
            yield
        finally:
            _real_stdout.pop()
            with suppress(BrokenPipeError):
                sys.stdout.flush()
            os.dup2(real.fileno(), number)


def piped_text(limit: int, setting: str, wait: bool = True) -> str:
    """All of standard input, unless it is a terminal or, without `wait`, idle and inherited."""
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    source, data, told = sys.stdin.fileno(), bytearray(), False
    while len(data) <= limit:
        if not told and not select.select([source], [], [], SILENCE_SECONDS)[0]:
            if not (wait or data) and _is_inherited(source):
                note("The inherited standard input is silent. --stdin waits for it.")
                return ""
            note("Waiting for the end of the piped input. --no-stdin does without it.")
            told = True
        if not (more := os.read(source, 2**16)):
            return _decoded(data)
        data += more
    raise InvalidRequest(f"The piped input is over the limit of {limit:,} bytes ({setting}).")


def _is_inherited(source: int) -> bool:
    """Whether the parent process has the same standard input, which may then never close."""
    try:
        return os.path.samestat(os.fstat(source), os.stat(f"/proc/{os.getppid()}/fd/0"))
    except OSError:
        return False


def _decoded(data: bytearray) -> str:
    if not (decoded := decode(bytes(data))):
        raise InvalidRequest("The piped input is not text. Attach a file with --file.")
    for warning in decoded[1]:
        note(f"The piped input: {warning}")
    return decoded[0]
