"""Finding a subject in a photograph from a word, with OWL-ViT (Minderer et al. 2022)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from PIL import Image

from unbraid.errors import InputError
from unbraid.extras import needing_extra

DETECTOR = "google/owlvit-base-patch32"  # Apache 2.0
_REVISION = "cbc355fb364588351c5d51c7f74465e8e7ec6f72"
# Its scores are low even where it is right. A box that has next to none is a guess.
_LEAST_SCORE = 0.005


class Detection(NamedTuple):
    xmin: int
    ymin: int
    xmax: int
    ymax: int
    score: float


class Finder:
    def __init__(self, words: Sequence[str]) -> None:
        self.words, self._detect = [f"a photo of a {each}" for each in words], _detector()

    def __call__(self, image: Image.Image) -> Detection | None:
        """The likeliest box, within the picture."""
        found = self._detect(image, candidate_labels=self.words, threshold=_LEAST_SCORE, top_k=1)
        if not found:
            return None
        box, (width, height) = found[0]["box"], image.size
        starts, ends = (box["xmin"], box["ymin"]), (box["xmax"], box["ymax"])
        left, top = (max(each, 0) for each in starts)
        return Detection(left, top, min(ends[0], width), min(ends[1], height), found[0]["score"])


def _detector() -> Any:
    with needing_extra("pretrained", "Finding a subject"):
        from transformers import pipeline
    try:
        return pipeline("zero-shot-object-detection", DETECTOR, revision=_REVISION)
    except Exception as error:  # The hub's client raises its own kinds.
        raise InputError(f"Cannot download {DETECTOR} from Hugging Face: {error}") from error
