"""Embedding texts on this machine, with a sentence transformer in ONNX's format."""

import json
import os
import threading
from functools import cache
from pathlib import Path
from typing import Any

from swarmlog.events.errors import ConfigurationError, describe
from swarmlog.events.plain import well_formed

_BATCH = 16
_LONGEST = 512
"""Tokens that a model reads at once, unless its files say otherwise."""
_FLAGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
"""The kinds of pooling, in the order in which they are joined, and their flags in older files."""
_PLAIN_MODULES = {"Transformer", "Pooling", "Normalize"}
_INPUTS = {"input_ids", "attention_mask", "token_type_ids", "position_ids"}
_POOLED = "sentence_embedding"
_loading = threading.Lock()


class LocalEmbedder:
    """Each of its methods may block, and the first loads the model."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, texts: list[str]) -> list[Any]:
        model = self.load()
        # Texts of like length go together, since each is padded to the longest.
        order = sorted(range(len(texts)), key=lambda at: len(texts[at]))
        vectors: dict[int, Any] = {}
        for start in range(0, len(order), _BATCH):
            some = order[start : start + _BATCH]
            vectors.update(zip(some, model.embed([texts[at] for at in some]), strict=True))
        return [vectors[at] for at in range(len(texts))]

    def load(self) -> "LocalModel":
        with _loading:
            return _loaded(self._name)


@cache
def _loaded(name: str) -> "LocalModel":
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        return LocalModel(_folder(name))
    except ModuleNotFoundError as error:
        raise ConfigurationError(
            f"{error.name} is not installed. In a clone of swarmlog, run: "
            'pip install ".[embeddings]"'
        ) from None
    except ConfigurationError as error:
        raise ConfigurationError(
            f"Cannot use the model {name!r}: {error}. Give another, or a function that runs it."
        ) from None
    except Exception as error:
        raise ConfigurationError(
            f"Cannot load the model {name!r}. Give the hub name or the folder of one that has "
            f"tokenizer.json and onnx/model.onnx. {describe(error)}"
        ) from error


class LocalModel:
    """`fastembed` cannot replace this class: it needs each model's pooling declared in advance."""

    def __init__(self, folder: Path) -> None:
        import onnxruntime  # type: ignore[import-untyped]
        from tokenizers import Tokenizer

        nested = folder / "onnx" / "model.onnx"
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(
            nested if nested.exists() else folder / "model.onnx", options, ["CPUExecutionProvider"]
        )
        if lacking := {each.name for each in self._session.get_inputs()} - _INPUTS:
            raise ConfigurationError(f"it needs the input {min(lacking)}")
        self._tokenizer, self._counter = (
            Tokenizer.from_file(str(folder / "tokenizer.json")) for _ in range(2)
        )
        padding = self._tokenizer.padding or {}
        self._tokenizer.enable_padding(pad_id=padding.get("pad_id", 0))
        longest = _config(folder / "sentence_bert_config.json").get("max_seq_length")
        limit = _config(folder / "tokenizer_config.json").get("model_max_length", _LONGEST)
        self.max_tokens: int = longest or min(limit, _LONGEST)
        self._tokenizer.enable_truncation(self.max_tokens)
        self._counter.no_padding()
        self._counter.no_truncation()
        self._choose_pooling(folder)

    def _choose_pooling(self, folder: Path) -> None:
        outputs, pooling = self._session.get_outputs(), _config(folder / "1_Pooling/config.json")
        modules = {it["type"].rpartition(".")[2] for it in _config(folder / "modules.json")}
        flagged = [mode for mode, flag in _FLAGS.items() if pooling.get(f"pooling_mode_{flag}")]
        modes = pooling.get("pooling_mode") or flagged or "mean"
        self._modes = [modes] if isinstance(modes, str) else list(modes)
        self._output = outputs[0].name
        unknown = sorted(modules - _PLAIN_MODULES) + sorted({*self._modes} - _FLAGS.keys())
        if len(outputs[0].shape) == 2:  # The model pools by itself.
            self.variant = ""
        elif not unknown:
            assumed = ["cls" if "cls" in flagged else "mean"]
            # Format 1 stored vectors that were pooled as assumed, and they must not be reused.
            self.variant = "" if self._modes == assumed else f"#{'+'.join(self._modes)}"
        elif _POOLED in (each.name for each in outputs):
            self._output, self.variant = _POOLED, f"#{_POOLED}"
        else:
            raise ConfigurationError(f"its vectors are made with {unknown[0]!r}, which is not run")

    def count(self, text: str) -> int:
        return len(self._counter.encode(well_formed(text)))

    def embed(self, texts: list[str]) -> Any:
        import numpy as np

        encoded = self._tokenizer.encode_batch(well_formed(texts))
        mask = np.array([each.attention_mask for each in encoded], np.int64)
        inputs = {
            "input_ids": np.array([each.ids for each in encoded], np.int64),
            "attention_mask": mask,
            "token_type_ids": np.zeros_like(mask),
            "position_ids": (mask.cumsum(axis=1) - 1).clip(0),
        }
        wanted = {each.name: inputs[each.name] for each in self._session.get_inputs()}
        (tokens,) = self._session.run([self._output], wanted)
        if tokens.ndim == 2:
            return tokens
        rows = (each[:length] for each, length in zip(tokens, mask.sum(axis=1), strict=True))
        return [np.concatenate([_pooled(row, mode) for mode in self._modes]) for row in rows]


def _pooled(tokens: Any, mode: str) -> Any:
    import numpy as np

    if not len(tokens):
        return np.zeros(tokens.shape[1])
    match mode:
        case "cls":
            return tokens[0]
        case "lasttoken":
            return tokens[-1]
        case "max":
            return tokens.max(axis=0)
        case "weightedmean":
            return np.average(tokens, axis=0, weights=np.arange(len(tokens)) + 1)
        case "mean_sqrt_len_tokens":
            return tokens.sum(axis=0) / len(tokens) ** 0.5
    return tokens.mean(axis=0)


def _config(file: Path) -> Any:
    return json.loads(file.read_bytes()) if file.exists() else {}


def _folder(name: str) -> Path:
    if (folder := Path(name).expanduser()).is_dir() or name.startswith((".", "/", "~")):
        return folder
    from huggingface_hub import snapshot_download

    files = ["onnx/model.onnx", "onnx/model.onnx_data", "model.onnx", "tokenizer.json"]
    files += ["tokenizer_config.json", "sentence_bert_config.json", "1_Pooling/config.json"]
    return Path(snapshot_download(name, allow_patterns=[*files, "modules.json"]))
