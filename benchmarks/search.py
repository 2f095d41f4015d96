"""A Matcher's shortlist against exhaustive scoring, on galleries of 12,000.

python -m benchmarks.search [digits patches two-sizes]
"""

import timeit
from functools import partial
from pathlib import Path

import numpy as np

import unbraid
from benchmarks import synthetic
from benchmarks.running import run_parts
from benchmarks.speed.timing import peak
from benchmarks.tables import print_headings, print_row
from unbraid.data import Augmentation

TRAINING, GALLERY, QUERIES = np.s_[:2000, 2000:14_000, 14_000:14_512]
K = 10


def images(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Objects and their turned copies. No query is a copy of anything in the gallery."""
    if name == "patches":
        return synthetic.affine_patches("train", seed=0)
    upright = synthetic.digits()[0][: QUERIES.stop]
    turned = synthetic.warp(upright, Augmentation(rotate=90), seed=0)
    return (upright[:, ::2, ::2] if name == "two-sizes" else upright), turned


def report(name: str, _: Path) -> None:
    first, second = images(name)
    matcher = unbraid.Matcher(random_state=0).fit_pairs(first[TRAINING], second[TRAINING])
    gallery, queries, found = unbraid.Gallery(matcher), first[QUERIES], {}
    # The shortlist is made by the first large search.
    building = timeit.timeit(
        lambda: gallery.add(second[GALLERY], range(12_000)).search(queries), number=1
    )

    def seconds(queries: np.ndarray, exhaustive: bool) -> float:
        def search() -> None:
            found[exhaustive] = gallery.search(queries, K, exhaustive=exhaustive).names

        return min(timeit.repeat(search, number=1, repeat=2)) / len(queries)

    alone = [
        np.mean([seconds(query[None], way) for query in queries[:20]]) for way in (True, False)
    ]
    exhaustive, shortlist = seconds(queries, True), seconds(queries, False)
    recall = np.mean([np.isin(*row).mean() for row in zip(found[True], found[False], strict=True)])
    machine = matcher.network_.machine
    operations = 2 * len(gallery) * machine.U.numel() * (1 + matcher.network_.one_size)
    print_row(
        name,
        f"{1000 * exhaustive:.1f} ms",
        f"{operations / exhaustive / peak('float32'):.0%}",
        f"{1000 * shortlist:.2f} ms",
        f"{exhaustive / shortlist:.1f}×",
        f"{recall:.4f}",
        f"{alone[0] / alone[1]:.1f}×",
        f"{building:.0f} s",
    )


if __name__ == "__main__":
    headings = ("Exhaustive", "Its share of peak", "Shortlist", "Speed-up", f"Recall at {K}")
    print_headings("Gallery", *headings, "Speed-up, one query", "Indexing")
    run_parts(__doc__, {name: partial(report, name) for name in ("digits", "patches", "two-sizes")})
