"""Headless Chromium on a page that is opened as a file."""

import base64
import os
import shutil
import time
from contextlib import contextmanager

import pytest


@contextmanager
def chromium(profile):
    webdriver = pytest.importorskip("selenium.webdriver")
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync window-size=1240,900"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    for flag in (*flags.split(), f"user-data-dir={profile}"):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


class Page:
    def __init__(self, driver, file):
        self.driver, self.downloads = driver, file.parent / "downloads"
        self.emulate()
        driver.execute_cdp_cmd(
            "Browser.setDownloadBehavior",
            {"behavior": "allow", "downloadPath": str(self.downloads)},
        )
        driver.get(file.as_uri())

    def emulate(self, width=1240, media="", scheme="light"):
        metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": width < 500}
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.driver.execute_cdp_cmd(
            "Emulation.setEmulatedMedia", {"media": media, "features": features}
        )

    def one(self, selector):
        return self.driver.find_element("css selector", selector)

    def each(self, selector, expression="e.textContent"):
        """The expression for each element `e` that is on show."""
        script = (
            "return [...document.querySelectorAll(arguments[0])].filter(e => "
            "!e.closest('[hidden], .off'))"
        )
        return self.driver.execute_script(f"{script}.map(e => {expression})", selector)

    def type(self, selector, text):
        self.one(selector).clear()
        self.one(selector).send_keys(text)

    def saved(self, owner, form):
        """What the button gives when it is pressed from the keyboard."""
        shutil.rmtree(self.downloads, ignore_errors=True)
        self.one(f"{owner} [data-save={form}]").send_keys("\n")
        deadline = time.monotonic() + 30
        while not (found := [f for f in self.downloads.glob(f"*.{form}") if f.stat().st_size]):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return found[0]

    def pdf(self):
        a4 = {"paperWidth": 8.27, "paperHeight": 11.69}
        return base64.b64decode(self.driver.execute_cdp_cmd("Page.printToPDF", a4)["data"])
