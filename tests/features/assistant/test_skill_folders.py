"""The model loads a skill, reads its files and runs its scripts."""

import pytest

from swarmlog import Limits, Skill, Skills
from tests.features.assistant.prompts import result, shown, tool_names
from tests.features.assistant.test_skills import saved
from tests.puppet import script, use

SLIDES = "---\nname: pptx\ndescription: For any deck or code file.\n---\nSee FORMS.md."
SCRIPT = """import pathlib, sys
from scripts.helper import shout
pathlib.Path("out.txt").write_text(shout(pathlib.Path(sys.argv[1]).read_text()))
for path in sys.argv[2:]:
    try:
        print(open(path).read())
    except OSError as error:
        print(error.strerror)
"""


@pytest.fixture
def folder(tmp_path):
    saved(deck := tmp_path / "skills" / "pptx", SLIDES)
    saved(deck, "é" * 40_001, "forms.md")
    saved(deck, "SECRET", ".env")
    saved(deck / "scripts", SCRIPT, "make.py")
    saved(deck / "scripts", "shout = str.upper", "helper.py")
    saved(tmp_path, "SECRET", "outside.txt")
    (deck / "link.md").symlink_to(tmp_path / "outside.txt")
    return deck.parent


async def test_a_loaded_skill_stays(session_with, folder):
    guarded = Skill("staff", "For staff.", "Discounts.", match=lambda: False)
    session = await session_with(Skills(folder, guarded))
    before = (await shown(session))["system"]
    assert before.endswith("- pptx: For any deck or code file.") and "staff" not in before
    assert (await result(session, "load_skill", name="staff"))[0] == "error"
    assert (await result(session, "load_skill", name="pptx"))[0] == "ok"
    for _ in range(2):
        assert (await shown(session))["system"] == f"{before}\n\n# Skill: pptx\n\nSee FORMS.md."


async def test_its_files_are_read_and_no_others(session_with, folder, tmp_path):
    session = await session_with(Skills(folder))
    assert await tool_names(session) == ["load_skill", "read_skill_file"]

    async def read(path, **more):
        return await result(session, "read_skill_file", skill="pptx", path=path, **more)

    assert (await read("FORMS.md"))[1].endswith("é\n[1 more characters: read on with start=40000.]")
    assert await read("./forms.md", start=40_000) == ("ok", "é")
    assert await read("scripts/") == ("ok", "scripts/helper.py\nscripts/make.py")
    assert await read(".") == ("ok", "SKILL.md\nforms.md\nscripts/helper.py\nscripts/make.py")
    for path in ("../../outside.txt", str(tmp_path / "outside.txt"), "link.md", ".env", "..", "x"):
        outcome, text = await read(path)
        assert outcome == "error" and "It has:\nSKILL.md" in text and "SECRET" not in text


async def test_a_script_runs_confined_and_its_files_reach_the_user(session_with, folder):
    session = await session_with(Skills(folder, scripts=Limits(timeout_ms=30_000)))
    others = [str(folder / "pptx" / name) for name in (".env", "link.md")]
    given = {"path": "scripts/make.py", "args": ["a b;.txt", *others], "files": {"a b;.txt": "hi"}}
    (file,) = (await session.send(script(use("run_skill_script", skill="pptx", **given)))).files
    assert (file.name, await file.read()) == ("out.txt", b"HI")
    _, text = await result(session, "run_skill_script", skill="pptx", **given)
    assert text.startswith("Exit status 0.") and text.count("Permission denied") == 2
    for wrong in ({"path": "forms.md"}, {"files": {"../x": ""}}):
        outcome, _ = await result(session, "run_skill_script", skill="pptx", **given | wrong)
        assert outcome == "error"


async def test_a_script_gets_the_attachments_that_the_model_names(session_with, folder):
    saved(folder / "pptx" / "scripts", 'cat "$@" > all.bin; ls', "merge.sh")
    session = await session_with(Skills(folder, scripts=Limits(timeout_ms=30_000)))
    await session.send("Keep these.", files=[("a.txt", b"1\r\n"), ("unasked.txt", b"No.")])
    given = {"skill": "pptx", "path": "scripts/merge.sh", "attachments": ["a.txt"]}
    merge = script(use("run_skill_script", **given, args=["a (1).txt", "a.txt"]))
    await session.send("And this.", files=[("a.txt", b"\xe9t\xe9")])
    (file,) = (await session.send(merge)).files
    assert (file.name, await file.read()) == ("all.bin", b"1\r\n\xe9t\xe9")
    assert "unasked" not in (await result(session, "run_skill_script", **given, args=["a.txt"]))[1]
    outcome, text = await result(session, "run_skill_script", **given | {"attachments": ["b"]})
    assert outcome == "error" and "'a.txt', 'unasked.txt'" in text


async def test_a_bad_file_costs_only_its_own_skill(session_with, folder, caplog):
    saved(folder / "bad", "Just prose.")
    saved(folder / "pptx copy", SLIDES)
    saved(folder / "terse", "---\ndescription: Answer in a word.\n---")
    session = await session_with(skills := Skills(folder))
    assert list(skills.skills) == ["pptx", "terse"]
    assert "bad/SKILL.md: it must start" in caplog.text and "pptx copy/SKILL.md" in caplog.text
    await result(session, "load_skill", name="terse")
    assert (await shown(session))["system"].endswith("# Skill: terse\n\nAnswer in a word.")
