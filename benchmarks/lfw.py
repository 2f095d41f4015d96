"""LFW's ten folds, on a pretrained first layer.

python -m benchmarks.lfw
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks import baselines, codes, datasets
from benchmarks.ablations import VISION_MODEL
from benchmarks.tables import print_headings, print_row
from unbraid import Dataset
from unbraid.fitting.inference import outputs
from unbraid.metrics import auroc

# The stored crops are 48 pixels a side, so the model's own 224 would cost time and add nothing.
SIDE = 112


def scores(fold: int) -> Iterator[tuple[str, float]]:
    task, pairs = datasets.lfw(fold)
    model, _ = codes.timed_fit(task.train, features=VISION_MODEL, image_size=SIDE)

    def extracted(data: Dataset) -> Dataset:
        parts = outputs(model.network_.preprocess, model.input_format_, model.as_array(data))
        return replace(data, images=np.concatenate([*parts]))

    train, test = map(extracted, task)
    for method, found in {
        "Cosine of the features": test.images,
        "Cosine, less the training mean": test.images - train.images.mean(0),
        "PCA + WCCN": baselines.wccn(train)(test.images),
        "Disentangler": model.encode(task.test)["identity"],
    }.items():
        yield method, auroc(pairs.cosines(found), pairs.match)


def main() -> None:
    print_headings("Method", "AUROC")
    for method, areas in pd.DataFrame([dict(scores(fold)) for fold in range(10)]).items():
        print_row(str(method), f"{areas.mean():.3f} ± {areas.std():.3f} ({areas[0]:.3f})")


if __name__ == "__main__":
    main()
