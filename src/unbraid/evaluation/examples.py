"""Which images a report shows. But for the worst mistakes, the choice ignores the scores."""

from collections.abc import Iterator

import numpy as np

from unbraid.data import Factor
from unbraid.data.factors import UNKNOWN, Label, Rows
from unbraid.estimators import Disentangler, Matcher
from unbraid.evaluation.plates import Mark, Plate, Tile, morphlet_plate, swap_plate
from unbraid.evaluation.trial import Trial
from unbraid.metrics import sample_rows

_EXAMPLES, _HITS, _MISTAKES, _STOPS = 5, 6, 6, 9


def evidence(trial: Trial) -> Iterator[tuple[str, Plate]]:
    """What the scores get right and wrong."""
    for name in trial.judges:
        yield f"neighbours/{name}", _neighbours(trial, name)
        yield f"missed/{name}", _mistakes(trial, name, matching=True)
        yield f"confused/{name}", _mistakes(trial, name, matching=False)


def drawings(trial: Trial) -> Iterator[tuple[str, Plate]]:
    """What the model draws."""
    model = trial.model
    sources = one_of_each(trial.subject or trial.factors[next(iter(trial.pairs))], _EXAMPLES)
    if isinstance(model, Matcher):
        yield "morphlets", morphlet_plate(model, title="The strongest pairs of filters")
        for name in trial.judges:
            yield "analogies", _analogies(trial, model, name, sources)
        return
    for name in (name for name in model.groups_ if name != model.subject_):
        factor = trial.factors[name] if name in trial.pairs else None
        anywhere = np.random.default_rng(1).permutation(len(trial.array))[:_EXAMPLES]
        donors = one_of_each(factor, _EXAMPLES, seed=1) if factor else anywhere
        headings = [_label(factor, row) for row in donors] if factor else ()
        arrays = trial.array[sources], trial.array[donors]
        yield f"swaps/{name}", swap_plate(model, *arrays, [name], headings)
        if name in model.classes_:
            yield f"traversals/{name}", _traversals(trial, model, name, sources)


def one_of_each(factor: Factor, count: int, seed: int = 0) -> Rows:
    """A random row from each of at most ``count`` values, evenly spread over them."""
    rows = np.random.default_rng(seed).permutation(sample_rows(factor))
    firsts = rows[np.unique(factor.sets[rows], return_index=True)[1]]
    return firsts[spread(len(firsts), count)]


def spread(length: int, count: int) -> Rows:
    return np.unique(np.linspace(0, length - 1, count).round().astype(np.int64))


def _neighbours(trial: Trial, name: str) -> Plate:
    factor = trial.factors[name]
    queries, candidates = one_of_each(factor, _EXAMPLES), sample_rows(factor)
    tiles = []
    for query, scores in zip(queries, trial.judges[name].table(queries, candidates), strict=True):
        order = np.argsort(-scores, kind="stable")
        best = order[candidates[order] != query][:_HITS]
        match, differ = factor.relate(np.full(len(best), query), candidates[best])
        tiles.append([_tile(trial, factor, query, "real")])
        for at, is_match, differs in zip(best, match, differ, strict=True):
            mark: Mark = "right" if is_match else "wrong" if differs else ""
            tiles[-1].append(_tile(trial, factor, candidates[at], mark, f"{scores[at]:.3f}"))
    columns = ["query", *map(str, range(1, len(tiles[0])))]
    return Plate(f"The nearest images in {name}", tiles, columns)


def _mistakes(trial: Trial, name: str, *, matching: bool) -> Plate:
    """No image comes twice, so that one wrong label cannot fill the plate."""
    pairs, judge, factor = trial.pairs[name], trial.judges[name], trial.factors[name]
    left = np.flatnonzero(pairs.match == matching)
    columns: list[tuple[str, list[Tile]]] = []
    while len(left) and len(columns) < _MISTAKES:
        worst = left[(np.argmin if matching else np.argmax)(judge.scores[left])]
        rows, score = (pairs.first[worst], pairs.second[worst]), judge.scores[worst]
        mark: Mark = ""
        if judge.calibration:
            mark = "right" if (score > judge.calibration.threshold) == matching else "wrong"
        columns.append((f"{score:.3f}", [_tile(trial, factor, row, mark) for row in rows]))
        left = left[~(np.isin(pairs.first[left], rows) | np.isin(pairs.second[left], rows))]
    title = (
        "Matches in {} that score lowest" if matching else "Non-matches in {} that score highest"
    )
    tiles = [[pair[side] for _, pair in columns] for side in (0, 1)]
    return Plate(title.format(name), tiles, [score for score, _ in columns])


def _traversals(trial: Trial, model: Disentangler, name: str, sources: Rows) -> Plate:
    known = model.classes_[name]
    values, to_bytes = [known[i] for i in spread(len(known), _STOPS)], model.input_format_.to_bytes
    drawn = to_bytes(model.traverse(trial.array[sources], name, values))
    tiles = [
        [Tile(pixels, mark="real"), *map(Tile, row)]
        for pixels, row in zip(to_bytes(trial.array[sources]), drawn, strict=True)
    ]
    return Plate(f"Each input, drawn at values of {name}", tiles, ["input", *map(_text, values)])


def _analogies(trial: Trial, model: Matcher, name: str, sources: Rows) -> Plate:
    pairs = trial.pairs[name]
    chosen = np.random.default_rng(0).choice(np.flatnonzero(pairs.match), len(sources))
    inputs = [trial.array[rows] for rows in (pairs.first[chosen], pairs.second[chosen], sources)]
    to_bytes = model.input_format_.to_bytes
    tiles = [
        [*(Tile(to_bytes(image), mark="real") for image in given), Tile(to_bytes(drawn))]
        for *given, drawn in zip(*inputs, model.analogy(*inputs), strict=True)
    ]
    return Plate("C, changed as A changed into B", tiles, ["A", "B", "C", "drawn"])


def _tile(trial: Trial, factor: Factor, row: int, mark: Mark, *more: str) -> Tile:
    input_format = trial.model.input_format_
    pixels = input_format.to_bytes(trial.array[row]) if input_format.is_picture else None
    name = trial.names[row] if trial.names else str(row)
    name = "#" * name.isdecimal() + name  # Alone it would read as a label.
    return Tile(pixels, [*filter(None, [_label(factor, row), *more, name])], mark)


def _label(factor: Factor, row: int) -> str:
    label = factor.labels[row]
    return "" if label == UNKNOWN else _text(factor.classes[label])


def _text(label: Label) -> str:
    return f"{label:.4g}" if isinstance(label, float) else str(label)
