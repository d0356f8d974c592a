"""Transcription with a Whisper model on this machine."""

import os
from io import BytesIO
from typing import Any

from swarmlog.events.errors import ConfigurationError, describe
from swarmlog.files.convert import MAX_UNPACKED_BYTES
from swarmlog.files.errors import FileRefused, missing_extra, refusing, too_large

_RATE = 16_000


def transcribe(
    name: str, data: bytes, model: str, max_unpacked_bytes: int = MAX_UNPACKED_BYTES
) -> str:
    """What is said, or "" if nothing is. `model` is a name on the hub, or a folder."""
    with refusing(name, extra="speech"):
        samples = _samples(data, max_unpacked_bytes)
    # Without the voice filter, Whisper makes words up for silence.
    segments, _ = _load(model).transcribe(samples, vad_filter=True)
    return "".join(segment.text for segment in segments).strip()


def _samples(data: bytes, limit: int) -> Any:
    """Decode audio here and not in Whisper, to stop at the limit and to follow no playlist."""
    import av
    import numpy as np

    if not data:
        raise FileRefused("it is empty.")
    resampler = av.AudioResampler(format="s16", layout="mono", rate=_RATE)
    pcm = bytearray()
    with av.open(
        BytesIO(data),
        "r",
        options={"format_whitelist": "mp3,wav,m4a,ogg"},
        metadata_errors="ignore",
    ) as audio:
        if not audio.streams.audio:
            raise FileRefused("there is no sound in it.")
        for frame in audio.decode(audio=0):
            for resampled in resampler.resample(frame):
                pcm += resampled.to_ndarray().tobytes()
            if len(pcm) > limit:
                raise too_large(f"over {limit // (2 * _RATE * 60)} minutes of sound", limit)
    if not pcm:
        raise FileRefused("there is no sound in it.")
    return np.frombuffer(pcm, np.int16) / np.float32(32768)


def _load(model: str) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        from faster_whisper import WhisperModel  # type: ignore[import-untyped]

        return WhisperModel(os.path.expanduser(model), device="cpu", compute_type="int8")
    except ModuleNotFoundError as error:
        raise ConfigurationError(f"Cannot transcribe: {missing_extra(error, 'speech')}") from None
    except Exception as error:
        raise ConfigurationError(
            f"Cannot load the Whisper model {model!r}. Give a size such as 'small', or the hub "
            f"name or folder of a model in CTranslate2's format. {describe(error)}"
        ) from error
