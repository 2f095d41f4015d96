"""How much of the processor's peak encoding and gallery scoring reach."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

import unbraid
from benchmarks import datasets, models
from benchmarks.speed import ratios
from benchmarks.speed.timing import best_times, operations, peak, precisions_on
from benchmarks.tables import print_headings, print_row
from unbraid.training import CPU

PRECISIONS = precisions_on(CPU)


@torch.no_grad()
def report(what: str, count: float, ways: dict[str, Callable[[], object]], rows: int) -> None:
    times = best_times(ways)
    cells = {p: f"{count / t / peak(p):.0%}, {rows / t:,.0f}/s" for p, t in times.items()}
    print_row(what, *(cells.get(precision, "") for precision in ("bfloat16", "float32")))


def editing(out: Path) -> None:
    """Once the model has made each change before."""
    (_, test), model, _ = models.default("london_colour", 0, out)
    picture = test[
        (test.labels["pose"] == "front") & (test.labels["expression"] == "neutral")
    ].images[:1]
    edits = {"smile": {"expression": "smiling"}, "turn": {"pose": "left_3quarter"}}
    ways = {name: partial(model.edit, picture, values) for name, values in edits.items()}
    times = best_times(ways | {"encode": partial(model.encode, picture)}, rounds=20)
    print_headings("One picture of 128×128", "Time", "Against `encode`")
    for name, seconds in times.items():
        print_row(name, f"{1000 * seconds:.1f} ms", f"{seconds / times['encode']:.1f}×")


def mean_field(n_visible: int) -> None:
    machine, v = ratios.reed(n_visible).cpu(), torch.rand(4096, n_visible)
    ways = {each: partial(ratios.blocks_of_mean_field, machine, v, each) for each in PRECISIONS}
    report(f"Mean field, {n_visible} visible", operations(ways["float32"]), ways, len(v))


def encoding(model: unbraid.Disentangler, images: np.ndarray) -> None:
    network, block = model.network_, model.input_format_.tensor(images[:64])
    count = operations(lambda: network(block))

    def encode(precision: str) -> None:
        model.set_params(precision=precision).encode(images)

    ways = {each: partial(encode, each) for each in PRECISIONS}
    report("`encode`, from images", count / len(block) * len(images), ways, len(images))


def scoring(model: unbraid.Disentangler | unbraid.Matcher, n_items: int, n_queries: int) -> None:
    """The whole of an exhaustive search of vectors. Only the scoring's operations are counted."""
    items = np.random.default_rng(0).normal(size=(n_items, 32)).astype(np.float32)
    model.fit(items[:1000], np.arange(1000) // 4)
    gallery = unbraid.Gallery(model).add(items, range(n_items))
    if isinstance(model, unbraid.Matcher):
        for_a_pair = 4 * model.network_.machine.U.numel()
    else:
        for_a_pair = 2 * model.groups_[model.subject_]
    search = partial(gallery.search, items[:n_queries], 10, exhaustive=True)
    what = f"Search of {n_items:,}, {type(model).__name__}"
    report(what, for_a_pair * n_items * n_queries, {"float32": search}, n_queries)


def shares(_: Path) -> None:
    print_headings("Share of peak, and rows a second", "bfloat16", "float32")
    for n_visible in ratios.VISIBLE_UNITS:
        mean_field(n_visible)
    pie = datasets.pie()
    model = unbraid.Disentangler(max_steps=20, drawing_steps=0, random_state=0).fit(pie[::4])
    encoding(model, pie.images[:4096])
    scoring(unbraid.Disentangler(max_steps=50, random_state=0), 200_000, 512)
    scoring(unbraid.Matcher(max_steps=50, random_state=0), 12_000, 32)
