"""The machine's own Firefox, driven over WebDriver BiDi and kept off the network."""

import shutil
import socket
from contextlib import closing, contextmanager

PATH = shutil.which("firefox-esr") or shutil.which("firefox")


@contextmanager
def launch_firefox(playwright):
    # Firefox has no one switch for its own traffic. All of that goes to a proxy that takes no connection.
    with socket.socket() as dead_end:
        dead_end.bind(("127.0.0.1", 0))
        settings = {"network.proxy.type": 1, "network.proxy.failover_direct": False, "network.dns.disabled": True}
        settings["network.proxy.allow_bypass"] = False
        for kind in ("http", "ssl"):
            settings |= {f"network.proxy.{kind}": "127.0.0.1", f"network.proxy.{kind}_port": dead_end.getsockname()[1]}
        browser = playwright.firefox.launch(channel="moz-firefox", executable_path=PATH, firefox_user_prefs=settings)
        with closing(browser):
            yield browser
