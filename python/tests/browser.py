"""A headless Chromium, driven with real clicks and keys through its DevTools pipe."""

import itertools
import json
import os
import shutil
import subprocess

PROGRAM = next(filter(None, map(shutil.which, ["chromium", "google-chrome", "chromium-browser"])), None)
FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"


class Browser:
    def __init__(self, profile):
        flags = [*FLAGS.split(), "disable-sync", "remote-debugging-pipe", f"user-data-dir={profile}"]
        flags += ["no-sandbox"] * (os.geteuid() == 0)
        # It reads commands from the file descriptor 3, and answers on 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
        command = [*shell, PROGRAM, *(f"--{flag}" for flag in flags)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.events, self.numbers, self.session = [], itertools.count(1), {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setDeviceMetricsOverride", width=1400, height=900, deviceScaleFactor=1, mobile=False)
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def _receive(self):
        message = bytearray()
        while (byte := self.process.stdout.read(1)) != b"\0":
            assert byte, "Chromium ended"
            message += byte
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        number = next(self.numbers)
        self.process.stdin.write(
            json.dumps({"id": number, "method": method, "params": params, **self.session}).encode()
        )
        self.process.stdin.write(b"\0")
        self.process.stdin.flush()
        while (message := self._receive()).get("id") != number:
            pass
        assert "result" in message, message
        return message["result"]

    def seen(self, method):
        """The events of one kind since the page was opened."""
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.resolve().as_uri())
        while not self.seen("Page.loadEventFired"):
            self._receive()

    def evaluate(self, expression):
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value")

    def text(self, selector):
        return self.evaluate(f"document.querySelector({selector!r}).textContent")

    def click(self, selector):
        box = self.evaluate(f"document.querySelector({selector!r}).getBoundingClientRect().toJSON()")
        where = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **where)

    def press(self, *keys):
        for key in keys:
            self.call("Input.dispatchKeyEvent", type="keyDown", key=key, text=key * (len(key) == 1))

    def close(self):
        self.process.terminate()
        self.process.communicate()
