"""What turns text into vectors: a provider's model, one on this machine, or a function."""

import inspect
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from swarmlog.definitions.checks import check_count, check_line, check_type
from swarmlog.definitions.options import check_options
from swarmlog.definitions.providers import PROVIDERS
from swarmlog.events.errors import ConfigurationError, suggestion

LOCAL = "local"
_PROVIDERS = [LOCAL, *(name for name, each in PROVIDERS.items() if each.embeds)]


class Embedder:
    """A model that turns texts into vectors, so that a `Storage` can be searched.

    See `docs/guides/keeping-state.md#embedders`.

    Args:
        model: A provider's model as `provider/model`, a local model as `local/` and then a name on
            Hugging Face or a folder, or a sync or async function that takes a list of texts and
            returns one vector for each.
        name: The name under which the vectors are cached and stored. If you change it, every text
            is embedded again.
        dimensions: The size of every vector. A provider is asked for this size. By default it is
            the size of the first vector that the model returns.
        batch_size: The most texts in one request or call. The default suits every provider.
        max_tokens: The most tokens that the model reads of one text. A longer text is split. The
            default is a local model's own limit, 2,048 for Gemini, and otherwise 8,192.
    """

    def __init__(
        self,
        model: str | Callable[[list[str]], Any],
        *,
        name: str | None = None,
        dimensions: int | None = None,
        batch_size: int = 96,
        max_tokens: int | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        extra_headers: Mapping[str, str] | None = None,
    ) -> None:
        check_type(model, str | Callable, "An embedder", "'provider/model' or a function")
        self.model = model if callable(model) else _checked_model(model)
        given = {"base_url": base_url, "api_key": api_key, "extra_headers": extra_headers}
        self.options = {option: value for option, value in given.items() if value is not None}
        if isinstance(self.model, str) and not self.model.startswith(f"{LOCAL}/"):
            self.options = check_options(self.model, self.options)
        elif self.options:
            raise ConfigurationError(f"Only a provider's embedder takes {min(self.options)}.")
        if dimensions is not None:
            check_count(dimensions, "dimensions of an embedder")
        check_count(batch_size, "batch_size of an embedder")
        if max_tokens is not None:
            check_count(max_tokens, "max_tokens of an embedder")
        self.dimensions, self.batch_size = dimensions, batch_size
        is_gemini = isinstance(self.model, str) and "gemini" in self.model
        self.max_tokens = max_tokens or (2048 if is_gemini else 8192)
        self.name = self._own_name() if name is None else check_line(name, "an embedder")
        self._is_named = name is not None

    def __repr__(self) -> str:
        return f"Embedder({self.name!r})"

    def _name_in(self, storage: str) -> str:
        """Return the name that a storage caches vectors under.

        Two closures or objects of one name may differ, so their names include the storage's.
        """
        is_plain = inspect.isfunction(self.model) and "<" not in self.model.__qualname__
        is_clear = self._is_named or is_plain or isinstance(self.model, str)
        return self.name if is_clear else f"{storage}:{self.name}"

    def _own_name(self) -> str:
        if isinstance(self.model, str):
            url, size = self.options.get("base_url"), self.dimensions
            return self.model + (f":{size}" if size else "") + (f"@{url}" if url else "")
        written: Any = getattr(self.model, "func", self.model)
        written = written if hasattr(written, "__qualname__") else type(written)
        name = written.__qualname__
        with suppress(OSError, TypeError):  # A function typed at a prompt has no source.
            name += f"@{zlib.crc32(inspect.getsource(written).encode()):08x}"
        return str(name)


def _checked_model(model: str) -> str:
    provider, _, name = model.strip().partition("/")
    if not name:
        raise ConfigurationError(
            f"The embedder '{model}' is not of the form provider/model, such as "
            "'openai/text-embedding-3-small' or 'local/Xenova/all-MiniLM-L6-v2'."
        )
    if provider.lower() not in _PROVIDERS:
        raise ConfigurationError(
            f"'{provider}' is no provider of embeddings. {suggestion(provider, _PROVIDERS)}"
        )
    return f"{provider.lower()}/{name}"
