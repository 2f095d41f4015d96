"""A `Disentangler`'s verbs that draw."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.data import Dataset, Inputs
from unbraid.data.originals import originals
from unbraid.errors import (
    InputError,
    InputWarning,
    argument,
    check_choice,
    check_count,
    check_number,
    check_share,
    listing,
)
from unbraid.estimators.base import EncodingEstimator
from unbraid.io.blocks import Array, Codes, align_rows, concatenated, spans
from unbraid.io.holders import unpacked
from unbraid.io.labels import Label, as_numbers, plain
from unbraid.io.spelling import respelled
from unbraid.models.coder import Coder
from unbraid.renderers import States
from unbraid.training.inference import read
from unbraid.training.readout import codes_at


class Drawing(EncodingEstimator):
    """Each finds the pictures' states, changes those, and has the renderer draw the change."""

    factor_name: Callable[[str | None], str]

    def edit(
        self,
        X: Inputs,
        values: Mapping[str, Label],
        strength: float = 1.0,
        *,
        given: Mapping[str, Any] | None = None,
    ) -> NDArray[Any]:
        """``X`` with each named factor set to a value, as in ``{"expression": "smiling"}``.

        Pictures keep their own size and colours. Files that differ in shape come back as an array
        of arrays. A ``strength`` of 0.5 makes half of the change, and one above 1 exaggerates it.

        ``given`` says what the pictures show now, with one value for all or one for each. A
        `Dataset`'s labels say so too, and what neither says is read from the picture. One that has
        the values already is unchanged, and a warning names it unless it was known to have them.
        """
        batches = self.edited_batches(X, values, strength, given)
        edited = [each for batch in batches for each in batch]
        if len({each.shape for each in edited}) == 1:
            return np.stack(edited)
        return np.fromiter(edited, dtype=object)

    def swap(self, A: Inputs, B: Inputs, factor: str | Sequence[str] | None = None) -> Array:
        """Each image of ``A``, drawn with the factor or factors of its row in ``B``."""
        return self.blend(A, B, dict.fromkeys(self._factors(factor), 1))

    def blend(self, A: Inputs, B: Inputs, shares: Mapping[str, float]) -> Array:
        """``A`` with each named factor moved towards that of ``B``, by a share from 0 to 1."""
        if not isinstance(shares, Mapping):
            raise InputError(f"shares must be like {{'pose': 0.5}}; got {shares!r}.")
        checked = {
            self.factor_name(n): check_share(f"The share of {n!r}", shares[n]) for n in shares
        }
        return self._between(A, B, [checked])[:, 0]

    def interpolate(
        self, A: Inputs, B: Inputs, factor: str | Sequence[str] | None = None, steps: int = 8
    ) -> Array:
        """``A`` as the factor moves from its own to that of ``B``: (N, steps, H, W)."""
        names = self._factors(factor)
        shares = np.linspace(0, 1, check_count("steps", steps, minimum=2))
        return self._between(A, B, [dict.fromkeys(names, share) for share in shares.tolist()])

    @torch.no_grad()
    def traverse(
        self, A: Inputs, factor: str | None = None, values: Label | Sequence[Label] | None = None
    ) -> Array:
        """Each image at each of the factor's ``values``, by default all: (N, values, H, W).

        A continuous factor takes any numbers in its range.
        """
        name = self.factor_name(factor)
        if name not in self.classes_:
            raise InputError(f"{name!r} has no labelled values to traverse. Use interpolate.")
        values = self._values(name, self.classes_[name] if values is None else values)
        check_count("The number of values", len(values))
        stops, array, renderer = self._means_at(name, values), self.as_array(A), self._renderer
        if name == self.subject_:  # There is no picture of those subjects to take detail from.
            codes, stops = self._encode(array), self._means_at(name, values, self.prototypes_)
            return np.stack([self._decode(codes | {name: stop[None]}) for stop in stops], axis=1)

        def frames(rows: slice) -> Iterator[Tensor]:
            pictures, _, before = self._located(array[rows])
            for value, stop in zip(values, stops, strict=True):
                goal = renderer.state_at(name, value)
                goal = torch.tensor(stop[None]).to(pictures) if goal is None else goal
                after = {**before, name: goal.expand(len(pictures), -1)}
                yield renderer.draw(self._network, pictures, before, after)

        return self._drawn(frames, len(array))

    @torch.no_grad()
    def edited_batches(
        self,
        X: Inputs,
        values: Mapping[str, Label],
        strength: float,
        given: Mapping[str, Any] | None = None,
    ) -> Iterator[Array]:
        """`edit`, a batch at a time."""
        if not isinstance(values, Mapping) or not values:
            raise InputError(f"values must be like {{'pose': 'front'}}; got {values!r}.")
        strength, renderer = check_number("strength", strength), self._renderer
        stops, goals, asked = {}, {}, {}
        for name, value in values.items():
            if self.factor_name(name) not in self.classes_:
                raise InputError(f"{name!r} has no labelled values to set. Use swap.")
            if name == self.subject_ and self.input_format_.is_picture:
                raise InputError(f"The model keeps no picture of any {name}. Use swap, with one.")
            if len(listed := self._values(name, value)) != 1:
                raise InputError(f"Set {name!r} to one value; got {value!r}.")
            stops[name], asked[name] = self._means_at(name, listed), listed[0]
            if (goal := renderer.state_at(name, asked[name])) is not None:
                goals[name] = goal

        known, start, unchanged = self._known(X := unpacked(X)[0], given), 0, list[int]()
        for own, seen in self._batches(X):
            rows, start = range(start, start + len(own)), start + len(own)
            told = {name: [x[row % len(x)] for row in rows] for name, x in known.items()}
            pictures, codes, before = self._located(seen, goals, told)
            after = dict(before)
            for name, stop in stops.items():
                if name not in before:
                    raise InputError(f"The model has not learned to draw {name!r}. Fit it afresh.")
                if name in goals:
                    step = goals[name] - before[name]
                else:  # A code moves as far as from the value that it shows to the one asked for.
                    read_off = self.fitted.readout.predict(name, codes[name])
                    shown = self._means_at(name, _preferring(told.get(name), read_off))
                    step = torch.tensor(stop - shown).to(pictures)
                after[name] = before[name] + strength * step
            changed = self._changed(own, pictures, before, after)
            for place, row in enumerate(rows):
                is_meant = all(name in told and told[name][place] == asked[name] for name in asked)
                if strength and not is_meant and np.array_equal(changed[place], own[place]):
                    unchanged.append(row)
            yield changed
        if wrong := [name for name, each in known.items() if len(each) not in (1, start)]:
            raise InputError(f"There are {start} rows, but {len(known[wrong[0]])} values given.")
        if unchanged:
            names = [X.names[row] for row in unchanged] if isinstance(X, Dataset) else unchanged
            message = (
                f"{len(names)} of {start} are unchanged ({listing(names)}): they seem to have "
                "these values already. If they have not, say what they show with "
                f"{argument('given')}."
            )
            warnings.warn(message, InputWarning, stacklevel=3)

    def _known(self, X: Inputs, given: Mapping[str, Any] | None) -> dict[str, list[Label | None]]:
        """What is said of each factor, in the model's spelling: once for all, or for each row."""
        if not isinstance(given, Mapping | None):
            raise InputError(f"given must be like {{'pose': 'left'}}; got {given!r}.")
        labels: Any = X.labels if isinstance(X, Dataset) else {}
        said = {x: labels[x] for x in self.classes_ if x in labels and x != self.subject_}
        known = {}
        for name, column in (said | dict(given or {})).items():
            check_choice("labelled factor in given:", name, self.classes_)
            cells = [*map(plain, np.asarray(column, dtype=object).ravel())]
            present = [*dict.fromkeys(cell for cell in cells if cell is not None)]
            own = dict(zip(present, self._values(name, present), strict=True))
            if name in (given or {}):
                self._means_at(name, [*own.values()])
            elif name in self.continuous_:
                ends = self.classes_[name][0], self.classes_[name][-1]
                own = {cell: float(np.clip(x, *ends)) for cell, x in own.items()}
            else:  # A label that the model never met says nothing that it can use.
                own = {cell: x for cell, x in own.items() if x in self.classes_[name]}
            known[name] = [None if cell is None else own.get(cell) for cell in cells]
        return known

    def _batches(self, X: Inputs) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        if self.input_format_.is_picture:
            return originals(X, self.input_format_)
        array = self.as_array(X)
        return (
            (array[rows], array[rows]) for rows in spans(len(array), self.input_format_.batch_size)
        )

    def _changed(self, own: NDArray[Any], seen: Tensor, before: States, after: States) -> Array:
        network, renderer, given = self._network, self._renderer, self.input_format_
        if not given.is_image:
            old, new = (network.scaling.inverse(network.decode(each)) for each in (before, after))
            return np.asarray(own + (given.restore(new) - given.restore(old)), dtype=np.float32)
        # The renderer works in the range of the training pictures, but these may go beyond it.
        low, span = given.low[0], (given.high[0] - given.low[0]) or 1.0
        change = renderer.find_change(network, seen, before, after)
        changed = own.astype(np.float32).reshape(*own.shape[:3], -1)
        pictures = torch.from_numpy(changed).sub(low).div_(span).movedim(3, 1)
        for rows, drawn in change.bands(pictures):
            changed[:, rows] += span * (drawn - pictures[:, :, rows]).movedim(1, 3).numpy()
        limits = min(given.black, own.min()), max(given.white, own.max())
        return np.asarray(changed.clip(*limits, out=changed).reshape(own.shape))

    @torch.no_grad()
    def _between(self, A: Inputs, B: Inputs, frames: list[dict[str, float]]) -> Array:
        """Draw mixed states, with the detail of whichever pictures the subject came from."""
        arrays, renderer = align_rows(self.as_array(A), self.as_array(B)), self._renderer

        def drawings(rows: slice) -> Iterator[Tensor]:
            (first, _, a), (second, _, b) = (self._located(array[rows]) for array in arrays)
            for shares in frames:
                after = {name: a[name].lerp(b[name], shares.get(name, 0.0)) for name in a}
                share = shares.get(self.subject_, 0.0)
                parts = ((1 - share, first, a), (share, second, b))
                drawn = [
                    w * renderer.draw(self._network, x, own, after) for w, x, own in parts if w
                ]
                yield torch.stack(drawn).sum(0)

        return self._drawn(drawings, len(arrays[0]))

    def _located(
        self,
        array: NDArray[Any],
        asked: States | None = None,
        known: Mapping[str, list[Label | None]] | None = None,
    ) -> tuple[Tensor, Codes, States]:
        """A batch as the renderer takes it, its codes, and its states."""
        network, renderer, readout = self._network, self._renderer, self.fitted.readout
        if renderer.needs_machine:
            self._require_trained()
        codes, found = read(network, self.input_format_, array, self._bfloat16)
        pictures = network.scaling(self.input_format_.tensor(array))
        pictures = pictures.cpu() if renderer.needs_cpu else pictures
        posteriors = {name: torch.tensor(x).to(pictures) for name, x in found.items()}
        told = network.coder.config.conditions if isinstance(network.coder, Coder) else {}
        shown = {name: readout.predict(name, codes[name]) for name in told}
        shown = {name: _preferring((known or {}).get(name), each) for name, each in shown.items()}
        states = dict(renderer.locate(network, pictures, posteriors, asked, shown))
        for name, values in (known or {}).items():
            for row, value in enumerate(values):
                if value is not None and (state := renderer.state_at(name, value)) is not None:
                    states[name] = states[name].index_copy(0, torch.tensor([row]), state)
        return pictures, codes, states

    def _drawn(self, frames: Callable[[slice], Iterator[Tensor]], n_rows: int) -> Array:
        """(N, frames, ...), from the frames of each batch."""
        inverse, restore = self._network.scaling.inverse, self.input_format_.restore
        parts = (
            np.stack([restore(inverse(frame)) for frame in frames(rows)], axis=1)
            for rows in spans(n_rows, self.input_format_.batch_size)
        )
        return concatenated(parts, n_rows)

    def _values(self, name: str, values: Label | Sequence[Label]) -> list[Label]:
        """One value or several, as the model spells them."""
        given = np.asarray(values, dtype=object).ravel().tolist()
        if name in self.continuous_:
            return [*as_numbers(name, given).tolist()]
        known = respelled(given, self.classes_[name])
        return [own if found is None else found for own, found in zip(given, known, strict=True)]

    def _means_at(self, name: str, values: Sequence[Label], means: Codes | None = None) -> Array:
        """By default each value's mean posterior, which renderers read: it has more than a code."""
        classes = self.classes_[name]
        prototypes = (means or self.fitted.readout.mean_posteriors)[name]
        if name not in self.continuous_:
            for value in values:
                check_choice(f"value of {name!r}:", value, classes)
            return np.asarray(prototypes[[classes.index(value) for value in values]])
        numbers, low, high = as_numbers(name, values), float(classes[0]), float(classes[-1])
        if not ((low <= numbers) & (numbers <= high)).all():
            raise InputError(f"{name!r} can be drawn from {low:g} to {high:g}; got {values}.")
        return codes_at(numbers, classes, prototypes)

    def _factors(self, factor: str | Sequence[str] | None) -> list[str]:
        names = [factor] if factor is None or isinstance(factor, str) else factor
        check_count("The number of factors", len(names))
        return [self.factor_name(name) for name in names]


def _preferring(known: Sequence[Label | None] | None, read_off: list[Label]) -> list[Label]:
    return [x if own is None else own for own, x in zip(known or read_off, read_off, strict=True)]
