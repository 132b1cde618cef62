"""The dashboard in headless Chromium, over the test model."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

SERVE = ("serve", "models/test-model", "--device=cpu", "--threads=1", "--max-model-len=4096", "-dp=2", "-ep")
MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
COPY = "river otter heron lynx stone. Copy the row of animals."
COLOURS = """(canvas) => new Set(new Uint32Array(
    canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer)).size"""

expect.set_options(timeout=30_000)


@pytest.fixture
def page():
    """A script's error, a breach of the page's policy or a request to another host fails the test."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        faults, urls = [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("request", lambda request: urls.append(request.url))
        yield page
        assert [fault for fault in faults if "Failed to load" not in str(fault)] == []
        assert all(url.startswith(page.url) for url in urls)


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_label("Message").press("Enter")


def test_a_server_asks_for_its_key_chats_and_shows_its_work(start, page):
    server = start(*SERVE, "--api-key=sésame", f"--served-model-name={MARKUP}")
    page.goto(server.url)
    page.get_by_label("API key").fill("sésame")
    page.get_by_label("API key").press("Enter")
    expect(page.locator("#state")).to_have_text("Serving")
    expect(page.locator("#model")).to_have_text(MARKUP)
    expect(page.locator(".rank")).to_have_count(2)
    expect(page.locator("#memory")).to_contain_text(re.compile(r"weights [\d.]+ MiB.*KV cache"))
    assert page.locator("#heat").evaluate(COLOURS) == 1
    expect(page.get_by_label("Output tokens a second")).to_have_text("0")

    say(page, COPY)
    expect(page.locator(".assistant .text")).to_have_text("otter heron lynx")
    expect(page.get_by_label("Output tokens a second")).to_have_text(re.compile("[1-9]"))
    expect(page.get_by_label("Time to first token")).to_have_text(re.compile("[1-9].* ms"))
    expect(page.locator(".rank").first).to_contain_text("of expert rows")
    assert page.locator("#heat").evaluate(COLOURS) > 2

    say(page, "stone " * 5000)
    expect(page.locator(".assistant .bad")).to_contain_text("4096")
    server.process.kill()
    expect(page.locator("#state")).to_have_text("No answer from the server")
    expect(page.locator(".rank")).to_have_count(0)


def test_what_the_user_and_the_model_write_stays_text(start, page):
    page.goto(start(*SERVE).url)
    text = MARKUP.replace('"', "'")
    event = f'data: {{"choices": [{{"delta": {{"content": "{text}", "reasoning_content": "{text}"}}}}]}}'
    page.route("**/v1/chat/completions", lambda route: route.fulfill(body=event + "\n\n"))
    say(page, MARKUP)
    expect(page.locator(".user")).to_have_text(MARKUP)
    expect(page.locator(".assistant")).to_have_text(text + text + "the answer was cut off")
    expect(page.locator("#messages img, #messages b")).to_have_count(0)


def test_a_router_shows_all_its_servers(start, page):
    prefill, decode = (
        start(*SERVE, f"--disaggregation-mode={role}", "--disaggregation-bootstrap-port=0")
        for role in ("prefill", "decode")
    )
    page.goto(start("route", "--prefill", prefill.url, "--decode", decode.url).url)
    expect(page.locator("#state")).to_have_text("2 of 2 servers up")
    expect(page.locator(".rank")).to_have_count(4)
    say(page, COPY)
    expect(page.locator(".assistant .text")).to_have_text("otter heron lynx")
    page.get_by_label("Server").select_option("2: decode")
    decode.process.kill()
    expect(page.locator("#state")).to_have_text("1 of 2 servers up")
    expect(page.locator("#ranks")).to_contain_text("Server 2: decode, down")
    expect(page.locator("#summary")).to_have_text("This server gives no status.")
