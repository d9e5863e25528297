"""The machine's own Chromium, with no way out of the machine."""

import os
import shutil
from contextlib import contextmanager

CHROMIUM = shutil.which("chromium")


@contextmanager
def open_browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM,
            chromium_sandbox=os.geteuid() != 0,
            args=["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic"],
        )
