import json
from pathlib import Path

import pytest
from aiohttp import web

from swarmlog import Agent, ConfigurationError, InvalidRequest, Runtime, Storage, Swarm
from swarmlog.definitions.embedder import Embedder
from tests.actors.state.pantry import words
from tests.programs import missing
from tests.puppet import Puppet

MODEL = Path(__file__).parents[3] / ".cache" / "embedding-model"
ITEMS = [{"id": 1, "text": "green tea"}, {"id": 2, "text": "black coffee"}]


def running(store, embedder, index=None, **settings):
    faq = Storage("faq", index, embedder, "shared")
    swarm = Swarm("s", [Agent("a", Puppet())], storages=[faq], settings=settings)
    return Runtime(swarm, store, "inline")


class Server:
    def __init__(self):
        self.requests, self.faults = [], []

    async def answer(self, request):
        body = await request.json()
        self.requests.append((request.headers.get("authorization"), body))
        if self.faults:
            status, error = self.faults.pop(0)
            return web.json_response(error, status=status, headers={"retry-after": "0"})
        if any(len(each.encode()) > 8192 for each in body["input"]):  # A token may be one byte.
            return web.json_response({"error": {"message": "Over 8192 tokens."}}, status=400)
        rows = [{"index": n, "embedding": each} for n, each in enumerate(words(body["input"]))]
        return web.json_response({"data": rows[::-1]})


@pytest.fixture
async def server():
    served, app = Server(), web.Application()
    app.router.add_post("/v1/embeddings", served.answer)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    served.url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    yield served
    await runner.cleanup()


async def test_a_provider_is_asked_in_batches_and_again_after_a_fault(store, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-from-environment")
    server.faults = [(429, {"error": {"message": "slow down"}})]
    async with running(store, "openai/text-embedding-3-small") as runtime:
        faq = runtime.storage("faq")
        await faq.upsert([*ITEMS, *({"id": n, "text": f"{n} x y z"} for n in range(3, 101))])
        await faq.upsert([{"id": f"long{n}", "text": f"{n:02}" * 4000} for n in range(33)])
        assert await faq.search("coffee black", limit=1) == ITEMS[1:]
    assert [len(body["input"]) for _, body in server.requests] == [96, 96, 4, 31, 2, 1]
    assert server.requests[-1] == (
        "Bearer sk-from-environment",
        {"model": "text-embedding-3-small", "input": ["coffee black"], "encoding_format": "float"},
    )


async def test_keys_go_only_where_they_belong(store, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-from-environment")
    for key, fault, cause in [
        (None, (200, ["odd"]), "holds no embeddings"),
        ("sk-given-key", (401, {"error": {"message": "Bad sk-given-key"}}), r"Bad \[hidden\]"),
    ]:
        server.faults = [fault]
        embedder = Embedder("openai/m", base_url=server.url, api_key=key, dimensions=8)
        async with running(store, embedder) as runtime:
            for expected in cause, "64 dimensions, not 8":
                with pytest.raises(InvalidRequest, match=expected):
                    await runtime.storage("faq").upsert(ITEMS)
    assert [key for key, _ in server.requests] == [None, None, *["Bearer sk-given-key"] * 2]
    assert server.requests[0][1]["dimensions"] == 8


@pytest.mark.parametrize(
    ("embedder", "cause"),
    [("together/m", "Set TOGETHER_API_KEY"), ("local/./no-such-folder", "Cannot load the model")],
)
async def test_an_embedder_that_cannot_start_says_why(store, embedder, cause):
    async with running(store, embedder) as runtime:
        with pytest.raises(InvalidRequest, match=cause):
            await runtime.storage("faq").upsert(ITEMS)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Storage("s", embedder="text-embedding-3-small"), "provider/model"),
        (lambda: Storage("s", embedder="anthropic/x"), "no provider of embeddings"),
        (lambda: Storage("s", embedder=3), "a function"),
        (lambda: Storage("s", index=3), "index of storage 's'"),
        (lambda: Storage("s").as_tool(), "needs an embedder"),
        (lambda: Embedder(words, api_key="k"), "takes api_key"),
        (lambda: Embedder(words, dimensions=0), "dimensions"),
    ],
)
def test_a_wrong_definition_is_refused(make, cause):
    with pytest.raises(ConfigurationError, match=cause):
        make()


@pytest.mark.parametrize(
    ("persist", "name", "pad", "again"),
    [(True, "v1", 0, 0), (False, "v1", 0, 2), (True, "v2", 0, 2), (True, "v1", 1, 2)],
)
async def test_a_restart_embeds_only_what_it_must(store, persist, name, pad, again):
    asked = []

    async def embed(texts):
        asked.extend(texts)
        return [each + [0] * padding for each in words(texts)]

    padding = 0
    async with running(store, Embedder(embed, name="v1"), persist_embeddings=persist) as runtime:
        await runtime.storage("faq").upsert(ITEMS)
        await runtime.storage("faq").upsert(ITEMS[0] | {"price": 3})
    assert asked == ["green tea", "black coffee"]
    padding = pad
    async with running(store, Embedder(embed, name=name)) as runtime:
        assert await runtime.storage("faq").search("coffee", 1) == ITEMS[1:]
    assert len(asked) == 3 + again


async def test_an_index_function_gives_the_texts(store):
    async with running(store, words, lambda item: item.pop("text").split()) as runtime:
        faq = runtime.storage("faq")
        await faq.upsert(ITEMS)
        assert await faq.search("tea", similarity=1) == ITEMS[:1]
        with pytest.raises(InvalidRequest, match="given item 3, raised KeyError"):
            await faq.upsert({"id": 3})


@pytest.mark.model
async def test_the_local_model_finds_paraphrases(store):
    if not MODEL.exists():
        missing("The embedding model", ".ci/embedding-model")
    paraphrases = {
        "How do I reset my password?": "I forgot my login password and need a new one",
        "When will my order arrive?": "How long until my order is delivered?",
        "Can I get my money back?": "Is it possible to get a refund?",
    }
    async with running(store, f"local/{MODEL}") as runtime:
        faq = runtime.storage("faq")
        await faq.upsert([{"id": each, "question": each} for each in paraphrases])
        await faq.upsert({"id": "long", "question": "penguin \ud83d " * 2000})
        for question, query in paraphrases.items():
            assert [each["id"] for each in await faq.search(query, 1)] == [question]
        assert await faq.search("What is the capital of Peru?", similarity=0.65) == []


async def test_a_long_item_is_split_and_found_by_any_part(store, server):
    long = {"id": 3, "text": "green tea. " * 3000 + "\n\n" + "crème brûlée. " * 3000}
    async with running(store, None) as runtime:
        await runtime.storage("faq").upsert([*ITEMS, long])
    async with running(store, Embedder("openai/m", base_url=server.url, api_key="k")) as runtime:
        faq = runtime.storage("faq")
        assert await faq.search("crème brûlée.", limit=1) == [long]
        assert await faq.search("black coffee " * 2000, limit=1) == ITEMS[1:]


def pooled_by(folder, config, modules=()):
    if not MODEL.exists():
        missing("The embedding model", ".ci/embedding-model")
    (folder / "1_Pooling").mkdir(parents=True, exist_ok=True)
    for name in ("onnx", "tokenizer.json"):
        (folder / name).symlink_to(MODEL / name)
    (folder / "1_Pooling/config.json").write_text(json.dumps(config))
    (folder / "modules.json").write_text(json.dumps([{"type": f"x.{it}"} for it in modules]))
    return f"local/{folder}"


@pytest.mark.model
async def test_a_local_model_pools_as_its_files_say_or_is_refused(tmp_path):
    async def score(name, *files):
        async with running(":memory:", pooled_by(tmp_path / name, *files)) as runtime:
            await runtime.storage("faq").upsert([ITEMS[0], {"id": 2, "text": "a b c d e f g"}])
            return round((await runtime.storage("faq").search("tea", 1))[0].score, 4)

    flags = {"mean": "mean_tokens", "cls": "cls_token", "lasttoken": "lasttoken"}
    new = [await score(mode, {"pooling_mode": mode}) for mode in flags]
    old = [await score(f"old-{it}", {f"pooling_mode_{it}": True}) for it in flags.values()]
    assert new == old and len(set(new)) == 3
    for name, *files in [("attention", {"pooling_mode": "attention"}), ("Dense", {}, ["Dense"])]:
        with pytest.raises(InvalidRequest, match=f"made with '{name}'"):
            await score(name, *files)


@pytest.mark.model
async def test_a_local_model_reads_a_long_item_to_its_end(tmp_path):
    long = {"id": 3, "text": "The invoice is due. " * 150 + "Penguins live on the ice. " * 80}
    async with running(":memory:", pooled_by(tmp_path, {})) as runtime:
        await runtime.storage("faq").upsert([*ITEMS, long])
        assert await runtime.storage("faq").search("penguins", similarity=0.3) == [long]
