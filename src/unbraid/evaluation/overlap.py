"""What the data of an evaluation shares with that of training."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unbraid.data.factors import UNKNOWN
from unbraid.estimators import Disentangler
from unbraid.evaluation.scoring import ScoredData
from unbraid.io.blocks import short_digests, take
from unbraid.metrics.comparisons import at_most

_MIN_NAMED = 5  # Among fewer, chance would often name a stranger as its namesake.
_MOST_SEEN = 0.1  # the share of rows or subjects beyond which figures say little about new ones


class Overlap(NamedTuple):
    """A model that was stored without digests has no ``rows``, and goes by names alone."""

    rows: int | None  # that training saw, value for value
    subjects: int  # that have such a row, or that the model knows by name and by sight
    namesakes: int  # other subjects, whose label training saw

    def spoils(self, scored: ScoredData) -> bool:
        n_subjects = scored.subject.n_values if scored.subject else 0
        many_subjects = self.subjects > _MOST_SEEN * n_subjects
        return many_subjects or (self.rows or 0) > _MOST_SEEN * len(scored.array)

    def warning(self, scored: ScoredData) -> str:
        seen = [f"{self.rows} of these {len(scored.array)} {scored.noun}"] * bool(self.rows)
        if (subject := scored.subject) and self.subjects:
            seen.insert(0, f"{self.subjects} of these {subject.n_values} values of {subject.name}")
        return (
            f"was trained on {', and on '.join(seen)}, so these figures flatter it. "
            "Evaluate on new ones."
        )

    def notes(self, scored: ScoredData) -> Iterator[str]:
        """What the headline leaves unsaid."""
        model, name, noun = scored.model, scored.model.subject_, scored.noun
        is_labelled = model.classes_.get(name) and scored.subject and scored.subject.classes
        if (self.rows or self.subjects) and not self.spoils(scored):
            yield f"The model {self.warning(scored)}"
        if name in model.calibration_ and not (is_labelled or self.rows):
            yield "Without labels for the subjects, there is no telling whether training saw them."
        if self.namesakes:
            yield (
                f"{self.namesakes} values of {name} share a name with one in training, but no "
                f"{noun}. They count as new. If they are the same ones, new ones will do worse."
            )


def find_overlap(scored: ScoredData) -> Overlap:
    model, subject = scored.model, scored.subject
    subject = None if model.fitted.readout.is_fixed else subject
    trained = model.fitted.readout.trained_labels(model.subject_)
    classes = subject.classes if subject else []
    named = {place for place, label in enumerate(classes) if str(label) in trained}
    if (digests := model.fitted.readout.digests) is None:
        return Overlap(None, len(named), 0)
    is_seen = np.isin(short_digests(scored.array), digests)
    seen = {*subject.sets[is_seen].tolist()} - {UNKNOWN} if subject else set()
    seen |= _recognised(scored, named)
    return Overlap(int(is_seen.sum()), len(seen), len(named - seen))


def _recognised(scored: ScoredData, named: set[int]) -> set[int]:
    """The namesakes, if most of their pictures are taken for the training subject of that name."""
    model, subject = scored.model, scored.subject
    if not (subject and isinstance(model, Disentangler) and len(named) >= _MIN_NAMED):
        return set()
    rows = at_most(np.flatnonzero(np.isin(subject.labels, [*named])), 2000)
    found = model.fitted.readout.predict(subject.name, take(scored.codes[subject.name], rows))
    own = (subject.classes[at] for at in subject.labels[rows])
    is_right = [str(a) == str(b) for a, b in zip(found, own, strict=True)]
    return named if np.mean(is_right) > 0.5 else set()
