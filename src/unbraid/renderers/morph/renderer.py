"""`Morph`: which conditions a change runs between, and in what parts."""

import itertools
import math
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from unbraid.errors import InputWarning, listing
from unbraid.imaging import reduced_shape, resize
from unbraid.renderers.change import Change
from unbraid.renderers.morph import settings
from unbraid.renderers.morph.appearance import AppearanceModel
from unbraid.renderers.morph.conditions import Classifier, features_of, find_design
from unbraid.renderers.morph.transition import Transition
from unbraid.renderers.renderer import Examples, Model, Renderer, Rows, States, Value

_MAX_TRANSITIONS = 64
_Step = tuple[int, int, bool]  # from one condition to another, and whether only part of the way


class Morph(Renderer):
    """A state is a weight for each of a factor's ``values``. ``numbers`` are those on a scale.

    Each of ``conditions`` gives the place of one value for each factor.
    """

    kind = "morph"
    needs_cpu = True  # for OpenCV
    needs_machine = False
    overlap: Tensor  # (conditions, conditions): how many subjects were seen in both

    def __init__(
        self,
        shape: Sequence[int],
        values: dict[str, list[Value]],
        numbers: list[str],
        conditions: list[list[int]],
        n_components: int,
        n_features: int,
        drawing: settings.Drawing,
    ) -> None:
        super().__init__()
        self.shape, self.values, self.numbers = [*shape], values, numbers
        self.conditions = [tuple(each) for each in conditions]
        self.appearance = AppearanceModel(shape, len(conditions), n_components, drawing)
        self.classifier = Classifier(n_features, len(conditions))
        self.register_buffer(
            "overlap", torch.zeros(len(conditions), len(conditions), dtype=torch.int16)
        )
        self._transitions: dict[_Step, Transition] = {}

    def config(self) -> dict[str, Any]:
        names = ("shape", "values", "numbers", "conditions")
        sizes = {
            "n_components": self.appearance.shapes.shape[1],
            "n_features": len(self.classifier.weights),
            "drawing": self.appearance.drawing._asdict(),
        }
        return {name: getattr(self, name) for name in names} | sizes

    @classmethod
    @torch.no_grad()
    def fit(cls, examples: Examples, previous: Renderer | None) -> Renderer | None:
        """Templates cannot be added to, so an earlier morph stays if it saw far more."""
        shape = examples.pictures(examples.rows[:1]).shape[1:]
        if examples.steps or min(shape[1:]) < settings.MIN_SIDE:
            return None
        if not (design := find_design(examples)):
            return previous
        columns, conditions, table, (training, labels), (held, truth) = design
        seen = torch.from_numpy(table >= 0).float()
        if previous and 2 * seen.sum() < previous.get_buffer("overlap").trace():
            return previous
        shape = torch.Size(reduced_shape(shape, settings.MAX_SIDE))

        def pictures(rows: Rows) -> Tensor:
            parts = np.array_split(rows, 1 + len(rows) // 32)
            return torch.cat([resize(examples.pictures(part).cpu(), shape[1:]) for part in parts])

        def features(rows: Rows) -> list[Tensor]:
            found = [
                features_of(
                    examples.model, examples.pictures(part), examples.codes(part), [*columns]
                )
                for part in np.array_split(rows, 1 + len(rows) // 64)
            ]
            return [torch.cat(each) for each in zip(*found, strict=True)]

        taught = features(training)
        affordable = settings.MAX_COMPONENT_VALUES / len(conditions) / shape.numel()
        count = max(2, int(min(settings.COMPONENT_SHARE * float(seen.sum(1).median()), affordable)))
        morph = cls(
            shape,
            {name: column.values for name, column in columns.items()},
            [name for name, column in columns.items() if column.is_number],
            conditions.tolist(),
            count,
            sum(each.shape[1] for each in taught),
            settings.Drawing(ridge=min(1.0, count / settings.MANY_COMPONENTS) ** 0.5),
        )
        morph.overlap.copy_(seen @ seen.T)
        morph.appearance.fit(table, pictures)
        checked = features(held) if len(held) else []
        morph.classifier.fit(taught, torch.tensor(labels), checked, torch.tensor(truth))
        return morph

    @classmethod
    def expected_bytes(cls, shape: Sequence[int], n_rows: int) -> int:
        if min(shape[1:], default=0) < settings.MIN_SIDE:
            return 0
        size = (
            settings.COMPONENT_SHARE * n_rows * math.prod(reduced_shape(shape, settings.MAX_SIDE))
        )
        return int(min(size, settings.MAX_COMPONENT_VALUES))

    def locate(
        self,
        model: Model,
        pictures: Tensor,
        codes: States,
        asked: States | None = None,
        shown: Mapping[str, Sequence[Value]] | None = None,
    ) -> States:
        features = features_of(model, pictures, codes, [*self.values])
        evidence, places = self.classifier(features), torch.tensor(self.conditions).T
        for (name, values), column in zip(self.values.items(), places, strict=True):
            if asked and name in asked:
                agrees = asked[name].argmax(1, keepdim=True) == column
                # Beforehand, a picture is as likely to have the value as to have any other.
                evidence = evidence + math.log(max(1, len(values) - 1)) * agrees
        states = {}
        for (name, values), column in zip(self.values.items(), places, strict=True):
            chosen = column[evidence.argmax(1)]
            states[name] = torch.eye(len(values), dtype=torch.float32)[chosen]
            if name in self.numbers:
                numbers = evidence.softmax(1) @ evidence.new_tensor(values)[column]
                states[name] = torch.cat([self._weights(name, each) for each in numbers.tolist()])
            if shown and name in shown:
                told = torch.cat([self.state_at(name, value) for value in shown[name]])
                states[name] = told.where(told.any(1, keepdim=True), states[name])
                chosen = states[name].argmax(1)
            if asked and name in asked:
                agrees = asked[name].argmax(1) == chosen
                states[name] = asked[name].where(agrees[:, None], states[name])
        return states

    def state_at(self, name: str, value: Value) -> Tensor:
        if name in self.numbers:
            return self._weights(name, float(value))
        known = self.values.get(name, [])
        return torch.tensor([[str(each) == str(value) for each in known]], dtype=torch.float32)

    def draw(self, model: Model, pictures: Tensor, before: States, after: States) -> Tensor:
        return self.find_change(model, pictures, before, after).apply(pictures)

    def sample(self, count: int, generator: Generator) -> Tensor:
        """Each in a condition that is as common as it was in training."""
        chosen = torch.multinomial(self.overlap.diag().float(), count, True, generator=generator)
        coefficients = torch.randn(count, self.appearance.shapes.shape[1], generator=generator)
        drawn = torch.empty(count, *self.shape, dtype=torch.float32)
        for condition in chosen.unique().tolist():
            rows = chosen == condition
            drawn[rows] = self.appearance[condition].picture(coefficients[rows].float())
        return drawn

    def find_change(self, model: Model, pictures: Tensor, before: States, after: States) -> Change:
        pictures = resize(pictures, self.shape[1:])
        wanted: dict[_Step, dict[int, float]] = defaultdict(dict)
        for row in range(len(pictures)):
            for pair, weight in self._terms(before, after, row).items():
                wanted[*pair, not math.isclose(weight, 1, abs_tol=1e-3)][row] = weight
        parts: dict[int, list[tuple[Change, float]]] = defaultdict(list)
        for step, weights in wanted.items():
            source, target = (self.appearance[each] for each in step[:2])
            if (transition := self._transitions.get(step)) is None:
                if len(self._transitions) >= _MAX_TRANSITIONS:
                    self._transitions = {}
                transition = self._transitions[step] = Transition.between(source, target, step[2])
            # The change is found at the templates' exposure, and made at the picture's.
            gains = model.gains(own := pictures[[*weights]]) / model.gains(source.template)
            near, far = source.drawing.exposure
            gains **= ((gains.log().abs().amax(1, keepdim=True) - near) / (far - near)).clamp(0, 1)
            found = transition.change(model.amplified(own, gains), source, target)
            black = model.amplified(0 * own, 0 * gains) * (found.gain + found.mirrored_gain)
            found = found._replace(offset=model.amplified(found.offset + black, 1 / gains) - black)
            for place, (row, weight) in enumerate(weights.items()):
                if transition.placement is not None and abs(weight) > 1:
                    whole = math.copysign(1, weight)
                    weight = whole + source.drawing.local_excess * (weight - whole)
                parts[row].append((found.rows(place), weight))
        changes = [
            Change.blend(*zip(*parts[row], strict=True))
            if row in parts
            else Change.adding(0 * pictures[:1])
            for row in range(len(pictures))
        ]
        return Change(*map(torch.cat, zip(*changes, strict=True)))

    def _weights(self, name: str, number: float) -> Tensor:
        """On the two nearest steps of a scale."""
        steps = np.array(self.values[name], dtype=float)
        weights = [np.interp(number, steps, each) for each in np.eye(len(steps))]
        return torch.tensor([weights], dtype=torch.float32)

    def _terms(self, before: States, after: States, row: int) -> dict[tuple[int, int], float]:
        """The transitions that add up to one picture's change, with their weights."""
        start = tuple(int(before[name][row].argmax()) for name in self.values)
        changed = [not torch.equal(before[name][row], after[name][row]) for name in self.values]
        terms: dict[tuple[int, int], float] = defaultdict(float)
        for sign, states in ((1, after), (-1, before)):
            options = [
                [(i, w) for i, w in enumerate(states[name][row].tolist()) if w]
                if moves
                else [(at, 1)]
                for name, at, moves in zip(self.values, start, changed, strict=True)
            ]
            if not all(options):
                _warn("The renderer was fitted before this value was known, so it is not drawn.")
                return {}
            for choice in itertools.product(*options):
                goal, weights = zip(*choice, strict=True)
                if (
                    goal != start
                    and abs(math.prod(weights)) > 1e-3
                    and (pair := self._route(start, goal))
                ):
                    terms[pair] += sign * math.prod(weights)
        return terms

    def _route(self, start: tuple[int, ...], goal: tuple[int, ...]) -> tuple[int, int] | None:
        """The known conditions to draw between: these, or the nearest that show the same change."""
        known, moves = np.array(self.conditions), np.not_equal(start, goal)
        sources, targets = (
            np.flatnonzero((known == each)[:, moves].all(1)) for each in (start, goal)
        )
        pairs = [(a, b) for a in sources for b in targets if (known[a] == known[b])[~moves].all()]
        if not pairs:
            _warn(f"Too few training subjects show {self._describe(goal)}, so it cannot be drawn.")
            return None
        templates = self.appearance.templates
        own = templates[(known != start).sum(1).argmin()]
        source, target = min(pairs, key=lambda pair: float((templates[pair[0]] - own).norm()))
        if self.conditions[target] != goal:
            _warn(
                f"Too few training subjects show both {self._describe(start)} and "
                f"{self._describe(goal)}. The change is borrowed from "
                f"{self._describe(self.conditions[source])}."
            )
        elif self.overlap[source, target] < settings.MIN_SUBJECTS / 2:
            _warn(
                f"Hardly any training subject shows both {self._describe(start)} and "
                f"{self._describe(goal)}, so the drawing may not keep the subject."
            )
        return int(source), int(target)

    def _describe(self, condition: Sequence[int]) -> str:
        pairs = zip(self.values.items(), condition, strict=True)
        return listing(f"{name}={values[place]}" for (name, values), place in pairs)


def _warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=2)
