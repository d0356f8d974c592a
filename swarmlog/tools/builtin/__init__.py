"""The tools that an actor file can name. Each works in the working folder of its process."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from swarmlog.definitions.tool import Tool
from swarmlog.tools.builtin import files, shell, web


class BuiltIn(NamedTuple):
    function: Callable[..., Any]
    danger: str | None = None
    """Why it needs consent. One that needs none only reads."""


BUILT_IN = {
    "code_search": BuiltIn(files.code_search),
    "file_reader": BuiltIn(files.file_reader),
    "file_write": BuiltIn(files.file_write, "file writes"),
    "shell_execute": BuiltIn(shell.shell_execute, "shell access"),
    "http_request": BuiltIn(web.Web().http_request, "network access"),
}


def built_in(name: str, description: str, allowed_hosts: Sequence[str]) -> Tool[..., Any]:
    function, danger = BUILT_IN[name]
    if name == "http_request":
        function = web.Web(allowed_hosts).http_request
    return Tool(function, description=description or None, read_only=danger is None)
