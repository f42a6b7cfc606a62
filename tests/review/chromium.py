"""The machine's own Chromium, kept off the network."""

import shutil
from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

# The shell draws pages alike, but spares each the start of a whole window.
PATH = shutil.which("chromium-headless-shell") or shutil.which("chromium")
_FLAGS = "gpu quic background-networking component-update sync"


def launch_chromium(playwright):
    flags = ["--no-first-run", *(f"--disable-{name}" for name in _FLAGS.split())]
    return closing(playwright.chromium.launch(executable_path=PATH, args=flags))


@contextmanager
def chromium():
    with sync_playwright() as playwright, launch_chromium(playwright) as browser:
        yield browser
