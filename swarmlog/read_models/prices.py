"""What model calls cost, in US dollars. Only the table that `genai-prices` bundles is read."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from swarmlog.definitions.providers import CUSTOM
from swarmlog.events.errors import InvalidRequest, quoted, suggestion
from swarmlog.events.values import Usage

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot

GivenPrices = Mapping[str, Mapping[str, float]]
"""For each model, dollars per million tokens of each of `KINDS`."""

KINDS = ("input", "output", "cached", "cache_write")
DAY = 86_400
TIERS = (0, 32_000, 100_000, 128_000, 199_999, 200_000, 256_000, 272_000, 512_000, 524_288)
"""The sizes of input above which some model's prices rise. Calls of one tier can be summed."""


def tier_of(input_tokens: int) -> int:
    return TIERS[max(bisect_left(TIERS, input_tokens) - 1, 0)]


class Rates(NamedTuple):
    """Dollars per call, and per token of each field of `Usage`.

    The last three count parts of the input and the output, so theirs are surcharges or discounts.
    """

    calls: float
    input_tokens: float
    output_tokens: float
    cached_tokens: float
    cache_write_tokens: float
    reasoning_tokens: float


class Prices:
    """The bundled prices, under those that the caller gives."""

    def __init__(self, given: GivenPrices | None = None) -> None:
        if not isinstance(given := {} if given is None else given, Mapping):
            raise InvalidRequest(f"prices must be a dictionary, such as {_EXAMPLE}.")
        self._given = {_normal(model): _checked(model, given[model]) for model in given}

    def cost(self, model: str, usage: Usage, time: float) -> float | None:
        """The cost of one call at that Unix time, or None if the model has no known price."""
        rates = self.rates(model, time, tier_of(usage.input_tokens))
        counts = 1, *(getattr(usage, name) for name in Rates._fields[1:])
        return rates and rounded(sum(r * count for r, count in zip(rates, counts, strict=True)))

    def rates(self, model: str, time: float, tier: int) -> Rates | None:
        model = _normal(model)
        given = self._given.get(model) or self._given.get(model.partition("/")[2])
        return given or _bundled_rates(model, int(time // DAY), tier)


def rounded(dollars: float) -> float:
    """Without the noise that sums of floats gather."""
    return round(dollars, 10)


_EXAMPLE = '{"openai/gpt-5.4": {"input": 2.5, "output": 15}}'


def _normal(model: object) -> str:
    return str(model).strip().lower()


def _checked(model: str, given: object) -> Rates:
    subject = f"The prices of {quoted(model)}"
    if not isinstance(given, Mapping):
        raise InvalidRequest(f"{subject} must be dollars per million tokens, as in {_EXAMPLE}.")
    for kind, price in given.items():
        if kind not in KINDS:
            raise InvalidRequest(
                f"{subject} have no {quoted(kind)}. {suggestion(str(kind), KINDS)}"
            )
        if isinstance(price, bool | str) or not hasattr(price, "__float__"):
            raise InvalidRequest(
                f"{subject} must be numbers, and {quoted(kind)} is {quoted(price)}."
            )
        if not 0 <= float(price) < math.inf:
            raise InvalidRequest(
                f"{subject} must be 0 or more, and {quoted(kind)} is {quoted(price)}."
            )
    if not {"input", "output"} <= given.keys():
        raise InvalidRequest(f"{subject} need both 'input' and 'output', as in {_EXAMPLE}.")
    read, written, cached, stored = (float(given.get(kind, given["input"])) / 1e6 for kind in KINDS)
    return Rates(0, read, written, cached - read, stored - read, 0)


@cache
def _table() -> "DataSnapshot":
    """A table of our own, since the app may have let the library's shared one update itself."""
    from genai_prices.data import providers  # The table is slow to import.
    from genai_prices.data_snapshot import DataSnapshot

    return DataSnapshot(providers, from_auto_update=False)


@lru_cache(100_000)
def _bundled_rates(model: str, day: int, tier: int) -> Rates | None:
    provider, _, name = model.partition("/")
    if provider == CUSTOM and "/" in name:  # It is named for the model behind it.
        return _bundled_rates(name, day, tier)
    if provider in ("mock", "ollama", CUSTOM):
        return None
    try:
        _, found = _table().find_provider_model(name, None, provider, None)
    except LookupError:
        return None
    from genai_prices.types import TieredPrices

    flat: dict[str, Any] = {}
    for unit, price in vars(found.get_prices(datetime.fromtimestamp(day * DAY, UTC))).items():
        if isinstance(price, TieredPrices):
            price = [price.base, *(each.price for each in price.tiers if each.start <= tier)][-1]
        flat[unit] = price
    return _rates_of(tuple(flat.items()))


@cache
def _rates_of(flat: tuple[tuple[str, Any], ...]) -> Rates:
    """The library is asked for single tokens, since it takes too long to price every row."""
    from genai_prices import types

    def total(**counts: int) -> Any:
        return types.ModelPrice(**dict(flat)).calc_price(types.Usage(**counts))["total_price"]

    call, read, written = total(), total(input_tokens=1), total(output_tokens=1)
    return Rates(
        float(call),
        float(read - call),
        float(written - call),
        float(total(input_tokens=1, cache_read_tokens=1) - read),
        float(total(input_tokens=1, cache_write_tokens=1) - read),
        float(total(output_tokens=1, output_reasoning_tokens=1) - written),
    )
