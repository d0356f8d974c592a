"""The page, as a person uses it. test_page.py runs this file in a network namespace."""

import re
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from swarmlog import Runtime
from swarmlog.events import types as ev
from swarmlog.events.values import TurnOptions
from tests.inspector import chromium, desk
from tests.inspector.samples import MARKUP, inspecting, run, say, write
from tests.inspector.support import APP
from tests.puppet import script, use
from tests.tenants.app import make

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium.launched() as browser:
        yield browser


@pytest.fixture(scope="module")
def site(filled):
    with inspecting("--store", filled, "--app", APP) as url:
        yield url


@pytest.fixture(scope="module")
def shop_site(shop):
    with inspecting("--store", shop) as url:
        yield url


@pytest.fixture
def page(browser, site):
    with visiting(browser, site) as page:
        yield page


@pytest.fixture
def narrow(browser, shop_site):
    """The shop's store, in a narrow window in Tokyo."""
    size = {"width": 840, "height": 900}
    with visiting(browser, shop_site, viewport=size, timezone_id="Asia/Tokyo") as page:
        yield page


@contextmanager
def visiting(browser, printed, **options):
    """Any script error, refusal by the security policy, dialog or outside request fails a test."""
    url = printed.partition("?")[0]
    page, faults = browser.new_page(base_url=url, **options), []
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
    page.goto(site)
    page.get_by_label("Search").fill("arrived cracked")
    expect(page.locator("mark")).to_have_text("arrived cracked")
    page.get_by_role("link", name="alice").click()
    expect(chosen(page).locator("mark")).to_have_text("arrived cracked")

    page.keyboard.press("]")
    page.keyboard.press("]")
    expect(tab(page, "Request")).to_contain_text("triage → billing")
    expect(page.locator(".gone")).to_contain_text('find_order(order_id="1044")')
    expect(page.locator("ins").last).to_contain_text("You are the billing desk")

    page.get_by_text("Resumed after a crash").click()
    page.keyboard.press("ArrowLeft")
    expect(chosen(page)).to_contain_text("Started refund")
    expect(tab(page, "Timing")).to_contain_text("Crashed between")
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


def test_a_stranger_without_the_token_reads_nothing(browser, site):
    page = browser.new_page()
    assert page.goto(site.partition("?")[0] + "#session=alice").status == 403
    expect(page.locator("body")).to_have_text("Open the address that `agents inspect` printed.")
    page.close()


def test_the_address_of_the_last_event_stays_at_it(page, filled):
    run(say(filled, "marked", "one"))
    page.goto("/#session=marked")
    chosen(page).click()
    seq = page.get_by_role("slider").input_value()
    expect(page).to_have_url(re.compile(f"at={seq}$"))
    run(say(filled, "marked", "two"))
    page.reload()
    expect(page.get_by_text("It said: two").first).to_be_attached()
    expect(page.get_by_role("slider")).to_have_value(seq)


def test_a_turn_has_the_same_tokens_in_its_row_and_in_timing(narrow):
    narrow.goto("/#session=parent&at=2&tab=timing")
    table = tab(narrow, "Timing").locator(".usage").first
    expect(table).to_contain_text("Child sessions")
    total = table.locator("td").last.inner_text()
    expect(chosen(narrow)).to_contain_text(f"· {total} tokens")
    expect(narrow.locator(".facts")).to_contain_text(f"{total} tokens")
    narrow.goto("/#session=copy&at=2")
    expect(chosen(narrow)).to_contain_text(f"· {total} copied tokens")
    expect(narrow.locator(".facts")).to_contain_text(f"tokens, and {total} copied")


def test_crashes_and_forks_have_no_invented_durations(narrow):
    narrow.goto("/#session=transfer")
    for place in narrow.locator(".rows"), tab(narrow, "Timing"):
        expect(place).to_contain_text("Crashed between 19:00:00 and 19:03:00")
        expect(place).to_contain_text("reconciled")
    expect(narrow.locator(".waterfall")).not_to_contain_text("min")
    narrow.goto("/#session=cut")
    expect(tab(narrow, "Timing")).to_contain_text("The fork cut this turn off.")
    expect(narrow.locator(".columns")).not_to_contain_text("3 min")


@pytest.mark.parametrize(
    ("sought", "match"),
    [
        ("didn't", "didn\u2019t"),
        ("caf\u00e9 by noon", "cafe\u0301 by noon"),
        ('"use bleach"', "use bleach"),
        ("depot is flooded", "depot is flooded"),
    ],
)
def test_a_match_is_found_in_view_and_marked(narrow, sought, match):
    def expect_match(within):
        expect(within.locator("mark")).to_have_text(match)
        expect(within.locator("mark")).to_be_in_viewport(ratio=1)

    narrow.goto("/")
    narrow.get_by_label("Search").fill(sought)
    expect_match(narrow.locator("tbody"))
    narrow.get_by_role("link", name="long texts").click()
    expect_match(chosen(narrow))

    narrow.keyboard.press("Home")
    expect(narrow.locator("mark")).to_have_count(0)
    narrow.keyboard.press("/")
    narrow.keyboard.type(sought)
    narrow.keyboard.press("Enter")
    expect_match(chosen(narrow))
    narrow.keyboard.press("Escape")
    narrow.keyboard.press("Home")
    expect(chosen(narrow)).to_contain_text("Session created")


def test_ids_and_clients_are_found_as_people_type_them(narrow):
    for label, text in ("Search", "long  texts"), ("Client", "Acme "):
        narrow.goto("/#")
        narrow.get_by_label(label).fill(text)
        expect(narrow.locator(".name")).to_have_text(["long texts"])


def test_a_span_of_days_gives_the_same_list_in_any_time_zone(narrow, browser, shop_site):
    narrow.goto("/")
    narrow.get_by_label("Active").select_option("range")
    narrow.get_by_label("From", exact=True).fill("2026-12-20")
    narrow.get_by_label("To", exact=True).fill("2026-12-24")
    expect(narrow.locator(".name")).to_have_text(["eve"])
    narrow.get_by_label("From", exact=True).fill("2026-12-24")
    narrow.get_by_label("Start time").fill("19:30")
    expect(narrow).to_have_url(re.compile("from=2026-12-24T10%3A30Z&to=2026-12-24T14%3A59Z"))
    expect(narrow.locator(".name")).to_have_text(["eve"])
    with visiting(browser, shop_site, timezone_id="America/Los_Angeles") as far:
        far.goto(narrow.url)
        expect(far.locator(".name")).to_have_text(["eve"])
        expect(far.get_by_label("Start time")).to_have_value("02:30")
        far.get_by_label("End time").fill("03:00")
        expect(far.get_by_role("status")).to_have_text("No session matches.")


CLIPPED = """(text) => [...document.querySelectorAll("body *")].filter((each) => {
  if (each.closest(".commands, summary") || !each.checkVisibility()) return false;
  if (![...each.childNodes].some((node) => node.data?.includes(text))) return false;
  const range = document.createRange();
  range.selectNodeContents(each);
  const right = range.getBoundingClientRect().right - 1;
  for (let outer = each; outer; outer = outer.parentElement)
    if (right > outer.getBoundingClientRect().right) return true;
}).map((each) => each.outerHTML)"""


def test_long_names_can_be_read_and_a_waiting_child_can_be_reached(narrow):
    def expect_whole(*texts):
        for text in texts:
            expect(narrow.locator("body")).to_contain_text(text)
            assert narrow.evaluate(CLIPPED, text) == []

    narrow.goto("/")
    expect_whole(desk.LONG_ID)
    narrow.get_by_role("link", name=desk.LONG_ID).click()
    for name in ("Event", "State", "Timing", "Swarm"):
        expect(tab(narrow, name)).to_be_visible()
        expect_whole(desk.LONG_ID, desk.LONG_TOOL, "waiting")
    narrow.locator(".rows").get_by_role("link", name="child-").click()
    expect(tab(narrow, "Swarm")).to_contain_text(desk.LONG_TOOL)
    expect_whole(desk.LONG_ID, desk.LONG_TOOL)
    narrow.get_by_role("link", name=desk.LONG_ID, exact=True).click()
    expect(chosen(narrow)).to_contain_text("accountant(")


def test_each_feature_reads_well_and_its_text_stays_text(narrow):
    narrow.goto("/#session=everything&tab=event")
    for kind, text in [
        ("user", f"user, merged into the turn{MARKUP}"),
        ("user", f'metadata {{"page": "{MARKUP}"}}'),
        ("assistant", f"Ann, an operatorI am looking at it. {MARKUP}"),
        ("approved", f'Corrected to refund(amount=300, note="{MARKUP}")'),
        ("custom", f'{MARKUP}{{"plan": "gold"}}'),
        ("system", f"noticeParcel delivered. {MARKUP}"),
        ("timer", f"Timer {MARKUP} set for"),
        ("rating", f"0.2Too vague. {MARKUP}"),
    ]:
        row = narrow.locator(f".row[data-kind={kind}]").filter(has_text=text)
        row.click()
        expect(tab(narrow, "Event")).to_contain_text(MARKUP)
        assert narrow.locator("body script, img[src=x]").count() == 0
    expect(narrow.locator("[data-dropped] .speech")).to_have_text(["Where is order 24?", "Noted."])
    expect(narrow.get_by_text("Notice received").first).to_be_hidden()
    expect(tab(narrow, "State")).to_contain_text(f"Offer a discount.{MARKUP}, due")
    narrow.get_by_text("photo: ok").click()
    expect(tab(narrow, "Event").get_by_alt_text("door.png")).to_have_js_property(
        "naturalWidth", 160
    )


def test_the_list_is_grouped_by_version(browser, tmp_path):
    store = tmp_path / "stores" / "log.db"
    for id, version in ("a", "1"), ("b", None), ("c", "1"):
        started = ev.TurnStarted(owner="", agent="x", ask=TurnOptions(key=id), app_version=version)
        run(write(store, id, [ev.SessionCreated(swarm="birds", client="writer"), started]))
    with inspecting("--store", store) as url, visiting(browser, url) as page:
        page.goto("/")
        page.get_by_label("Group").select_option("version")
        headings = ["Version 1: 2 sessions", "No version: 1 session"]
        expect(page.locator("tr.group")).to_have_text(headings)
        expect(page.locator(".name")).to_have_text(["c", "a", "b"])


def test_the_list_keeps_its_place_and_follows_the_store(browser, tmp_path):
    async def add(*ids):
        for id in ids:
            await write(store, id, [ev.SessionCreated(swarm="birds", client="writer")])

    store = tmp_path / "stores" / "log.db"
    run(add(*(f"s{n}" for n in range(70))))
    with inspecting("--store", store) as url, visiting(browser, url) as page:
        page.goto("/")
        page.get_by_role("button", name="Show more").click()
        expect(page.locator(".name")).to_have_count(70)
        link = page.get_by_role("link", name=page.locator(".name").last.inner_text(), exact=True)
        link.click()
        expect(chosen(page)).to_be_visible()
        page.go_back()
        expect(page.locator(".name")).to_have_count(70)
        expect(link).to_be_in_viewport()

        run(add("late"))
        expect(page.locator(".name")).to_have_count(71)
        expect(page.locator(".name").first).not_to_be_in_viewport()

        run(say(other := tmp_path / "other" / "log.db", "fresh", "Hi"))
        other.replace(store)
        expect(page.locator(".name")).to_have_text(["fresh"])

        page.get_by_role("link", name="fresh").click()
        expect(page.get_by_text("It said: Hi").first).to_be_attached()
        run(say(other, "fresh", "Bye"))
        other.replace(store)
        expect(page.locator("[data-kind=user] .speech")).to_have_text("Bye")


def test_links_stay_in_their_tenant(browser, tmp_path):
    async def fill():
        async with Runtime(make(), store, "inline") as runtime:
            for tenant in "acme", "globex":
                asking = script(use("helper", input=f"Look for {tenant}."))
                await runtime.tenant(tenant).session("s1", "ann").send(asking)
            await runtime.session("s1", "ann").send("I have no tenant.")

    store = tmp_path / "log.db"
    run(fill())
    with inspecting("--store", store, "--tenant", "acme") as url, visiting(browser, url) as page:
        page.goto(url)
        expect(page.get_by_label("Tenant")).to_have_value("acme")
        expect(page.get_by_role("link", name="s1")).to_have_count(1)
        page.get_by_label("Tenant").fill("")
        expect(page.get_by_role("link", name="s1")).to_have_count(3)
        page.get_by_role("row").filter(has_text="tenant globex").get_by_text("s1").click()
        expect(page.locator(".facts")).to_contain_text("tenant globex")
        page.get_by_role("link", name="child-").first.click()
        expect(page.locator(".facts")).to_contain_text("child of s1")
        expect(page.get_by_role("main")).to_contain_text("Look for globex.")
        page.get_by_role("link", name="s1").click()
        expect(page).to_have_url(re.compile("session=s1.*tenant=globex"))
        page.evaluate("location.hash = 'session=s1'")
        expect(page.get_by_role("main")).to_contain_text("I have no tenant.")
