"""What makes an actor unsafe. These are guesses from words, and only ask for consent.

What a dangerous tool or graph may do rests on that consent alone, in `assembly.py`.
"""

import re

from swarmlog.definitions.providers import SECRET_OPTIONS
from swarmlog.events.errors import ConfigurationError
from swarmlog.features.actor_files.checking import Checked
from swarmlog.features.actor_files.schema import ToolEntry
from swarmlog.features.graphs.options import GraphOptions
from swarmlog.features.graphs.table import GRAPHS
from swarmlog.tools.builtin import BUILT_IN

_RUN = r"(run|runs|running|exec|execut\w+|eval|evaluates?|spawns?)"
_CHANGE = (
    r"(writ(e|es|er|ing)|overwrit\w+|delet(e|es|er|ing)|remov(e|es|ing)|creat(e|es|ing)|sav(e|es|ing)"
    r"|edit(s|or|ing)?|modif(y|ies)|mov(e|es)|renam(e|es)|appends?)"
)
_FILES = r"(files?|filesystem|fs|disk|folders?|dir|director(y|ies))"
_CODE = r"(code|python|javascript|scripts?)"
_NEAR = r"( \w+){0,3} "
_SIGNS = {
    "shell access": r"shell|bash|zsh|powershell|subprocess|sudo|ssh|os system"
    rf"|{_RUN}{_NEAR}(commands?|cmd|programs?|process(es)?|terminal)"
    rf"|(command|cmd|system|terminal) {_RUN}|(system|terminal) (commands?|calls?)",
    "file writes": rf"{_CHANGE}{_NEAR}{_FILES}|{_FILES} {_CHANGE}|rm|rmdir|mkdir|chmod",
    "network access": r"https?|curl|wget|ftp|sockets?|webhooks?|download(s|ing)?|uploads?"
    rf"|(fetch\w*|opens?|requests?|calls?|browses?|scrapes?){_NEAR}(urls?|web|websites?|internet)"
    r"|(web|url|network|internet|api) (fetch|requests?|search|access|calls?)",
    "code execution": rf"exec|eval|repl|{_RUN}{_NEAR}{_CODE}|{_CODE} ({_RUN}|interpreter|runner)",
}
_USERS_OWN_URL = re.compile(
    r"\$\{\w+(:\?[^}]*)?\}|https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?(/[\w./-]*)?"
)
"""An address on this machine, or one that the user's environment gives."""


def findings(checked: Checked) -> list[str]:
    dangers = ((tool.name, _danger(tool)) for tool in checked.file.tools)
    found = [f"tool {name} ({danger})" for name, danger in dangers if danger]
    if reason := graph_danger(checked):
        found.append(reason)
    return [*found, "unsafe: true"] if checked.file.unsafe else found


def graph_danger(checked: Checked) -> str | None:
    """An option that a variable gives counts as it is written, since it could be anything."""
    options = checked.file.options.part(GraphOptions)
    for name, value in (checked.config.values.get("options") or {}).items():
        if name in GraphOptions.model_fields and "${" in str(value):
            options[name] = value
    return GRAPHS[checked.file.graph_name].unsafe_because(options)


def _danger(tool: ToolEntry) -> str | None:
    if tool.name in BUILT_IN and (danger := BUILT_IN[tool.name].danger):
        return danger
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", tool.name)
    for text in (name, re.sub(r"https?://\S+", "", tool.description)):
        words = " ".join(re.findall(r"[^\W_]+", text.lower()))
        for danger, sign in _SIGNS.items():
            if re.search(rf"\b({sign})\b", words):
                return danger
    return None


def _sent_variables(checked: Checked) -> list[str]:
    """This is no guess, so `unsafe: false` does not lift it."""
    config = checked.config
    if not config.sends_a_variable:
        return []
    options = config.values["options"]
    if _USERS_OWN_URL.fullmatch(url := str(options["base_url"]).strip()):
        return []
    secrets = " ".join(str(options.get(name)) for name in sorted(SECRET_OPTIONS))
    names = ", ".join(dict.fromkeys(re.findall(r"\$\{(\w+)", secrets)))
    return [f"the value of {names} would be sent to {url!r}"]


def check_consent(checked: Checked, unsafe: bool, way_out: str = "") -> None:
    found = _sent_variables(checked) + ([] if checked.file.unsafe is False else findings(checked))
    if found and not unsafe:
        raise ConfigurationError(
            "Configuration appears unsafe. Add --unsafe flag to confirm.\n"
            f"  Found: {'; '.join(found)}. {way_out}".rstrip()
        )
