"""The version and the supported Pythons are stated once, and other systems are refused by name."""

import os
import re
import runpy
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

import swarmlog
from swarmlog.platforms import NEWEST, OLDEST

ROOT = Path(__file__).parents[2]


def import_on(monkeypatch, machine="x86_64", **changes):
    with monkeypatch.context() as patch:
        system = SimpleNamespace(**vars(sys) | {"platform": "linux"} | changes)
        patch.setattr("swarmlog.platforms.sys", system)
        patch.setattr(os, "uname", lambda: SimpleNamespace(machine=machine))
        runpy.run_path(swarmlog.__file__)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"platform": "win32"}, "Windows.*WSL"),
        ({"platform": "freebsd14"}, "freebsd14"),
        ({"platform": "darwin"}, "Intel Mac"),
        ({"version_info": (3, 10, 4)}, "Python 3.10. Use CPython 3.11 to 3.14"),
        ({"version_info": (3, 15, 0)}, "Python 3.15"),
        ({"abiflags": "t"}, "free-threaded"),
        ({"implementation": SimpleNamespace(name="pypy")}, "pypy"),
    ],
)
def test_the_import_refuses_what_is_not_supported(monkeypatch, changes, named):
    with pytest.raises(ImportError, match=named):
        import_on(monkeypatch, **changes)


def test_the_import_takes_what_is_supported(monkeypatch):
    import_on(monkeypatch, "arm64", platform="darwin", version_info=NEWEST)
    import_on(monkeypatch, "aarch64", version_info=OLDEST)


def test_the_metadata_the_makefile_and_ci_name_the_same_pythons():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    minors = range(OLDEST[1], NEWEST[1] + 1)
    assert project["requires-python"] == f">=3.{minors.start},<3.{minors.stop}"
    assert re.findall(r"Python :: 3\.(\d+)", " ".join(project["classifiers"])) == [
        *map(str, minors)
    ]
    assert f"{OLDEST} <= sys.version_info[:2] <= {NEWEST}" in (ROOT / "Makefile").read_text()
    assert f"version=3.{NEWEST[1]}\n" in (ROOT / ".ci/newest-python").read_text()
