"""Keeping keys out of the SDKs' logs, which quote headers at the level DEBUG."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from swarmlog.definitions.providers import Endpoint
from swarmlog.providers.failures import masked

_endpoint: ContextVar[Endpoint | None] = ContextVar("endpoint", default=None)


@contextmanager
def masking_logs(endpoint: Endpoint) -> Iterator[None]:
    """What the application's own SDK clients log meanwhile stays as it is."""
    token = _endpoint.set(endpoint)
    try:
        yield
    finally:
        _endpoint.reset(token)


def _mask(record: logging.LogRecord) -> bool:
    if endpoint := _endpoint.get():
        record.msg, record.args = masked(record.getMessage(), endpoint), ()
    return True


for _sdk in "anthropic", "openai":
    logging.getLogger(f"{_sdk}._base_client").addFilter(_mask)
