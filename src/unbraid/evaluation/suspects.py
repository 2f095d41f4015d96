"""The labels that `audit` would doubt, so that it and the report give one answer."""

import warnings
from typing import TypeAlias

import torch

from unbraid.catalogue.auditing import wrong_conditions, wrong_subjects
from unbraid.catalogue.candidates import Owners
from unbraid.data.factors import UNKNOWN
from unbraid.errors import InputWarning
from unbraid.estimators import Disentangler
from unbraid.evaluation.scoring import ScoredData

Suspects: TypeAlias = dict[int, int]  # worst first, each row with one of the label that fits better

_MAX_ROWS = 5000  # Every row is searched for. `audit` takes any number.


def find_suspects(scored: ScoredData, name: str) -> Suspects:
    model, factor = scored.model, scored.factors[name]
    if len(scored.array) > _MAX_ROWS or factor.numbers is not None or len(factor.classes) < 2:
        return {}
    if scored.index and name == scored.main:
        when = None if factor.encounters is None else torch.tensor(factor.encounters)
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            table = wrong_subjects(scored.index, Owners.of(torch.tensor(factor.labels), when))[0]
    elif isinstance(model, Disentangler) and name in model.classes_:
        labels = [None if at == UNKNOWN else factor.classes[at] for at in factor.labels]
        known = model.classes_[name], model.prototypes_[name]
        table = wrong_conditions(scored.codes[name], *known, labels, None)
    else:
        return {}
    return dict(zip(table.row.tolist(), table.other_row.tolist(), strict=True))
