import random

import pytest

from swarmlog import Agent, ConfigurationError, Settings
from swarmlog.actors.turn.model.tags import TagFilter, Tags, outside_code, without_tags
from swarmlog.testing import ScriptedModel

TAGS = Tags(("tool_call", "toolcall", "tool"))
CALLS = Tags(None, ["find_order"])


def streamed(deltas, tags=TAGS):
    shown = []
    passing = TagFilter(tags, shown.append)
    for delta in deltas:
        passing(delta)
    return "".join(shown)  # A None, which takes text back, would fail here.


@pytest.mark.parametrize(
    ("written", "given"),
    [
        ("a<tool>x</tool>b", "ab"),
        ('<Tool_Call id="1">\n{}\n</TOOL_CALL>\nHello.', "Hello."),
        ("Hello. <toolcall>x</toolcall>\n", "Hello."),
        ("a<tool>1<tool>2</tool>3</tool>b", "ab"),
        ("a<tool/>b<tool />c</tool>d", "abcd"),
        ('Sure.\n<tool_call>{"name": "cut', "Sure."),
        ("it`s <tool>x</tool>so", "it`s so"),
        ("a `\n\n<tool>x</tool>` b", "a `\n\n` b"),
        ("Run <tool> --help. <tool>x</tool>Done.", "Run <tool> --help. Done."),
        ("`<tool>` then <tool>x</tool>end", "`<tool>` then end"),
        ("```\na\n```\n<tool>x</tool>b", "```\na\n```\nb"),
    ],
)
def test_a_tag_goes_with_its_content(written, given):
    assert without_tags(written, TAGS) == given
    assert given.startswith(streamed(written))


@pytest.mark.parametrize(
    "text",
    [
        " <b>bold</b>, <toolbar>x</toolbar>, 1 < 2 > 0 ",
        "Write `<tool>x</tool>` or ``a ` <tool>y</tool>``.",
        "```xml\n<tool>x</tool>\n```",
        "  ~~~~\n~~~\n<tool>x</tool>\n",
    ],
)
def test_code_and_other_markup_stay(text):
    assert without_tags(text, TAGS) == text
    assert streamed(text) == text.rstrip()


@pytest.mark.parametrize(
    "text",
    [
        'Pack <tool id="1">Hammer</tool> and <tool id="2">Saw (large)</tool>.',
        "Pack <tool>Drill(18V)</tool> and <tool>Saw(30 cm)</tool>.",
        "Usage:\n<tool> [options]\n\nIt reads a file.",
        "Usage:\n<tool> {start|stop}\n\nIt reads a file.",
        '<tools><tool name="Saw"/><tool><name>Hammer</name></tool></tools>',
        '<tool>{"name": "Hammer", "grams": 300}</tool>',
        "<tool_call> is what some models write.\nThey end it with </tool_call>.",
    ],
)
def test_by_default_a_tag_that_holds_no_call_stays(text):
    assert without_tags(text, CALLS) == text
    assert text.startswith(streamed(text, CALLS))
    assert streamed(longer := text + " And so on." * 20, CALLS) == longer


@pytest.mark.parametrize(
    "element",
    [
        '<tool_call>\n{"name": "pay", "arguments": {"amount": 1}}\n</tool_call>',
        "<tool_call><function=pay><parameter=amount>1</parameter></function></tool_call>",
        "<tool_call>pay\n<arg_key>amount</arg_key></tool_call>",
        '<TOOLCALL>[{"pay": 1}]</TOOLCALL>',
        '<tool>{"name": "pay", "arguments": {}}</tool>',
        '<tool>{"name": "pay"}</tool>',
        "<tool>pay(amount=1)</tool>",
        '<tool name="pay">{"amount": 1}</tool>',
        '<tool name="find_order" id="7"/>',
        '<tool>{"tool": "find_order", "id": 7}</tool>',
        "<tool>find_order</tool>",
    ],
)
def test_by_default_a_tag_that_holds_a_call_goes(element):
    text = f"One.{element} Two."
    assert without_tags(text, CALLS) == streamed(text, CALLS) == "One. Two."


PARTS = [
    *("<tool>", "</tool>", "<tool_call a='`'>", "</tool_call>", "<TOOL/>", "<toolbar>", "<b>"),
    *("`", "`", "``", "```", "~~~", "\n", "\n", " ", " ", "<", ">", "/", "<to", "ol>", "word", "."),
    *("f()", '{"args": 1}', "long " * 30),
]


@pytest.mark.parametrize("tags", [TAGS, CALLS])
def test_what_is_streamed_is_the_start_of_the_whole_however_it_is_split(tags):
    draw = random.Random(3)
    for _ in range(4000):
        text = "".join(draw.choices(PARTS, k=draw.randint(1, 14)))
        cuts = sorted(draw.choices(range(len(text)), k=draw.randint(0, 12)))
        deltas = [text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        shown = streamed(deltas, tags)
        assert without_tags(text, tags).startswith(shown), deltas
        assert shown == streamed([text], tags) == streamed(text, tags), deltas


def test_text_around_closed_tags_is_all_streamed():
    draw = random.Random(4)
    parts = ["word", " ", "\n", "<tool>x</tool>", " `<tool>` ", "<toolcall>`</toolcall>", "<b>"]
    for _ in range(500):
        text = "".join(draw.choices(parts, k=8)) + "."
        assert streamed(text) == without_tags(text, TAGS)


HOSTILE = ["`", "~", " ", "<", "<tool>", "a <tool> b ", "<tool ", "</tool>", "` ``", "```\n", "\n"]


@pytest.mark.parametrize("unit", HOSTILE)
def test_a_megabyte_of_hostile_text_gets_through(unit):
    """A pass that took quadratic time would need hours, and so meet the tests' time-out."""
    text = "<tool/>start\n" + unit * (2**20 // len(unit))
    assert without_tags(text, TAGS).startswith("start")
    assert without_tags(text, CALLS).startswith("<tool/>start")
    assert outside_code(text).startswith("<tool/>start")
    assert streamed(text[at : at + 16] for at in range(0, 2**17, 16)).startswith("start")


async def test_a_client_is_streamed_its_answer_with_nothing_taken_back(start):
    model = ScriptedModel(["<tool>a b</tool> One two <tool>c d</tool>"], word_delay=0.001)
    session = (await start(Agent("a", model, settings={"disallowed_tags": "tool"}))).session("s")
    *chunks, last = [each async for each in session.stream("Hi.", "messages")]
    assert {each.type for each in chunks} == {"text"}
    assert "".join(each.text for each in chunks) == last.reply.text == "One two"


def test_a_tag_may_be_given_with_its_brackets():
    assert Settings(disallowed_tags=["<think>", "</x>"]).disallowed_tags == ("think", "x")
    with pytest.raises(ConfigurationError, match="disallowed_tags"):
        Settings(disallowed_tags="think, tool")
