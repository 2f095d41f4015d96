import numpy as np
import pytest

import unbraid
from tests.conftest import make_tiles
from unbraid import InputWarning


def test_planted_faults_come_first(either):
    X, y = make_tiles(20, seed=1)
    who = y.who.to_numpy(dtype=object, copy=True)
    who[[3, 50, 100]], who[12:15], who[70] = ["s1-9", "s1-1", "s1-16x"], "twin", None
    found = unbraid.audit(either, X, who)
    wrong = found.wrong_labels.set_index("row")
    assert set(wrong.index[:2]) == {3, 50}
    assert wrong.better_label[[3, 50]].tolist() == ["s1-0", "s1-8"]
    assert set(found.same_subjects.loc[0, ["label", "other_label"]]) == {"twin", "s1-2"}
    assert not wrong.index.isin([70, *range(12, 18)]).any()
    assert len(wrong) < len(X) / 8


def test_a_label_with_one_image_is_doubted_only_if_another_fits(model, new_tiles):
    X, who = new_tiles[0][:67], new_tiles[1].who[:67].copy()
    who[0] = "s1-O"
    found = unbraid.audit(model, X, who)
    assert found.wrong_labels[["row", "better_label"]].to_numpy().tolist() == [[0, "s1-0"]]
    assert found.same_subjects.empty


def test_every_row_is_searched_for_duplicates(model):
    X = make_tiles(540, seed=1)[0].reshape(-1, 6, 12, 12)[:, :3].reshape(-1, 12, 12)
    dimmed = (0.8 * X[1610] + 10).astype(np.uint8)
    with pytest.warns(InputWarning, match="only duplicates"):
        found = unbraid.audit(model, np.concatenate([X, [dimmed], X[[1600, 1600]]]))
    listed = found.duplicates[["row", "other_row", "exact"]].to_numpy().tolist()
    assert listed[:3] == [[1600, 1621, True], [1600, 1622, True], [1610, 1620, False]]
    assert len(listed) < 10
    assert found.wrong_labels.empty


def test_a_single_image_has_no_faults(either, new_tiles):
    with pytest.warns(InputWarning, match="only duplicates"):
        found = unbraid.audit(either, new_tiles[0][:1], ["a"])
    assert found.to_frame().empty
    assert "Duplicates: 0" in found.to_html()


def test_each_wrong_label_is_one_finding_in_any_factor(model):
    X, y = make_tiles(20, seed=1)
    y.loc[[3, 50, 100], "who"], y.loc[30, "place"] = ["s1-9", "s1-1", "s1-5"], "right"
    found = unbraid.audit(model, X, y)
    listed = found.wrong_labels.sort_values("row")[["row", "factor", "better_label"]]
    expected = [
        [3, "who", "s1-0"],
        [30, "place", "left"],
        [50, "who", "s1-8"],
        [100, "who", "s1-16"],
    ]
    assert listed.to_numpy().tolist() == expected
    assert "The labels of who, place were checked" in found.to_html()


@pytest.mark.parametrize("n_copies", [3, 14])
def test_copies_are_found_however_many_there_are(model, n_copies):
    X = make_tiles(10, seed=1)[0].reshape(-1, 6, 12, 12)[:, :3].reshape(-1, 12, 12)
    noise = np.random.default_rng(0).integers(0, 3, (n_copies + 1, *X.shape), dtype=np.uint8)
    with pytest.warns(InputWarning, match="only duplicates"):
        found = unbraid.audit(model, (X + noise).reshape(-1, 12, 12))
    assert (found.duplicates.row % 30 == found.duplicates.other_row % 30).all()
    assert len(found.duplicates) == 30 * n_copies * (n_copies + 1) // 2
    assert "No labels were checked" in found.to_html()
    assert "wrong labels" not in found.to_html()
