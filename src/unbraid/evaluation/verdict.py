"""From figures to plain words: a headline, a line for each job, and what to be wary of."""

from collections.abc import Iterator

from unbraid.errors import counted, listing
from unbraid.evaluation import jobs
from unbraid.evaluation.overlap import Overlap
from unbraid.evaluation.result import OUTCOMES, Figures, Job, Outcome, Verdict
from unbraid.evaluation.scoring import ScoredData
from unbraid.metrics.comparisons import MAX_ROWS

_LOOSE = 3  # times the false accepts that the threshold was set for
_STRICT = 0.5  # of matches accepted
_FEW_TESTED = 5


def reach_verdict(scored: ScoredData, figures: Figures, seen: Overlap) -> Verdict:
    found = {
        "matching": jobs.matching(scored, figures),
        "separating": jobs.separating(scored, figures),
        "redrawing": jobs.redrawing(scored, figures),
    }
    outcome, headline = _summary(scored, found)
    if seen.spoils(scored):
        outcome = "failed" if outcome == "failed" else "unknown"
        headline = f"This is no fair test: the model {seen.warning(scored)}"
        for name, job in found.items():  # What fails even so has failed.
            if job.outcome in ("worked", "partly"):
                found[name] = Job("unknown", f"on what it was trained on, {job.finding}", "")
    lines = [job.line(name) for name, job in found.items()]
    return Verdict(
        outcome, headline, [*lines, *seen.notes(scored), *_caveats(scored, figures)], found
    )


def _summary(scored: ScoredData, found: dict[str, Job]) -> tuple[Outcome, str]:
    """Matching leads. No job that falls short leaves the whole as having worked."""
    main = found["matching"]
    short = {name: job for name, job in found.items() if job.outcome in ("failed", "partly")}
    if main.outcome == "unknown":
        return "unknown", f"This was not measured: {main.finding}"
    if main.outcome != "worked":
        return main.outcome, f"This {OUTCOMES[main.outcome]}: {main.finding}"
    if not short:
        return "worked", f"This worked: {main.finding}"
    if scored.main is None and found["separating"].outcome == "failed":
        return "failed", f"This did not work: {found['separating'].finding}"
    rest = " and ".join(f"{name} {OUTCOMES[job.outcome]}" for name, job in short.items())
    return "partly", f"Matching worked, but {rest}: {main.finding}"


def _caveats(scored: ScoredData, figures: Figures) -> Iterator[str]:
    model, table, subject = scored.model, figures.separation, figures.subject
    measured = {*figures.factors} if scored.codes else {*model.calibration_}
    for name in (name for name in model.calibration_ if name not in measured):
        why = "no column has that name"
        if name in scored.factors:
            why = f"it {scored.factors[name].problem or 'has no usable pairs'}"
        yield f"The factor {name} was not measured: {why}."
    if scored.codes and (strays := [name for name in scored.factors if name not in scored.codes]):
        yield f"The model has no code for {listing(strays)}. Its codes are {listing(scored.codes)}."
    for first, second in scored.confounded:
        if {first, second} <= scored.codes.keys():
            yield f"{first} and {second} go together in this data, so one's code tells the other."
    is_open = subject in model.calibration_ and not model.fitted.readout.is_fixed
    if sampled := [name for name, factor in figures.factors.items() if factor.sampled]:
        yield (
            f"All pairs would be too many, so those for {', '.join(sampled)} are among a sample "
            f"of {MAX_ROWS:,} of the {table.n_images:,} {scored.noun}."
        )
    if is_open and scored.subject and scored.subject.is_one_sitting:
        yield (
            f"Each {subject} was met only once, so its pictures share a light and background. "
            "Go by the retaken figures, and expect less of another day."
        )
    if is_open and 0 < table.n_subjects < _FEW_TESTED:
        yield f"With so few values of {subject} ({table.n_subjects}), every figure is rough."
    for name, factor in figures.factors.items():
        if alone := factor.retrieval.n_unmatched:
            yield f"Recall at 1 for {name} leaves out {counted(alone, 'queries')} with no match."
        stored, found = scored.scorers[name].calibration, factor.false_accepts
        if stored and found and found > _LOOSE * stored.false_accept_rate:
            yield (
                f"The threshold for {name} was set to accept {stored.false_accept_rate:.1%} of "
                f"non-matches, and here accepts {found:.1%}."
            )
        if factor.true_accepts is not None and factor.true_accepts < _STRICT:
            yield f"The threshold for {name} lets only {factor.true_accepts:.0%} of matches pass."
