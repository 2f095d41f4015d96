"""Which images a report shows. But for the worst mistakes, the choice ignores the scores."""

from collections.abc import Iterable, Iterator

import numpy as np

from unbraid.data import Factor
from unbraid.data.factors import UNKNOWN, Rows
from unbraid.estimators import Disentangler, Matcher
from unbraid.evaluation.grids import Grid, Mark, Tile, morphlet_grid, swap_grid
from unbraid.evaluation.redrawing import Trial
from unbraid.evaluation.scoring import ScoredData
from unbraid.evaluation.sources import plainest_rows
from unbraid.evaluation.suspects import Suspects
from unbraid.io.labels import Label
from unbraid.metrics import sample_rows
from unbraid.training.pair_data import UNNAMED_PAIRS

_EXAMPLES, _HITS, _MISTAKES, _STOPS = 5, 6, 6, 9
_TRIAL_MARKS: tuple[Mark, ...] = ("real", "", "real")


def evidence(scored: ScoredData, suspects: dict[str, Suspects]) -> Iterator[tuple[str, Grid]]:
    """What the scores get right and wrong."""
    for name in scored.scorers:
        yield f"neighbours/{name}", _neighbours(scored, name)
        yield f"missed/{name}", _mistakes(scored, name, suspects[name], matching=True)
        yield f"confused/{name}", _mistakes(scored, name, suspects[name], matching=False)


def drawings(scored: ScoredData) -> Iterator[tuple[str, Grid]]:
    """What the model draws."""
    model = scored.model
    sources = one_of_each(scored.subject or scored.factors[next(iter(scored.pairs))], _EXAMPLES)
    if isinstance(model, Matcher):
        if model.network_.y_side.layer.draws:
            yield "morphlets", morphlet_grid(model, title="The strongest pairs of filters")
        for name in scored.scorers:
            yield "analogies", _analogies(scored, model, name, sources)
        return
    for name in (name for name in model.groups_ if name != model.subject_):
        shown = sources, np.random.default_rng(1).permutation(len(scored.array))[:_EXAMPLES]
        if name in scored.pairs:
            shown = _sources_and_donors(scored, name)
        tops, sides = ([_value(scored, name, row) for row in rows] for rows in shown)
        headings = (sides, tops) if any(tops + sides) else ((), ())
        arrays = scored.array[shown[0]], scored.array[shown[1]]
        yield f"swaps/{name}", swap_grid(model, *arrays, [name], *headings)
        if name in model.classes_:
            yield f"traversals/{name}", _traversals(scored, model, name, shown[0])


def _sources_and_donors(scored: ScoredData, name: str) -> tuple[Rows, Rows]:
    """Several subjects at one value, and other subjects at other values."""
    factor, rows = scored.factors[name], plainest_rows(scored, name)
    subjects = scored.subject.sets if scored.subject else np.arange(len(scored.array))
    at_start = factor.sets[rows] == np.bincount(factor.sets[rows]).argmax()
    own, others = rows[at_start], rows[~at_start]
    sources = own[np.sort(np.unique(subjects[own], return_index=True)[1])][:_EXAMPLES]
    others = others[np.argsort(np.isin(subjects[others], subjects[sources]), kind="stable")]
    donors = others[np.unique(factor.sets[others], return_index=True)[1]]
    return sources, donors[spread(len(donors), _EXAMPLES)]


def redrawn(scored: ScoredData, name: str, trials: list[Trial]) -> Grid:
    """Two subjects for each change that was judged, with the real picture beside the drawing."""
    to_bytes, factor = scored.model.input_format_.to_bytes, scored.factors[name]
    tiles, sides = [], []
    for sources, targets, drawn in trials:
        sides.append(f"{_label(factor, sources[0])} to {_label(factor, targets[0])}")
        tiles.append(
            [
                Tile(to_bytes(picture), mark=mark)
                for at in (0, 1)
                for picture, mark in zip(
                    (scored.array[sources[at]], drawn[at], scored.array[targets[at]]),
                    _TRIAL_MARKS,
                    strict=True,
                )
            ]
        )
    title = f"Drawn with another {name}, beside the real picture"
    return Grid(title, tiles, ["input", "drawn", "real"] * 2, sides)


def one_of_each(factor: Factor, count: int, seed: int = 0) -> Rows:
    """A random row from each of at most ``count`` values, evenly spread over them."""
    rows = np.random.default_rng(seed).permutation(sample_rows(factor))
    firsts = rows[np.unique(factor.sets[rows], return_index=True)[1]]
    return firsts[spread(len(firsts), count)]


def spread(length: int, count: int) -> Rows:
    return np.unique(np.linspace(0, length - 1, count).round().astype(np.int64))


def _neighbours(scored: ScoredData, name: str) -> Grid:
    factor = scored.factors[name]
    queries, candidates = one_of_each(factor, _EXAMPLES), sample_rows(factor)
    tiles = []
    for query, scores in zip(queries, scored.scorers[name].table(queries, candidates), strict=True):
        order = np.argsort(-scores, kind="stable")
        best = order[candidates[order] != query][:_HITS]
        match, differ = factor.relate(np.full(len(best), query), candidates[best])
        tiles.append([_tile(scored, factor, query, "real")])
        for at, is_match, differs in zip(best, match, differ, strict=True):
            mark: Mark = "right" if is_match else "wrong" if differs else ""
            tiles[-1].append(_tile(scored, factor, candidates[at], mark, f"{scores[at]:.3f}"))
    columns = ["query", *map(str, range(1, len(tiles[0])))]
    return Grid(f"The nearest images{_within(name)}", tiles, columns)


def _mistakes(scored: ScoredData, name: str, suspects: Suspects, *, matching: bool) -> Grid:
    """No image comes twice, so that one wrong label cannot fill the grid."""
    pairs, scorer, factor = scored.pairs[name], scored.scorers[name], scored.factors[name]
    left = np.flatnonzero(pairs.match == matching)
    columns: list[tuple[str, list[Tile]]] = []
    while len(left) and len(columns) < _MISTAKES:
        worst = left[(np.argmin if matching else np.argmax)(scorer.scores[left])]
        rows, score = (pairs.first[worst], pairs.second[worst]), scorer.scores[worst]
        mark: Mark = ""
        if scorer.calibration:
            mark = "right" if (score > scorer.calibration.threshold) == matching else "wrong"
        both = [_tile(scored, factor, row, mark) for row in rows]
        for side, row in enumerate(rows):
            if row in suspects:
                fits = f"fits {_label(factor, suspects[row])} better"
                both[side] = _tile(scored, factor, row, "suspect", fits)
        columns.append((f"{score:.3f}", both))
        left = left[~(np.isin(pairs.first[left], rows) | np.isin(pairs.second[left], rows))]
    title = "Matches{} that score lowest" if matching else "Non-matches{} that score highest"
    tiles = [[pair[side] for _, pair in columns] for side in (0, 1)]
    return Grid(title.format(_within(name)), tiles, [score for score, _ in columns])


def _traversals(scored: ScoredData, model: Disentangler, name: str, sources: Rows) -> Grid:
    known = model.classes_[name]
    values, to_bytes = [known[i] for i in spread(len(known), _STOPS)], model.input_format_.to_bytes
    drawn = to_bytes(model.traverse(scored.array[sources], name, values))
    tiles = [
        [_source(scored, source, [name]), *map(Tile, row)]
        for source, row in zip(sources, drawn, strict=True)
    ]
    return Grid(f"Each input, drawn at values of {name}", tiles, ["input", *map(_text, values)])


def _analogies(scored: ScoredData, model: Matcher, name: str, sources: Rows) -> Grid:
    pairs = scored.pairs[name]
    chosen = np.random.default_rng(0).choice(np.flatnonzero(pairs.match), len(sources))
    inputs = pairs.first[chosen], pairs.second[chosen], sources
    drawn = model.input_format_.to_bytes(model.analogy(*(scored.array[rows] for rows in inputs)))
    tiles = [
        [*(_source(scored, row, scored.factors) for row in rows), Tile(pixels)]
        for *rows, pixels in zip(*inputs, drawn, strict=True)
    ]
    return Grid("C, changed as A changed into B", tiles, ["A", "B", "C", "drawn"])


def _tile(scored: ScoredData, factor: Factor, row: int, mark: Mark, *more: str) -> Tile:
    input_format = scored.model.input_format_
    pixels = input_format.to_bytes(scored.array[row]) if input_format.is_picture else None
    return Tile(pixels, [*filter(None, [_label(factor, row), *more, row_name(scored, row)])], mark)


def _source(scored: ScoredData, row: int, factors: Iterable[str]) -> Tile:
    caption = [*filter(None, (_value(scored, name, row) for name in factors))]
    return Tile(scored.model.input_format_.to_bytes(scored.array[row]), caption, "real")


def row_name(scored: ScoredData, row: int) -> str:
    name = scored.names[row] if scored.names else str(row)
    return "#" * name.isdecimal() + name  # Alone it would read as a label.


def _within(name: str) -> str:
    return "" if name == UNNAMED_PAIRS else f" in {name}"


def _value(scored: ScoredData, name: str, row: int) -> str:
    return _label(scored.factors[name], row) if name in scored.factors else ""


def _label(factor: Factor, row: int) -> str:
    label = factor.labels[row]
    return "" if label == UNKNOWN else _text(factor.classes[label])


def _text(label: Label) -> str:
    return f"{label:.4g}" if isinstance(label, float) else str(label)
