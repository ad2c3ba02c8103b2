"""Draws the README's picture, docs/report.png, from the real vLLM run that the tests keep."""

import tempfile
from pathlib import Path

from tests.support import ROOT, infersweep
from tests.support.browser import chromium, drawn

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        report = Path(folder, "report.html")
        infersweep("report", ROOT / "tests/engines/vllm-h200/run", "-o", report)
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.goto(report.as_uri())
        drawn(page).screenshot(path=ROOT / "docs/report.png")
