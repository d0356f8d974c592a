"""Stops a build on a system that is not supported, or from a checkout without symbolic links."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

KERNEL = ("actors", "events", "projections", "sandbox")


class CheckBuild(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if refusal := runpy.run_path(str(Path(self.root, "swarmlog/platforms.py")))["refusal"]():
            raise RuntimeError(refusal)
        # An sdist holds real folders in place of the links, and passes too.
        paths = [f"swarmlog/{name}" for name in KERNEL]
        if broken := [path for path in paths if not Path(self.root, path).is_dir()]:
            raise RuntimeError(
                f"swarmlog cannot be built from this checkout: {', '.join(broken)} must be "
                "symbolic links to the folders at the top of the repository. Git writes text files "
                "in their place when core.symlinks is false. To get the links, run: "
                f"git config core.symlinks true && git checkout -- {' '.join(broken)}\n"
                "For `pip install git+...`, first run: git config --global core.symlinks true\n"
                "On a file system without symbolic links, install a wheel or an sdist."
            )
