"""What a spreadsheet shows for a number under a format such as `#,##0.00` or `dd.mm.yyyy`.

Separators and names are the English ones: a workbook does not store its reader's locale.
"""

import calendar
import operator
import re
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

_TOKEN = re.compile(r'(?is)"[^"]*"|[\\_*].|\[[^]]*]|general|am/pm|a/p|e[+-]|y+|m+|d+|h+|s+|.')
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)(-?\d+\.?\d*)]")
_TIME_PART = re.compile(r"y+|m+|d+|h+|s+|\[(h+|m+|s+)]")
_COMPARE = {"<": operator.lt, ">": operator.gt, "=": operator.eq}
_COMPARE |= {"<=": operator.le, ">=": operator.ge, "<>": operator.ne}
_DIGITS = ("0", "#", "?")
_EXACT = Context(prec=1000, rounding=ROUND_HALF_UP)


class _Section(NamedTuple):
    tokens: list[str]
    condition: tuple[str, float] | None
    is_time: bool


def show(value: float, number_format: str, from_1904: bool = False) -> str:
    try:
        section, sign = _choose(value, _sections(number_format))
        if section.is_time:
            shown = _time(abs(value), section.tokens, from_1904)
        else:
            shown = _number(Decimal(_general(abs(value))), section.tokens)
    except (ArithmeticError, ValueError):  # Such as a date past the year 9999.
        return _general(value)
    rounded_away = "0" in shown and not re.search("[1-9]", shown)
    return shown.strip() if rounded_away else sign + shown.strip()


def _general(value: float) -> str:
    if isinstance(value, int):
        return str(value)
    return f"{value:.0f}" if value % 1 == 0 and abs(value) < 2**53 else f"{value:.15G}"


@lru_cache(maxsize=1000)
def _sections(number_format: str) -> list[_Section]:
    parts: list[list[str]] = [[]]
    for token in _TOKEN.findall(number_format or "General"):
        if token == ";":
            parts.append([])
        else:
            parts[-1].append(token)
    sections = []
    for tokens in parts[:3]:  # A fourth is for text.
        conditions = [(m[1], float(m[2])) for m in map(_CONDITION.fullmatch, tokens) if m]
        first = next((t for t in tokens if t in _DIGITS or _TIME_PART.fullmatch(t.lower())), "0")
        if is_time := first not in _DIGITS:
            tokens = [t.lower() if _TIME_PART.fullmatch(t.lower()) else t for t in tokens]
        sections.append(_Section(tokens, conditions[0] if conditions else None, is_time))
    return [section for section in sections if "@" not in section.tokens] or _sections("General")


def _choose(value: float, sections: list[_Section]) -> tuple[_Section, str]:
    """The section for this value, and the sign that it does not supply itself."""
    sign = "-" if value < 0 else ""
    if not any(section.condition for section in sections):
        if value < 0 and len(sections) > 1:
            return sections[1], ""
        return sections[2 if value == 0 and len(sections) > 2 else 0], sign
    for section in sections:
        if not section.condition or _COMPARE[section.condition[0]](value, section.condition[1]):
            return section, "" if {"-", "\\-", "(", "\\("} & set(section.tokens[:3]) else sign
    return _sections("General")[0], sign


def _literal(token: str) -> str:
    if token.startswith("[$"):
        return token[2:-1].partition("-")[0]
    return {'"': token[1:-1], "\\": token[1:], "_": "", "*": "", "[": ""}.get(token[0], token)


def _number(value: Decimal, tokens: list[str]) -> str:
    places = [n for n, token in enumerate(tokens) if token in _DIGITS]
    if not places:
        general = _general(float(value))
        return "".join(general if t.lower() == "general" else _literal(t) for t in tokens)
    value *= 100 ** tokens.count("%")
    if any(tokens[n + 1 : n + 2] == ["/"] for n in places):
        return _fraction(value, tokens)
    if marks := [n for n, token in enumerate(tokens) if token.lower() in ("e+", "e-")]:
        return _scientific(value, tokens[: marks[0]], tokens[marks[0]], tokens[marks[0] + 1 :])
    point = tokens.index(".") if "." in tokens else len(tokens)
    last_whole = max((n for n in places if n < point), default=-1)
    commas = [n for n, token in enumerate(tokens) if token == "," and n > places[0]]
    value /= 1000 ** sum(n > last_whole for n in commas)
    tokens = ['""' if n in commas else token for n, token in enumerate(tokens)]
    rounded = _EXACT.quantize(value, Decimal(10) ** -sum(n > point for n in places))
    whole, _, decimals = f"{rounded:f}".partition(".")
    shown = _whole(whole.lstrip("0"), tokens[:point], any(n < last_whole for n in commas))
    digits = iter(decimals.rstrip("0"))
    return shown + "".join(
        next(digits, "0" if token == "0" else "") if token in _DIGITS else _literal(token)
        for token in tokens[point:]
    )


def _whole(digits: str, tokens: list[str], grouped: bool = False) -> str:
    """Fill the places from the right. The first takes all that is left."""
    places = [n for n, token in enumerate(tokens) if token in _DIGITS]
    shown = ["" if token in _DIGITS else _literal(token) for token in tokens]
    if not places:
        return "".join(shown) + digits
    digits = digits.zfill(tokens.count("0"))
    if grouped:
        shown[places[0]] = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", digits)
        return "".join(shown)
    for place in reversed(places[1:]):
        digits, shown[place] = digits[:-1], digits[-1:]
    shown[places[0]] = digits
    return "".join(shown)


def _scientific(value: Decimal, before: list[str], mark: str, after: list[str]) -> str:
    step = max(1, sum(map("".join(before).partition(".")[0].count, _DIGITS)))
    decimals = sum(map("".join(before).partition(".")[2].count, _DIGITS))
    value = Context(value.adjusted() % step + 1 + decimals, ROUND_HALF_UP).plus(value)
    power = value.adjusted() // step * step if value else 0
    sign = "-" if power < 0 else mark[1].strip("-")
    return _number(value.scaleb(-power), before) + mark[0] + sign + _whole(str(abs(power)), after)


def _fraction(value: Decimal, tokens: list[str]) -> str:
    pattern = r"([#0?][#0?,]* +)?[#0?]+/([1-9]\d*|[#0?]+)"

    def fill(match: re.Match[str]) -> str:
        below = int(match[2]) if match[2].isdigit() else 0
        below = below or Fraction(value).limit_denominator(10 ** len(match[2]) - 1).denominator
        above = int(_EXACT.to_integral_value(value * below))
        if not match[1]:
            return f"{above}/{below}"
        whole, above = divmod(above, below)
        return f"{whole or ''} {above}/{below}" if above else str(whole)

    return re.sub(pattern, fill, "".join(map(_literal, tokens)), count=1)


def _time(days: float, tokens: list[str], from_1904: bool) -> str:
    decimals = min(tokens.count("0"), 3)
    span = timedelta(milliseconds=round(days * 86_400_000, decimals - 3))
    # The usual count of days includes 29 February 1900, which never was.
    start = datetime(1904, 1, 1) if from_1904 else datetime(1899, 12, 31 if days < 60 else 30)
    moment = start + span
    twelve = any(token.lower() in ("am/pm", "a/p") for token in tokens)
    numbers = {"d": moment.day, "s": moment.second}
    numbers["h"] = (moment.hour - 1) % 12 + 1 if twelve else moment.hour
    units = [token.strip("[")[0] for token in tokens if _TIME_PART.fullmatch(token)]
    fraction = iter(f"{moment.microsecond:06}")
    shown, seen = [], 0
    for token in tokens:
        if _TIME_PART.fullmatch(token):
            is_minute = units[:seen][-1:] == ["h"] or units[seen + 1 : seen + 2] == ["s"]
            numbers["m"] = moment.minute if is_minute else moment.month
            shown.append(_time_part(token, moment, span, numbers))
            seen += 1
        elif token.lower() in ("am/pm", "a/p"):
            shown.append(token.split("/")[moment.hour >= 12])
        else:
            shown.append(next(fraction, "0") if token == "0" else _literal(token))
    return "".join(shown)


def _time_part(token: str, moment: datetime, span: timedelta, numbers: dict[str, int]) -> str:
    if token[0] == "[":
        unit = timedelta(seconds={"h": 3600, "m": 60, "s": 1}[token[1]])
        return str(span // unit).zfill(len(token) - 2)
    if token[0] == "y":
        return str(moment.year)[-4 if len(token) > 2 else -2 :]
    if len(token) <= 2 or token[0] in "hs":
        return str(numbers[token[0]]).zfill(min(len(token), 2))
    day, month = calendar.day_name[moment.weekday()], calendar.month_name[moment.month]
    return {"ddd": day[:3], "mmm": month[:3], "mmmmm": month[0]}.get(
        token, day if token[0] == "d" else month
    )
