import base64
import io
import mimetypes
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from fastapi.testclient import TestClient
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import unbraid
from tests.conftest import quick
from unbraid.explorer import create_app
from unbraid.explorer.finding import matching

ROWS = {"a": {"row": 0}, "b": {"row": 8}}


def client_for(model, X, y):
    data = unbraid.Dataset(X, y, [f"{row}.png" for row in y.index])
    return TestClient(create_app(model, data), base_url="http://127.0.0.1:8642")


@pytest.fixture(scope="module")
def client(model, new_tiles):
    return client_for(model, *new_tiles)


def file_of(image, kind="png", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return {"data": base64.b64encode(buffer.getvalue()).decode()}


def pixels(response):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(response.json()["data"]))))


def test_routes_give_what_the_verbs_give(client, model, new_tiles):
    X, y = new_tiles
    codes = client.post("/api/encode", json={"image": {"row": 3}}).json()["codes"]
    assert_allclose(codes["place"], model.encode(X[3])["place"][0], atol=1e-6)
    verdict = client.post("/api/verify", json=ROWS | {"factor": "place", "threshold": 0}).json()
    assert verdict == model.verify(X[0], X[8], "place", threshold=0).to_dicts()[0]
    drawn = pixels(client.post("/api/swap", json=ROWS | {"shares": {"place": 1}}))
    assert_array_equal(drawn, model.swap(X[0], X[8], "place")[0].round())
    hits = client.post("/api/search", json={"image": {"row": 7}, "k": 3}).json()["hits"]
    assert [hit["row"] for hit in hits] == np.argsort(-model.pairwise(X[7], X)[0])[1:4].tolist()
    assert hits[0]["labels"] == y.iloc[hits[0]["row"]].to_dict()
    assert hits[0]["name"] == f"{hits[0]['row']}.png"
    assert_array_equal(Image.open(io.BytesIO(client.get("/api/images/5.png").content)), X[5])
    found = client.get("/api/images", params={"q": "LEFT s1-3", "offset": 1}).json()
    assert (found["total"], [entry["row"] for entry in found["images"]]) == (2, [21])
    assert "/api/swap" in client.get("/openapi.json").json()["paths"]


def test_a_matcher_has_analogies_in_place_of_codes(matcher, new_tiles):
    client, X = client_for(matcher, *new_tiles), new_tiles[0]
    drawn = pixels(client.post("/api/analogy", json=ROWS | {"c": {"row": 12}}))
    assert_array_equal(drawn, matcher.analogy(X[0], X[8], X[12])[0].round())
    points = client.get("/api/map").json()["points"]
    places = np.array([[each["x"], each["y"]] for each in points]).reshape(12, 6, 2)
    assert places.std(1).mean() < places.std((0, 1)).mean() / 2  # A subject's six lie together.
    assert "needs a Disentangler" in client.post("/api/encode", json={"image": {"row": 0}}).text


@pytest.mark.parametrize("kind", ["png", "tiff", "webp", "avif"])
def test_an_upload_is_read_as_a_file_on_disk_is(kind, client, model, new_tiles, tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    exif = exif.tobytes()  # Saving an AVIF takes the orientation out of the object.
    large = Image.fromarray(new_tiles[0][4]).resize((90, 60)).convert("RGB")
    large.save(path := tmp_path / f"a.{kind}", exif=exif)
    preview = client.post("/api/preview", json={"image": file_of(large, kind, exif=exif)})
    assert_array_equal(pixels(preview), model.as_array(path)[0])
    again = client.post("/api/preview", json={"image": preview.json()})
    assert again.json() == preview.json()


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("preview", {"image": {"data": "aGVsbG8="}}, "not an image"),
        ("preview", {"image": {"data": ""}}, "not an image"),
        ("preview", {"image": {"data": "a"}}, "Base64"),
        ("preview", {"image": file_of(Image.new("L", (8, 8)), "eps")}, "not an image"),
        (
            "preview",
            {"image": {"data": base64.b64encode(b"P5 20000 20000 255 ").decode()}},
            "limit",
        ),
        ("preview", {"image": {"row": -1}}, "from 0 to 71"),
        ("preview", {"image": {}}, "row"),
        ("preview", {"image": {"path": "labels.csv"}}, "image.path"),
        ("verify", ROWS | {"factor": "plaice"}, "'place'"),
        ("verify", {"a": {"row": 0}}, "b: Field required"),
        ("swap", ROWS | {"shares": {"place": 2}}, "from 0 to 1"),
        ("search", {"image": {"row": 0}, "k": 0}, "k"),
        ("edit", {"image": {"row": 0}, "values": {"place": "up"}}, "'left'"),
        ("identify", {"image": {"row": 0}}, "started on a gallery"),
        ("upload", file_of(Image.new("1", (8000, 8000))), "limit of 52,000,000 pixels"),
        ("upload", file_of(Image.new("I;16", (4000, 4000))), "limit is 13,000,000 pixels"),
        ("analogy", ROWS | {"c": {"row": 0}}, "needs a Matcher"),
    ],
)
def test_a_mistake_gets_a_message(route, body, message, client):
    response = client.post(f"/api/{route}", json=body)
    assert response.status_code == 400
    assert message in response.json()["error"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:9000", "origin": "http://localhost:9000"}, 200),
        ({"host": "example.com"}, 403),
        ({"host": "localhost.example.com:8642"}, 403),
        ({"origin": "http://example.com"}, 403),
        ({"origin": "http://127.0.0.1:8000"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_only_its_own_page_is_answered(headers, status, client):
    for path in ("/", "/api/images/0.png"):
        response = client.get(path, headers=headers)
        assert response.status_code == status
        assert response.headers["cross-origin-resource-policy"] == "same-origin"
    assert client.post("/api/verify", json=ROWS, headers=headers).status_code == status


@pytest.mark.parametrize("scale", [1 / 255, 40])
def test_a_float_tiff_is_read_or_doubted(scale, client, new_tiles):
    tifffile.imwrite(buffer := io.BytesIO(), (new_tiles[0][0] + np.float32(1)) * np.float32(scale))
    read = client.post("/api/upload", json={"data": base64.b64encode(buffer.getvalue()).decode()})
    assert ("no contrast" in read.text) == (scale > 1)
    assert (pixels(read) == new_tiles[0][0] + 1).all() == (scale < 1)


@pytest.mark.parametrize(
    ("query", "rows"),
    [
        ("p1 front", [2, 0]),
        ("Q", [1, 0]),
        ("pan 30", [2]),
        ("PAN=-30", [0]),
        ("pan: 3", [0, 1, 2]),
        ("pan", [0, 1, 2]),
        ("head pose obl", [1]),
        ("blique", [1]),
        ("面", [2]),
        ("ｐ１０", [0]),
        ("pan 7", []),
    ],
)
def test_the_closest_matches_are_found_first(query, rows):
    factors = ("who", "head pose", "pan", "tilt", "letter")
    table = [
        ("p10", "front", "-30", "30", "q"),
        ("p2", "oblique", "300", "7", "Q"),
        ("p1", "front", "30", "0", "正面"),
    ]
    entries = [{"name": "x", "labels": dict(zip(factors, row, strict=True))} for row in table]
    assert matching(entries, query) == [entries[row] for row in rows]


def test_numbers_are_set_as_the_page_lists_them(tiles):
    X, y = tiles
    y = y.assign(place=y.index % 3 * 30.0, light=X.mean((1, 2)))
    model = quick(continuous="light").fit(X, y)
    client = client_for(model, X, y)
    about = client.get("/api/model").json()
    assert about["values"] == {"place": ["0", "30", "60"]}
    light = about["ranges"]["light"][1]
    body = {"image": {"row": 0}, "values": {"place": "30", "light": str(light)}}
    edited = model.edit(X[0], {"place": 30.0, "light": light})[0]
    assert_array_equal(pixels(client.post("/api/edit", json=body)), edited.round())


def test_a_gallery_alone_shows_its_thumbnails(model, new_tiles):
    X, y = new_tiles
    gallery = unbraid.Gallery(model).add(X[:12], range(12), subjects=y.who[:12])
    client = TestClient(create_app(gallery), base_url="http://127.0.0.1")
    assert_array_equal(Image.open(io.BytesIO(client.get("/api/images/7.png").content)), X[7])
    found = client.post("/api/identify", json={"image": {"row": 7}}).json()
    assert found["subject"] == "s1-1"
    assert "3 or more subjects" in found["notes"][0]
    with pytest.raises(unbraid.InputError, match="Give some images"):
        create_app(model)


def test_uploads_are_bounded(client):
    assert client.post("/api/preview", content=bytes(33 * 2**20)).status_code == 413
    assert client.post("/api/preview", content=iter([b"{}"])).status_code == 411


@pytest.mark.parametrize(
    "path", ["/%2e%2e/routes.py", "/..%2froutes.py", "/api/images/..%2f0.png", "/api/images/72.png"]
)
def test_no_other_file_is_served(path, client):
    response = client.get(path)
    assert response.status_code in (400, 404)
    assert [*response.json()] == ["error"]


def test_vectors_are_refused(tiles):
    X, y = tiles[0].reshape(len(tiles[0]), -1), tiles[1]
    with pytest.raises(unbraid.InputError, match="shows pictures"):
        client_for(quick().fit(X, y), X, y)


def test_a_missing_extra_gives_the_line_that_installs_it():
    code = "import sys; sys.modules['fastapi'] = None; from unbraid.cli import main; main()"
    command = [sys.executable, "-c", code, "explore", "model", "data"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert done.stderr.endswith("Run: pip install 'fastapi>=0.115' 'uvicorn>=0.30'\n")


def test_scripts_are_served_as_modules_whatever_type_the_system_gives_them(model, new_tiles):
    mimetypes.add_type("text/plain", ".js")  # as some Windows registries have it
    response = client_for(model, *new_tiles).get("/explorer.js")
    assert response.headers["content-type"].startswith("text/javascript")
