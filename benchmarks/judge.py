"""Measures of drawings on photographs, in the eyes of a model that no renderer has met."""

import hashlib
import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from unbraid.imaging import resize
from unbraid.metrics import unit_rows

JUDGE = "facebook/dinov2-small"
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


class Quality(NamedTuple):
    change: float
    distance: float
    recognised: float
    sharpness: float


class Case(NamedTuple):
    """One named change: each subject's picture before it, and the real one after it."""

    train_before: np.ndarray
    train_after: np.ndarray
    before: np.ndarray
    after: np.ndarray


def quality(case: Case, drawn: np.ndarray, features=None) -> Quality:
    train_a, train_t, a, t, d = map(features or judged, (*case, drawn))
    direction, usual = (train_t - train_a).mean(0), train_t.mean(0)
    likeness = unit_rows(d - usual) @ unit_rows(t - usual).T
    return Quality(
        float(((d - a) @ direction).sum() / ((t - a) @ direction).sum()),
        float((1 - np.vecdot(d, t)).mean() / (1 - t @ train_t.T).mean()),
        float((likeness.argmax(1) == np.arange(len(d))).mean()),
        detail(drawn) / detail(case.after),
    )


def stillness(drawn: np.ndarray, sources: np.ndarray) -> float:
    """The root mean square difference of each picture, averaged."""
    squares = np.square(drawn - sources.astype(np.float32))
    return float(np.sqrt(squares.reshape(len(drawn), -1).mean(1)).mean())


def detail(images: np.ndarray) -> float:
    rows = images.reshape(len(images), -1).astype(np.float32)
    unit = unit_rows(rows - rows.mean(1, keepdims=True)).reshape(images.shape)
    fine = unit - ndimage.gaussian_filter(unit, 1, axes=(1, 2))
    return float(np.linalg.norm(fine.reshape(len(fine), -1), axis=1).mean())


def judged(images: np.ndarray) -> np.ndarray:
    """The judge's pooled output at 224 px, at unit length. Each picture's is kept on disk."""
    folder = Path(os.environ.get("UNBRAID_CACHE") or "~/.cache/unbraid").expanduser() / "judge"
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for image in images.clip(0, 255).round().astype(np.uint8):
        path = folder / f"{hashlib.sha256(image.tobytes()).hexdigest()}.npy"
        if not path.exists():
            pixels = torch.tensor(np.atleast_3d(image)).movedim(2, 0)[None].expand(1, 3, -1, -1)
            with torch.no_grad():
                found = _judge()((resize(pixels / 255, (224, 224)).clamp(0, 1) - MEAN) / STD)
            np.save(path, found.pooler_output[0].numpy())
        rows.append(np.load(path))
    return unit_rows(np.array(rows))


@cache
def _judge() -> torch.nn.Module:
    from transformers import AutoModel

    return AutoModel.from_pretrained(JUDGE).eval()
