"""How a fit or an evaluation went, in the terminal."""

from typing import TYPE_CHECKING

import unbraid
from unbraid.cli.show import note, show_table

if TYPE_CHECKING:
    from unbraid import Disentangler, Evaluation, Matcher
    from unbraid.metrics import Separation

_LARGE_SIDE, _FEW_SUBJECTS = 96, 200
_GOOD = 0.8  # of first candidates


def show_validation(model: "Disentangler | Matcher") -> None:
    """How well the model did on what it held out."""
    result, noun = model.validation_, model.input_format_.noun
    if result is None:
        note(f"No matching {noun} were held out, so there is no table of results.")
        return
    rows = f"{result.n_images} unseen {noun}"
    readout = model.fitted.readout
    if result.n_subjects and (model.classes_ or isinstance(model, unbraid.Disentangler)):
        rows += f" of {result.n_subjects} held-out values of {model.subject_}"
    elif model.subject_ in model.classes_ and not readout.is_fixed:
        rows += f" of the training subjects ({model.subject_} has too few values to hold any out)"
    if isinstance(model, unbraid.Matcher):
        auroc = result.cells[model.factor_][model.factor_].auroc
        print(f"AUROC {auroc:.3f} for {model.factor_} (chance is 0.5), on {rows}.")
    else:
        print(f"How well each code tells each factor, on {rows}:")
        _show_separation(result, "code")
    if (alone := readout.closed_form_auroc) is not None:
        whole, steps = (
            result.cells[readout.factor][readout.factor].auroc,
            model.history_[-1]["step"],
        )
        print(
            f"The closed form alone has an AUROC of {alone:.3f} for {readout.factor}. With "
            f"{steps} steps of training it is {whole:.3f}."
        )
    if (found := model.calibration_.get(readout.factor)) and found.held_out and found.at_worst:
        print(
            f"The threshold for {readout.factor} passes {_percent(found.true_accepts)} of these "
            f"matches. It is set for {found.false_accept_rate:.1%} false accepts; with so much "
            f"held out, they could be up to {found.at_worst:.1%}."
        )


def show_forecast(model: "Disentangler | Matcher") -> None:
    """What naming new subjects will be like."""
    if model.keypoints_:
        print("Keypoints add to the score, so the pictures need not be aligned.")
    if (forecast := model.forecast_) is None or model.fitted.readout.is_fixed:
        return
    print(f"With half of each new subject's encounters in a gallery, {forecast}.")
    if not forecast.across_encounters:
        print("Each subject was met only once, which flatters that. Expect less of another day.")
    elif model.keypoints_:
        print("If a subject's encounters share a background, expect less of another place.")
    if forecast.first_candidate < _GOOD and model.input_format_.is_picture:
        note("Confirm names by eye. Tighter crops and more encounters of each subject would help.")


def suggest_pretrained(model: "Disentangler | Matcher") -> None:
    """Few subjects cannot teach a first layer what large pictures show."""
    shape, count = model.input_format_.shape, len(model.classes_.get(model.subject_, []))
    is_large = model.input_format_.is_picture and max(shape[:2]) >= _LARGE_SIDE
    if model.features in (None, "auto") and is_large and 0 < count < _FEW_SUBJECTS:
        note("With large pictures of few subjects, --features pretrained often matches better.")


def show_renderer(model: "Disentangler | Matcher") -> None:
    """Which renderer was chosen, and on what grounds."""
    if not (model.draws_ and model.input_format_.is_picture):
        return
    distances = model.settings_["renderer_distances"].items()
    found = " and ".join(f"{distance:.2f} for the {kind}" for kind, distance in distances)
    grounds = f" On held-out subjects, the distance to the real picture was {found}."
    print(f"Pictures are drawn by the {model.renderer_}." + grounds * bool(found))


def show_evaluation(result: "Evaluation", noun: str) -> None:
    table, measure = result.separation, result.measure
    print(result.verdict.headline, *(f"- {n}" for n in result.verdict.notes), "", sep="\n")
    subjects = f" of {table.n_subjects} values of {result.subject}" if table.n_subjects else ""
    print(f"Each factor by its own {measure}, on {table.n_images} {noun}{subjects}:")
    raw = "pixels' AUROC" if noun == "images" else "inputs' AUROC"
    headings = ["", "AUROC", raw, "equal error", "recall at 1", "predicted"]
    rows = [
        [
            name + " (sampled)" * factor.sampled,
            f"{factor.verification.auroc:.3f}",
            f"{factor.pixel_baseline.auroc:.3f}",
            _percent(factor.verification.equal_error_rate),
            _percent(factor.retrieval.recall_at_1),
            _percent(factor.accuracy) if factor.mean_error is None else f"±{factor.mean_error:.3g}",
            _percent(factor.true_accepts),
            _percent(factor.false_accepts),
        ]
        for name, factor in result.factors.items()
    ]
    show_table([*headings, "true accepts", "false accepts"], rows)
    if result.neighbourhoods:
        print("The share of each row's neighbours that have its own value:")
        rows = [
            [name + " (nuisance)" * x.is_nuisance, *map(_percent, (x.code, x.raw, x.chance))]
            for name, x in result.neighbourhoods.items()
        ]
        show_table(["", "rest code", "inputs", "chance"], rows)
    print(f"How well each {measure} tells each factor:")
    _show_separation(table, measure)
    if ranking := result.ranking:
        left = f" ({ranking.n_left_out} more have no match, or no rival)" * bool(ranking.n_left_out)
        print(f"Ranking a gallery, over {ranking.n_queries} queries{left}:")
        ranks = ranking.rank_1, ranking.rank_5, ranking.rank_10, ranking.mean_average_precision
        show_table(["rank-1", "rank-5", "rank-10", "mAP"], [[*map(_percent, ranks)]])
        shares = [f"{100 * share:g}%" for share in ranking.strangers_let_in]
        named = ["named rightly", *map(_percent, ranking.named_rightly)]
        show_table(["strangers let in", *shares], [named])


def _show_separation(result: "Separation", measure: str) -> None:
    rows = [
        [f"{group} {measure}", *(cell.format(cell.reading) for cell in row.values())]
        for group, row in result.cells.items()
    ]
    factors = [*next(iter(result.cells.values()))]
    show_table(["", *factors], [*rows, ["chance", *map(result.by_chance, factors)]])
    print("A percentage is the best probe's accuracy, and a decimal is an AUROC.")


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
