"""The layered map and the matrix, against a plain dictionary."""

import random
import tracemalloc

import numpy as np

from swarmlog.definitions.item_filter import ItemFilter
from swarmlog.events import types as ev
from swarmlog.projections.scope_state import ScopeState, fold_scope_state
from swarmlog.projections.snapshot import decode_state, encode_state
from swarmlog.vector_search.index import Matrix


def upserted(*items):
    return ev.ItemsUpserted(name="s", items=list(items))


def test_any_run_of_changes_gives_what_a_dictionary_would():
    chance, kept, plain, matrix = random.Random(1), ScopeState(), {}, Matrix()
    vectors = {str(n): np.float32([np.cos(n / 9), np.sin(n / 9)]) for n in range(28)}
    for step in range(1, 2000):
        ids = chance.choices(range(60), k=chance.randint(1, 5))
        if step % 700 == 0:
            event, plain = ev.ItemsRemoved(name="s"), {}
        elif chance.random() < 0.4:
            event = ev.ItemsRemoved(name="s", ids=ids)
            plain = {id: item for id, item in plain.items() if id not in ids}
        else:
            items = [{"id": id, "keys": chance.sample(sorted(vectors), id % 4)} for id in ids]
            event, plain = upserted(*items), plain | {each["id"]: each for each in items}
        kept = fold_scope_state(kept, [event])
        if step % 150 == 0:
            snapshot = encode_state(fold_scope_state, ScopeState, kept, step)
            restored = decode_state(fold_scope_state, ScopeState, snapshot)
            assert restored == kept
            kept = restored
        assert [each.fields for each in kept.items("s").values()] == list(plain.values())
        if chance.random() < 0.3:
            matrix.track(kept.items("s"))
            stale = matrix.stale()
            matrix.fill(stale, [each.fields["keys"] for each in stale], vectors)
            best = sorted((each for each in plain.values() if each["keys"]), key=nearest)
            assert [
                item.fields for item, _ in matrix.best(vectors["0"], 5, -1, ItemFilter({}))
            ] == best[:5]


def nearest(item):
    return min(map(int, item["keys"]))


def test_a_change_copies_little_after_ten_thousand_others():
    kept = fold_scope_state(ScopeState(), (upserted({"id": n}) for n in range(10_000)))
    events, versions = [upserted({"id": -n}) for n in range(1, 201)], [kept]
    tracemalloc.start()
    for event in events:
        versions.append(fold_scope_state(versions[-1], [event]))
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size / len(events) < 10_000  # A copy of all takes 300,000 bytes.


def test_what_is_removed_leaves_memory():
    kept = ScopeState()
    for id in range(5000):
        kept = fold_scope_state(
            kept, [upserted({"id": id}), ev.ItemsRemoved(name="s", ids=[id - 20])]
        )
    assert sum(map(len, kept.items("s").layers)) < 80
