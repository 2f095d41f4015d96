"""What the data of an evaluation shares with that of training."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unbraid.data.blocks import short_digests
from unbraid.data.factors import UNKNOWN
from unbraid.evaluation.scoring import ScoredData

_MOST_SEEN = 0.1  # the share of rows beyond which figures say little about new ones


class Overlap(NamedTuple):
    """A model that was stored without digests has no ``rows``, and goes by names alone."""

    rows: int | None  # that training saw, value for value
    subjects: int  # that have such a row
    namesakes: int  # other subjects, whose label training saw

    def spoils(self, scored: ScoredData) -> bool:
        return (self.rows or 0) > _MOST_SEEN * len(scored.array)

    def notes(self, scored: ScoredData) -> Iterator[str]:
        name, noun, subject = scored.model.subject_, scored.model.input_format_.noun, scored.subject
        seen = [f"{self.rows} of these {len(scored.array)} {noun}"] * bool(self.rows)
        if subject and self.subjects:
            seen.insert(0, f"{self.subjects} of these {subject.n_values} values of {name}")
        if seen:
            yield (
                f"The model was trained on {', and on '.join(seen)}, so these figures flatter it. "
                "Evaluate on new ones."
            )
        elif not (scored.model.classes_.get(name) and subject and subject.classes):
            yield "Without labels for the subjects, there is no telling whether training saw them."
        if self.namesakes:
            yield (
                f"{self.namesakes} values of {name} share a name with one in training, but no "
                f"{noun}. They count as new. If they are the same ones, new ones will do worse."
            )


def find_overlap(scored: ScoredData) -> Overlap:
    model, subject = scored.model, scored.subject
    trained = {*map(str, model.classes_.get(model.subject_, []))}
    trained -= {*map(str, model.held_out_subjects_)}
    classes = subject.classes if subject else []
    named = {place for place, label in enumerate(classes) if str(label) in trained}
    if (digests := model._fitted.readout.digests) is None:
        return Overlap(None, len(named), 0)
    is_seen = np.isin(short_digests(scored.array), digests)
    seen = {*subject.sets[is_seen].tolist()} - {UNKNOWN} if subject else set()
    return Overlap(int(is_seen.sum()), len(seen), len(named - seen))
