"""The demo's sheet and report, and pictures of the report and the explorer on London's fold 0.

python -m benchmarks.pages [demo report explorer] [--out DIR]

Needs Chromium.
"""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from playwright.sync_api import Page, sync_playwright

import unbraid
from benchmarks import models
from benchmarks.running import run_parts

UNBRAID = [sys.executable, "-m", "unbraid"]
CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)


@contextmanager
def browser_page(width: int, height: int) -> Iterator[Page]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield browser.new_page(viewport={"width": width, "height": height})


def demo(out: Path) -> None:
    subprocess.run([*UNBRAID, "demo", "--out", out], check=True)


def report(out: Path) -> None:
    task, model, _ = models.default("london", 0, out)
    html = unbraid.evaluate(model, task.test).to_html(
        out / "report.html", model_name="london.unbraid", data_name="new people"
    )
    with browser_page(1040, 1030) as page:
        page.set_content(html)
        page.screenshot(path=out / "report.png")


def explorer(out: Path) -> None:
    test = models.default("london", 0, out).task.test
    with TemporaryDirectory() as folder, browser_page(1040, 1124) as page:
        labels = {name: column.tolist() for name, column in test.labels.items()}
        np.savez(data := Path(folder, "london.npz"), images=test.images, **labels)
        command = [*UNBRAID, "explore", models.path_of("london", 0, out), data, "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                page.goto(server.stdout.readline().strip())
                for slot, row in (("A", 2), ("B", 18)):
                    page.get_by_label(f"Pick {slot}").first.click()
                    page.locator("#choices button").nth(row).click()
                page.get_by_label("Set expression").select_option("smiling")
                page.wait_for_timeout(3000)
                page.screenshot(path=out / "explorer.png")
            finally:
                server.terminate()


if __name__ == "__main__":
    run_parts(__doc__, {part.__name__: part for part in (demo, report, explorer)})
