"""The defaults on two face sets, over five folds, beside the baselines.

python -m benchmarks.faces [london yale] [--folds 0 1 ...] [--out DIR]
"""

from pathlib import Path

from benchmarks import baselines, datasets, models
from benchmarks.datasets import subject_numbers
from benchmarks.retaking import retaken
from benchmarks.running import Figures, run_folds
from benchmarks.tables import print_folds
from unbraid import Matcher
from unbraid.data import Augmentation
from unbraid.metrics import retrieval, roc

SETS = dict.fromkeys(["london", "yale"], range(datasets.FOLDS))
STYLES = {"Equal": ".1%", "True": ".1%", "Seconds": ".0f"}


def measure(name: str, fold: int, out: Path) -> Figures:
    task, model, seconds = models.default(name, fold, out)
    (train, test), figures = task, {}
    augmentation = Augmentation(**model.settings_["augmentation"])
    nets = (
        baselines.convolutional(train, augmentation, time, standardised=False)
        for time in (seconds / 2, seconds)  # On a small set, longer training can do worse.
    )
    embeddings = {
        "Cosine of the pixels": lambda images: images,
        "Cosine of the first layer": baselines.first_layer(model),
        "PCA + WCCN": baselines.wccn(train),
        "Convolutional net": max(
            nets, key=lambda net: baselines.subject_auroc(test, net(test.images))
        ),
        "Disentangler": lambda images: model.encode(images)[task.subject],
    }
    subjects, factor = subject_numbers(test), datasets.factors_of(test)[task.subject]
    again = retaken(test)
    for method, embed in embeddings.items():
        found = embed(test.images)
        scores, same = baselines.all_pairs(found, subjects)
        curve = roc(scores, same)
        figures[f"AUROC, {method}"] = curve.auroc
        if method in ("Convolutional net", "Disentangler"):
            figures[f"Retaken AUROC, {method}"] = baselines.subject_auroc(test, embed(again.images))
            figures[f"Equal error, {method}"] = curve.equal_error_rate
            figures[f"True accepts at 1%, {method}"] = curve.true_accepts_at_1_percent
            figures[f"MAP@R, {method}"] = retrieval(found, factor).map_at_r
    if name == "london":
        matcher = Matcher(random_state=0).fit(train)
        for title, part in (("AUROC", test), ("Retaken AUROC", again)):
            figures[f"{title}, Matcher"] = baselines.model_auroc(matcher, part)
    return figures | {"Seconds of our fit": seconds}


if __name__ == "__main__":
    print_folds(
        run_folds(__doc__, "faces", SETS, measure), lambda key: STYLES.get(key.split()[0], ".3f")
    )
