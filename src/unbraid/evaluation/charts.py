"""An evaluation's charts, as Matplotlib figures."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import pandas as pd
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from unbraid.data.factors import UNKNOWN
from unbraid.evaluation.exhibits import FALSE_ACCEPTS, Mapped
from unbraid.evaluation.result import Measurements
from unbraid.evaluation.sheets import NotebookFigure, shortened, wrapped
from unbraid.metrics.plane import plane, unit_square

_STYLE = {
    "text.parse_math": False,  # Names are the user's own text.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
}
_PANEL_INCHES = (3.2, 2.9)
_MAPS_ACROSS, _MAX_KEYED = 3, 10
_TITLE_LENGTH, _LINE_INCHES = 32, 0.17


def draw_charts(result: Measurements) -> dict[str, Figure]:
    """By name: ``separation``, and ``roc/<factor>`` and the like."""
    exhibits = result.exhibits
    losses = [name for name in exhibits.history[0] if name != "step"]
    kinds: dict[str, tuple[Callable[[Axes, Measurements, str], None], list[str]]] = {
        "roc": (_roc, [*exhibits.curves]),
        "cmc": (_cmc, [result.subject] if result.ranking else []),
        "open-set": (_open_set, [result.subject] if result.ranking else []),
        "similarity": (_similarity, [*exhibits.similarities]),
        "sensitivity": (_sensitivity, [*exhibits.sensitivities]),
        "training": (_training, losses),
    }
    with rc_context(_STYLE):  # type: ignore[arg-type]
        charts = {"separation": _heat_map(result)}
        charts |= {f"map/{group}": _map(exhibits.mapped, group) for group in exhibits.mapped.codes}
        for kind, (draw, names) in kinds.items():
            for name in names:
                figure = charts[f"{kind}/{name}"] = NotebookFigure(_PANEL_INCHES)
                draw(figure.add_subplot(), result, name)
                _make_room(figure, [figure.suptitle(wrapped(name, _TITLE_LENGTH)).get_text()])
    return charts


def _make_room(figure: Figure, texts: list[str], times: int = 1) -> None:
    """Heighten it by the further lines of the longest text, so that its axes keep their size."""
    more = max(text.count("\n") for text in texts)
    figure.set_figheight(figure.get_figheight() + _LINE_INCHES * more * times)


def _heat_map(result: Measurements) -> Figure:
    table = pd.DataFrame(result.separation.cells).T
    figure = NotebookFigure((1.6 * table.shape[1] + 1.6, 0.7 * len(table) + 0.8))
    axes, strengths = figure.add_subplot(), table.map(lambda cell: cell.strength).to_numpy()
    axes.imshow(strengths, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), cell in np.ndenumerate(table.to_numpy()):
        text = cell.format(cell.reading)
        if cell.low is not None:
            text += f"\n{cell.format(cell.low)} to {cell.format(cell.high)}"
        colour = "white" if cell.strength > 0.6 else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour)
    tops = [
        f"{wrapped(name, 18)}\nchance {result.separation.by_chance(name)}" for name in table.columns
    ]
    sides = [wrapped(f"{name} {result.measure}", 20) for name in table.index]
    _make_room(figure, tops)
    axes.set_xticks(range(len(tops)), tops)
    axes.set_yticks(range(len(sides)), sides)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.set_frame_on(False)
    return figure


def _map(mapped: Mapped, group: str) -> Figure:
    """One code's points, once for each factor."""
    points, count = unit_square(plane(mapped.codes[group])), len(mapped.sets)
    shape = -(-count // _MAPS_ACROSS), min(count, _MAPS_ACROSS)
    figure = NotebookFigure((_PANEL_INCHES[0] * shape[1], (_PANEL_INCHES[1] + 0.3) * shape[0]))
    title = wrapped(f"The {group} code", _TITLE_LENGTH * shape[1])
    _make_room(figure, [figure.suptitle(title, fontweight="bold").get_text()])
    for place, (name, sets) in enumerate(mapped.sets.items(), start=1):
        axes = figure.add_subplot(*shape, place, xticks=[], yticks=[], frame_on=False)
        axes.set_title(wrapped(f"coloured by {name}", _TITLE_LENGTH), fontsize=9)
        classes, known = mapped.classes[name], sets != UNKNOWN
        palette = colormaps[
            "tab10" if (is_keyed := sets.max() < len(classes) <= _MAX_KEYED) else "tab20"
        ]
        colours = np.where(known[:, None], palette(sets % palette.N), 0.8)
        axes.scatter(points[:, 0], points[:, 1], s=7, c=colours, linewidths=0)
        if is_keyed:
            keys = [axes.scatter([], [], s=14, color=palette(at)) for at in range(len(classes))]
            labels = [wrapped(shortened(str(label), 28), 14) for label in classes]
            spacing: dict[str, Any] = {"handletextpad": 0, "columnspacing": 0.6, "fontsize": 7}
            axes.legend(
                keys, labels, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, **spacing
            )
    _make_room(figure, [axes.get_title() for axes in figure.axes], times=shape[0])
    return figure


def _roc(axes: Axes, result: Measurements, name: str) -> None:
    curves, factor = result.exhibits.curves[name], result.factors[name]
    axes.plot(FALSE_ACCEPTS, curves.model, label="model")
    axes.plot(FALSE_ACCEPTS, curves.pixels, color="grey", linestyle="--", label="raw values")
    if factor.false_accepts is not None and factor.true_accepts is not None:
        at = max(factor.false_accepts, FALSE_ACCEPTS[0]), factor.true_accepts
        axes.plot(*at, "o", color="tab:orange", clip_on=False, label="threshold")
    axes.set(xscale="log", xlim=FALSE_ACCEPTS[[0, -1]], ylim=(0, 1.02))
    axes.set(xlabel="non-matches accepted", ylabel="matches accepted")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="upper center", bbox_to_anchor=(0.45, -0.22), ncols=3, fontsize=7)


def _cmc(axes: Axes, result: Measurements, _: str) -> None:
    assert result.ranking
    axes.plot(range(1, len(result.ranking.cmc) + 1), result.ranking.cmc)
    axes.set(xlabel="rank", ylabel="queries with a match by then", xlim=(1, 20), ylim=(0, 1.02))
    axes.set_xticks([1, 5, 10, 15, 20])
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _open_set(axes: Axes, result: Measurements, _: str) -> None:
    assert result.ranking
    axes.plot(result.ranking.strangers_let_in, result.ranking.named_rightly, marker=".")
    axes.set(xscale="log", xlabel="strangers let in", ylabel="named rightly", ylim=(0, 1.02))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    axes.tick_params(which="minor", labelbottom=False)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _similarity(axes: Axes, result: Measurements, name: str) -> None:
    shown = axes.imshow(result.exhibits.similarities[name], interpolation="none")
    axes.set(xticks=[], yticks=[], xlabel="images, sorted by their value", frame_on=False)
    axes.figure.colorbar(shown, label="score", shrink=0.8)


def _sensitivity(axes: Axes, result: Measurements, name: str) -> None:
    groups = result.exhibits.sensitivities[name]
    for row, shares in enumerate(groups.values()):
        axes.scatter(shares, row + np.linspace(-0.15, 0.3, len(shares)), s=8, clip_on=False)
    # Above each row, where a long name has the whole width.
    names = [wrapped(f"{group} units", _TITLE_LENGTH + 8) for group in groups]
    for row, text in enumerate(names):
        axes.text(0.02, row - 0.2, text, va="bottom", fontsize=8)
    axes.set_yticks([])
    _make_room(cast(Figure, axes.figure), names, times=2 * len(groups))
    axes.set(xlim=(0, 1), ylim=(len(groups) - 0.5, -0.7), xlabel="variance explained")
    axes.xaxis.set_major_formatter(PercentFormatter(1))


def _training(axes: Axes, result: Measurements, name: str) -> None:
    history = result.exhibits.history
    axes.plot([each["step"] for each in history], [each[name] for each in history])
    axes.set(xlabel="step", ylabel="loss")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    cast(Figure, axes.figure).set_figheight(2)
