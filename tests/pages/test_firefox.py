"""Each page loads in Firefox. Playwright drives only its own build, so this speaks BiDi."""

import json
import re
import shutil
import subprocess

import pytest
from websockets.sync.client import connect

import unbraid
from tests.pages.test_explorer import serving
from tests.pages.test_review import address, app  # noqa: F401 - They are fixtures.

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
# Waits for an element, and then until every picture near it has been decoded.
SHOWN = """async (selector) => {
    while (!document.querySelector(selector)) await new Promise((go) => setTimeout(go, 50));
    const found = document.querySelector(selector);
    await Promise.all([...found.querySelectorAll("img")].map((image) => image.decode()));
    return found.innerText;
}"""


@pytest.fixture
def text_at(tmp_path):
    """Gives the text of an element of a page, and fails the test on any script's error."""
    if FIREFOX is None:
        pytest.skip("Firefox is not installed")
    (profile := tmp_path / "profile").mkdir()
    command = [FIREFOX, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as browser:
        try:
            listening = next(filter(None, (re.search(r"ws://\S+", x) for x in browser.stderr)))
            with connect(f"{listening[0]}/session", proxy=None) as socket:
                yield reader(socket)
        finally:
            browser.kill()


def reader(socket):
    def ask(method, **params):
        socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        while (answer := json.loads(socket.recv(120)))["type"] == "event":
            assert answer["params"]["level"] != "error", answer
        assert answer["type"] == "success", answer
        return answer["result"]

    def text_at(url, selector):
        ask("browsingContext.navigate", context=tab, url=url, wait="complete")
        expression, target = f"({SHOWN})({json.dumps(selector)})", {"context": tab}
        found = ask("script.evaluate", expression=expression, target=target, awaitPromise=True)
        return found["result"]["value"]

    ask("session.new", capabilities={})
    ask("session.subscribe", events=["log.entryAdded"])
    tab = ask("browsingContext.create", type="tab")["context"]
    return text_at


def test_each_page_loads(text_at, model, new_tiles, address, tmp_path):  # noqa: F811
    report, audit = tmp_path / "report.html", tmp_path / "audit.html"
    (result := unbraid.evaluate(model, *new_tiles)).to_html(report)
    unbraid.audit(model, *new_tiles).to_html(audit)
    assert result.verdict.headline in text_at(report.as_uri(), "main")
    assert "wrong labels" in text_at(audit.as_uri(), "main")
    assert "s1-0" in text_at(address, ".candidate")
    with serving(model, *new_tiles) as port:
        assert "Different who" in text_at(f"http://127.0.0.1:{port}/", "#verdicts li")
