"""The parts and losses of a `Disentangler`, and so of an `RBM`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor
from torch.nn import functional

from unbraid.data import BatchSampler, Factor, InputFormat, Split
from unbraid.data.blocks import Array, Codes, concatenated, take
from unbraid.data.factors import UNKNOWN, Rows
from unbraid.errors import InputError, check_choice, check_count, check_number, check_share
from unbraid.features import FirstLayer
from unbraid.fitting import defaults
from unbraid.fitting.completing import completed
from unbraid.fitting.continuing import absent
from unbraid.fitting.erasure import Unwanted, erase_leaks
from unbraid.fitting.inference import batched, by_group, joined, outputs
from unbraid.fitting.joining import balance, fit_joining
from unbraid.fitting.linking import link
from unbraid.fitting.projecting import is_costly, project_fixed, project_open
from unbraid.fitting.readout import Readout
from unbraid.fitting.recipes import check_terms, sampling
from unbraid.fitting.supervision import FREE_GROUP, Supervision
from unbraid.fitting.task import Context, Task
from unbraid.machines import Group, initialise
from unbraid.machines.units import LABEL_UNITS
from unbraid.metrics import Cell, Comparisons, TrainedProbes, auroc, comparisons, separation
from unbraid.models import Backbone, Encoder, EncoderConfig, Projection
from unbraid.objectives import GROUP_TERMS, TERMS, Batch, Objective, ObjectiveSettings, Relation
from unbraid.renderers import Examples, Renderer
from unbraid.training import CPU, Stage

_FINISHING_ROWS = 8000
# A machine that works draws its inputs with less than their variance as error.
_MAX_RELATIVE_ERROR = 1000


class DisentanglingTask(Task[Encoder]):
    defaults, min_batch = defaults.DISENTANGLER, 4
    has_codes = True

    def __init__(
        self,
        array: NDArray[Any],
        input_format: InputFormat,
        supervision: Supervision,
        *,
        completes: bool = False,
    ) -> None:
        self.given, self.sizes, subject, nuisances, is_fixed = supervision
        factors = dict(self.given)
        if nuisances:
            others = [each for name, each in factors.items() if name not in nuisances]
            sets = link(array, input_format, [factors[name] for name in nuisances], others)
            factors[FREE_GROUP] = Factor(FREE_GROUP, [], sets, np.empty((0, 2), dtype=np.int64))
        if completes and input_format.is_image and subject in self.given and not is_fixed:
            others = [each for name, each in self.given.items() if name != subject]
            factors[subject] = completed(array, input_format, factors[subject], others)
        # Links are guesses, so nothing is calibrated or validated on them.
        super().__init__([array], [input_format], factors, subject, [*self.given])
        self.usual, self.nuisances, self.is_fixed = subject, [*nuisances], is_fixed
        if nuisances and not input_format.is_image:
            self.defaults = defaults.LINKED_VECTORS
        self.absent_means: Codes = {}  # of the classes that only an earlier fit met

    def comparisons(self, name: str, rows: Rows) -> Comparisons:
        factor = self.given.get(name) or self.factors[name]
        return comparisons(factor.restricted_to(rows), self.factors[self.subject])

    def configure(
        self,
        chosen: Mapping[str, Any],
        given: Mapping[str, Any],
        layer: type[FirstLayer],
        rows: Rows,
    ) -> dict[str, Any]:
        check_choice("kind of label unit", chosen["label_units"], LABEL_UNITS)
        is_binary, centred = chosen.get("visible") == "binary", chosen["centred"]
        if is_binary or not self.factors:
            if given.get("subject_noise"):
                raise InputError(
                    "subject_noise needs Gaussian visible units and a supervised subject."
                )
            self.subject_noise = 0.0
        elif "subject_noise" in chosen:
            self.subject_noise = check_share("subject_noise", chosen["subject_noise"])
        else:
            self.subject_noise = self._usual_subject_noise(rows)
        self.objective, self.erase = self._objective(chosen, given), bool(chosen["erase"])
        self.flattening = chosen["flattening"]
        self.config = EncoderConfig(
            self._groups(chosen),
            check_count("n_factors", chosen["n_factors"]) if chosen["three_way"] else 0,
            0.5 * (is_binary and centred),
            check_count("sweeps", chosen["sweeps"]),
            from_zero=not centred,
        )
        self.usual_drawing_steps = min(given.get("max_steps", math.inf), defaults.PAINTING.steps)
        if (steps := chosen.get("drawing_steps")) is not None:
            self.drawing_steps = check_count("drawing_steps", steps, minimum=0)
        if steps and not (layer.name == "conv" and self.n_matched(rows)):
            raise InputError("drawing_steps needs features='conv', and labels or pairs.")
        own = {"centred": centred, "subject_noise": self.subject_noise, "erase": self.erase}
        return (
            asdict(self.config)
            | own
            | {"objective": asdict(self.objective), "drawing_steps": steps}
        )

    def build(self, backbones: Sequence[Backbone], sample: Tensor, generator: Generator) -> Encoder:
        encoder = Encoder(backbones, self.config, generator).eval()
        if encoder.layer.units == "binary" or not all(g.additive for g in self.config.groups):
            initialise(encoder.machine, torch.from_numpy(batched(encoder.visible, sample)))
        return encoder

    def resume(self, network: Encoder, earlier: Readout) -> Encoder:
        """Label units stand for this data's classes. Known ones keep their weights."""
        for group, weights in zip(self.config.groups, network.machine.groups.values(), strict=True):
            known = earlier.classes.get(group.name, []) if weights.group.n_labels else []
            places = {str(label): i for i, label in enumerate(known)}
            classes = self.factors[group.name].classes if group.n_labels else []
            weights.relabel([places.get(str(label)) for label in classes])
        for name in earlier.prototypes.keys() & self.factors.keys():
            rows = absent(earlier.classes[name], self.factors[name].classes)
            self.absent_means[name] = earlier.prototypes[name][rows]
        return network

    def stage(self, network: Encoder, context: Context) -> Stage:
        batches = _Batches(self, network, context)
        objective = Objective(
            network.machine,
            network.infer,
            self.objective,
            batches.generator,
            context.run.world.shard,
        )
        return Stage(
            network, lambda step: objective(batches.at(step)), batches.generator, objective
        )

    def finish(self, network: Encoder, context: Context) -> str | None:
        run, split, recipe, (inputs,) = context
        rows = np.random.default_rng(recipe.seed).permutation(split.train)[:_FINISHING_ROWS].copy()
        spans = inputs.format.spans(inputs.array)

        def visible(at: Rows | slice) -> Array:
            return batched(lambda x: network.visible(x.to(run.device), run.bfloat16), inputs[at])

        def posteriors(at: slice) -> Array:
            units = torch.tensor(take(self.visible, at), device=run.device)
            return batched(lambda x: joined(network.posteriors(x, run.bfloat16)), units)

        def codes(at: slice) -> Array:
            found = self.posteriors.items()
            tensors = {name: torch.tensor(take(x, at), device=run.device) for name, x in found}
            return joined(network.project(tensors)).numpy(force=True)

        if not self.factors:  # Then no code is needed.
            return _breakdown(network, torch.tensor(visible(rows), device=run.device))
        self.visible = concatenated(run.world.map(visible, spans), len(inputs.array), spill=True)
        sample = torch.tensor(take(self.visible, rows), device=run.device)
        if problem := _breakdown(network, sample):
            return problem
        if cleans := self.erase and len(self.factors) > 1:
            erase_leaks(network, sample, rows, self._unwanted(rows), run.bfloat16)
            run.world.broadcast(network.machine)
        n_rows = len(inputs.array)
        self.posteriors = by_group(network, run.world.map(posteriors, spans), n_rows, spill=True)
        found = {name: self._projection(name, rows, split) for name in self.factors if cleans}
        kept = {name: network.projection(name) for name in self.sizes if name not in self.factors}
        network.set_projections({name: each for name, each in (kept | found).items() if each})
        self.codes = by_group(network, map(codes, spans), n_rows, spill=True)
        if hasattr(network.layer, "descriptor") and self.subject in self.factors:
            self._join_descriptor(network, context, rows)
        self.probes = TrainedProbes.fit(self.codes, self.given, self._open_subject, split.train)
        return None

    def redraw(
        self, network: Encoder, examples: Examples, renderer: Renderer, *rows: Rows
    ) -> Tensor:
        device = CPU if renderer.needs_cpu else examples.pictures(rows[0][:1]).device
        source, donor = (examples.pictures(rows[i]).to(device) for i in (0, 3))
        before = renderer.locate(examples.model, source, examples.codes(rows[0]))
        after = dict(renderer.locate(examples.model, donor, examples.codes(rows[3])))
        after |= {name: before[name] for name in before.keys() & {self.subject}}
        return renderer.draw(examples.model, source, before, after)

    def scores(self, network: Encoder, context: Context, name: str, pairs: Comparisons) -> Array:
        return pairs.cosines(self.codes[name])

    def interim_scores(
        self, network: Encoder, context: Context, name: str, pairs: Comparisons
    ) -> Array:
        run, used = context.run, np.union1d(pairs.first, pairs.second)
        codes = batched(
            lambda x: network.posteriors(network.visible(x.to(run.device), run.bfloat16))[name],
            context.inputs[0][used],
        )
        first, second = used.searchsorted(pairs.first), used.searchsorted(pairs.second)
        return Comparisons(first, second, pairs.match).cosines(codes)

    def validate(
        self, split: Split, pairs: Mapping[str, Comparisons], scores: Mapping[str, Array]
    ) -> dict[str, dict[str, Cell]]:
        return separation(
            self.codes, self.given, pairs, self._open_subject, split.validation, self.probes
        )

    @property
    def _open_subject(self) -> str | None:
        return None if self.is_fixed else self.subject

    def _join_descriptor(self, network: Encoder, context: Context, rows: Rows) -> None:
        run, split, _, (inputs,) = context
        describe = partial(network.describe, bfloat16=run.bfloat16)
        parts = outputs(describe, inputs.format, inputs.array)
        found, own = concatenated(parts, len(inputs.array), spill=True), self.codes[self.subject]
        sets = self.factors[self.subject].sets[rows]
        joining = fit_joining(take(own, rows), take(found, rows), sets)
        if (pairs := self.comparisons(self.subject, split.validation)).usable:
            held, pairs = pairs.renumbered()
            balance(joining, take(own, held), take(found, held), pairs)
        both = (
            joining(torch.tensor(take(own, span)), torch.tensor(take(found, span))).numpy()
            for span in inputs.format.spans(inputs.array)
        )
        self.codes[self.subject] = concatenated(both, len(own), spill=True)
        network.join(self.subject, joining)

    def _unwanted(self, rows: Rows) -> dict[str, Unwanted]:
        """The subject is never erased, and the linked code loses the nuisances alone."""
        fixed = [each for name, each in self.given.items() if name != self.subject]
        owners = self.factors[self.subject].sets[rows]
        unwanted = dict.fromkeys(self.sizes, Unwanted(fixed, owners))
        if self.nuisances:  # A row that was not linked has nothing to be compared with.
            sets = self.factors[FREE_GROUP].sets[rows]
            alone = np.where(sets == UNKNOWN, -1 - rows, sets)
            if self.subject == FREE_GROUP:  # Links keep to the other labels, so those cannot vary.
                unwanted = dict.fromkeys(self.sizes, Unwanted(fixed, alone))
            unwanted[FREE_GROUP] = Unwanted([self.given[name] for name in self.nuisances], alone)
        return unwanted

    def _projection(self, name: str, rows: Rows, split: Split) -> Projection | None:
        factor, posteriors = self.factors[name], self.posteriors[name]
        sample = take(posteriors, rows), factor.sets[rows]
        pairs = self.comparisons(name, split.validation)
        if not factor.classes or name == self._open_subject:
            found = project_open(*sample, self.flattening)
            return None if pairs.usable and is_costly(found, posteriors, pairs) else found
        others = self.absent_means.get(name, sample[0][:0])
        if factor.numbers is None and pairs.usable:
            found = project_fixed(*sample, others, snapped=True)
            if not is_costly(found, posteriors, pairs):
                return found
        return project_fixed(*sample, others, snapped=False)

    def _usual_subject_noise(self, rows: Rows) -> float:
        subject = self.factors[self.subject].restricted_to(rows)
        few = np.interp(subject.n_values, defaults.SUBJECT_NOISE_COUNTS, (1, 0))
        if self.is_fixed or self.nuisances or not few or not (pairs := comparisons(subject)).usable:
            return 0.0
        area = auroc(pairs.cosines(self.arrays[0], centred=True), pairs.match)
        easy = np.interp(area, defaults.SUBJECT_NOISE_AUROCS, (0, 1))
        share = 1.0 if len(self.factors) == 1 else defaults.SUBJECT_NOISE_WITH_OTHERS
        return round(float(easy * few * share), 2)

    def _objective(self, chosen: Mapping[str, Any], given: Mapping[str, Any]) -> ObjectiveSettings:
        weights, is_preset = chosen["objectives"], "objectives" not in given
        check_terms(weights, TERMS)
        per_group = {
            term: found
            for term in GROUP_TERMS
            if (found := self._group_weights(term, weights.get(term, 0), is_preset))
        }
        for name in per_group.get("contrastive", {}) if is_preset else ():
            if name != self.subject and name in self.given:
                per_group["contrastive"][name] *= chosen.get("other_factors_weight", 1)
        likelihood, swap = (
            check_number(f"The weight of {term!r}", weights.get(term, 0))
            for term in ("likelihood", "swap")
        )
        if not (likelihood or swap or per_group):
            raise InputError("objectives has no weight above zero, so there is nothing to train.")
        margin = (
            check_number("margin", given["margin"], allow_zero=False) if "margin" in given else 0
        )
        return ObjectiveSettings(
            likelihood,
            swap,
            per_group,
            persistent=bool(chosen["persistent"]),
            temperature=check_number("temperature", chosen["temperature"], allow_zero=False),
            # Two codes of K units are at most √K apart.
            margins={name: margin or math.sqrt(size) / 4 for name, size in self.sizes.items()},
            **sampling(chosen),
        )

    def _group_weights(
        self, term: str, weight: float | Mapping[str, float], is_preset: bool
    ) -> dict[str, float]:
        """One number stands for every group that the term can apply to."""
        eligible = [name for name, f in self.factors.items() if f.classes or term != "labels"]
        eligible = [*self.sizes] if term == "sparsity" else eligible
        if not isinstance(weight, Mapping):
            if check_number(f"The weight of {term!r}", weight) and not (eligible or is_preset):
                needs = "labels" if term == "labels" else "labels or pairs"
                raise InputError(f"The objective {term!r} needs {needs}, and there are none.")
            weight = dict.fromkeys(eligible, weight)
        for name in weight:
            check_choice(f"group for the objective {term!r}:", name, eligible)
        checked = {name: check_number(f"The weight of {term!r}", w) for name, w in weight.items()}
        return {name: w for name, w in checked.items() if w}

    def _groups(self, chosen: Mapping[str, Any]) -> list[Group]:
        additive = chosen.get("additive", self.sizes)
        additive = [additive] if isinstance(additive, str) else additive
        if isinstance(additive, bool) or not additive:
            raise InputError(
                "additive must list the groups that have additive weights: at least one."
            )
        for name in additive:
            check_choice("group in additive:", name, self.sizes)
        if not chosen["three_way"] and set(additive) != set(self.sizes):
            raise InputError("Without three-way weights, every group needs additive ones.")
        sparse, labelled = (self.objective.per_group.get(t, {}) for t in ("sparsity", "labels"))
        return [
            Group(
                name,
                size,
                offset=(self.objective.sparsity_target if name in sparse else 0.5)
                * chosen["centred"],
                additive=name in additive,
                n_labels=len(self.factors[name].classes) if name in labelled else 0,
                label_units=chosen["label_units"],
            )
            for name, size in self.sizes.items()
        ]


class _Batches:
    """All processes draw the same training rows. Each takes its shard through the first layer."""

    def __init__(self, task: DisentanglingTask, network: Encoder, context: Context) -> None:
        self.task, self.network = task, network
        self.run, split, self.recipe, (self.inputs,) = context
        self.factors = {name: f.restricted_to(split.train) for name, f in task.factors.items()}
        self.generator = self.run.generator(self.recipe.seed)
        self.sampler = BatchSampler(split.train, [*self.factors.values()], self.recipe.batch_size)

    def at(self, step: int) -> Batch:
        task, run, recipe, generator = self.task, self.run, self.recipe, self.generator
        rows = self.sampler.draw(np.random.default_rng([recipe.seed, step]))
        shard, augmentation = run.world.shard(len(rows)), recipe.augmentation
        images, mirrored = augmentation.flip(
            self.inputs.batch(rows[shard.own], run.device), generator
        )
        own = self.network.visible(augmentation.warp(images, generator), run.bfloat16)

        def noise() -> Tensor:
            return shard.gather(torch.empty_like(own).normal_(generator=generator))

        def tensor(array: NDArray[Any]) -> Tensor:
            return torch.from_numpy(array).to(run.device)

        visible = shard.gather(own)
        clean = visible.detach()
        if augmentation.warps and task.objective.swap:
            clean = shard.gather(self.network.layer.target(images, own))
        if augmentation.mirror:
            mirrored = shard.gather(mirrored)
        if step < task.subject_noise * recipe.schedule.steps:
            # A random offset for each subject makes a new subject of its rows.
            sets = self.factors[task.subject].sets[rows]
            owners = np.unique(np.where(sets == UNKNOWN, -1 - rows, sets), return_inverse=True)[1]
            size = defaults.SUBJECT_NOISE_SIZE * visible.detach().std(0, correction=0)
            offsets = size * noise()[tensor(owners)]
            visible, clean = visible + offsets, clean + offsets
        if recipe.noise:
            visible = visible + recipe.noise * noise()

        relations, labels = {}, {}
        for name, factor in self.factors.items():
            # A mirror keeps the subject, but may change any other factor: left becomes right.
            valid = visible.new_ones(len(rows), dtype=torch.bool)
            match, differ = map(tensor, factor.relate(rows[:, None], rows[None]))
            if augmentation.mirror and name != task.subject and name in task.given:
                valid = ~mirrored
                match, differ = (mask & valid & valid[:, None] for mask in (match, differ))
            gaps = None if factor.numbers is None else tensor(factor.gaps(rows))
            relations[name] = Relation(match, differ, gaps)
            if name in self.network.machine.labelled:
                known = tensor(factor.labels[rows])
                one_hot = functional.one_hot(known.clamp(min=0), len(factor.classes)).to(visible)
                labels[name] = one_hot.where((valid & (known != UNKNOWN))[:, None], torch.nan)
        return Batch(visible.to(run.dtype), clean, relations, labels)


@torch.no_grad()
def _breakdown(network: Encoder, visible: Tensor) -> str | None:
    hidden = network.infer(visible).hidden
    units, error = joined(hidden), (network.machine.visible_mean(hidden) - visible).square().mean()
    if not error < _MAX_RELATIVE_ERROR * visible.square().mean():
        return "the weights grew without bound"
    if (torch.minimum(units, 1 - units) < 1e-6).float().mean() > 0.99:
        return "the hidden units are all saturated"
    return "every input gets the same code" if (units == units[0]).all() else None
