"""Embedding a batch of texts with a provider, a local ONNX model or a user's function."""

import asyncio
import json
import os
import threading
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from swarmlog.definitions.embedder import LOCAL, Embedder
from swarmlog.definitions.model import ProviderError
from swarmlog.definitions.providers import Endpoint, endpoint, split_model
from swarmlog.definitions.settings import Settings
from swarmlog.events.errors import ConfigurationError, describe
from swarmlog.events.plain import well_formed
from swarmlog.providers.connections import Connections
from swarmlog.providers.failures import Rejected, masked
from swarmlog.providers.protocol import present
from swarmlog.providers.retries import RetryPolicy, call_with_retries

_LOCAL_BATCH = 16
_LONGEST = 512
"""Tokens of a text that a local model reads, unless it can take only fewer."""
_loading = threading.Lock()


class HttpEmbedder:
    def __init__(self, model: str, embedder: Embedder) -> None:
        self._model, self._embedder = model, embedder
        self._connections = Connections()

    async def embed(self, settings: Settings, texts: list[str]) -> list[Any]:
        found = endpoint(self._model, self._embedder.options)
        tries = RetryPolicy.of(settings)
        try:
            return await call_with_retries(
                [self._model], lambda _: self._once(found, texts, tries.timeout), tries
            )
        except ProviderError as error:
            raise error.reworded(masked(str(error), found)) from None

    async def close(self) -> None:
        await self._connections.close()

    async def _once(self, found: Endpoint, texts: list[str], timeout: float) -> list[Any]:
        body = present(
            model=split_model(self._model)[1],
            input=well_formed(texts),
            encoding_format="float",
            dimensions=self._embedder.dimensions,
        )
        try:
            async with self._connections.borrow(found) as client, asyncio.timeout(timeout):
                return await asyncio.to_thread(_vectors, await client.embed(body, found))
        except TimeoutError:
            raise ProviderError(f"No reply came within {timeout:g} s.", transient=True) from None
        except Rejected as error:
            raise error.explained(self._model, found) from None


def _vectors(answer: bytes) -> list[Any]:
    try:
        body = json.loads(answer)
        if body.get("error"):
            raise Rejected(body)
        # Gemini leaves an index of 0 out.
        rows = sorted(body["data"], key=lambda row: row.get("index") or 0)
        return [row["embedding"] for row in rows]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ProviderError("The answer holds no embeddings. Check the address.") from None


def runner(embedder: Embedder) -> HttpEmbedder | Callable[[list[str]], Any]:
    """Return what embeds texts for an embedder. If that is a plain function, it may block."""
    if callable(model := embedder.model):
        return model
    provider, _, name = model.partition("/")
    return partial(embed_locally, name) if provider == LOCAL else HttpEmbedder(model, embedder)


def embed_locally(name: str, texts: list[str]) -> list[Any]:
    with _loading:
        model = _local_model(name)
    # Texts of like length go together, since each is padded to the longest.
    order = sorted(range(len(texts)), key=lambda at: len(texts[at]))
    vectors: dict[int, Any] = {}
    for start in range(0, len(order), _LOCAL_BATCH):
        some = order[start : start + _LOCAL_BATCH]
        vectors.update(zip(some, model.embed([texts[at] for at in some]), strict=True))
    return [vectors[at] for at in range(len(texts))]


@cache
def _local_model(name: str) -> "_LocalModel":
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        return _LocalModel(name)
    except ModuleNotFoundError as error:
        raise ConfigurationError(
            f"{error.name} is not installed. In a clone of swarmlog, run: "
            'pip install ".[embeddings]"'
        ) from None
    except Exception as error:
        raise ConfigurationError(
            f"Cannot load the model {name!r}. Give the hub name or the folder of one that has "
            f"tokenizer.json and onnx/model.onnx. {describe(error)}"
        ) from error


class _LocalModel:
    """A sentence transformer in ONNX's format.

    `fastembed` cannot replace this class. It ignores `max_seq_length`, so long texts would get
    other vectors than the stored ones, and it needs each model's pooling declared in advance.
    """

    def __init__(self, name: str) -> None:
        import onnxruntime  # type: ignore[import-untyped]
        from tokenizers import Tokenizer

        folder = _folder(name)
        nested = folder / "onnx" / "model.onnx"
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(
            nested if nested.exists() else folder / "model.onnx", options, ["CPUExecutionProvider"]
        )
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        padding = self._tokenizer.padding or {}
        self._tokenizer.enable_padding(pad_id=padding.get("pad_id", 0))
        longest = _config(folder / "sentence_bert_config.json").get("max_seq_length")
        limit = _config(folder / "tokenizer_config.json").get("model_max_length", _LONGEST)
        self._tokenizer.enable_truncation(longest or min(limit, _LONGEST))
        self._by_first = _config(folder / "1_Pooling" / "config.json").get("pooling_mode_cls_token")

    def embed(self, texts: list[str]) -> Any:
        import numpy as np

        encoded = self._tokenizer.encode_batch(well_formed(texts))
        mask = np.array([each.attention_mask for each in encoded], np.int64)
        inputs = {
            "input_ids": np.array([each.ids for each in encoded], np.int64),
            "attention_mask": mask,
            "token_type_ids": np.zeros_like(mask),
        }
        wanted = {each.name: inputs[each.name] for each in self._session.get_inputs()}
        tokens = self._session.run(None, wanted)[0]
        if tokens.ndim == 2:  # The model pools by itself.
            return tokens
        return tokens[:, 0] if self._by_first else (tokens * mask[:, :, None]).sum(axis=1)


def _config(file: Path) -> dict[str, Any]:
    return dict(json.loads(file.read_bytes())) if file.exists() else {}


def _folder(name: str) -> Path:
    if (folder := Path(name).expanduser()).is_dir() or name.startswith((".", "/", "~")):
        return folder
    from huggingface_hub import snapshot_download

    files = ["onnx/model.onnx", "onnx/model.onnx_data", "model.onnx", "tokenizer.json"]
    files += ["tokenizer_config.json", "sentence_bert_config.json", "1_Pooling/config.json"]
    return Path(snapshot_download(name, allow_patterns=files))
