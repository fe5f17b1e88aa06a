"""Chromium on a real `rowtailor serve`."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from filelock import FileLock
from playwright.sync_api import expect, sync_playwright

from rowtailor.demo.postgres import free_port
from rowtailor.programs import cache_dir
from tests.support.console import PASSWORD
from tests.support.debian import can_install, ensure_program
from tests.support.pipeline import ROWTAILOR, wait_until

PATIENCE_MS = 90_000
expect.set_options(timeout=PATIENCE_MS)


def _find_chromium(playwright):
    own = playwright.chromium.executable_path
    return shutil.which("chromium") or (own if Path(own).exists() else None)


def _install_chromium():
    if can_install():
        ensure_program("chromium")
    else:
        command = [sys.executable, "-m", "playwright", "install", "--no-shell", "chromium"]
        subprocess.run(command, stdout=sys.__stderr__, check=True)


@contextmanager
def launched():
    """Chromium, which is installed first where there is none."""
    cache_dir().mkdir(parents=True, exist_ok=True)
    with sync_playwright() as playwright:
        with FileLock(cache_dir() / "chromium.lock"):
            if not _find_chromium(playwright):
                _install_chromium()
        yield playwright.chromium.launch(executable_path=_find_chromium(playwright))


@contextmanager
def served(folder, poll_interval_s=1, more_options=(), port=None):
    """Give the address of a console on this folder. A traceback in its log is a failure."""
    port, log = port or free_port(), folder / "serve.log"
    url = f"http://127.0.0.1:{port}"
    options = [f"--port={port}", f"--data-dir={folder}", f"--poll-seconds={poll_interval_s}"]
    command = [ROWTAILOR, "serve", *options, *more_options]
    # NiceGUI takes this variable as a sign that its own test plugin is in charge.
    variables = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}

    def is_up():
        assert server.poll() is None, log.read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/healthz").is_success

    with log.open("w") as errors, subprocess.Popen(command, stderr=errors, env=variables) as server:
        try:
            wait_until(is_up, step_s=0.2)
            yield url
        finally:
            server.terminate()
    assert "Traceback" not in log.read_text(), log.read_text()


class Tab:
    """One user's browser. `faults` lists script errors, and requests to any other origin."""

    def __init__(self, browser, url, user, password=PASSWORD):
        self.faults, self.questions, self._stays = [], 0, False
        size = {"width": 1366, "height": 850}
        # A test's own authority signs the certificate of its proxy.
        context = browser.new_context(base_url=url, viewport=size, ignore_https_errors=True)
        context.set_default_timeout(PATIENCE_MS)
        self.page = page = context.new_page()

        def note(request):
            if not re.sub("^ws", "http", request.url).startswith((f"{url}/", "data:", "blob:")):
                self.faults.append(request.url)

        page.on("request", note)
        page.on("websocket", note)
        page.on("pageerror", self.faults.append)
        # What the page's policy blocks never becomes a request.
        page.on("console", lambda m: "Content Security Policy" in m.text and self.faults.append(m))
        page.on("console", lambda m: "not found." in m.text and self.faults.append(m.text))
        page.on("dialog", self._answer)
        page.goto("/")
        page.get_by_label("Name").fill(user)
        page.get_by_label("Password").fill(password)
        page.keyboard.press("Enter")
        self.arrive("/")

    def open(self, path):
        self.page.goto(path)
        self._connected()

    def reload(self):
        self.page.reload()
        self._connected()

    def _answer(self, question):
        self.questions += 1
        question.dismiss() if self._stays else question.accept()

    def try_to_leave(self):
        """The browser must ask first, and is told to stay."""
        self._stays = True
        with self.page.expect_event("dialog"):
            self.page.evaluate("location.reload()")
        self.page.evaluate("true")  # It waits until the question is answered.
        self._stays = False

    def arrive(self, path):
        self.page.wait_for_url(path)
        self._connected()

    def _connected(self):
        self.page.wait_for_function("window.did_handshake")

    def at(self, path):
        """The controls for a place in the spec."""
        return self.page.locator(f'[data-path="{path}"]')

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def control(self, name, within=None):
        place = within or self.page
        roles = ("button", "link", "menuitem", "radio", "checkbox", "switch")
        first, *others = (place.get_by_role(role, name=name, exact=True) for role in roles)
        for other in others:
            first = first.or_(other)
        return first

    def click(self, name, within=None):
        self._connected()
        self.control(name, within).click()

    def fill(self, within=None, **fields):
        for label, value in fields.items():
            (within or self.page).get_by_label(label, exact=True).fill(str(value))

    def pick(self, label, option, within=None):
        (within or self.page).locator(f'.q-select:has([aria-label="{label}"])').click()
        self.page.get_by_role("option", name=option, exact=True).click()
        expect(self.page.get_by_role("listbox")).to_have_count(0)

    def see(self, words, within=None):
        expect((within or self.page).get_by_text(words).first).to_be_visible()

    def tab_to(self, target):
        """Reach a control by the keyboard alone."""
        expect(target).to_be_visible()
        for _ in range(150):
            if target.evaluate("element => element === document.activeElement"):
                return
            self.page.keyboard.press("Tab")
        raise AssertionError(f"Tab never reaches {target}")
