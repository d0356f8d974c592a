"""Spoken words, in each audio type, through a real Whisper model."""

import subprocess
import wave
from io import BytesIO
from pathlib import Path

import av
import pytest

from swarmlog import ConfigurationError, InvalidRequest
from swarmlog.files.convert import Shown, convert
from swarmlog.files.speech import transcribe
from tests.markers import needs
from tests.programs import missing, program

MODEL = Path(__file__).parents[2] / ".cache" / "speech-model"
TYPES = {
    "mp3": ("mp3", "libmp3lame", "audio/mpeg"),
    "wav": ("wav", "pcm_s16le", "audio/wav"),
    "m4a": ("ipod", "aac", "audio/mp4"),
    "opus": ("ogg", "libopus", "audio/ogg"),
}


@pytest.fixture
@needs("model")
def model():
    if not (MODEL / "model.bin").exists():
        missing("The Whisper model", ".ci/speech-model")
    return str(MODEL)


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    path = tmp_path_factory.mktemp("speech") / "said.wav"
    espeak = program("espeak-ng", "apt-get install espeak-ng")
    words = "Hello. Please send the report to the customer tomorrow morning."
    subprocess.run([espeak, "-v", "en-us", "-s", "140", "-w", path, words], check=True)
    return path


def encoded(path, container, codec):
    buffer = BytesIO()
    with av.open(path) as source, av.open(buffer, "w", container) as target:
        stream = target.add_stream(codec, rate=48_000, layout="stereo")
        for frame in [*source.decode(audio=0), None]:
            target.mux(stream.encode(frame))
    return buffer.getvalue()


def silence(seconds):
    buffer = BytesIO()
    with wave.open(buffer, "wb") as sound:
        sound.setparams((1, 2, 16_000, 0, "NONE", ""))
        sound.writeframes(bytes(32_000 * seconds))
    return buffer.getvalue()


@pytest.mark.parametrize("extension", TYPES)
def test_each_type_is_recognised_and_transcribed(extension, speech, model):
    container, codec, media_type = TYPES[extension]
    data = encoded(speech, container, codec)
    assert convert("recording", data) == Shown(media_type, "audio")
    said = transcribe(f"recording.{extension}", data, model).lower()
    assert "the report" in said and "tomorrow morning" in said


def test_silence_gets_no_invented_words(model):
    assert transcribe("a.wav", silence(2), model) == ""


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"ID3\x03" + bytes(500), "corrupt"),
        (b"ffconcat version 1.0\nfile other.wav\n", "corrupt"),
        (silence(0), "no sound"),
        (silence(5), "too large"),
    ],
    ids=["empty", "corrupt", "playlist", "no sound", "long"],
)
def test_bad_sound_is_refused_before_a_model_is_loaded(data, cause, tmp_path):
    with pytest.raises(InvalidRequest, match=f"Cannot read 'memo': .*{cause}"):
        transcribe("memo", data, str(tmp_path), max_unpacked_bytes=100_000)


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(ConfigurationError, match=f"Whisper model '{tmp_path}'"):
        transcribe("a.wav", silence(1), str(tmp_path))
