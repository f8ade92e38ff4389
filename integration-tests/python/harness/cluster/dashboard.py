"""A real Chromium on a coordinator's dashboard."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from playwright.sync_api import Locator, Page, expect, sync_playwright

from harness.cluster.node import Node
from harness.waiting import PATIENCE_SECONDS

WIDE, NARROW = 1280, 375


class Dashboard:
    def __init__(self, page: Page) -> None:
        self.page = page
        self.faults: list[str] = []
        self.requests: list[str] = []
        page.on("dialog", lambda dialog: dialog.accept())
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("console", lambda line: self._hear(line.type, line.text))

    def open(self, node: Node, token: str | None = None) -> None:
        self.page.goto(f"http://{node.address('http')}/")
        if token:
            self.sign_in(token)

    def visit(self, node: Node, kind: str, name: str) -> None:
        """Opens the page of a `table` or a `job`."""
        self.page.goto(f"http://{node.address('http')}/#/{kind}/{quote(name, safe='')}")

    def refresh(self) -> None:
        """Has the page load its data now, as it does when its tab comes to the front."""
        self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    def sign_in(self, token: str) -> None:
        self.page.get_by_label("Token").fill(token)
        self.page.keyboard.press("Enter")

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    def follow(self, link: str) -> None:
        self.page.get_by_role("link", name=link, exact=True).click()

    def choose(self, label: str, value: str) -> None:
        self.page.get_by_role("combobox", name=label).select_option(value)

    def fill(self, label: str, text: str) -> None:
        self.page.get_by_label(label, exact=True).fill(text)

    def start(self, button: str = "Confirm") -> str:
        """Presses a button that starts a job, and returns the job's id once its page is open."""
        before = self.page.url
        self.button(button).click()
        expect(self.page).not_to_have_url(before)
        expect(self.page).to_have_url(re.compile("#/job/"))
        return self.page.url.rpartition("/")[2]

    def compact_now(self) -> str:
        self.button("Compact now").click()
        return self.start()

    def card(self, title: str) -> Locator:
        heading = self.page.get_by_role("heading", name=title, exact=True)
        return self.page.locator(".card", has=heading)

    def row(self, text: str) -> Locator:
        return self.page.locator("tbody tr", has_text=text)

    def group(self, partition: str) -> Locator:
        """Finds a group's row.

        While an attempt runs, its partition also has a row among the attempts.
        """
        return self.card("Groups").locator("tbody tr", has_text=partition)

    def shows(self, *texts: str) -> None:
        for text in texts:
            expect(self.page.locator("main")).to_contain_text(text)

    def look_at(self, name: str) -> None:
        """Requires the page to fit a wide window and a narrow one, and saves screenshots if
        SCREENSHOTS names a folder.
        """
        for width in (NARROW, WIDE):
            self.page.set_viewport_size({"width": width, "height": 640})
            if folder := os.environ.get("SCREENSHOTS"):
                self.page.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=True)
            assert self.page.evaluate("document.documentElement.scrollWidth") <= width, name
            if width == NARROW:
                # Cells wrap there, so one with a column's padding would stand out of line.
                paddings = self.page.locator("td").evaluate_all(
                    "cells => cells.map(cell => getComputedStyle(cell).padding)"
                )
                assert set(paddings) <= {"0px"}, name

    def _hear(self, kind: str, text: str) -> None:
        # The browser also reports each answer that is a refusal.
        if kind == "error" and "Failed to load resource" not in text:
            self.faults.append(text)


@contextmanager
def dashboard(closed_address: str) -> Iterator[Dashboard]:
    """Starts Chromium, which sends every request for another host to `closed_address`."""
    flags = [
        f"--proxy-server={closed_address}",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    expect.set_options(timeout=1000 * PATIENCE_SECONDS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=os.environ["CHROMIUM"], args=flags)
        yield (board := Dashboard(browser.new_page()))
    assert board.faults == []
    assert [url for url in board.requests if not url.startswith("http://127.0.0.1:")] == []
