"""From figures to plain words: whether it worked, why not, and what to be wary of."""

from collections.abc import Iterator, Mapping

from unbraid.estimators import Disentangler, Matcher
from unbraid.evaluation.overlap import Overlap
from unbraid.evaluation.result import FactorEvaluation, Verdict
from unbraid.evaluation.scoring import ScoredData
from unbraid.evaluation.summary import confounds
from unbraid.metrics import Separation
from unbraid.metrics.comparisons import MAX_ROWS

# Rules of thumb, which docs/report.md states.
_WORKED, _FAILED = 0.9, 0.7  # AUROC
_TIE = 0.005  # AUROC
_DROP = 0.1  # AUROC, from the validation at the end of the fit
_LEAK = 0.25  # of the way from chance to perfect
_LOOSE = 3  # times the false accepts that the threshold was set for
_STRICT = 0.5  # of matches accepted
_FEW_STEPS, _FEW_TRAINED, _FEW_TESTED = 300, 20, 5


def reach_verdict(
    scored: ScoredData, own: Mapping[str, FactorEvaluation], table: Separation, seen: Overlap
) -> Verdict:
    """The headline is about the subject, or else the first factor that the model scores."""
    caveats = list(_caveats(scored, own, table, seen))
    if not own:
        headline = "No code is named after a factor here. The table shows what each one tells."
        return Verdict("unknown", headline, caveats)
    main = scored.model.subject_ if scored.model.subject_ in own else next(iter(own))
    area, pixels = own[main].verification.auroc, own[main].pixel_baseline.auroc
    claim = (
        f"two {scored.model.input_format_.noun} that match in {main} outscore two that do not "
        f"{area:.1%} of the time, against {pixels:.1%} for their raw values and 50% for a guess."
    )
    cause = f"Likely cause: {_likely_cause(scored.model, main, area, pixels)}"
    unlearned = [name for name in own if name != main and _is_unlearned(own, table, name)]
    faults = [
        f"{name} was hardly learned. Check its labels, and that it shows at this image size."
        for name in unlearned
    ]
    faults += _leaks(scored, table)
    if area < _FAILED:
        return Verdict("failed", f"This did not work: {claim}", [cause, *faults, *caveats])
    if seen.spoils(scored):
        headline = f"This is no fair test, since training saw the same data. On it, {claim}"
        return Verdict("unknown", headline, [*caveats, *faults])
    if area < _WORKED or area < pixels - _TIE:
        return Verdict("partly", f"This worked only in part: {claim}", [cause, *faults, *caveats])
    if faults:
        headline = f"Matching worked, but not every factor came apart: {claim}"
        return Verdict("partly", headline, [*faults, *caveats])
    return Verdict("worked", f"This worked: {claim}", caveats)


def _likely_cause(model: Disentangler | Matcher, name: str, area: float, pixels: float) -> str:
    steps = model.settings_["schedule"]["steps"]
    validated = model.validation_.cells.get(name, {}).get(name) if model.validation_ else None
    trained = len(model.classes_.get(model.subject_, [])) - len(model.held_out_subjects_)
    if steps < _FEW_STEPS:
        return f"training took only {steps} steps. Raise max_steps, or leave it unset."
    if validated and validated.auroc > max(area + _DROP, _WORKED):
        return (
            "these images or labels are unlike those of training, since the model reached "
            f"{validated.auroc:.1%} on what it held out. Check the labels, crop and scale."
        )
    if 0 < trained < _FEW_TRAINED:
        return f"it learned from only {trained} values of {model.subject_}. Give it more of them."
    if pixels > area:
        return "the raw values already tell these images apart, and the code discards some of that."
    remedy = "a pretrained first layer" if model.input_format_.is_picture else "more data"
    return (
        f"some labels are wrong, or {name} is hard to see in these inputs. "
        f"Look at the worst mistakes, and then try {remedy}."
    )


def _is_unlearned(own: Mapping[str, FactorEvaluation], table: Separation, name: str) -> bool:
    return own[name].verification.auroc < _FAILED and table.cells[name][name].strength < 0.5


def _leaks(scored: ScoredData, table: Separation) -> Iterator[str]:
    """Only between factors that the model was taught to keep apart, and only beyond doubt."""
    taught = [name for name in scored.scorers if name in scored.model.calibration_]
    tied = [set(each.factors) for each in confounds(scored.factors)]
    for group, name in ((a, b) for a in taught for b in taught if a != b):
        cell = table.cells[group][name]
        if cell.strength > _LEAK and (cell.low is None or cell.low > cell.by_chance):
            why = " The two go together in this data." * ({group, name} in tied)
            yield (
                f"The {group} code also tells {name}: {cell.format(cell.reading)}, "
                f"where chance is {cell.format(cell.by_chance)}.{why}"
            )


def _caveats(
    scored: ScoredData, own: Mapping[str, FactorEvaluation], table: Separation, seen: Overlap
) -> Iterator[str]:
    subject = scored.model.subject_
    yield from seen.notes(scored)
    if sampled := [name for name, factor in own.items() if factor.sampled]:
        yield (
            f"All pairs would be too many, so those for {', '.join(sampled)} are among a sample "
            f"of {MAX_ROWS:,} of the {table.n_images:,} {scored.model.input_format_.noun}."
        )
    if 0 < table.n_subjects < _FEW_TESTED:
        yield f"With only {table.n_subjects} values of {subject}, every figure is rough."
    for name, factor in own.items():
        if alone := factor.retrieval.n_unmatched:
            yield f"Recall at 1 for {name} leaves out {alone} queries that have no match to find."
        stored, found = scored.scorers[name].calibration, factor.false_accepts
        if stored and found and found > _LOOSE * stored.false_accept_rate:
            yield (
                f"The threshold for {name} was set to accept {stored.false_accept_rate:.1%} of "
                f"non-matches, and here accepts {found:.1%}."
            )
        if factor.true_accepts is not None and factor.true_accepts < _STRICT:
            yield f"The threshold for {name} lets only {factor.true_accepts:.0%} of matches pass."
