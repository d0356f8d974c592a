"""Images, scans and recordings, through the real SDKs."""

import base64
import json
import random
from io import BytesIO

import pytest
from PIL import Image

from swarmlog import ConfigurationError, InvalidRequest
from swarmlog.definitions.providers import PROVIDERS, MediaLimits
from swarmlog.files.images import MOST_BYTES, smaller_copy
from tests.files import samples
from tests.files.test_speech import silence
from tests.providers.server import KEY, Fail, Say

PNG = samples.picture("PNG")
SCAN = samples.pdf("#scan")


def carries(body, data):
    return base64.b64encode(data).decode() in json.dumps(body)


def saved(image, format, **how):
    image.save(buffer := BytesIO(), format, **how)
    return buffer.getvalue()


async def test_images_go_as_the_protocols_own_parts_also_in_later_turns(talk, server):
    images = {kind: samples.picture(kind) for kind in ("JPEG", "PNG", "GIF", "WEBP")}
    server.script("Four.", "Still four.")
    await (await talk()).send("Count.", files=[(f"{k}.jpg", v) for k, v in images.items()])
    assert (await (await talk()).send("And now?")).text == "Still four."
    assert all(carries(body, each) for body in server.bodies for each in images.values())


async def test_what_a_provider_would_refuse_is_made_to_fit_and_the_model_is_told(talk, server):
    frames = [Image.new("RGB", (8, 8), colour) for colour in ("red", "blue")]
    film = saved(frames[0], "GIF", save_all=True, append_images=frames[1:])
    photo = samples.picture("JPEG", (9000, 300))
    server.script("Seen.")
    session = await talk()
    assert (await session.send("Look.", files=[("a.gif", film), ("b.jpg", photo)])).text == "Seen."
    assert "only its first frame" in str(server.bodies) and "9,000 by 300" in str(server.bodies)
    assert (await session.history())[0].files[1].size == len(photo)


def test_a_copy_is_small_and_upright_and_looks_like_the_original():
    def copied(image, format, **how):
        jpeg, _ = smaller_copy(saved(image, format, **how))
        assert len(jpeg) <= MOST_BYTES
        return Image.open(BytesIO(jpeg))

    noise = Image.frombytes("RGB", (2000, 2000), random.Random(0).randbytes(12_000_000))
    assert copied(noise, "PNG", compress_level=0).size == (2000, 2000)
    (exif := Image.Exif())[0x0112] = 6
    assert copied(Image.new("CMYK", (40, 20)), "JPEG", exif=exif).size == (20, 40)
    assert copied(Image.new("RGBA", (3000, 9)), "PNG").getpixel((0, 0)) == (255, 255, 255)
    assert copied(Image.new("I;16", (3000, 9), 32768), "PNG").getpixel((0, 0)) == (128, 128, 128)


@pytest.mark.parametrize("protocol", ["messages", "responses", "chat"])
async def test_a_scan_goes_as_a_document(talk, server, protocol, monkeypatch):
    router = {"model": "openrouter/x"} if protocol == "chat" else {}
    monkeypatch.setenv("OPENROUTER_API_KEY", KEY)
    monkeypatch.setenv("OPENROUTER_BASE_URL", server.url)
    server.script("Read.")
    assert (await (await talk(**router)).send("Read.", files=("scan", SCAN))).text == "Read."
    assert carries(server.bodies[0], SCAN)


@pytest.mark.parametrize(
    ("protocol", "files", "cause"),
    [
        ("chat", [("a.pdf", SCAN)], "'a.pdf': it is a scan.*'groq/llama' does not read PDFs"),
        ("chat", [(f"{n}.png", PNG) for n in range(6)], "'5.png': it is too much for 'groq/llama'"),
        ("messages", [("a.pdf", samples.pdf(*["#scan"] * 101))], "over 100 pages"),
    ],
    ids=["blind", "many", "long"],
)
async def test_what_the_provider_cannot_read_is_refused(talk, files, cause):
    session = await talk()
    with pytest.raises(InvalidRequest, match=cause):
        await session.send("Read.", files=files)
    assert await session.events() == []


@pytest.mark.parametrize("protocol", ["messages"])
async def test_a_conversation_with_a_scan_can_move_to_a_provider_that_reads_none(talk, server):
    server.script("Read.", "Fine.")
    await (await talk()).send("Read.", files=[("a.pdf", SCAN), ("a.png", PNG)])
    assert (await (await talk("chat")).send("And on.")).text == "Fine."
    assert carries(server.bodies[1], PNG) and not carries(server.bodies[1], SCAN)
    assert 'cannot carry them: "a.pdf"' in str(server.bodies[1])


@pytest.mark.parametrize("protocol", ["messages"])
async def test_the_oldest_images_make_room_and_signed_thinking_stays_valid(
    talk, server, monkeypatch
):
    monkeypatch.setitem(
        PROVIDERS, "anthropic", PROVIDERS["anthropic"]._replace(media_limits=MediaLimits(2))
    )
    server.default, session = Say("Seen.", thinking="Hm."), await talk()
    images = [samples.picture("PNG", (side, side)) for side in (8, 9, 10)]
    for image in images:
        await session.send("Look.", files=("a.png", image))
    assert (await session.send("And on.")).text == "Seen."
    assert [carries(server.bodies[-1], each) for each in images] == [False, True, True]
    assert len(server.bodies) == 4 and str(server.bodies[-1]).count("Hm.") == 1


async def test_a_blind_model_fails_the_turn_and_not_the_session(talk, server):
    blind = Fail(400, "This model does not support images.")
    server.default = lambda asked: blind if carries(asked.body, PNG) else "Fine."
    session = await talk()
    failed = await session.send("Look.", files=[("a.png", PNG), ("a.txt", b"Keep me.")])
    assert failed.status == "failed" and "does not support images" in failed.error
    assert (await session.send("Never mind.")).text == "Fine."
    assert "Keep me." in str(server.bodies[-1])
    assert [e.left_out for e in await session.events() if e.type == "model-replied"] == ["media"]


async def test_a_file_that_overfills_the_window_is_cut_and_fails_no_turn(talk, server):
    full = Fail(400, "prompt is too long")
    server.default = lambda asked: full if len(str(asked.body)) > 5000 else "Fine."
    session = await talk()
    assert (await session.send("Read.", files=("a.txt", b"word\n" * 2000))).text == "Fine."
    assert (await session.send("This one.", files=("b.txt", b"Short."))).text == "Fine."
    assert "Short." in str(server.bodies[-1])


HOSTED = {"transcription_model": "openai/gpt-transcribe"}


@pytest.mark.parametrize("protocol", ["responses"])
async def test_a_provider_transcribes_at_the_agents_address_with_retries(talk, server):
    session = await talk(options={"base_url": server.url, "api_key": "own"}, settings=HOSTED)
    server.script(Fail(503), "Call me back.", "Will do.")
    assert (await session.send("", files=("memo", silence(1)))).text == "Will do."
    heard = server.requests[1]
    assert heard.body == {"model": "gpt-transcribe", "file": ("audio.wav", silence(1))}
    assert heard.headers["authorization"] == "Bearer own"
    assert "Call me back." in str(server.bodies[2])


@pytest.mark.parametrize("protocol", ["messages"])
async def test_a_failed_transcription_is_a_refusal(talk, server, monkeypatch):
    session, memo = await talk(options={"api_key": "own"}, settings=HOSTED), ("m.wav", silence(1))
    with pytest.raises(ConfigurationError, match="Set OPENAI_API_KEY"):
        await session.send("", files=memo)
    server.model("responses", monkeypatch)
    server.script(Fail(401, f"Wrong key {KEY}"))
    with pytest.raises(InvalidRequest, match=r"'m.wav': it could not be transcribed.*\[hidden\]"):
        await session.send("", files=memo)
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    with pytest.raises(InvalidRequest, match="takes 26,214,400 bytes"):
        await session.send("", files=("m.wav", silence(900)))
    for model in ("anthropic/claude", "whisper"):
        with pytest.raises(ConfigurationError, match="transcription_model takes"):
            await session.send("", files=memo, settings={"transcription_model": model})
    assert await session.events() == []
