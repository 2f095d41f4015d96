import numpy as np
import pytest
from PIL import ExifTags, Image

import unbraid
from tests.conftest import make_tiles, quick
from unbraid import InputError
from unbraid.data import InputFormat, PairSampler
from unbraid.data.photographs import Photographs
from unbraid.training.supervision import supervise

WHO, VISIT = np.arange(24) // 4, np.arange(24) // 2 % 2
ROWS = np.arange(24)
ACROSS = (WHO[:, None] == WHO) & (VISIT[:, None] != VISIT)


def subject_of(y, X=None, encounter=None):
    given, array = InputFormat.learn(X) if X is not None else (None, None)
    photographs = given and Photographs(X, array, given)
    return supervise(X, {"id": WHO} | y, None, 24, photographs, None, None, encounter).factors["id"]


def matches(factor):
    return factor.relate(ROWS[:, None], ROWS)[0]


def scenes(count):
    return np.random.default_rng(0).integers(0, 240, (count, 32, 32), dtype=np.uint8)


@pytest.mark.parametrize(
    ("y", "encounter"),
    [
        ({"Encounter ID": VISIT}, None),
        ({"date": [f"2025-04-0{1 + day} 10:{row:02}" for row, day in enumerate(VISIT)]}, None),
        ({"date": VISIT, "encounter": ROWS}, None),
        ({"date": 0 * VISIT, "encounter": VISIT}, None),
        ({"trip": VISIT, "date": ROWS % 2}, "trip"),
    ],
)
def test_only_pictures_of_two_encounters_match(y, encounter):
    subject = subject_of(y, encounter=encounter)
    assert (matches(subject) == ACROSS).all()
    assert (subject.relate(ROWS[:, None], ROWS)[1] == (WHO[:, None] != WHO)).all()
    drawn = PairSampler(subject, 500).draw(np.random.default_rng(0))
    assert ACROSS[drawn.first, drawn.second].mean() > 0.97


def test_without_a_column_the_capture_time_tells(tmp_path):
    for row, pixels in enumerate(scenes(24)):
        exif = Image.Exif()
        taken = f"2025:04:01 {10 + VISIT[row]}:0{row % 2}:00"
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = taken
        Image.fromarray(pixels).save(tmp_path / f"{row:02}.jpg", exif=exif)
    assert (matches(subject_of({}, unbraid.read(tmp_path))) == ACROSS).all()


def test_or_else_near_equal_frames_do_unless_a_label_tells_them_apart():
    X = scenes(12).repeat(2, axis=0) + np.uint8(ROWS % 2 * 9)[:, None, None]
    assert (matches(subject_of({}, X)) == ACROSS).all()
    assert matches(subject_of({"smile": ROWS % 2}, X)).sum() == 24 * 3


def test_subjects_that_were_met_once_still_match_and_the_report_says_so(model):
    subject = subject_of({"date": WHO})
    assert subject.is_one_sitting
    assert matches(subject).sum() == 24 * 3
    X, y = make_tiles(8, seed=1)
    notes = unbraid.evaluate(model, X, y.assign(visit=y.who)).verdict.notes
    assert any("met only once" in note for note in notes)


def test_a_date_is_a_factor_if_it_is_named_as_one_and_a_typo_is_refused(tiles):
    X, y = tiles[0], tiles[1].rename(columns={"place": "date"})
    assert "date" not in quick().fit(X, y).groups_
    assert "date" in quick(groups={"who": 8, "date": 4}).fit(X, y).groups_
    with pytest.raises(InputError, match="'dte'"):
        quick(encounter="dte").fit(X, y)
