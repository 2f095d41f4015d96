import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV

import unbraid
from tests.conftest import make_rolls, quick_matcher, write_folder
from unbraid import Gallery, InputError, NeighborsClassifier
from unbraid.catalogue.neighbours import vote
from unbraid.machines.scores import PairScore


@pytest.fixture(scope="module")
def large(roller):
    """A gallery that has a shortlist. Tests must not change it."""
    return sketched(Gallery(roller).add(make_rolls(4001, seed=1)[0], range(4001)))


def sketched(gallery, queries=None):
    """A shortlist is made once there have been enough queries to repay it."""
    gallery.search(make_rolls(400, seed=3)[0] if queries is None else queries)
    assert gallery.contents.index._state.sketched
    return gallery


def recall(gallery, queries, k=10):
    found, best = (gallery.search(queries, k, exhaustive=way).names for way in (False, True))
    return np.mean([np.isin(*row).mean() for row in zip(best, found, strict=True)])


def test_hits_are_the_best_of_pairwise_across_blocks(either, new_tiles, monkeypatch):
    monkeypatch.setattr("unbraid.catalogue.indexes._ITEM_BLOCK", 5)
    monkeypatch.setattr("unbraid.catalogue.indexes._QUERY_BLOCK", 7)
    queries, items = new_tiles[0][::6], np.delete(new_tiles[0], np.s_[::6], axis=0)
    gallery = Gallery(either).add(items[:20], range(20)).add(items[20:], range(20, 60))
    hits, table = gallery.search(queries, k=8), either.pairwise(queries, items)
    rows = hits.names.astype(int)
    assert_allclose(hits.scores, -np.sort(-table)[:, :8], atol=1e-3)
    assert_allclose(hits.scores, np.take_along_axis(table, rows, axis=1), atol=1e-3)
    verdicts = either.verify(queries[0], items[rows[0]])
    assert [hit.match for hit in hits[0]] == verdicts.match.tolist()
    assert_allclose([hit.probability for hit in hits[0]], verdicts.probability, atol=1e-3)
    assert 0 < hits.match.mean() < 1
    assert_array_equal(gallery.search(queries, k=8, threshold=0).match, hits.scores > 0)
    assert gallery.search(queries[0], k=500).names.shape == (1, 60)


def test_a_disentanglers_gallery_searches_by_any_factor(model, new_tiles):
    X, y = new_tiles
    hits = Gallery(model, "place").add(X, y.place + y.index.astype(str)).search(X[:1], k=24)
    assert all(hit.name.startswith("left") for hit in hits[0])


def test_add_replace_and_remove(either, new_tiles):
    X = new_tiles[0][::6]
    gallery = Gallery(either).add(X[:4], ["a", "b", "c", "d"]).remove(["b"]).remove("a")
    gallery.add(X[4:6], ["d", "e"], replace=True)
    assert gallery.names == ["c", "d", "e"]
    assert ("d" in gallery, "a" in gallery, len(gallery)) == (True, False, 3)
    assert gallery.search(X[[2, 4, 5]], k=1).names.ravel().tolist() == ["c", "d", "e"]
    assert_array_equal(gallery.thumbnails(["e", "c"]), X[[5, 2]])


def test_a_refused_call_changes_nothing(either, new_tiles):
    X = new_tiles[0]
    gallery = Gallery(either).add(X[:3], ["a", "b", "c"])
    before = gallery.search(X).scores
    for call, message in [
        (lambda: gallery.add(X[:2], ["z", "a"]), "already has 'a'"),
        (lambda: gallery.add(X[:2], ["z", "z"]), "'z' repeat"),
        (lambda: gallery.add(X[:2], ["z"]), "2 images, but 1 names"),
        (lambda: gallery.add(X[:2]), "Give a name"),
        (lambda: gallery.add(X[:1, :8], ["a"], replace=True), r"\(N, 12, 12\)"),
        (lambda: gallery.remove(["a", "gone"]), "no image called 'gone'"),
        (lambda: gallery.search(X[:, :8]), r"\(N, 12, 12\)"),
        (lambda: gallery.search(X, k=0), "k must be"),
        (lambda: Gallery(either).search(X), "empty"),
        (lambda: Gallery(either, "whom"), "'who'"),
        (lambda: Gallery("m.unbraid"), "takes a Disentangler or a Matcher"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    assert gallery.names == ["a", "b", "c"]
    assert_array_equal(gallery.search(X).scores, before)


def test_a_gallery_keeps_the_model_that_built_it(tiles):
    model = quick_matcher().fit(*tiles)
    gallery = Gallery(model).add(tiles[0], range(96))
    before = gallery.search(tiles[0]).scores
    assert gallery.was_built_by(model)
    model.set_params(random_state=1).fit(*tiles)
    assert not gallery.was_built_by(model)
    assert_array_equal(gallery.search(tiles[0]).scores, before)


def test_saving_and_loading_changes_no_hit(either, new_tiles, tmp_path):
    names = ["顔.png", "=1+1", *range(70)]
    gallery = Gallery(either, thumbnails=False).add(new_tiles[0], names)
    gallery.save(tmp_path / "g")
    loaded = unbraid.load(tmp_path / "g")
    assert list(loaded.search(new_tiles[0])) == list(gallery.search(new_tiles[0]))
    assert loaded.was_built_by(either)
    assert len(loaded.add(new_tiles[0][0], "new")) == 73


def test_update_follows_the_folder_and_leaves_other_images(matcher, new_tiles, tmp_path):
    X, y = new_tiles
    names = write_folder(tmp_path / "a", X[:12], y[:12])
    gallery = Gallery(matcher).add(X[20], "from an array")
    assert sorted(gallery.update(tmp_path / "a").added) == sorted(names)
    (tmp_path / "a" / names[0]).unlink()
    Image.fromarray(X[30]).save(tmp_path / "a" / names[1])
    Image.fromarray(X[40]).save(tmp_path / "a" / "new.png")
    assert sorted(gallery.outdated()) == sorted(names[:2])
    assert gallery.update(tmp_path / "a") == (["new.png"], [names[1]], [names[0]])
    assert gallery.search(X[[30, 40, 20]], 1).names.ravel().tolist() == [
        names[1],
        "new.png",
        "from an array",
    ]

    shutil.move(tmp_path / "a", tmp_path / "moved")
    assert gallery.update(tmp_path / "moved") == ([], [], [])
    assert gallery.outdated() == []
    (tmp_path / "b").mkdir()
    Image.fromarray(X[50]).save(tmp_path / "b" / "other.png")
    assert gallery.update(tmp_path / "b") == (["other.png"], [], [])
    Image.fromarray(X[60]).save(tmp_path / "b" / "new.png")
    assert gallery.update(tmp_path / "b") == (["b/new.png"], [], [])
    assert gallery.search(X[[40, 60]], 1).names.ravel().tolist() == ["new.png", "b/new.png"]


def test_the_shortlist_finds_the_best_by_scoring_few(large, roller, monkeypatch):
    queries = make_rolls(100, seed=2)[0]
    assert recall(large, queries) >= 0.99
    counts, score = [], PairScore.__call__
    monkeypatch.setattr(
        PairScore, "__call__", lambda *a: counts.append((found := score(*a)).numel()) or found
    )
    hits = large.search(queries, k=10)
    assert sum(counts) < len(queries) * len(large) / 10
    best = make_rolls(4001, seed=1)[0][hits.names[:, 0].astype(int)]
    assert_allclose(hits.scores[:, 0], roller.similarity(queries, best), atol=1e-3)


def test_the_shortlist_survives_changes_and_storage(large, tmp_path):
    queries, partners, _ = make_rolls(100, seed=2)
    large.save(tmp_path / "g")
    loaded = sketched(unbraid.load(tmp_path / "g"))
    assert list(loaded.search(queries)) == list(large.search(queries))
    loaded.remove(range(0, 3000, 3)).add(partners[:50], [f"q{row}" for row in range(50)])
    assert recall(loaded, queries) >= 0.99
    assert recall(loaded, queries, k=40) >= 0.99
    kept = np.delete(make_rolls(4001, seed=1)[0], range(0, 3000, 3), axis=0)
    best = loaded.model.pairwise(queries[:50], np.concatenate([kept, partners[:50]])).argmax(1)
    assert (best >= len(kept)).sum() > 25
    assert (
        np.mean(loaded.search(queries[:50], 1).names[:, 0] == np.array(loaded.names)[best]) > 0.97
    )


def test_a_shortlist_of_copies_of_one_image(roller):
    image = make_rolls(1, seed=1)[0]
    hits = sketched(Gallery(roller).add(image.repeat(2000, axis=0), range(2000))).search(image, k=3)
    assert len(set(hits.names[0])) == 3
    assert_allclose(hits.scores, 0, atol=1e-3)


def test_a_shortlist_across_two_sizes():
    A, B, _ = make_rolls(5100)
    model = quick_matcher(max_steps=150, learning_rate=1e-2).fit_pairs(A[:2000, ::2], B[:2000])
    assert (
        recall(sketched(Gallery(model).add(B[2000:5000], range(3000)), A[:400, ::2]), A[5000:, ::2])
        >= 0.99
    )


def test_neighbours_classify_by_the_learned_score(either, new_tiles):
    X, y = new_tiles
    known = (y.place == "left").to_numpy()
    classifier = NeighborsClassifier(either, n_neighbors=1).fit(X[known], y.who[known])
    assert classifier.score(X[~known], y.who[~known]) > 0.7  # Pixels tell nothing: 1 in 12.
    distances, rows = classifier.kneighbors(X[~known], 3)
    table = either.pairwise(X[~known], X[known])
    assert_allclose(distances, np.sort(-table)[:, :3], atol=1e-3)
    assert_array_equal(rows[:, 0], table.argmax(1))


@pytest.mark.parametrize("wrap", [lambda model: model, FrozenEstimator])
def test_a_fitted_model_is_not_retrained_by_a_grid_search(matcher, new_tiles, wrap):
    search = GridSearchCV(NeighborsClassifier(wrap(matcher)), {"n_neighbors": [1, 3]}, cv=2)
    search.fit(new_tiles[0], new_tiles[1].who)
    assert search.best_estimator_.model_.network_ is matcher.network_


def test_an_unfitted_model_is_left_unfitted(tiles):
    model = quick_matcher()
    classifier = clone(NeighborsClassifier(model)).fit(tiles[0], tiles[1].place)
    assert classifier.classes_.tolist() == ["left", "middle", "right"]
    assert not hasattr(classifier.model, "network_")


def test_a_tied_vote_goes_to_the_nearest():
    assert vote(np.array([[2, 0, 0, 2], [1, 0, 0, 2], [1, 2, 0, 3]]), 4).argmax(1).tolist() == [
        2,
        0,
        1,
    ]


def test_a_grid_over_a_fitted_models_settings_fits_copies_and_scores_rejections(model, tiles):
    grid = {"model__max_steps": [2, 3]}
    classifier = NeighborsClassifier(model, factor="who", false_match_rate=0.2)
    search = GridSearchCV(classifier, grid, cv=2, error_score="raise").fit(tiles[0], tiles[1].who)
    assert model.max_steps == 600
    assert (
        search.best_estimator_.model_.history_[-1]["step"]
        == search.best_params_["model__max_steps"]
    )
    assert 0 <= search.best_score_ <= 1
