from types import SimpleNamespace

import pytest

from swarmlog import Agent, ConfigurationError, Runtime, TurnContext, tool
from swarmlog.features.assistant.presets import REPORTS
from swarmlog.features.assistant.skills import Skill, Skills
from swarmlog.projections.forged import FORGING, Forged
from swarmlog.projections.state import SessionState
from swarmlog.testing import ScriptedModel, call

CLEAN = "---\nname: refunds\ndescription: Paying money back for a café order\n---\nAsk why.\nPay.\n"


def saved(folder, data, name="SKILL.md"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return folder


async def prompts(skills, *texts):
    agent = Agent("a", ScriptedModel(lambda r: r.system), instructions="Base.", tools=[skills])
    async with Runtime(agent, ":memory:", "inline") as runtime:
        return [(await runtime.session("s").send(text)).text for text in texts]


async def test_a_skill_is_in_the_prompt_only_in_turns_that_call_for_it(tmp_path):
    skills = Skills(saved(tmp_path, CLEAN), REPORTS)
    refund, hello, report = await prompts(skills, "I want a REFUND", "Hello", "Two reports, please")
    assert refund == f"{hello}\n\n# Skill: refunds\n\nAsk why.\nPay."
    assert hello.endswith("\n\n- refunds: Paying money back for a café order")
    assert "## Findings" in report and "Ask why" not in report


@pytest.mark.parametrize(
    ("description", "keywords", "text", "matches"),
    [
        ("Use for any code in a file", (), "Fix the code in this file", False),
        ("Use for any code in a file", (), "Use X1", True),
        ("Finding companies", ["term sheet"], "Which company is that?", False),
        ("", ["term sheet"], "Draft two term sheets", True),
        ("", ["term sheet"], "A sheet of paper", False),
        ("", ["請求書"], "請求書を送って", True),
    ],
)
def test_matching_by_words(description, keywords, text, matches):
    assert Skill("x1", description, "Do.", keywords=keywords).match(text) is matches


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("windows-1252"),
        "\n" + CLEAN.replace("---\n", "--- \n").replace(": ", ":\t").rstrip(),
        CLEAN.replace("name: refunds\n", "license: MIT\nmetadata:\n  version: 1\n"),
        CLEAN.replace("description: Paying", "Description: >\n  Paying\n "),
        CLEAN.replace("Paying", "Paying\n "),
        CLEAN.replace("Paying", "Paying\n\n "),
        CLEAN.replace("Paying", "\n  Paying\n \n "),
        CLEAN.replace("Paying", "|\n  Paying\n\n "),
    ],
)
def test_a_skill_file_as_people_save_it(tmp_path, data):
    (skill,) = Skills(saved(tmp_path / "refunds", data, "Skill.md")).skills.values()
    assert (skill.name, skill.category) == ("refunds", "general")
    assert skill.description == "Paying money back for a café order"
    assert skill.instructions == "Ask why.\nPay."


def test_a_folder_of_folders_and_front_matter_that_stays_text(tmp_path):
    front = "name: 007\ndescription: Use when: it is #1\ncategory: no\nkeywords: spy, agent"
    saved(tmp_path / "a", f"---\n{front}\n---\nOne.\n---\nTwo.")
    saved(tmp_path / "b", CLEAN)
    saved(tmp_path / "notes", "", "README.md")
    skills = Skills(str(tmp_path)).skills
    assert list(skills) == ["007", "refunds"]
    spy = skills["007"]
    assert (spy.description, spy.category) == ("Use when: it is #1", "no")
    assert spy.instructions == "One.\n---\nTwo." and spy.match("Agents!")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("Just prose.", "between two lines of ---"),
        ("---\nname: a\n---\nDo.", "needs a description"),
        ("---\ndescription: b\nkeywords: {a: b}\n---\n", "keywords must be"),
        ("---\ndescription: b\nname: a: b\n---\nDo.", "not valid YAML at line 3"),
        ("---\nname: [a]\ndescription: b\n---\nDo.", "name must be text"),
        (b"\0\1", "not text"),
        pytest.param(CLEAN + "x" * 2**20, "over 1,048,576 bytes", id="large"),
    ],
)
def test_a_bad_skill_file_is_refused_by_name_and_cause(tmp_path, data, cause):
    with pytest.raises(ConfigurationError, match=rf"SKILL\.md: .*{cause}"):
        Skills(saved(tmp_path, data))


def test_wrong_lists_of_skills_are_refused(tmp_path):
    for given, cause in [
        (tmp_path / "none", "No such file"),
        (tmp_path, "no SKILL.md"),
        (3, "is no skill"),
        ([REPORTS, REPORTS], "2 skills named 'reports'"),
    ]:
        with pytest.raises(ConfigurationError, match=cause):
            Skills(given)


async def test_an_object_is_asked_once_a_turn_however_many_requests_it_has():
    asked = []

    class Greeting:
        name = "greeting"

        def match(self, text):
            asked.append(text)
            return "hi" in text

        async def template(self, text, context: TurnContext):
            return f"Greet {context.client}, {len(asked)}."

    model = ScriptedModel(lambda r: call("look") if r.number == 1 else r.system)
    agent = Agent("a", model, tools=[Skills(Greeting()), tool(lambda: "seen", name="look")])
    async with Runtime(agent, ":memory:", "inline") as runtime:
        reply = await runtime.session("s", client="c1").send("hi")
    assert (reply.text, asked) == ("# Skill: greeting\n\nGreet c1, 1.", ["hi"])


async def test_a_skill_that_raises_costs_only_itself(caplog):
    broken = Skill("broken", instructions="Never.", match=lambda text: 1 / 0)
    (prompt,) = await prompts(Skills(broken, REPORTS), "A report")
    assert "Never." not in prompt and "# Skill: reports" in prompt
    assert "Skill 'broken' failed: ZeroDivisionError" in caplog.text


async def test_pins_overrule_matching():
    async def remember(name, work):
        return await work()

    skills = Skills(
        Skill(name, instructions="Do.", match=lambda name=name: name != "pinned")
        for name in ("pinned", "barred", "free")
    )
    state = SessionState(15, features={FORGING: Forged(skills={"pinned": True, "barred": False})})
    context = TurnContext("s", "c", "a", None)
    offer = await skills.offer(SimpleNamespace(state=state, remember=remember, context=context))
    assert offer.prompt == ["# Skill: pinned\n\nDo.", "# Skill: free\n\nDo."]
