"""Run inside a network namespace: a page follows a turn while its server is replaced."""

import asyncio
import sys

from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from playwright.async_api import async_playwright, expect

from swarmlog import Runtime
from swarmlog.server import create_app
from tests.puppet import held, once, script, use
from tests.server.apps import identify, served, shop

PAGE = """<p></p><script>
document.cookie = "user=alice";
async function ask(text) {
  const accepted = await fetch(`/api/sessions/${encodeURIComponent("a/é")}/messages?wait=false`, {
    method: "POST", headers: {"Content-Type": "application/json"}, body: JSON.stringify({text}),
  });
  const answer = document.querySelector("p");
  window.source = new EventSource(accepted.headers.get("Location") + "/stream");
  source.onmessage = ({data}) => {
    const event = JSON.parse(data);
    if (event.type === "discard") answer.textContent = "";
    answer.textContent += event.text ?? "";
  };
}
</script>"""
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def site(runtime):
    app = FastAPI()
    app.get("/", response_class=HTMLResponse)(lambda: PAGE)
    app.mount("/api", create_app(runtime, identify=identify))
    return served(app, 8000)


async def main(chromium):
    text = script(["Kept 🙂. ", use("look")], once("once", held("gate", say="Lost"), "Found."))
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = await browser.new_page()
        runtime = Runtime(shop(), "log.db", "inline", drain=0)
        async with runtime, site(runtime) as address:
            await page.goto(address)
            await page.evaluate("text => ask(text)", text)
            await expect(page.locator("p")).to_have_text("Kept 🙂. Lost", timeout=60_000)
            await runtime.close()
        async with Runtime(shop(), "log.db", "inline") as runtime, site(runtime):
            await page.wait_for_function("source.readyState === EventSource.CLOSED")
        print(ascii(await page.text_content("p")))


asyncio.run(main(sys.argv[1]))
