"""Two pictures side by side, with a line between each two points that agree on their warp."""

from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from unbraid.estimators.scorer import Scorer
from unbraid.evaluation.grids import Pixels
from unbraid.io.decoding import at_area

_HEIGHT, _GAP, _FINER = 300, 8, 2  # It is drawn larger and then reduced, for smooth lines.
_MAX_LINES = 40
_COLOURS = ("#ffd400", "#00e5ff", "#ff4fd8", "#7cff4f")


class PairPicture(NamedTuple):
    pixels: Pixels
    n_points: int | None  # that agree; None if the model has no keypoints

    @property
    def caption(self) -> str:
        return "" if self.n_points is None else f"{self.n_points} points agree"


def pair_picture(model: Scorer[Any], factor: str, first: Pixels, second: Pixels) -> PairPicture:
    """From whole pictures. The strongest matches are drawn."""
    images, height = (
        [Image.fromarray(x.squeeze()).convert("RGB") for x in (first, second)],
        _FINER * _HEIGHT,
    )
    widths = [max(1, min(round(x.width * height / x.height), 4 * height)) for x in images]
    starts, count = (0, widths[0] + _FINER * _GAP), None
    canvas = Image.new("RGB", (starts[1] + widths[1], height), "white")
    for image, width, start in zip(images, widths, starts, strict=True):
        canvas.paste(image.resize((width, height), Image.Resampling.LANCZOS), (start, 0))
    if keypoints := model.keypoints_of(factor):
        side, draw = keypoints.settings.detector.side, ImageDraw.Draw(canvas)
        seen = [at_area(image, side) for image in images]
        found = keypoints.match(keypoints.find(seen[0]), keypoints.find(seen[1])[None])
        weights = np.where(found.agreement[0] > 0.5, found.weights[0], 0)
        count = int(np.count_nonzero(weights))
        shown = np.argsort(-weights)[: min(count, _MAX_LINES)]
        ends = [
            (places[0, shown, :2] * side / x.shape[1::-1] + 0.5) * (width, height) + (start, 0)
            for places, x, width, start in zip(found[:2], seen, widths, starts, strict=True)
        ]
        for place, pair in enumerate(np.stack(ends, 1).tolist()):
            draw.line([*map(tuple, pair)], colour := _COLOURS[place % len(_COLOURS)], 2)
            for end in pair:
                draw.circle(end, 6, outline=colour, width=3)
    return PairPicture(np.asarray(canvas.reduce(_FINER)), count)
