"""How forging and promotion say no."""

from swarmlog.events.errors import SwarmlogError


class Refusal(SwarmlogError):
    def __init__(self, gate: str, reason: str) -> None:
        super().__init__(gate, reason)

    def __str__(self) -> str:
        return "Refused at the {} gate: {}".format(*self.args)


def glimpse(text: str, most: int = 1000) -> str:
    return text if len(text) <= most else f"{text[:most]}..."
