"""The manual uses no command or flag that does not exist."""

import re

import pytest

from scripts.reference import leaves
from tests.docs.pages import PAGES, name_of

FLAGS = {
    name: {flag for each in command.params for flag in [*each.opts, *each.secondary_opts]}
    for name, command in leaves().items()
}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_pages_commands_exist(page):
    code = re.findall(r"^```sh\n.*?^```|`agents [^`]*`", page.read_text(), re.S | re.M)
    for line in re.findall(
        r"(?:^|`|bin/|\| |\$\(|=\S* )(agents [a-z][^`#|\n]*)", "\n".join(code), re.M
    ):
        words = line.split()
        named = [name for name in FLAGS if words[: name.count(" ") + 1] == name.split()]
        assert named or any(name.startswith(f"{line.strip()} ") for name in FLAGS), line
        known = {"--help"}.union(*(FLAGS[name] for name in named))
        assert not set(re.findall(r"--[\w-]+", line)) - known, line
