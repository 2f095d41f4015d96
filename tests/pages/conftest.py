import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from benchmarks.pages import CHROMIUM
from tests.conftest import make_tiles, quick

MARKUP = "<img src=x onerror=alert(1)>"
ODD_PLACES = {"left": MARKUP, "middle": "=1+1 $x^$", "right": "顔\udcff"}


@pytest.fixture(scope="package")
def browser():
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    """Fails the test on a script's error, or on a dialog, which only injected code would open."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    yield page
    page.close()
    assert not faults


@pytest.fixture(scope="package")
def odd():
    """A model and its data, in which a factor and its labels look like code."""
    X, y = make_tiles()
    y = y.assign(place=pd.Series([ODD_PLACES[place] for place in y.place], dtype=object))
    y = y.astype(object).rename(columns={"place": "<b>$_$</b>"})
    return quick().fit(X, y), X, y


def fits_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")
