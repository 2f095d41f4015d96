"""Pan and tilt as numbers, on Pointing'04's fold 0, with two pans left out of training.

python -m benchmarks.angles [--out DIR]
"""

from pathlib import Path

import numpy as np
from sklearn.linear_model import RidgeCV

from benchmarks import datasets, models
from benchmarks.running import run_parts
from benchmarks.tables import print_headings, print_row
from unbraid.evaluation.sheets import sheet

ANGLES = ["pan", "tilt"]
UNSEEN = (-45, 45)
STOPS = [-75, -52.5, -45, -22.5, 0, 22.5, 45, 52.5, 75]
CREDIT = "Faces: Pointing'04, Gourier, Hall and Crowley 2004. Starred pans were never trained on"


def angles(out: Path) -> None:
    train, test = datasets.split(datasets.pointing(), 0)
    train = train[~train.labels["pan"].isin(UNSEEN)]
    model, _ = models.timed_fit(train, continuous=ANGLES)
    flat_train, flat_test = (part.images.reshape(len(part), -1) / 255 for part in (train, test))
    ridge = RidgeCV(np.logspace(-1, 3, 9)).fit(flat_train, train.labels[ANGLES])
    truth = test.labels[ANGLES].to_numpy(float)
    print_headings("Mean error", "Pan", "Tilt", "Pan, at the unseen ±45°")
    for method, guess in {
        "Guessing 0°": 0,
        "Ridge regression on the pixels": ridge.predict(flat_test),
        "Disentangler": model.predict(test)[ANGLES].to_numpy(float),
    }.items():
        errors = np.abs(guess - truth)
        unseen = errors[np.isin(truth[:, 0], UNSEEN), 0].mean()
        print_row(method, *(f"{error:.1f}°" for error in (*errors.mean(0), unseen)))

    sources = test.images[(truth == 0).all(1)][::2]
    drawn = model.input_format_.to_bytes(model.traverse(sources, "pan", STOPS))
    headings = [f"{stop}°" + "*" * (stop not in model.classes_["pan"]) for stop in STOPS]
    grid = [[source, *row] for source, row in zip(sources, drawn, strict=True)]
    sheet(grid, ["input", *headings], title=CREDIT).savefig(out / "angles.png", dpi=64)


if __name__ == "__main__":
    run_parts(__doc__, {"angles": angles})
