"""`Gallery.identify` tried on labelled data: some encounters are enrolled, and the others ask."""

import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from unbraid.catalogue.candidates import Owners
from unbraid.catalogue.indexes import Index, empty_index
from unbraid.catalogue.open_set import N_CANDIDATES, OpenSet
from unbraid.data import Augmentation
from unbraid.data.factors import Mask, Rows
from unbraid.data.photographs import Photographs
from unbraid.errors import InputWarning
from unbraid.evaluation.scoring import ScoredData
from unbraid.metrics import sample_rows
from unbraid.metrics.comparisons import at_most
from unbraid.metrics.naming import STRANGERS, Naming, dealt

_ROWS, _QUERIES, _MIN_SUBJECTS = 4000, 200, 3
_ANOTHER_CAMERA = Augmentation(shift=0.02, rotate=3.0, zoom=0.04, camera=1.5)


def try_naming(scored: ScoredData) -> tuple[Naming | None, Naming | None]:
    """As shot, and with the queries retaken if they are a camera's pictures."""
    model, subject, index = scored.model, scored.subject, scored.index
    if not (subject and index and scored.main == subject.name) or model.fitted.readout.is_fixed:
        return None, None
    halves = dealt(subject, sample_rows(subject, _ROWS, _ROWS // 8))
    if len(np.unique(subject.sets[halves[1]])) < _MIN_SUBJECTS:
        return None, None
    outcomes: list[list[NDArray[np.bool_]]] = [[], []]
    for enrolled, asking in (halves, halves[::-1]):
        asking = at_most(asking[np.isin(subject.sets[asking], subject.sets[enrolled])], _QUERIES)
        known, numbers = np.unique(subject.sets[enrolled], return_inverse=True)
        when = None if subject.encounters is None else torch.tensor(subject.encounters[enrolled])
        owners = Owners.of(torch.tensor(numbers), when)
        gallery = empty_index(model, index.factor).changed(None, index.codes[enrolled])
        open_set = OpenSet.fit(gallery, owners, torch.zeros(len(enrolled), dtype=torch.bool))
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            threshold = open_set.threshold(STRANGERS, index.factor)
        asked = [(index.codes[asking], model.familiar(scored.array[asking]))]
        asked += (
            [_retaken(scored, index, asking)] if model.settings_.get("normalises_exposure") else []
        )
        for found, (queries, familiar) in zip(outcomes, asked, strict=False):
            subjects, scores, _ = open_set.scorer.candidates(
                gallery, owners, queries, N_CANDIDATES + 1
            )
            is_own = subjects.numpy() == known.searchsorted(subject.sets[asking])[:, None]
            # With its own subject left out, a query is a stranger.
            passes, let_in = (
                familiar & (open_set.cohort.normalised(each).max(1) > threshold)
                for each in (scores.numpy(), np.where(is_own, -np.inf, scores.numpy()))
            )
            found.append(np.column_stack([is_own[:, 0], is_own[:, 0] & passes, let_in]))
    count, is_across = len(np.unique(subject.sets[halves[0]])), not subject.is_one_sitting
    shot, retaken = (
        Naming(*np.vstack(x).mean(0).tolist(), count, sum(map(len, x)), is_across) if x else None  # type: ignore[call-arg]
        for x in outcomes
    )
    return shot, retaken


def _retaken(scored: ScoredData, index: Index, rows: Rows) -> tuple[Tensor, Mask]:
    model, generator = scored.model, torch.Generator().manual_seed(0)
    given, keypoints = model.input_format_, model.keypoints_of(index.factor)

    def again(pictures: Tensor) -> NDArray[np.uint8]:
        changed = _ANOTHER_CAMERA.retake(pictures.float().clamp(0, 1), generator)
        return (255 * changed).round().byte().movedim(1, 3).numpy()

    inputs: Any
    if keypoints:
        whole = Photographs(scored.data, scored.array, given)
        pictures = whole.map(torch.tensor, keypoints.settings.detector.side, rows)
        inputs = [Image.fromarray(again(x.movedim(2, 0)[None] / 255)[0]) for x in pictures]
    else:
        inputs = given.from_bytes(again(given.tensor(scored.array, rows)))
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # They were given once.
        inputs = model.loaded(inputs)
    return index.encode_queries(inputs), model.familiar(inputs)
