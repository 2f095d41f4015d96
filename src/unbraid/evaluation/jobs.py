"""Whether each job worked, on what grounds, and what to do next."""

from collections.abc import Iterator

import numpy as np

from unbraid.errors import argument, counted, listing
from unbraid.estimators import Disentangler, Matcher
from unbraid.evaluation.result import OUTCOMES, Figures, Job, Outcome
from unbraid.evaluation.scoring import ScoredData
from unbraid.metrics import Cell
from unbraid.metrics.naming import Naming
from unbraid.training.pair_data import UNNAMED_PAIRS
from unbraid.training.supervision import FREE_GROUP

# Rules of thumb, which docs/report.md states.
_WORKED, _FAILED, _TIE = 0.9, 0.7, 0.005  # AUROC
_MUCH_GAIN, _SOME_GAIN, _NO_ROOM = 1 / 3, 0.1, 0.99  # of the error with no learning; its AUROC
_DROP = 0.1  # AUROC, from the validation at the end of the fit
_LEAK, _WHOLE_LEAK = 0.25, 0.75  # of the way from chance to perfect
_MIXED, _APART = 0.75, 0.4  # of the mixing of shuffled rows
_LOST = 0.9  # of the raw inputs' neighbours of the same kind
_SHOWN, _UNSEEN = 0.6, 0.3  # of a real change
_LIKE, _STRANGER, _BLURRED = 0.9, 1.25, 0.6
_FIRST = 0.5, 0.8  # of first candidates: below which naming failed, and from which it worked
_NAMED, _LET_IN, _ENCOUNTERS = 0.3, 0.15, 8
_ORDER: list[Outcome] = ["worked", "partly", "failed"]
_FEW_STEPS, _FEW_TRAINED = 300, 20
_LOOK_ALIKES = (
    "Some subjects look alike, so a name needs a high score. See whether two labels are one "
    "subject (`unbraid audit`), and confirm first candidates by eye (`unbraid explore`)."
)


def matching(scored: ScoredData, figures: Figures) -> Job:
    model, name = scored.model, scored.main
    if name is None:
        return _keeping(scored, figures)
    area, plain = figures.factors[name].verification.auroc, figures.unlearned or 0.5
    within = "" if name == UNNAMED_PAIRS else f" in {name}"
    finding = (
        f"two {scored.noun} that match{within} outscore two that do not {area:.1%} of the time, "
        f"against {plain:.1%} with no learning and 50% for a guess."
    )
    gain = (area - plain) / (1 - plain or 1)
    outcome: Outcome = "partly"
    if area >= _WORKED and (gain >= _SOME_GAIN or (plain >= _NO_ROOM and area >= plain - _TIE)):
        outcome = "worked"
    elif area < _FAILED or (area < _WORKED and gain < _MUCH_GAIN):
        outcome = "failed"
    if naming := figures.naming:
        # Two views of a subject may share no point, and its first candidate still be right.
        outcome = "worked" if model.keypoints_ else outcome
        outcome = max(
            outcome, *map(_named, filter(None, [naming, figures.naming_retaken])), key=_ORDER.index
        )
        finding = f"{naming}{_retaken(figures.naming_retaken)}. {finding[0].upper()}{finding[1:]}"
    if outcome == "worked":
        return Job(outcome, finding, "Use verify, or a gallery.")
    if model.keypoints_:
        return Job(outcome, finding, _what_would_help(scored))
    if naming and naming.first_candidate >= _FIRST[1] and naming.named < _NAMED:
        return Job(outcome, finding, _LOOK_ALIKES)
    return Job(outcome, finding, f"Likely cause: {_likely_cause(model, name, area, plain)}")


def _named(naming: Naming) -> Outcome:
    if naming.first_candidate < _FIRST[0]:
        return "failed"
    is_good = naming.first_candidate >= _FIRST[1] and naming.named >= _NAMED
    return "worked" if is_good and naming.let_in <= _LET_IN else "partly"


def _retaken(naming: Naming | None) -> str:
    if naming is None:
        return ""
    return f"; retaken, {naming.first_candidate:.0%}, {naming.named:.0%} and {naming.let_in:.0%}"


def _what_would_help(scored: ScoredData) -> str:
    remedies = ["tighter crops (`unbraid crop --find`)"]
    subject = scored.subject
    if subject and (subject.is_one_sitting or np.median(subject.n_encounters) < _ENCOUNTERS):
        remedies.append("more encounters of each subject")
    remedies += [argument("features", "pretrained")] * (scored.model.features != "pretrained")
    return (
        f"Confirm each name by eye (`unbraid explore`). What would help: {', '.join(remedies)}, "
        "and naming a whole encounter at once."
    )


def separating(scored: ScoredData, figures: Figures) -> Job:
    if isinstance(scored.model, Matcher):
        advice = "For a code for each factor, fit a Disentangler."
        return Job("unknown", "a Matcher has a score, and no codes to keep apart.", advice)
    faults = [*_unlearned(scored, figures), *_unmixed(figures)]
    crossed = sorted(_crossed(scored, figures), key=lambda each: -each[2].strength)
    advice = "Give each subject in more conditions, or label more of the data."
    for group, name, cell in crossed:
        if cell.strength > _LEAK and (cell.low is None or cell.low > cell.by_chance):
            faults.append((cell.strength > _WHOLE_LEAK, _told(group, name, cell)))
    if faults:
        if untaught := [name for _, name, _ in crossed[:1] if name not in scored.model.groups_]:
            advice = f"Fit with labels for {untaught[0]}, and name it as a nuisance."
        elif len(scored.model.calibration_) == 1 and not figures.neighbourhoods:
            advice = "Label what else varies; or to take this factor out, name it as a nuisance."
        outcome: Outcome = "failed" if any(is_grave for is_grave, _ in faults) else "partly"
        return Job(outcome, _lowered(" ".join(text for _, text in faults[:4])), advice)
    if not crossed:
        finding = "no code could be set against another factor."
        return Job("unknown", finding, "Evaluate with labels for two factors or more.")
    finding = f"no code tells much of another factor. At worst, {_lowered(_told(*crossed[0]))}"
    return Job("worked", finding, "Use the codes from encode.")


def redrawing(scored: ScoredData, figures: Figures) -> Job:
    model = scored.model
    if not model.input_format_.is_picture:
        return Job("unknown", "these are vectors, which have no pictures to judge.", "")
    if not model.draws_:
        return Job("unknown", "this model cannot draw.", "Fit it with another first layer.")
    if not figures.redrawing:
        advice = "Evaluate on three subjects or more, each in the same two labelled conditions."
        return Job("unknown", "there is no real picture to set a drawing against.", advice)
    parts, outcomes = [], set()
    for name, found in figures.redrawing.items():
        is_good = found.change >= _SHOWN and found.distance <= _LIKE and found.sharpness >= _BLURRED
        is_bad = found.change < _UNSEEN or found.distance > _STRANGER
        outcomes.add(own := "worked" if is_good else "failed" if is_bad else "partly")
        parts.append(
            f"{name} makes {max(found.change, 0):.0%} of the real change, at "
            f"{found.distance:.2f} of a stranger's distance from the real picture"
            + ", and is blurred" * (found.sharpness < _BLURRED)
            + f" (this {OUTCOMES[own]})" * (len(figures.redrawing) > 1)
        )
    finding = "; ".join(parts) + "."
    if outcomes == {"worked"}:
        verbs = "analogy" if isinstance(model, Matcher) else "edit or swap"
        return Job("worked", finding, f"Use {verbs}, and look at the drawings.")
    advice = "Drawing needs aligned pictures, and many subjects in the same labelled conditions."
    return Job("failed" if outcomes == {"failed"} else "partly", finding, advice)


def _keeping(scored: ScoredData, figures: Figures) -> Job:
    """With no subject to match, what the code without the nuisance has kept."""
    kept = {name: each for name, each in figures.neighbourhoods.items() if not each.is_nuisance}
    if not kept:
        subject = scored.model.subject_
        if figures.neighbourhoods and subject == FREE_GROUP:
            advice = "Evaluate with labels for something that should be kept, such as a type."
            return Job("unknown", "nothing tells what the code has kept.", advice)
        advice = f"Evaluate with a column called {subject}, in which some values repeat."
        return Job("unknown", f"nothing here says which {scored.noun} match in {subject}.", advice)
    finding = "; ".join(
        f"{each.code:.0%} of neighbours have the same {name}, against {each.raw:.0%} in the inputs"
        for name, each in kept.items()
    )
    lost = [n for n, x in kept.items() if x.code < _LOST * x.raw or x.code < x.chance + 0.02]
    if not lost:
        return Job("worked", f"{finding}.", f"Use the {FREE_GROUP} code.")
    advice = f"Label {listing(lost)} on some rows, and fit again."
    return Job("failed" if len(lost) == len(kept) else "partly", f"{finding}.", advice)


def _likely_cause(model: Disentangler | Matcher, name: str, area: float, plain: float) -> str:
    steps = model.settings_["schedule"]["steps"]
    validated = model.validation_.cells.get(name, {}).get(name) if model.validation_ else None
    trained = len(model.classes_.get(model.subject_, [])) - len(model.held_out_subjects_)
    if model.max_steps is not None and steps < _FEW_STEPS:
        return f"training took only {counted(steps, 'steps')}. Raise {argument('max_steps')}."
    if validated and validated.auroc > max(area + _DROP, _WORKED):
        return (
            "these inputs or labels are unlike those of training, since the model reached "
            f"{validated.auroc:.1%} on what it held out. Check the labels, crop and scale."
        )
    if 0 < trained < _FEW_TRAINED and not model.fitted.readout.is_fixed:
        few = counted(trained, "values")
        return f"it learned from only {few} of {model.subject_}. Give it more of them."
    if plain >= _WORKED:
        return "the raw values already tell these apart, so there is little to learn. Use those."
    remedy = argument("features", "pretrained") if model.input_format_.is_picture else "more data"
    return (
        f"some labels are wrong, or {name} is hard to see in these inputs. "
        f"Look at the worst mistakes, and then try {remedy}."
    )


def _unlearned(scored: ScoredData, figures: Figures) -> Iterator[tuple[bool, str]]:
    for name, factor in figures.factors.items():
        is_weak = figures.separation.cells[name][name].strength < 0.5
        if name != scored.main and factor.verification.auroc < _FAILED and is_weak:
            yield False, f"The factor {name} was hardly learned: check its labels."


def _unmixed(figures: Figures) -> Iterator[tuple[bool, str]]:
    for name, each in figures.neighbourhoods.items():
        mixing, ideal = 1 - each.code, 1 - each.chance
        if each.is_nuisance and mixing < _MIXED * ideal:
            text = f"Only {mixing:.0%} of neighbours have another {name}, where {ideal:.0%} would."
            yield mixing < _APART * ideal, text


def _crossed(scored: ScoredData, figures: Figures) -> Iterator[tuple[str, str, Cell]]:
    """Each code against the factors that it should not tell.

    A free code is there for what has no code of its own, and a subject's for the subject's traits.
    """
    taught, nuisances = scored.model.calibration_, scored.model.fitted.readout.nuisances
    tied = [*map(set, scored.confounded)]
    for group, row in figures.separation.cells.items():
        for name, cell in row.items():
            if nuisances and group == FREE_GROUP:
                is_unwanted = name in nuisances
            else:
                is_stray = group == scored.main and {group, name} not in tied
                is_unwanted = name != group and (name in taught or is_stray)
            if is_unwanted:
                yield group, name, cell


def _told(group: str, name: str, cell: Cell) -> str:
    reading, chance = cell.format(cell.reading), cell.format(cell.by_chance)
    return f"The {group} code also tells {name}: {reading}, where chance is {chance}."


def _lowered(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:]
