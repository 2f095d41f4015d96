import base64
import html
import io
import json
import pickle
import re
from datetime import date

import numpy as np
import pytest
from PIL import Image

import unbraid
from tests.conftest import make_tiles, quick, quick_matcher
from tests.pages.conftest import MARKUP, fits_the_screen
from unbraid.evaluation.exhibits import FALSE_ACCEPTS


@pytest.fixture(scope="module")
def result(model, new_tiles):
    return unbraid.evaluate(model, *new_tiles)


def test_a_wrong_label_heads_the_worst_mistakes(model, new_tiles, result, page):
    X, y = new_tiles
    mislabelled = unbraid.evaluate(model, X, y.assign(who=y.who.mask(y.index == 20, "s1-9")))
    grids = mislabelled.exhibits.grids
    for name in ("missed/who", "confused/who"):
        tiles = grids[name].tiles
        assert "#20" in [row[0].caption[-1] for row in tiles]
        assert [tile.caption[-1] for row in tiles for tile in row].count("#20") == 1
    assert {row[0].mark for row in grids["confused/who"].tiles} == {"suspect", "wrong"}
    assert (mislabelled.exhibits.suspects("who"), result.exhibits.suspects("who")) == (["#20"], [])

    page.set_content(mislabelled.to_html(model_name="m.unbraid", data_name="new"))
    assert page.title().startswith(f"m.unbraid on new, {mislabelled.exhibits.measured_on}")
    assert (date.today() - mislabelled.exhibits.measured_on).days in (0, 1)
    assert "#20 for who." in page.get_by_label("Verdict").inner_text()
    assert page.locator(page.get_by_role("link").get_attribute("href")).count() == 1
    suspects = page.locator(".suspect").all_inner_texts()
    assert suspects == ["suspect: s1-9\nfits s1-3 better\n#20"] * 2


def test_sources_are_labelled_and_show_a_change(result, new_tiles):
    X, y = new_tiles
    grid = result.exhibits.grids["swaps/place"]
    rows = [(tile.pixels == X).all((1, 2)).argmax() for tile in grid.tiles[0][1:]]
    assert [*grid.columns[1:]] == y.place[rows].tolist()
    assert y.who[rows].is_unique
    assert {*grid.rows[1:]} == {*y.place} - {*grid.columns}


def test_exhibits_agree_with_the_verbs(result, model, new_tiles):
    X, y = new_tiles
    scores, same = model.pairwise(X), y.who.to_numpy()[:, None] == y.who.to_numpy()
    for query, *hits in result.exhibits.grids["neighbours/who"].tiles:
        row = int(query.caption[-1][1:])
        best = [other for other in np.argsort(-scores[row]) if other != row][: len(hits)]
        assert [hit.caption[-1] for hit in hits] == [f"#{other}" for other in best]
        assert [hit.mark == "right" for hit in hits] == same[row, best].tolist()
        assert (query.pixels == X[row]).all()
    matches = scores[np.triu(same, 1)]
    for rate, accepted in zip(
        FALSE_ACCEPTS[:-1], result.exhibits.curves["who"].model, strict=False
    ):
        cut = np.quantile(scores[np.triu(~same)], 1 - rate, method="higher")
        assert accepted == pytest.approx((matches > cut).mean(), abs=0.03)


def test_figures_are_matplotlib_objects_that_a_notebook_can_show(result):
    figures = result.figures()
    kinds = {"separation", "roc", "similarity", "sensitivity", "training", "neighbours", "missed"}
    assert {name.partition("/")[0] for name in figures} == kinds | {
        "confused",
        "map",
        "redrawn",
        "swaps",
        "traversals",
    }
    for name in ("separation", "roc/who", "map/who", "swaps/place"):
        assert Image.open(io.BytesIO(figures[name]._repr_png_())).width > 200
    assert html.escape(result.verdict.headline.partition(":")[0]) in result._repr_html_()


def test_other_results_show_as_escaped_tables(model, new_tiles):
    X, y = new_tiles
    hits = unbraid.Gallery(model).add(X[:2], [MARKUP, "b"]).search(X[:3], k=2)
    assert hits.to_frame().loc[(0, 1), "name"] == MARKUP
    summary = unbraid.inspect(
        unbraid.Dataset(X, y.rename(columns={"who": MARKUP}), [*map(str, y.index)])
    )
    for shown in (hits._repr_html_(), summary._repr_html_()):
        assert html.escape(MARKUP) in shown
    verdicts = model.verify(X[:2], X[3:5])
    assert verdicts.to_frame().score.tolist() == verdicts.score.tolist()
    assert "<table" in verdicts._repr_html_()


def test_a_result_stands_alone(result, tmp_path):
    assert "exhibits" not in json.loads(json.dumps(result.to_dict(), allow_nan=False))
    page = pickle.loads(pickle.dumps(result)).to_html(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text("utf-8") == page


@pytest.mark.parametrize("kind", ["vectors", "omp", "no labels", "one channel"])
def test_every_kind_of_model_gets_a_report(kind):
    X, y = make_tiles(28)
    X = {"vectors": X.reshape(len(X), -1), "one channel": X[..., None]}.get(kind, X)
    model = quick(features="omp" if kind == "omp" else "pixels")
    model.fit(X[:96], None if kind == "no labels" else y[:96])
    result = unbraid.evaluate(model, X[96:], y[96:])
    assert ("cannot draw" in result.to_html()) == (kind != "one channel")
    assert (result.verdict.jobs["matching"].outcome == "unknown") == (kind == "no labels")


@pytest.mark.parametrize("kind", ["model", "matcher"])
def test_the_page_needs_nothing_else_and_fits_a_phone(kind, request, page, new_tiles, tmp_path):
    result = unbraid.evaluate(request.getfixturevalue(kind), *new_tiles)
    result.to_html(path := tmp_path / "report.html")
    fetched = []
    page.on("request", lambda each: fetched.append(each.url))
    page.set_viewport_size({"width": 340, "height": 700})
    page.goto(path.as_uri())
    assert [url for url in fetched if not url.startswith("data:")] == [path.as_uri()]
    assert page.evaluate("[...document.images].every(i => i.naturalWidth > 0 && i.alt)")
    assert fits_the_screen(page)
    assert result.verdict.headline in page.get_by_label("Verdict").inner_text()
    cell = result.separation.cells["who"]["place"]
    assert f"{cell.format(cell.low)} to {cell.format(cell.high)}" in page.inner_text(".heat")
    drawn = "changed as A changed into B" if kind == "matcher" else "redrawn with the place"
    assert drawn in page.inner_text("main")
    assert "The seed was 0" in page.inner_text("main")
    assert page.title().startswith(f"{result.model} on 72 images, 2")
    assert ("threshold are negative" in page.inner_text("main")) == (kind == "matcher")
    plate = page.get_by_label("beside the real picture")  # Each heading is over its own column.
    heading, picture = plate.get_by_text("input").first, plate.locator(".real").first
    assert heading.bounding_box()["x"] == picture.bounding_box()["x"]


def test_long_names_fit_a_phone_and_paper(page):
    X, y = make_tiles(20)
    names = ["identity_of_the_person_as_recorded_at_enrolment_by_the_front_desk", "左右の位置" * 7]
    y = y.set_axis(names, axis=1).assign(**{"चमक " * 15: X.mean((1, 2))})
    model = quick(subject=names[0], continuous=y.columns[2], drawing_steps=0).fit(X[:84], y[:84])
    result = unbraid.evaluate(model, X[84:], y[84:])
    page.set_content(result.to_html())
    error = next(each.mean_error for each in result.factors.values() if each.mean_error)
    assert f"is {error:.3g}, in its own units" in page.inner_text("main")

    right_edges = "all => all.map(each => each.getBoundingClientRect().right)"
    for width, media, shown in [
        (375, "screen", ".figures th + td:first-of-type"),
        (1024, "screen", ".figures td"),
        (680, "print", "td, img"),  # A4, less its margins
    ]:
        page.set_viewport_size({"width": width, "height": 700})
        page.emulate_media(media=media)
        assert max(page.locator(shown).evaluate_all(right_edges)) <= width
    kept = "all => all.map(heading => getComputedStyle(heading.parentElement).breakInside)"
    assert {*page.locator("h3").evaluate_all(kept)} == {"avoid"}

    cut_off = """svg => {
        document.body.innerHTML = svg;
        const frame = document.querySelector("svg").getBoundingClientRect();
        return [...document.querySelectorAll("text")].filter(text => {
            const { left, right, top } = text.getBoundingClientRect();
            return left < frame.left - 2 || right > frame.right + 2 || top < frame.top - 2;
        }).map(text => text.textContent);
    }"""
    charts = page.locator(".charts img").evaluate_all("all => all.map(each => each.src)")
    for chart in charts:
        assert page.evaluate(cut_off, base64.b64decode(chart.partition(",")[2]).decode()) == []


def test_unnamed_pairs_and_a_single_step_read_as_english(tiles, page):
    X, pairs = tiles[0], [(row, row + 1, row % 6 < 5) for row in range(95)]
    matcher = quick_matcher(max_steps=1).fit(X, pairs=pairs)
    page.set_content(unbraid.evaluate(matcher, X, pairs=pairs).to_html())
    assert not re.findall(
        r"\b1 (?:steps|images|values)|(?:in|of|same) pair\b", page.inner_text("main")
    )


@pytest.mark.filterwarnings("error")
def test_labels_stay_text(odd, page):
    page.set_content(unbraid.evaluate(*odd).to_html())
    for label in (MARKUP, "=1+1 $x^$", "顔\\udcff", "<b>$_$</b> code"):
        assert label in page.inner_text("main")
    assert page.locator("b, img[src=x]").count() == 0
    chart = page.get_by_alt_text("Similarity matrix for <b>").get_attribute("src")
    assert "&lt;b&gt;$_$&lt;/b&gt;" in base64.b64decode(chart.partition(",")[2]).decode()
