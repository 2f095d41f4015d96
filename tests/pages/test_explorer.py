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
from tests.pages.conftest import MARKUP, ODD_PLACES, fits_the_screen
from unbraid.explorer import create_app, serve
from unbraid.io.pictures import as_png

RIGHT = {"place": "right"}


@contextmanager
def serving(model, X, y, names=None, port=0):
    app = create_app(model, unbraid.Dataset(X, y, names or [f"{row}.png" for row in y.index]))
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    with socket.create_server(("127.0.0.1", port)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def exploring(page, *arguments):
    with serving(*arguments) as port:
        page.goto(f"http://127.0.0.1:{port}/")
        expect(page.locator("#neighbours button").first).to_be_visible(timeout=30_000)
        yield port


@pytest.fixture
def explorer(page, model, new_tiles):
    with exploring(page, model, *new_tiles):
        yield page


def expect_drawn(page, image, where="#drawn"):
    encoded = base64.b64encode(as_png(image[0].round().astype(np.uint8))).decode()
    expect(page.locator(where)).to_have_attribute("src", f"data:image/png;base64,{encoded}")


def pick(page, slot, words):
    page.get_by_label(f"Pick {slot}").first.click()
    page.keyboard.type(words)
    page.keyboard.press("Enter")


def saved(page, label):
    page.get_by_label(label).focus()
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    return download.value.suggested_filename, np.asarray(Image.open(download.value.path()))


def file_of(pixels, name):
    return {"name": name, "mimeType": "image/png", "buffer": as_png(pixels)}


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


def test_drawings_and_edits_are_saved_and_a_reload_keeps_them(explorer, model, new_tiles):
    X = new_tiles[0]
    explorer.locator("#slot-a input").set_input_files(file_of(X[6], "mine.png"))
    pick(explorer, "B", "13.png")
    explorer.locator("#share-1").fill("50")
    explorer.get_by_label("Set place").select_option("right")
    explorer.get_by_label("Strength").fill("70")
    drawn, edited = model.blend(X[6], X[13], {"place": 0.5}), model.edit(X[6], RIGHT, 0.7)
    assert (edited.round() != model.edit(X[6], RIGHT).round()).any()
    for step in (lambda: None, explorer.reload):
        step()
        expect_drawn(explorer, drawn)
        expect_drawn(explorer, edited, "#edited")
    for label, name, image in [
        ("Save the drawing", "mine-with-50pc-place-of-13.png", drawn),
        ("Save the edit", "mine-place=right-70pc.png", edited),
    ]:
        np.testing.assert_equal(saved(explorer, label), (name, image[0].round()))


def test_the_picker_starts_afresh_takes_keys_and_one_choice_a_double_click(explorer):
    pick(explorer, "B", "s1-1 place=right")  # s1-10 and s1-11 hold those words too.
    expect(explorer.locator("#slot-b .name")).to_have_text("8.png")
    explorer.get_by_label("Pick A").first.click()
    expect(explorer.locator("#filter")).to_have_value("")
    expect(explorer.locator("#count")).to_have_text("60 of 72")
    tiles = explorer.locator("#choices button")
    for key in ("ArrowDown", "ArrowRight", "ArrowRight", "ArrowDown", "ArrowLeft", "ArrowUp"):
        explorer.keyboard.press(key)
    expect(tiles.nth(1)).to_be_focused()
    explorer.evaluate("""() => addEventListener("mousedown", ({ target }) => {
        if (!target.closest("dialog, .shield")) throw new Error("It reached the page.");
    })""")
    tiles.nth(5).dblclick()
    expect(explorer.locator("#slot-a .name")).to_have_text("5.png")


def test_the_last_upload_wins(explorer, new_tiles):
    held, chooser = [], explorer.locator("#slot-a input")
    explorer.route("**/api/upload*", lambda route: held.append(route), times=1)
    with explorer.expect_request("**/api/upload*"):
        chooser.set_input_files(file_of(new_tiles[0][1], "slow.png"))
    expect(explorer.get_by_text("Reading slow.png")).to_be_visible()
    chooser.set_input_files(file_of(new_tiles[0][2], "quick.png"))
    expect(explorer.locator("#slot-a .name")).to_have_text("quick.png")
    held[0].continue_()
    explorer.wait_for_timeout(300)
    expect(explorer.locator("#slot-a .name")).to_have_text("quick.png")
    expect(explorer.locator("#slot-a .busy")).to_be_hidden()


def test_answers_and_errors_stay_in_view_and_never_outlive_their_images(page, model, new_tiles):
    X, y = new_tiles
    page.set_viewport_size({"width": 400, "height": 600})
    with exploring(page, model, X[6:], y[6:]) as port:
        page.locator("#neighbours button").first.click()
        expect(page.locator("#slot-b")).not_to_be_in_viewport()
        expect(page.locator("#summary")).to_have_text("✓ Same who")
        expect(page.locator("#summary")).to_be_in_viewport()
    other = page.locator("#neighbours button").last
    other.click()
    expect(page.locator("#error")).to_contain_text("Is it still running?")
    expect(page.locator("#error")).to_be_in_viewport()
    expect(page.locator("#drawn")).to_be_hidden()
    expect(page.locator("body")).not_to_contain_text("Same who", use_inner_text=True)
    pick(page, "A", "s1")
    expect(page.locator("#picker .fault")).to_contain_text("Is it still running?")
    page.get_by_text("Close").click()

    with serving(model, X, y, port=port):  # One more subject moves every row.
        other.click()
        expect(page.locator("#matching .fault")).to_contain_text("was restarted")
        row = int(other.get_attribute("title").removesuffix(".png"))
        page.get_by_role("button", name="Reload").click()
        expect_drawn(page, model.swap(X[6], X[row], "place"))
        expect(page.locator("#error")).to_be_hidden()


def test_a_verdict_near_its_threshold_has_digits_enough(explorer):
    near = {"score": 0.998_71, "threshold": 0.998_74, "probability": 0.999, "match": False}
    explorer.route("**/api/verify*", lambda route: route.fulfill(json={"factor": "who", **near}))
    explorer.locator("#neighbours button").first.click()
    expect(explorer.locator("#verdicts li").first).to_contain_text(
        "Score 0.99871, not above the threshold of 0.99874. Probability over 99%."
    )


def test_a_gallery_names_a_and_the_map_and_the_audit_lead_to_images(page, model, new_tiles):
    X, y = new_tiles
    gallery = unbraid.Gallery(model).add(X[1:66], range(1, 66), subjects=y.who[1:66])
    with exploring(page, gallery, X, y.assign(who=y.who.mask(y.index == 20, "s1-9"))):
        expect(page.locator("#who")).to_contain_text("✓ A is s1-0")
        assert page.locator("#candidates img").count() == 3
        pick(page, "A", "71.png")
        expect(page.locator("#who")).to_contain_text("A is nobody in the gallery")

        page.get_by_text("A map of each code").click()
        page.locator("#map-code").select_option("place")
        # The first code's map may come first, and its points are then replaced.
        expect(page.locator("#mapping")).not_to_have_attribute("aria-busy", "true")
        expect(page.locator("#key li")).to_have_text(["● left", "● middle", "● right"])
        page.locator("#map circle").nth(4).click(force=True)
        expect(page.locator("#slot-b .labels")).to_contain_text("place: middle")
        clicked = page.inner_text("#slot-b .name")
        for key in ("ArrowLeft", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#slot-b .name")).not_to_have_text(clicked)
        expect(page.locator("#slot-b .name")).to_have_text(page.inner_text("#under .tile"))

        page.get_by_text("Suspect labels").click()
        worst = page.locator(".wrong_labels .pair").first
        expect(worst).to_contain_text("Suspects1-920.pngFits betters1-3")
        worst.click()
        expect(page.locator("#slot-a .name")).to_have_text("20.png")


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
        page.keyboard.press("Escape")
        page.get_by_label("Set <b>").select_option("顔\\udcff")
        expect_drawn(page, model.edit(X[0], {"<b>$_$</b>": ODD_PLACES["right"]}), "#edited")
        assert page.locator("b, img[src=x]").count() == 0
        assert all(url.startswith((page.url, "data:")) for url in fetched)


def test_a_matcher_draws_analogies(page, matcher, new_tiles):
    X = new_tiles[0]
    with exploring(page, matcher, *new_tiles):
        expect_drawn(page, matcher.analogy(X[0], X[-1], X[36]))


def test_a_layer_that_cannot_draw_says_so(page, tiles):
    with exploring(page, quick(features="omp").fit(*tiles), *tiles):
        expect(page.get_by_text("cannot draw pictures")).to_be_visible()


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
