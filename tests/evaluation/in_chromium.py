"""A run's page, as a person uses it. test_page.py runs this file in a network namespace."""

from playwright.sync_api import expect

from swarmlog.evaluation import evaluate
from tests.evaluation.desk import new, old, promises_nothing, record
from tests.inspector import chromium
from tests.inspector.in_chromium import run, visiting
from tests.inspector.samples import MARKUP, inspecting


def test_a_run_shows_its_summary_and_its_worst_turns_first(store):
    run(record(old, store, a=[MARKUP, *["find 1"] * 50], b=["broken"]))
    run(evaluate(new, store, scorers=[promises_nothing], judge="mock/echo"))
    with (
        inspecting("--store", store, "--run", "latest") as url,
        chromium.launched() as browser,
        visiting(browser, url) as page,
    ):
        page.goto(url)
        cards = page.get_by_role("article")
        expect(page.get_by_role("row", name="promises_nothing")).to_contain_text("0.981")
        expect(page.get_by_text("as labelled by the model mock/echo")).to_contain_text(" 1 tie")
        expect(cards.first.get_by_role("region", name="Before")).to_contain_text("So: broken")
        expect(cards.first.get_by_role("region", name="After")).to_contain_text(
            'refund {"order": 7}'
        )
        expect(cards.nth(1).get_by_role("blockquote")).to_have_text(MARKUP)
        page.get_by_role("button", name="Show more").click()
        expect(cards).to_have_count(52)
        page.get_by_role("link", name="Evaluations").click()
        page.get_by_role("link", name="run-").click()
        page.get_by_role("link", name="diverged").click()
        expect(cards).to_have_count(1)
        cards.get_by_role("link", name="b").click()
        expect(page).to_have_title("b · swarmlog")
