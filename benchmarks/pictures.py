"""Figures 7 and 9 of Reed et al., on the test people of London's fold 0.

python -m benchmarks.pictures [--out DIR]
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks import baselines, models
from benchmarks.running import run_parts
from unbraid import Dataset
from unbraid.metrics import unit_rows

POSES = ["left_profile", "left_3quarter", "front", "right_3quarter", "right_profile"]
EXPRESSIONS = ["neutral", "smiling"]
FACTORS = ["identity", "pose", "expression"]


def face_grid(test: Dataset) -> np.ndarray:
    """(person, pose, expression, H, W), in the order of the people's numbers."""
    keys = test.labels.assign(pose=test.labels["pose"].map(POSES.index))
    images = test.images[keys.sort_values(FACTORS).index]
    return images.reshape(-1, len(POSES), len(EXPRESSIONS), *images.shape[1:])


def structure(out: Path) -> None:
    """Figures 7 and 9: each code's similarity matrix, and each unit's sensitivities."""
    task, model, _ = models.default("london", 0, out)
    faces = face_grid(task.test)
    images = faces.reshape(-1, *faces.shape[3:])
    found = {"first layer": baselines.first_layer(model)(images)}
    found |= {f"{name} code": code for name, code in model.encode(images).items()}
    found = {name: code.reshape(*faces.shape[:3], -1) for name, code in found.items()}
    figure = Figure(figsize=(11, 6.2), layout="constrained")
    top, bottom = figure.subfigures(2)

    for axes, (name, code), major in zip(
        top.subplots(1, 4), found.items(), (0, 0, 1, 2), strict=True
    ):
        rows = unit_rows(np.moveaxis(code[:6], major, 0).reshape(-1, code.shape[-1]))
        shown = axes.imshow(rows @ rows.T, vmin=-1, vmax=1, cmap="RdBu_r")
        axes.set(title=name, xlabel=f"images by {FACTORS[major]}", xticks=[], yticks=[])
    top.colorbar(shown, ax=top.axes, label="cosine", shrink=0.8)

    for axes, other in zip(bottom.subplots(1, 2), (1, 2), strict=True):
        for name in FACTORS:
            changes = (_mean_change(found[f"{name} code"], axis) for axis in (other, 0))
            axes.scatter(*changes, s=8, label=f"{name} units")
        axes.axline((0, 0), slope=1, color="black", linewidth=0.8)
        axes.set(xlabel=f"mean change with {FACTORS[other]}", ylabel="mean change with identity")
    axes.legend(frameon=False)
    figure.savefig(out / "structure.png", dpi=75)


def _mean_change(codes: np.ndarray, axis: int) -> np.ndarray:
    """Each unit's mean absolute difference between images that differ along one axis alone."""
    shifts = range(1, codes.shape[axis])
    return np.mean([np.abs(codes - np.roll(codes, by, axis)) for by in shifts], axis=(0, 1, 2, 3))


if __name__ == "__main__":
    run_parts(__doc__, {"structure": structure})
