"""Chromium and Firefox behind one small interface, so that a test of a page runs in both."""

import base64
import json
import os
import re
import subprocess
import time
from contextlib import contextmanager

# WebDriver's code points for keys.
KEYS = {
    "Tab": "\ue004",
    "Enter": "\ue007",
    "End": "\ue010",
    "Home": "\ue011",
    "ArrowLeft": "\ue012",
    "ArrowUp": "\ue013",
    "ArrowRight": "\ue014",
    "ArrowDown": "\ue015",
}


class ChromiumTab:
    def __init__(self, browser):
        self.page = browser.new_context(offline=True).new_page()

    def open(self, path, width, height):
        self.page.set_viewport_size({"width": width, "height": height})
        self.page.goto(path.as_uri())

    def run(self, expression):
        return self.page.evaluate(expression)

    def press(self, key):
        self.page.keyboard.press(key)

    def screenshot(self):
        return self.page.screenshot()


class FirefoxTab:
    """Speaks WebDriver BiDi. Playwright drives only its own build of Firefox."""

    def __init__(self, socket):
        self.socket, self.calls = socket, 0
        self.call("session.new", capabilities={})
        self.context = self.call("browsingContext.create", type="tab")["context"]

    def call(self, method, **params):
        self.calls += 1
        self.socket.send(json.dumps({"id": self.calls, "method": method, "params": params}))
        answer = json.loads(self.socket.recv(timeout=120))
        assert answer["type"] == "success", answer
        return answer["result"]

    def open(self, path, width, height):
        size = {"width": width, "height": height}
        self.call("browsingContext.setViewport", context=self.context, viewport=size)
        url = path.as_uri()
        self.call("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def run(self, expression):
        answer = self.call(
            "script.evaluate",
            expression=f"(async () => JSON.stringify(await ({expression}) ?? null))()",
            target={"context": self.context},
            awaitPromise=True,
        )
        assert answer["type"] == "success", answer
        return json.loads(answer["result"]["value"])

    def press(self, key):
        strokes = [{"type": kind, "value": KEYS[key]} for kind in ("keyDown", "keyUp")]
        keyboard = {"type": "key", "id": "keyboard", "actions": strokes}
        self.call("input.performActions", context=self.context, actions=[keyboard])

    def screenshot(self):
        shot = self.call("browsingContext.captureScreenshot", context=self.context)
        return base64.b64decode(shot["data"])


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=os.environ["GGUFSCOPE_CHROMIUM"])


@contextmanager
def firefox(profile):
    """The remote agent's own preferences turn Firefox's updates and telemetry off."""
    from websockets.sync.client import connect

    options = ["--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    log = profile / "log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [os.environ["GGUFSCOPE_FIREFOX"], *options],
            stdout=output,
            stderr=output,
            env=os.environ | {"MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"},
        )
    try:
        deadline = time.monotonic() + 120
        while not (address := re.search(r"listening on (ws://\S+)\n", log.read_text())):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        with connect(f"{address[1]}/session", max_size=None, proxy=None) as socket:
            yield FirefoxTab(socket)
    finally:
        process.terminate()
        process.wait()
