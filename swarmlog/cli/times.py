"""Times as people type and read them. One without a zone is local."""

import re
from contextlib import suppress
from datetime import datetime, time, timedelta

from swarmlog.cli.exits import UsageError

_UNITS = {
    name: seconds
    for names, seconds in {
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "d day days": 86_400,
        "w wk wks week weeks": 7 * 86_400,
        "mo month months": 30 * 86_400,
        "y yr yrs year years": 365 * 86_400,
    }.items()
    for name in names.split()
}
_SPAN = r"(\d+(?:\.\d+)?|an? )\s*([a-z]+)\s*"
_DAYS_BACK = {"today": 0, "yesterday": 1}
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_CLOCKS = ("%H:%M", "%H:%M:%S", "%I%p", "%I %p", "%I:%M%p", "%I:%M %p")


def parse_since(typed: str, now: datetime) -> float:
    """The Unix time of a date, a time of day or an age."""
    text = " ".join(typed.lower().replace(",", " ").split())
    if (age := _age(text.removesuffix(" ago"))) is not None:
        return now.timestamp() - age
    with suppress(ValueError):
        if not text.isdigit() or len(text) == len("20260131"):
            return datetime.fromisoformat(text.upper().replace(" UTC", "Z")).timestamp()
    if parsed := _date_and_time(text, now):
        return parsed.timestamp()
    unclear = re.match(r"\d\d?[-/.]\d\d?[-/.]", text)
    cause = "does not say which number is the month" if unclear else "is no date or age"
    raise UsageError(
        f"--since '{typed}' {cause}. "
        "Write it like 2026-01-31, '2026-01-31 14:30', yesterday, 90m or '3 days'."
    )


def parse_span(typed: str, option: str) -> float:
    """Seconds, from a bare number or from a span such as 1h30m."""
    with suppress(ValueError):
        return float(typed)
    if (seconds := _age(" ".join(typed.lower().replace(",", " ").split()))) is None:
        raise UsageError(
            f"{option} '{typed}' is no span of time. Write it like 30, 90m or '3 days'."
        )
    return seconds


def parse_moment(typed: str, option: str) -> datetime:
    try:
        return datetime.fromisoformat(typed.strip().upper().replace(" UTC", "Z"))
    except ValueError:
        raise UsageError(
            f"{option} '{typed}' is no time. Write it like 2027-01-31T09:00Z or "
            "'2027-01-31 09:00+01:00'."
        ) from None


def parse_idle_time(typed: str, option: str) -> timedelta:
    """A span that decides an erasure, so a bare number and `6M`, perhaps months, are refused."""
    text = " ".join(typed.lower().replace(",", " ").split())
    if (seconds := _age(text)) is None or re.fullmatch(r"\d+\s*M", typed.strip()):
        raise UsageError(
            f"{option} '{typed}' is no clear length of time. Write it like 90d, 12h or '6 months'."
        )
    return timedelta(seconds=min(seconds, 1e12))


def _age(text: str) -> float | None:
    spans = re.findall(_SPAN, text)
    if not spans or re.sub(_SPAN, "", text) or any(unit not in _UNITS for _, unit in spans):
        return None
    return sum((1 if count[0] == "a" else float(count)) * _UNITS[unit] for count, unit in spans)


def _date_and_time(text: str, now: datetime) -> datetime | None:
    words = text.split()
    for cut in range(len(words), -1, -1):
        day, clock = _day(" ".join(words[:cut]), now), " ".join(words[cut:])
        at = _parsed(clock, _CLOCKS)
        if day and (at or (cut and not clock)):
            parsed = datetime.combine(day, at.time() if at else time())
            return parsed - timedelta(days=1) if not cut and parsed > now else parsed
    return None


def _day(text: str, now: datetime) -> datetime | None:
    if not text or text in _DAYS_BACK:
        return now - timedelta(days=_DAYS_BACK.get(text, 0))
    latest = (_parsed(f"{text} {year}", _DATES) for year in (now.year, now.year - 1))
    return _parsed(text, _DATES) or next((day for day in latest if day and day <= now), None)


def _parsed(text: str, formats: tuple[str, ...]) -> datetime | None:
    for each in formats:
        with suppress(ValueError):
            return datetime.strptime(text, each)
    return None


def local(unix_time: float) -> str:
    return f"{datetime.fromtimestamp(unix_time):%Y-%m-%d %H:%M:%S}"
