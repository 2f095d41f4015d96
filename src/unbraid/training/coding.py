"""From a trained machine and fixed features to final codes, and to what is known of them."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from unbraid.data.factors import Rows
from unbraid.io.blocks import Array, Codes, take
from unbraid.io.labels import Label
from unbraid.machines.gaussian import Affine
from unbraid.metrics import Comparisons, Separation, TrainedProbes, auroc, separation
from unbraid.models import Encoder
from unbraid.models.coder import POSTERIOR, VISIBLE, Coder, Sources
from unbraid.training import defaults
from unbraid.training.inference import Known
from unbraid.training.readout import merged_classes
from unbraid.training.sample import Described, Sample, principal_components, reduced
from unbraid.training.solving import Design, add_inverses, default_trusts, solve, weighed
from unbraid.training.supervision import FREE_GROUP
from unbraid.training.task import Context, Fitted, Task
from unbraid.training.validating import (
    Trials,
    calibrations,
    folds,
    impostors,
    on_rows,
)
from unbraid.training.watching import Watched, watched_pairs

_MAX_VALUES = 200  # of a condition. A factor with more is coded as a subject is.


class Solution(NamedTuple):
    coder: Coder | None
    measured: dict[str, Any]  # fields of its `Readout`
    sample: Known  # the sample's own rows, as it codes them
    unseen: Codes  # of the same rows, by a coder that knows no held-out one


class Coding:
    """The Gaussian machine's part in one fit. Each description of the sample is found once."""

    def __init__(
        self,
        network: Encoder,
        context: Context,
        previous: Fitted[Encoder] | None,
        flattening: float,
    ) -> None:
        self.network, self.context, self.flattening = network, context, flattening
        self.sample = Sample.draw(context)
        self.components, self.features = dict[str, Affine](), dict[str, Tensor]()
        self.earlier, self.classes = None, previous.readout.classes if previous else {}
        if previous and isinstance(previous.network.coder, Coder):
            self.earlier = copy.deepcopy(previous.network.coder).cpu()

    @cached_property
    def described(self) -> Described:
        return self.sample.described(self.network, self.context)

    def watched(self, rows: Rows) -> Watched | None:
        """Their retaken copies, since the originals may be too easy to show a gain.

        The closed form is solved on the descriptors of the training rows alone.
        """
        sample, (descriptors, levels, preprocessed) = self.sample, self.described
        task, entries = self.context.task, sample.entries(rows)
        copies = entries[entries >= sample.n_originals]
        pairs = watched_pairs(on_rows(task, sample.rows), copies if len(copies) else entries)
        if not pairs:
            return None
        silent = {name: levels.new_zeros(len(levels), n) for name, n in self.network.sizes.items()}
        sources = Sources(self._reduced(descriptors), levels, silent)
        train, (used, pairs) = sample.entries(self.context.split.train), pairs.renumbered()
        codes = _codes(solve(self._design(is_trained=False), sources, train), sources.take(used))
        inputs = torch.from_numpy(take(preprocessed, used))
        return Watched(pairs, inputs, pairs.cosines(codes[task.factor]))

    def after_training(
        self, held_out: tuple[Rows, Rows], rate: float, *, erase: bool, is_trained: bool
    ) -> Solution:
        features, posteriors = self.described.trained(self.network, self.context.run)
        sources = Sources(
            self._reduced(features) if erase else {}, self.described.levels, posteriors
        )
        design = self._design(is_trained) if erase else None
        return _cross_validated(self.context, self.sample, sources, design, held_out, rate)

    def _reduced(self, features: Mapping[str, Array]) -> dict[str, Tensor]:
        """In their components. Earlier ones stay, so that earlier units hold."""
        if not self.components:
            rows, earlier = self.sample.entries(self.context.split.train), self.earlier
            self.components = {
                name: earlier.components[name] if earlier else principal_components(each, rows)
                for name, each in features.items()
            }
            self.features = reduced(features, self.components)
        return self.features

    def _design(self, is_trained: bool) -> Design:
        task, components, features = self.context.task, self.components, self.features
        values, gates = _roles(task, self.earlier, self.classes)
        # A learned layer has its subjects by heart, so their spread says nothing of new ones.
        is_memorised = is_trained and self.network.layer.regime == "learned"
        fixed = [name for name in features if not (name == VISIBLE and is_memorised)]
        weights = {name: defaults.SOURCE_WEIGHTS[name] for name in fixed + [POSTERIOR] * is_trained}
        return Design(
            on_rows(task, self.sample.rows).factors,
            values,
            gates,
            dict.fromkeys(gates, weights),
            {name: default_trusts(len(features), is_trained) for name in values},
            self.flattening,
            components,
            self.earlier,
        )


def _roles(
    task: Task, earlier: Coder | None, classes: Mapping[str, list[Label]]
) -> tuple[dict[str, list[Label]], dict[str, list[str]]]:
    """The values of each condition, and the conditions that gate each other factor."""
    values = {name: classes[name] for name in earlier.config.conditions} if earlier else {}
    subjects = [*earlier.config.subjects] if earlier else []
    for name, factor in task.factors.items():
        if name in values or (
            name not in (task.subject, *subjects) and 1 < len(factor.classes) <= _MAX_VALUES
        ):
            values[name] = merged_classes(factor.classes, values.get(name, []))
        elif name not in subjects:
            subjects.append(name)
    # The code that has lost a nuisance keeps all else.
    gates = {
        name: [
            x for x in values if x in task.nuisances or not (task.nuisances and name == FREE_GROUP)
        ]
        for name in subjects
    }
    return values, gates


def _untrained(design: Design) -> Design | None:
    """The closed form alone, if any of it is left."""
    weights = {n: {k: w for k, w in x.items() if k != POSTERIOR} for n, x in design.weights.items()}
    trusts = {name: [*each[:-1], 0.0] for name, each in design.trusts.items()}
    return replace(design, weights=weights, trusts=trusts) if all(weights.values()) else None


def _codes(coder: Coder | None, sources: Sources) -> Codes:
    codes = coder.codes(sources) if coder else sources.posteriors
    return {name: each.numpy() for name, each in codes.items()}


@torch.no_grad()
def _cross_validated(
    context: Context,
    sample: Sample,
    sources: Sources,
    design: Design | None,
    held_out: tuple[Rows, Rows],
    rate: float,
) -> Solution:
    """With no design, codes are posteriors.

    The first of the ``held_out`` rows weigh the sources. The others are measured under coders that
    were solved without them. The coder that is returned is solved on all.
    """
    split, task = context.split, on_rows(context.task, sample.rows[: sample.n_originals])
    train, watched, validation = (sample.entries(x, copies=False) for x in (split.train, *held_out))
    originals = sources.take(slice(sample.n_originals))
    if design and len(watched):
        design = weighed(design, sources, sample.entries(split.train), watched)

    def without(design: Design | None, *unseen: Rows) -> Coder | None:
        kept = np.flatnonzero(~np.isin(sample.rows, sample.rows[np.hstack([train[:0], *unseen])]))
        return solve(design, sources, kept) if design else None

    def codes_without(design: Design | None, *unseen: Rows) -> Codes:
        return _codes(without(design, *unseen), originals)

    alone, world = design and _untrained(design), context.run.world

    def trials(rows: Rows) -> Trials:
        found = impostors(task, validation, rows, _cosines(codes_without(design, validation, rows)))
        if alone:  # The trained machine knows these rows, so it has no say in their conditions.
            own = codes_without(replace(alone, gates={}), rows)
            compared = ((n, task.comparisons(n, rows)) for n in task.scored if n in alone.values)
            found += [(name, x, x.cosines(own[name])) for name, x in compared if x.usable]
        return found

    parts = world.map(trials, [*folds(task, train)] if split.by_subject else [])
    more, codes = [each for part in parts for each in part], codes_without(design, validation)
    fields: dict[str, Any] = {
        "calibration": calibrations(
            task, validation, split.by_subject, _cosines(codes), more, rate
        ),
        "validation": _separation(task, codes, train, validation, split.by_subject),
    }
    pairs = task.comparisons(task.factor, validation) if task.factor in task.scored else None
    if alone and pairs and pairs.usable and context.recipe.schedule.steps:
        code = codes_without(alone, validation)[task.factor]
        fields["closed_form_auroc"] = auroc(pairs.cosines(code), pairs.match)
    every = coder.codes(sources) if (coder := without(design)) else sources.posteriors
    if coder:
        add_inverses(coder, every, sources.posteriors)
    final = {name: each[: sample.n_originals].numpy() for name, each in every.items()}
    fields["probes"] = TrainedProbes.fit(final, task.scored, task.open_subject, train)
    known = Known(sample.rows[: sample.n_originals], final, _codes(None, originals))
    unseen = codes_without(design, validation, watched) if len(watched) else codes
    return Solution(coder, fields, known, unseen)


def _cosines(codes: Codes) -> Callable[[str, Comparisons], Array]:
    return lambda name, pairs: pairs.cosines(codes[name])


def _separation(
    task: Task, codes: Codes, train: Rows, validation: Rows, by_subject: bool
) -> Separation | None:
    compare = partial(task.comparisons, rows=validation)
    if not (pairs := {name: each for name in task.scored if (each := compare(name)).usable}):
        return None
    probes = TrainedProbes.fit(codes, task.scored, task.open_subject, train)
    cells = separation(codes, task.scored, pairs, task.open_subject, validation, probes)
    subject = task.scored.get(task.subject) if by_subject else None
    count = subject.restricted_to(validation).n_values if subject else 0
    return Separation(cells, len(validation), count)
