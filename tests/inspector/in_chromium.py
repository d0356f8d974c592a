"""The page, as a person uses it. test_page.py runs this file in a network namespace."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from swarmlog.events import types as ev
from tests.inspector import chromium
from tests.inspector.samples import MARKUP, inspecting, say, write
from tests.inspector.support import APP

expect.set_options(timeout=30_000)


def run(coroutine):
    with ThreadPoolExecutor(1) as thread:  # Playwright has this thread's loop.
        thread.submit(asyncio.run, coroutine).result()


@pytest.fixture(scope="module")
def site(filled):
    with inspecting("--store", filled, "--app", APP) as url, chromium.launched() as browser:
        yield url, browser


@pytest.fixture
def page(site):
    """Any script error, refusal by the security policy, dialog or outside request fails a test."""
    printed, browser = site
    url = printed.partition("?")[0]
    page, faults = browser.new_page(base_url=url), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
    page.request.get(printed)
    yield page
    page.close()
    assert not faults


def chosen(page):
    return page.locator("[aria-current]")


def tab(page, name):
    page.get_by_role("tab", name=name).click()
    return page.get_by_role("tabpanel", name=name).and_(page.locator("[aria-busy=false]"))


def test_from_a_complaint_to_the_crash_behind_it(page, site):
    page.context.clear_cookies()
    page.goto(site[0])
    page.get_by_label("Search").fill("arrived cracked")
    expect(page.locator("mark")).to_have_text("arrived cracked")
    page.get_by_role("link", name="alice").click()
    expect(chosen(page)).to_contain_text("It arrived cracked.")

    page.keyboard.press("]")
    page.keyboard.press("]")
    expect(tab(page, "Request")).to_contain_text("triage → billing")
    expect(page.locator("ins").last).to_contain_text("You are the billing desk")

    page.get_by_text("Resumed after a crash").click()
    page.keyboard.press("ArrowLeft")
    expect(chosen(page)).to_contain_text("Started refund")
    expect(tab(page, "Timing")).to_contain_text("Until resumed")
    expect(tab(page, "Swarm").locator("[data-active] .name")).to_have_text("Billing")
    expect(tab(page, "State")).to_contain_text('refund(order_id="1044", amount=320.0)started')

    seq = page.get_by_role("slider").input_value()
    expect(page.get_by_text(f"agents fork alice alice-at-{seq} --at {seq}")).to_be_visible()
    expect(page).to_have_url(re.compile(f"#session=alice&at={seq}&tab=state$"))
    page.reload()
    expect(page.get_by_role("tabpanel")).to_contain_text(f"After event {seq}")
    page.get_by_role("slider").fill("3")
    expect(page.get_by_role("tabpanel")).to_contain_text("triage")
    page.go_back()
    expect(page.get_by_label("Search")).to_have_value("arrived cracked")


def test_markup_stays_text(page):
    page.goto("/")
    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(MARKUP)
    for place in ("[data-kind=user]", "[data-kind=call]", "[data-kind=result]", ".file"):
        expect(page.locator(".rows").locator(place)).to_contain_text(MARKUP)
    for name in ("Request", "Event", "State", "Timing", "Swarm"):
        expect(tab(page, name)).to_contain_text(
            MARKUP if name in ("Request", "Event") else "parrot"
        )
        assert page.locator("body script, img[src=x]").count() == 0
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_contain_text(MARKUP)


def test_links_lead_from_a_fork_to_its_source_and_to_a_child_and_back(page):
    page.goto("/#session=copy")
    chosen(page).get_by_role("link", name="parent").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("parent")
    page.get_by_role("link", name="child-").click()
    expect(page.locator("[data-kind=user] .speech")).to_have_text("Help!")
    page.get_by_role("link", name="parent").click()
    expect(chosen(page)).to_contain_text('helper(input="Help!")')


def test_new_events_are_followed_until_one_steps_back(page, filled):
    run(say(filled, "live", "one"))
    page.goto("/#session=live")
    expect(page.get_by_label("Follow")).to_be_checked()
    run(say(filled, "live", "two"))
    expect(tab(page, "Event")).to_contain_text("turn-endedEvent 24, in turn 2")
    page.keyboard.press("Shift+ArrowLeft")
    run(say(filled, "live", "three"))
    expect(page.get_by_text("It said: three")).to_be_attached()
    expect(chosen(page)).to_contain_text("Turn 2")


def test_a_damaged_session_shows_what_is_left(page):
    page.goto("/#session=broken")
    expect(page.get_by_role("alert")).to_contain_text("Event 20 of 'session/broken' is damaged")
    expect(page.get_by_text("It said: An early word").first).to_be_visible()


def test_a_long_session_has_only_a_part_in_the_document(page, filled):
    said = [ev.Message(role="user", text=f"word {n}.", agent="parrot") for n in range(2, 2001)]
    run(write(filled, "long", [ev.SessionCreated(swarm="birds", client="writer"), *said]))
    page.goto("/#session=long")
    page.get_by_label("Find in this session").fill("word 777.")
    page.keyboard.press("Enter")
    expect(chosen(page)).to_contain_text("word 777.")
    expect(chosen(page)).to_be_in_viewport()
    assert page.locator(".row").count() < 500
