import base64
import html
import io
import json
import pickle

import numpy as np
import pytest
from PIL import Image

import unbraid
from tests.conftest import make_tiles, quick
from tests.pages.conftest import MARKUP, fits_the_screen
from unbraid.evaluation.exhibits import FALSE_ACCEPTS


@pytest.fixture(scope="module")
def result(model, new_tiles):
    return unbraid.evaluate(model, *new_tiles)


def test_a_wrong_label_heads_the_worst_mistakes(model, new_tiles):
    X, y = new_tiles
    grids = unbraid.evaluate(
        model, X, y.assign(who=y.who.mask(y.index == 20, "s1-9"))
    ).exhibits.grids
    for name in ("missed/who", "confused/who"):
        tiles = grids[name].tiles
        assert "#20" in [row[0].caption[-1] for row in tiles]
        assert [tile.caption[-1] for row in tiles for tile in row].count("#20") == 1
    assert grids["confused/who"].tiles[0][0].mark == "wrong"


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


@pytest.mark.filterwarnings("error")
def test_labels_stay_text(odd, page):
    page.set_content(unbraid.evaluate(*odd).to_html())
    for label in (MARKUP, "=1+1 $x^$", "顔\\udcff", "<b>$_$</b> code"):
        assert label in page.inner_text("main")
    assert page.locator("b, img[src=x]").count() == 0
    chart = page.get_by_alt_text("Similarity matrix for <b>").get_attribute("src")
    assert "&lt;b&gt;$_$&lt;/b&gt;" in base64.b64decode(chart.partition(",")[2]).decode()
