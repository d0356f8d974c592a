"""Checking what a caller sends, in the caller's process."""

import os
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, BinaryIO, TypedDict, get_args

from pydantic import BaseModel, PydanticUserError

from swarmlog.actors.requests import OnBusy, Private, SendRequest
from swarmlog.definitions.settings import Settings
from swarmlog.events.codec import Blob
from swarmlog.events.errors import InvalidRequest, suggestion
from swarmlog.events.plain import to_plain
from swarmlog.events.values import new_id

MAX_ID_CHARS = 1024

FileLike = str | os.PathLike[str] | BinaryIO | tuple[str, bytes]


class SendOptions(TypedDict, total=False):
    key: str | None
    """Makes the send safe to repeat: the same key gives the first reply, and runs nothing."""
    output: type[BaseModel] | None
    files: Iterable[FileLike] | FileLike | None
    """Paths, open files, or pairs of a name and bytes."""
    model: str | None
    options: Mapping[str, Any] | None
    settings: Settings | Mapping[str, Any] | None
    deps: Any
    """For tools and instructions. It is never stored."""
    on_busy: OnBusy
    surface: str | None
    sources: Iterable[str] | None
    vendors: Iterable[str] | None
    web_search: bool


def checked_id(value: object, subject: str) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= MAX_ID_CHARS:
        raise InvalidRequest(f"{subject} must be text of 1 to {MAX_ID_CHARS:,} characters.")
    return value


def private_of(deps: Any, output: Any = None) -> Private | None:
    return None if deps is None and output is None else Private(deps, None, output)


def check_message(text: object) -> None:
    if not isinstance(text, str):
        raise InvalidRequest(f"A message must be text, not {type(text).__name__}.")
    if not text or text.isspace():
        raise InvalidRequest("The message is empty.")


def incoming(
    text: str,
    *,
    key: str | None = None,
    output: type[BaseModel] | None = None,
    model: str | None = None,
    options: Mapping[str, Any] | None = None,
    settings: Settings | Mapping[str, Any] | None = None,
    deps: Any = None,
    on_busy: OnBusy = "queue",
    surface: str | None = None,
    sources: Iterable[str] | None = None,
    vendors: Iterable[str] | None = None,
    web_search: bool = False,
) -> SendRequest:
    check_message(text)
    if not isinstance(model, str | None) or not isinstance(options, Mapping | None):
        raise InvalidRequest("model must be 'provider/model', and options a dictionary.")
    if on_busy != "queue" and on_busy not in get_args(OnBusy):
        raise InvalidRequest(
            f"Unknown on_busy {on_busy!r}. {suggestion(str(on_busy), get_args(OnBusy))}"
        )
    if output is not None and not (isinstance(output, type) and issubclass(output, BaseModel)):
        raise InvalidRequest(f"output must be a pydantic model, not {output!r}.")
    return SendRequest(
        text=text,
        key=new_id() if key is None else checked_id(key, "A key"),
        options={**(options or {}), **({"web_search": True} if web_search else {})} or None,
        settings=_given(Settings.of(settings)) if settings else None,
        schema=_schema(output) if output else None,
        private=private_of(deps, output),
        on_busy=on_busy,
        model=model,
        wishes=_wishes(surface, sources, vendors),
    )


def _wishes(surface: str | None, sources: Any, vendors: Any) -> dict[str, Any] | None:
    wishes: dict[str, Any] = (
        {} if surface is None else {"surface": checked_id(surface, "surface").lower()}
    )
    for name, given in (("sources", sources), ("vendors", vendors)):
        if given is not None:
            several = isinstance(given, Iterable) and not isinstance(given, str)
            names = given if several else [given]
            wishes[name] = tuple(checked_id(each, f"Each of {name}") for each in names)
    return wishes or None


def _given(settings: Settings) -> dict[str, Any]:
    settings.check_narrow("on a call")
    return settings.model_dump(mode="json", exclude_unset=True)


@lru_cache(maxsize=256)
def _schema(output: type[BaseModel]) -> Blob:
    try:
        return Blob.of(to_plain(output.model_json_schema()))
    except PydanticUserError as error:
        raise InvalidRequest(f"{output.__name__} has no JSON Schema: {error.message}") from None
