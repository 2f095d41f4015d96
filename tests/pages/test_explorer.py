import base64
import io
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import numpy as np
import pytest
import uvicorn
from PIL import Image
from playwright.sync_api import expect

import unbraid
from tests.conftest import quick, write_folder
from tests.pages.conftest import MARKUP, fits_the_screen
from unbraid.data.pictures import as_png
from unbraid.explorer import create_app, serve


@contextmanager
def exploring(page, model, X, y, names=None):
    app = create_app(model, unbraid.Dataset(X, y, names or [f"{row}.png" for row in y.index]))
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            page.goto(f"http://127.0.0.1:{listener.getsockname()[1]}/")
            expect(page.locator("#neighbours button").first).to_be_visible(timeout=30_000)
            yield
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def explorer(page, model, new_tiles):
    with exploring(page, model, *new_tiles):
        yield page


def expect_drawn(page, image):
    encoded = base64.b64encode(as_png(image[0].round().astype(np.uint8))).decode()
    expect(page.locator("#drawn")).to_have_attribute("src", f"data:image/png;base64,{encoded}")


def test_it_can_be_worked_from_the_keyboard(explorer, model, new_tiles):
    X, keys = new_tiles[0], explorer.keyboard
    expect(explorer.locator("#verdicts")).to_contain_text("Different who")
    for key in ("Tab", "Tab", "Tab", "Enter"):  # Pick A, Upload A, Pick B
        keys.press(key)
    keys.type("s1-0 middle")
    expect(explorer.locator("#count")).to_have_text("2 of 2")
    for key in ("Tab", "Enter"):
        keys.press(key)
    expect(explorer.locator("#slot-b .name")).to_have_text("1.png")
    score = model.similarity(X[0], X[1])[0]
    expect(explorer.locator("#verdicts li").first).to_contain_text(f"Score {score:.3f}")
    expect_drawn(explorer, model.swap(X[0], X[1], "place"))
    for key in ["Tab"] * 6 + ["ArrowLeft"] * 10:  # Upload B, and three stops for each slider
        keys.press(key)
    expect_drawn(explorer, model.blend(X[0], X[1], {"place": 0.5}))


def test_buttons_take_a_factor_and_neighbours_become_b(explorer, model, new_tiles):
    X = new_tiles[0]
    explorer.get_by_label("Take who from B").click()
    explorer.get_by_label("Take place from A").click()
    expect_drawn(explorer, model.swap(X[0], X[-1], "who"))
    explorer.locator("#neighbours button").first.click()
    nearest = 1 + model.similarity(X[:1], X[1:]).argmax()
    expect(explorer.locator("#slot-b .name")).to_have_text(f"{nearest}.png")
    expect(explorer.locator("#verdicts li").first).to_contain_text("✓ Same who")


def test_a_bad_upload_gets_a_message_and_a_good_one_is_used(explorer, new_tiles):
    def upload(name, content):
        file = {"name": name, "mimeType": "image/png", "buffer": content}
        explorer.locator("#slot-a input").set_input_files(file)

    fault = explorer.locator("#slot-a .fault")
    for content in (b"words", b""):
        upload(f"{len(content)}{MARKUP}", content)
        expect(fault).to_have_text(f"{len(content)}{MARKUP}: Cannot read this file: not an image.")
    drop = """([bytes, name]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
        document.querySelector("#slot-a").dispatchEvent(new DragEvent("drop", { dataTransfer }));
    }"""
    explorer.evaluate(drop, [25 * 2**20, "huge.png"])
    expect(fault).to_contain_text("over the limit of 24 MiB")
    expect(explorer.locator("#slot-a .name")).to_have_text("0.png")

    Image.fromarray(new_tiles[0][40]).save(buffer := io.BytesIO(), "tiff")
    explorer.evaluate(drop, [list(buffer.getvalue()), "mine.tif"])
    expect(explorer.locator("#neighbours button").first).to_contain_text("40.png")
    expect(fault).to_be_hidden()


def test_labels_stay_text_on_a_narrow_screen_and_nothing_is_fetched_from_elsewhere(page, odd):
    model, X, y = odd
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.set_viewport_size({"width": 320, "height": 640})
    with exploring(page, model, X, y, [f"{MARKUP * 3}{row}\udcff" for row in y.index]):
        expect(page.locator("#slot-a .labels")).to_contain_text(f"<b>$_$</b>: {MARKUP}")
        assert fits_the_screen(page)
        page.get_by_role("button", name="Pick A").click()
        page.get_by_text("Show more").click()
        expect(page.locator("#count")).to_have_text("96 of 96")
        assert page.locator("b, img[src=x]").count() == 0
        assert all(url.startswith((page.url, "data:")) for url in fetched)


def test_a_matcher_draws_analogies(page, matcher, new_tiles):
    X = new_tiles[0]
    with exploring(page, matcher, *new_tiles):
        expect_drawn(page, matcher.analogy(X[0], X[-1], X[36]))


def test_a_layer_that_cannot_draw_says_so_and_a_stopped_server_is_noticed(page, tiles):
    with exploring(page, quick(features="omp").fit(*tiles), *tiles):
        expect(page.get_by_text("cannot draw pictures")).to_be_visible()
    page.locator("#neighbours button").first.click()
    expect(page.locator("#error")).to_contain_text("Is it still running?")


def test_the_command_serves_on_loopback_until_interrupted(page, model, new_tiles, tmp_path):
    write_folder(tmp_path / "data", *new_tiles)
    model.save(tmp_path / "m")
    command = [sys.executable, "-m", "unbraid", "explore", "m", "data", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as server:
        try:
            address = server.stdout.readline().strip()
            assert address.startswith("http://127.0.0.1:")
            page.goto(address)
            expect(page.locator("#slot-a .labels")).to_have_text("who: s1-0")
            server.send_signal(signal.SIGINT)
            assert "Traceback" not in server.communicate(timeout=60)[1]
        finally:
            server.kill()


def test_a_port_in_use_is_explained():
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(unbraid.InputError, match="in use"),
    ):
        serve(None, taken.getsockname()[1], print)
