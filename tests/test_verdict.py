import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

import unbraid
from benchmarks import datasets
from tests.conftest import make_tiles, quick
from unbraid.evaluation.jobs import matching
from unbraid.evaluation.redrawing import draw_trials, judge_trials
from unbraid.evaluation.scoring import score_data


@pytest.fixture(scope="module")
def result(model, new_tiles):
    return unbraid.evaluate(model, *new_tiles)


def notes(result):
    return " ".join(result.verdict.notes)


def test_a_model_that_works_is_said_to(result):
    assert result.verdict.outcome in ("worked", "partly")
    assert f"{result.factors['who'].verification.auroc:.1%} of the time" in result.verdict.headline
    assert "Likely cause" not in notes(result)
    assert "flatter" not in notes(result)


def test_failures_name_their_likely_cause(model, new_tiles):
    X, y = new_tiles
    shuffled = unbraid.evaluate(model, X, y.assign(who=np.random.default_rng(0).permutation(y.who)))
    assert shuffled.verdict.outcome == "failed"
    assert shuffled.verdict.headline.startswith("This did not work")
    assert "unlike those of training" in shuffled.verdict.notes[0]
    hasty = unbraid.evaluate(quick(max_steps=2, erase=False).fit(*make_tiles()), X, y)
    assert hasty.verdict.outcome != "worked"
    assert "only 2 steps" in hasty.verdict.notes[0]


def test_right_candidates_that_get_no_name_are_put_down_to_look_alikes(model, result, new_tiles):
    naming = replace(result.naming, first_candidate=1.0, named=0.1)
    job = matching(score_data(model, *new_tiles, None, None), replace(result, naming=naming))
    assert job.outcome == "partly"
    assert "look alike" in job.advice
    verdict = replace(result.verdict, jobs=result.verdict.jobs | {"matching": job})
    page = replace(result, verdict=verdict).to_html()
    assert "(<code>unbraid explore</code>)" in page


def test_a_factor_that_was_not_learned_spoils_the_verdict(model, new_tiles):
    X, y = new_tiles
    found = unbraid.evaluate(
        model, X, y.assign(place=np.random.default_rng(0).permutation(y.place))
    )
    assert found.verdict.outcome == "partly"
    assert "place was hardly learned" in notes(found)


def test_a_leak_through_confounded_labels_is_explained(model):
    X, y = make_tiles(30, seed=2)
    own_place = y.place == np.array(["left", "middle", "right"])[y.index // 6 % 3]
    assert "go together in this data" in notes(unbraid.evaluate(model, X[own_place], y[own_place]))


def test_a_sample_of_pairs_is_said_to_be_one(model, result):
    assert "sample" not in notes(result)
    many = unbraid.evaluate(model, *make_tiles(260, seed=2))
    assert "a sample of 1,500 of the 1,560 images" in notes(many)


def test_subjects_seen_in_training_are_warned_of(model, new_tiles):
    assert "trained on 80 of these 80" in unbraid.evaluate(model, *make_tiles(80)).verdict.headline
    unknown = unbraid.evaluate(model, new_tiles[0], pairs=[(0, 3, 1), (6, 9, 1), (0, 7, 0)])
    assert "no telling whether training saw them" in notes(unknown)


def test_each_job_has_a_line_that_says_what_to_do_next(result):
    assert [*result.verdict.jobs] == ["matching", "separating", "redrawing"]
    for (name, job), line in zip(result.verdict.jobs.items(), result.verdict.notes, strict=False):
        assert job.outcome != "unknown"
        assert job.advice
        assert line.startswith(name.capitalize())
        assert line.endswith(job.advice)


def test_untrained_weights_did_not_work(new_tiles):
    X, y = make_tiles(seed=3)
    untrained = quick(max_steps=1, learning_rate=1e-9, erase=False, drawing_steps=0).fit(X, y)
    found = unbraid.evaluate(untrained, *new_tiles)
    assert found.unlearned >= found.factors["who"].pixel_baseline.auroc - 1e-6
    assert {job.outcome for job in found.verdict.jobs.values()} == {"failed"}


def test_a_subject_that_was_not_measured_is_not_said_to_work(model, new_tiles):
    X, y = new_tiles
    renamed = unbraid.evaluate(model, X, y.rename(columns={"who": "person"}))
    assert renamed.verdict.outcome == "unknown"
    assert "who was not measured: no column" in notes(renamed)
    assert "no code for 'person'" in notes(renamed)
    with pytest.warns(unbraid.InputWarning, match="Cannot measure"):
        singles = unbraid.evaluate(model, X, y.assign(who=y.index))
    assert singles.verdict.outcome == "unknown"
    assert "who was not measured: it is different in every row" in notes(singles)


def test_rows_that_were_trained_on_are_known_under_other_names(model, result):
    X, y = make_tiles(80)
    found = unbraid.evaluate(model, X, y.assign(who="other " + y.who))
    assert (found.seen_subjects, result.seen_subjects) == (80, 0)
    assert found.verdict.outcome == "unknown"
    assert "480 of these 480 images" in found.verdict.headline


def test_a_planted_leak_spoils_the_verdict(model, result, new_tiles):
    leaky = copy.deepcopy(model)

    def plant(_, inputs, codes):
        return codes | {"place": torch.hstack([codes["place"][:, :2] / 100, codes["who"][:, :6]])}

    leaky.network_.coder.register_forward_hook(plant)
    found = unbraid.evaluate(leaky, *new_tiles)
    assert found.verdict.outcome == "partly"
    assert "the place code also tells who" in notes(found).lower()
    before, after = (each.separation.cells["place"]["who"].accuracy for each in (result, found))
    assert after > before + 0.2


def test_a_renderer_that_copies_did_not_work(model, result, new_tiles, monkeypatch):
    assert result.redrawing["place"].change > 0.8
    monkeypatch.setattr(type(model), "edit", lambda self, X, values: X)
    found = unbraid.evaluate(model, *new_tiles)
    assert found.redrawing["place"].change == pytest.approx(0, abs=1e-6)
    assert found.verdict.jobs["redrawing"].outcome == "failed"
    assert "redrawing did not work" in found.verdict.headline


def test_training_pictures_that_were_saved_again_are_no_fair_test(model):
    X, y = make_tiles()
    assert unbraid.evaluate(model, X ^ 1, y).verdict.headline.startswith("This is no fair test")


def test_the_report_and_the_audit_accuse_the_picture_whose_label_was_mistyped(model, new_tiles):
    X, y = new_tiles
    y = y.assign(who=y.who.where(y.index != 20, y.who[20] + "5"))
    assert unbraid.audit(model, X, y).wrong_labels.row.tolist() == [20]
    assert unbraid.evaluate(model, X, y).exhibits.suspects("who") == ["#20"]


def test_leaving_out_a_subject_hardly_moves_the_change_that_edits_make(real_data):
    train, test = datasets.split(datasets.london(), 0)
    model, found = unbraid.Disentangler(max_steps=0, random_state=0).fit(train), []
    for left_out in (-1, 0, 7):
        scored = score_data(model, test[datasets.subject_numbers(test) != left_out], *[None] * 3)
        trials = draw_trials(scored)
        found.append([judge_trials(scored, each).change for each in trials.values()])
    assert np.ptp(found, axis=0).max() < 0.1
    assert 0.4 < np.min(found) <= np.max(found) < 1.5
