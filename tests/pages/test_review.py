"""The review page, by keyboard, on a phone's screen."""

import socket
import threading

import pytest
import uvicorn
from fastapi.testclient import TestClient
from PIL import Image
from playwright.sync_api import expect

import unbraid
from tests.conftest import make_tiles, write_folder
from tests.pages.conftest import MARKUP, fits_the_screen
from unbraid.catalogue.loading import open_gallery
from unbraid.explorer import create_app


@pytest.fixture
def app(model, tmp_path):
    """Ten subjects are enrolled. Two visits of known ones arrive, and one of a stranger."""
    X, y = make_tiles(11, seed=1)
    known = [row for row in range(60) if row not in (4, 5, 11)]
    write_folder(tmp_path / "people", X[known], y.loc[known])
    (gallery := unbraid.Gallery(model)).update(tmp_path / "people")
    gallery.save(tmp_path / "g")
    (tmp_path / "new").mkdir()
    for row in (4, 5, 11, 60, 61):
        Image.fromarray(X[row]).save(tmp_path / "new" / f"{row:02}.png")
    new = unbraid.read(tmp_path / "new")
    return create_app(open_gallery(tmp_path / "g"), new, encounters=["a", "a", "b", "c", "c"])


@pytest.fixture
def address(app):
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/review.html#key={app.state.key}"
        server.should_exit = True
        thread.join()


def stored(tmp_path):
    gallery = unbraid.load(tmp_path / "g")
    return dict(zip(gallery.names, gallery.subjects, strict=True))


def press(page, key, heading):
    expect(page.locator("#view")).not_to_have_attribute("aria-busy", "true")
    page.keyboard.press(key)
    expect(page.locator("h2")).to_contain_text(heading)


def test_one_key_decides_and_each_decision_is_on_disk(page, address, tmp_path):
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(address)
    expect(page.locator("h2")).to_have_text("Is this s1-0?")
    assert fits_the_screen(page)
    press(page, "Enter", "Is this s1-1?")
    assert stored(tmp_path)["04.png"] == stored(tmp_path)["05.png"] == "s1-0"
    press(page, "u", "Is this s1-0?")
    assert "04.png" not in stored(tmp_path)
    press(page, "s", "Is this s1-1?")
    second = page.locator(".candidate").nth(1).inner_text().split(",")[0]
    press(page, "2", "Nobody")
    page.keyboard.press("n")
    page.keyboard.type(MARKUP)
    press(page, "Enter", "Nothing is left")
    assert [stored(tmp_path)[f"{row}.png"] for row in (11, 60, 61)] == [second, MARKUP, MARKUP]
    press(page, "Enter", "?")
    expect(page.locator(".strip")).to_contain_text("04.png")
    press(page, "x", "Nothing is left")
    assert open_gallery(tmp_path / "g").update(tmp_path / "new") == ([], [], [])

    (tmp_path / "people/s1-2/right_11.png").rename(tmp_path / "people/s1-7/right_11.png")
    open_gallery(tmp_path / "g").update(tmp_path / "people")
    press(page, "f", "This is labelled s1-7. Is it s1-2?")
    page.keyboard.press("Enter")
    expect(page.locator("#latest")).to_contain_text("as 's1-2'")
    press(page, "g", "Subjects: 11")
    page.get_by_role("button", name=MARKUP).click()
    expect(page.locator(".strip img")).to_have_count(2)
    assert fits_the_screen(page)


def test_two_pages_and_a_command_lose_nothing(app, tmp_path):
    client = TestClient(app, "http://localhost")
    client.params = {"key": app.state.key}
    number = client.get("/api/review/next").json()["question"]["number"]
    open_gallery(tmp_path / "g").update(tmp_path / "new")
    answer = {"number": number, "action": "assign", "subject": "Ann"}
    assert client.post("/api/review/decide", json=answer).is_success
    assert "meanwhile" in client.post("/api/review/decide", json=answer | {"subject": "Bo"}).text
    latest = client.get("/api/review/next").json()["latest"]["id"]
    open_gallery(tmp_path / "g").rename_subject("Ann", "Anna")
    assert "since" in client.post("/api/review/undo", json={"decision": latest}).text
    assert [*stored(tmp_path).values()].count("Anna") == 2
    assert len(stored(tmp_path)) == 62


def test_nobody_without_the_key_can_decide(app, tmp_path):
    client, before = TestClient(app, "http://localhost"), stored(tmp_path)
    body, route = {"subject": "s1-0", "name": "x"}, "/api/review/subjects"
    for params, headers in [
        ({}, {}),
        ({"key": "é"}, {}),
        ({"key": app.state.key}, {"Origin": "null"}),
    ]:
        assert client.post(route, json=body, params=params, headers=headers).status_code == 403
    assert app.state.key not in client.get("/api/model").text + client.get("/review.html").text
    assert stored(tmp_path) == before


def test_the_page_scores_as_the_commands_do(app, tmp_path):
    client = TestClient(app, "http://localhost")
    shown = client.get("/api/review/next", params={"key": app.state.key}).json()["question"]
    found = unbraid.load(tmp_path / "g").identify(
        unbraid.read(tmp_path / "new")[:2], encounters="a"
    )
    scores = [each["score"] for each in shown["candidates"]]
    assert scores == pytest.approx([*found.scores[0]], abs=1e-5)
