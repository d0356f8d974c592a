"""Why a file is refused. Readers give the cause, and `refusing` adds the file's name."""

from collections.abc import Iterator
from contextlib import contextmanager

from swarmlog.events.errors import InvalidRequest

ENCRYPTED = "it is encrypted. Save it without a password."


class FileRefused(Exception):
    """Its message is the cause, which ends a sentence that names the file."""


def refused(name: str, cause: str) -> InvalidRequest:
    return InvalidRequest(f"Cannot read {name!r}: {cause}")


def check_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise refused(name, f"it is too large: the limit is {limit:,} bytes (max_file_bytes).")


def too_large(what: str, limit: int) -> FileRefused:
    return FileRefused(f"it is too large: {what} would take more than {limit:,} bytes unpacked.")


def missing_extra(error: ModuleNotFoundError, extra: str) -> str:
    return f'{error.name} is not installed. In a clone of swarmlog, run: pip install ".[{extra}]"'


@contextmanager
def refusing(name: str, extra: str) -> Iterator[None]:
    """Turn whatever a reader or its library raises into one error that names file and cause."""
    try:
        yield
    except FileRefused as refusal:
        raise refused(name, str(refusal)) from None
    except ModuleNotFoundError as error:
        raise refused(name, missing_extra(error, extra)) from None
    except MemoryError:
        raise refused(name, "it is too large for the memory.") from None
    except RecursionError:
        raise refused(name, "it is nested too deeply.") from None
    except Exception as error:  # Parsers raise anything at all when they meet a damaged file.
        detail = " ".join(str(error).split())[:200] or type(error).__name__
        raise refused(name, f"it is corrupt ({detail!r}).") from error
