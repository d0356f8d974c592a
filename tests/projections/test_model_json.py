import pytest

from swarmlog.projections.model_json import read_json

MEANT = '{"a": [1, {"b": "</think> }"}]}'


@pytest.mark.parametrize(
    "reply",
    [
        "@",
        "```JSON\n@\n```",
        "```@```",
        "Here it is: @. Anything else?",
        "Here it is:\n```json\n@\n```\nIt uses {braces}, as [1] and [this](link) say.",
        '<think>Perhaps {"a": 2}, or {"a": ...</think>\n@',
        'Perhaps {"a": 2}, or {"a": ...</think>\n@',
        'Well. <THINKING>{"a": 2}</THINKING> @',
        "@\nOnce more: @",
        "It would be {} if there were none: @",
    ],
)
def test_the_one_value_is_found(reply):
    assert read_json(reply.replace("@", MEANT), 9) == {"a": [1, {"b": "</think> }"}]}


@pytest.mark.parametrize(
    ("reply", "value"),
    [('```json\n"yes"\n```', "yes"), ("These: [1, 2]", [1, 2]), ('So: [{"a": 1}]', [{"a": 1}])],
)
def test_it_need_not_be_an_object(reply, value):
    assert read_json(reply, 9) == value


@pytest.mark.parametrize(
    "reply",
    [
        "No.",
        '{"a": 1} or {"a": 2}',
        '{"a": 1} or {"a": true}',
        '<think>{"a": 1}',
        '<think>{"a": 1}</think> I cannot say.',
        '{"outer": {"a": 1}, "cut',
        '{"outer": oops, "inner": {"a": 1}}',
        '{outer: {"a": 1}}',
        '[1, {"a": 1}, oops]',
        '{"a": 1}, "b": 2}',
    ],
)
def test_what_is_not_plain_is_refused(reply):
    with pytest.raises(ValueError):
        read_json(reply, 9)


@pytest.mark.parametrize("unit", ["[", '{"', "[t", "<think>", "</think>", "{ ", "```", "[ "])
def test_a_megabyte_of_hostile_text_is_refused(unit):
    with pytest.raises(ValueError):
        read_json(unit * (2**20 // len(unit)), 9)


def test_a_reply_without_json_is_refused_in_the_words_that_recordings_hold():
    with pytest.raises(ValueError, match=r"^Expecting value: line 1 column 1 \(char 0\)$"):
        read_json("No.", 9)
