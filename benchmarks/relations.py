"""What a Matcher's relation code holds: morphlets, analogies, and a second layer.

python -m benchmarks.relations [morphlets analogies stacked] [--out DIR]
"""

from pathlib import Path

import numpy as np
from scipy import ndimage
from sklearn.linear_model import RidgeCV

from benchmarks import datasets, synthetic
from benchmarks.datasets import LONDON_CREDIT
from benchmarks.running import run_parts
from benchmarks.tables import print_headings, print_row
from unbraid import Dataset, Matcher
from unbraid.evaluation.sheets import sheet


def frontal(data: Dataset) -> Dataset:
    return data[data.labels["pose"] == "front"]


def neutral_and_smiling(data: Dataset) -> list[np.ndarray]:
    """Row for row, the same person in the same pose."""
    data = data[data.labels.sort_values(["pose", "identity"]).index.to_numpy()]
    return [data.images[data.labels["expression"] == name] for name in ("neutral", "smiling")]


def morphlets(out: Path) -> None:
    """Figure 4: the filter pairs that four kinds of change give."""
    faces, shifts = frontal(datasets.split(datasets.london(), 0).train), {"shift": 2 / 48}
    kinds = {
        "expression": ({"factor": "identity"}, faces),
        "identity": ({"factor": "expression"}, faces),
        "shift": ({"transformation": shifts}, faces.images),
        "shift and\nexpression": ({"factor": "identity", "transformation": shifts}, faces),
    }
    grid, headings = [], []
    for kind, (settings, data) in kinds.items():
        matcher = Matcher(preset="paper", max_steps=3000, random_state=0, **settings).fit(data)
        grid += [list((127.5 * (side[:10] + 1)).astype(np.uint8)) for side in matcher.morphlets()]
        headings += [f"{kind}: x", "y"]
    sheet(grid, rows=headings, title=LONDON_CREDIT).savefig(out / "morphlets.png", dpi=64)


def analogies(out: Path) -> None:
    """Figure 5: each test person made to smile, after the example of each other one."""
    train, test = datasets.split(datasets.london(), 0)
    neutral, smiling = (side.astype(np.float32) for side in neutral_and_smiling(frontal(test)))
    source, example = np.nonzero(~np.eye(len(neutral), dtype=bool))
    A, B, C, real = neutral[example], smiling[example], neutral[source], smiling[source]
    known = [side.astype(np.float32) for side in neutral_and_smiling(frontal(train))]
    from_pairs = Matcher(random_state=0).fit_pairs(*known)
    blur = min(
        np.arange(0.5, 3, 0.25),
        key=lambda s: np.square(ndimage.gaussian_filter(known[0], (0, s, s)) - known[1]).mean(),
    )
    drawings = {
        "C, blurred as suits the training people": ndimage.gaussian_filter(C, (0, blur, blur)),
        "C + B − A": C + B - A,
        "C + the training people's mean change": C + (known[1] - known[0]).mean(0),
        "The training people's mean smile": known[1].mean(0),
        "Matcher, `fit` on identity in all poses": Matcher(random_state=0)
        .fit(train)
        .analogy(A, B, C),
        "Matcher, `fit_pairs` from neutral to smiling": from_pairs.analogy(A, B, C),
    }
    print_headings("Drawn by", "Squared error, against the neutral photo's", "Closer than it")
    for method, drawn in drawings.items():
        errors, unchanged = (np.square(guess - real).mean((1, 2)) for guess in (drawn, C))
        print_row(
            method, f"{errors.mean() / unchanged.mean():.2f}", f"{(errors < unchanged).mean():.0%}"
        )

    rows = [neutral[:8], smiling[:8], neutral[8:16]]
    rows += [from_pairs.analogy(*rows), smiling[8:16]]
    grid = [list(from_pairs.output_format_.to_bytes(row)) for row in rows]
    figure = sheet(grid, rows=["A", "B", "C", "drawn", "real"], title=LONDON_CREDIT)
    figure.savefig(out / "analogies.png", dpi=72)


def stacked(out: Path) -> None:
    """The angle or the shift of a pair, read by ridge regression from each layer."""
    print_headings("Change", "Guessing none", "Both patches' pixels", "First layer", "Second layer")
    for change, limit, unit in (("rotation", 90, "°"), ("shift", 3, " px")):
        A, B, amounts = _changed(synthetic.natural_images("train"), change, limit, seed=0)
        matcher = Matcher(stacked_units=64, max_steps=3000, random_state=0).fit_pairs(A, B)
        A, B, amounts = _changed(synthetic.natural_images("test"), change, limit, seed=1)
        codes = [
            np.hstack([A, B]).reshape(len(A), -1),
            *(matcher.relation(A, B, i) for i in (1, 2)),
        ]
        fitting, scoring = np.s_[:5000, 5000:]
        guesses = [
            RidgeCV(np.logspace(-3, 7, 11))
            .fit(code[fitting], amounts[fitting])
            .predict(code[scoring])
            for code in codes
        ]
        errors = (np.abs(amounts[scoring] - guess).mean() for guess in (0, *guesses))
        print_row(f"{change}, up to {limit}{unit}", *(f"{error:.2f}{unit}" for error in errors))


def _changed(images: np.ndarray, change: str, limit: float, seed: int) -> tuple[np.ndarray, ...]:
    """16×16 patches before and after, and by how much they changed."""
    rng = np.random.default_rng(seed)
    if change == "rotation":
        amounts = rng.uniform(-limit, limit, len(images))
        moved = [
            ndimage.rotate(*each, reshape=False, order=1)
            for each in zip(images, amounts, strict=True)
        ]
    else:
        amounts = rng.uniform(-limit, limit, (len(images), 2))
        moved = [ndimage.shift(*each, order=1) for each in zip(images, amounts, strict=True)]
    return images[:, 8:24, 8:24], np.array(moved)[:, 8:24, 8:24], amounts


if __name__ == "__main__":
    run_parts(__doc__, {part.__name__: part for part in (morphlets, analogies, stacked)})
