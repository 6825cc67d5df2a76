"""Retake docs/images/receipt.png from a simulated run. It needs Playwright, Chromium and the o200k vocabulary."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

PICTURE = Path(__file__).parent.parent / "docs" / "images" / "receipt.png"
RUN = (
    "--inferock-offline",
    "--providers=openai,anthropic",
    "--inferock-fault=openai_token_recount_mismatch,broken_output",
    "--inferock-fail-on=never",
    "--inferock-report=report",
)
WIDTH = 1100


def main() -> None:
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        environment = os.environ | {"INFEROCK_HOME": folder}
        subprocess.run([sys.executable, "-m", "pytest", "-q", *RUN], cwd=folder, env=environment, check=True)
        browser = playwright.chromium.launch(executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 800}, color_scheme="light")
        page.goto((Path(folder) / "report" / "receipt.html").as_uri())
        # Down to the grid's fourth row.
        height = page.locator("#cache_integrity").evaluate("row => row.getBoundingClientRect().bottom")
        page.screenshot(path=PICTURE, full_page=True, clip={"x": 0, "y": 0, "width": WIDTH, "height": height})
    print(f"Wrote {PICTURE}")


if __name__ == "__main__":
    main()
