"""The machine's own Chromium, kept off the network."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

PATH = shutil.which("chromium")
_FLAGS = "gpu quic background-networking component-update sync"


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{name}" for name in _FLAGS.split())]
        browser = playwright.chromium.launch(executable_path=PATH, args=flags)
        try:
            yield browser
        finally:
            browser.close()
