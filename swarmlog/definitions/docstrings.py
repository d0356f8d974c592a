"""Reading a description and its parameters from a docstring in Google, NumPy or Sphinx style."""

import inspect
import re
from collections.abc import Collection

_HEADING = re.compile(
    r"(?i)\s*(?:(?:keyword|other) )?(?:args|arguments|params|parameters)(?::|:?\n\s*-{3,})\s*"
)
_ANY_HEADING = re.compile(r"\s*\w[\w ]*(?::|\n\s*-{3,})\s*")
_NAMES = r"(?P<names>[`*]*\w+[`*]*(?:, *[`*]*\w+[`*]*)*)"
_GOOGLE = re.compile(
    rf"\s*(?:[-*•] +)?{_NAMES} *(?:\((?P<type>.*?)\))? *(?::| --? | [\u2013\u2014] )(?P<text>.*)"
)
_NUMPY = re.compile(rf"\s*{_NAMES}(?: *:(?P<type>.*))?(?P<text>)")
_SPHINX = re.compile(
    r"\s*[:@](?:param|parameter|arg|argument|key|keyword) +(?:(?P<type>[^:]+) +)?"
    r"(?P<names>\w+) *:(?P<text>.*)"
)
_SPHINX_TYPE = re.compile(r"\s*[:@]type +(?P<names>\w+) *:(?P<type>.*)(?P<text>)")
_ONLY_A_TYPE = re.compile(r"([\w.]+(\[.*\])?( *\| *[\w.]+(\[.*\])?)*)?(,? *optional)?")
"""Matches a docstring's note that only gives a type, which the schema states already."""


def read_docstring(function: object, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """Return the description, and the entries for the parameters `names`, which it then lacks."""
    call = inspect.getattr_static(type(function), "__call__", None)  # of a callable object
    text = (inspect.isfunction(call) and inspect.getdoc(call)) or inspect.getdoc(function) or ""
    lines = re.split(r"\n(?! *-{3,} *$)", text, flags=re.MULTILINE)  # An underline stays attached.
    description: list[str] = []
    parameters: dict[str, str] = {}
    heading, heading_is_due, at = "", False, 0
    while at < len(lines):
        line, end = lines[at], _end_of_entry(lines, at)
        styles = [_SPHINX, _SPHINX_TYPE, *[_NUMPY if "\n" in heading else _GOOGLE] * bool(heading)]
        entry = next(filter(None, (each.fullmatch(line) for each in styles)), None)
        about = re.findall(r"\w+", entry["names"]) if entry else []
        if entry and all(name in names for name in about):
            entry_text = _entry_text(entry, lines[at + 1 : end])
            for name in about:
                parameters[name] = f"{parameters.get(name, '')} {entry_text}".strip()
        elif _HEADING.fullmatch(line):
            heading, heading_is_due, end = line, True, at + 1
        elif heading and line.strip() and not _ends_section(line, heading, bool(entry)):
            description += [heading] * heading_is_due + lines[at:end]
            heading_is_due = False
        else:
            heading, end = "" if line.strip() else heading, at + 1
            description.append(line)
        at = end
    return re.sub(r"\n\s*\n", "\n\n", "\n".join(description)).strip(), parameters


def _ends_section(line: str, heading: str, is_entry: bool) -> bool:
    if _indent(line) > _indent(heading):
        return False
    return not is_entry or _ANY_HEADING.fullmatch(line) is not None


def _end_of_entry(lines: list[str], start: int) -> int:
    """An entry goes on for as long as lines are indented more than its first."""
    end = start + 1
    for at in range(start + 1, len(lines)):
        if lines[at].strip():
            if _indent(lines[at]) <= _indent(lines[start]):
                break
            end = at + 1
    return end


def _entry_text(entry: re.Match[str], rest: list[str]) -> str:
    text = inspect.cleandoc("\n".join([entry["text"], *rest])).strip()
    kind = (entry["type"] or "").strip()
    return text if _ONLY_A_TYPE.fullmatch(kind) else f"{text} ({kind})".lstrip()


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
