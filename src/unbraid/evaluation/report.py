"""`evaluate`, whose result can show itself."""

import html
import os
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from unbraid.data import Inputs
from unbraid.estimators import Disentangler, Matcher
from unbraid.evaluation.measure import measure
from unbraid.evaluation.ranking import GalleryArgument, rank_queries
from unbraid.evaluation.result import Measurements
from unbraid.io.holders import unpacked
from unbraid.storage import atomic_write

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Evaluation(Measurements):
    """A model's figures on one set of images, with their charts and their report."""

    def figures(self) -> dict[str, "Figure"]:
        """Each chart and sheet of the report, by name."""
        from unbraid.evaluation.charts import draw_charts
        from unbraid.evaluation.sheets import draw_grid

        grids = self.exhibits.grids if self.exhibits.has_pictures else {}
        return draw_charts(self) | {name: draw_grid(grid) for name, grid in grids.items()}

    def to_html(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        model_name: str | None = None,
        data_name: str | None = None,
    ) -> str:
        """The report, as one page that needs no other file. Also written to ``path``, if given.

        The names go in its title, in place of the model's kind and the data's folder or size.
        """
        from unbraid.evaluation.page import render

        page = render(self, model_name, data_name)
        if path is not None:
            with atomic_write(path) as file:
                file.write(page.encode())
        return page

    def _repr_html_(self) -> str:
        # In a frame, so that its styles and the notebook's stay apart.
        return (
            f'<iframe title="unbraid report" sandbox srcdoc="{html.escape(self.to_html())}" '
            'style="width: 100%; height: 44rem; border: 0"></iframe>'
        )


def evaluate(
    model: Disentangler | Matcher,
    X: Inputs,
    y: Any = None,
    *,
    pairs: Any = None,
    encounter: str | None = None,
    across: str | None = None,
    gallery: GalleryArgument = None,
    callback: Callable[[str], object] | None = None,
) -> Evaluation:
    """Measure a fitted model on labelled images, ideally of subjects that it never saw.

    ``y`` and ``pairs`` are as for ``fit``. A factor with no labels, whose pairs hold both matches
    and non-matches, is verified on exactly those pairs. Probes are scored on ``X`` alone.
    A `Matcher` is measured on its own factor, or on the only one given. ``encounter`` is as for a
    `Disentangler`, and by default the model's own.

    ``across`` or ``gallery`` adds a ``ranking``. Each image of ``X`` then ranks those of
    ``gallery``, or else of ``X``, less any that share its value of the factor ``across``.
    ``gallery`` is a `Dataset`, a `Gallery`, or a tuple of images and labels. ``callback`` is
    called with the name of each stage as it begins.
    """
    X, y = unpacked(X, y, in_order=y is not None or pairs is not None)
    measured = measure(model, X, y, pairs, encounter, callback or str)
    return Evaluation(**vars(replace(measured, ranking=rank_queries(model, X, y, across, gallery))))
