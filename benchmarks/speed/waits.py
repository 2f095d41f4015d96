"""What users wait for: a fit on a busy computer, the last release, and large photographs."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import datasets, models, unaligned
from benchmarks.speed.timing import best_times
from benchmarks.tables import print_headings, print_row
from unbraid import Dataset, Disentangler, Gallery

RELEASE = "aede809"
# It is run under each version, and so uses only what both have.
_TIMED = """
import json, sys, time, timeit, unbraid
data, model = unbraid.read(sys.argv[1]), unbraid.Disentangler(precision="float32", random_state=0)
start = time.perf_counter()
model.fit(data)
times = {"`fit`": time.perf_counter() - start}
times["`encode`"] = min(timeit.repeat(lambda: model.encode(data.images[:512]), number=1))
print(json.dumps(times))
"""


def _timed(data: Dataset, **variables: str) -> dict[str, float]:
    """In a process of its own, with the threads that a user would get."""
    usual = {name: x for name, x in os.environ.items() if not name.startswith("OMP_")}
    with tempfile.TemporaryDirectory() as folder:
        labels = {name: column.tolist() for name, column in data.labels.items()}
        np.savez(path := Path(folder, "data.npz"), images=data.images, **labels)
        command = [sys.executable, "-c", _TIMED, path]
        return json.loads(subprocess.check_output(command, env=usual | variables, cwd=folder))


def release(_: Path) -> None:
    """The best of three turns each."""
    data = datasets.split(datasets.london_colour(), 0).train
    print_headings("London in colour", "Threads", f"`{RELEASE}`", "Now", "Speed-up")
    with tempfile.TemporaryDirectory() as folder:
        source = subprocess.check_output(["git", "archive", RELEASE, "src"])
        subprocess.run(["tar", "-xC", folder], input=source, check=True)
        for threads, limit in {"One": {"OMP_NUM_THREADS": "1"}, "All": {}}.items():
            turns = [
                (_timed(data, PYTHONPATH=f"{folder}/src", **limit), _timed(data, **limit))
                for _ in range(3)
            ]
            for name in turns[0][0]:
                old, new = (min(times[name] for times in each) for each in zip(*turns, strict=True))
                print_row(name, threads, f"{old:.2f} s", f"{new:.2f} s", f"{old / new:.1f}×")


def busy(_: Path) -> None:
    data = datasets.split(datasets.london(), 0).train
    runs = {"Alone, on one thread": _timed(data, OMP_NUM_THREADS="1"), "Alone": _timed(data)}
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            runs["Beside a busy process"] = _timed(data)
        finally:
            other.kill()
    print_headings("A default fit of London", "Time", "Ratio")
    for name, times in runs.items():
        ratio = times["`fit`"] / runs["Alone, on one thread"]["`fit`"]
        print_row(name, f"{times['`fit`']:.0f} s", f"{ratio:.2f}")


def photographs(out: Path) -> None:
    """Enlarged portraits with a sensor's noise, as JPEG files of 12 megapixels."""
    (_, test), plain, _ = models.default("london_colour", 0, out)
    noise = np.random.default_rng(0).normal(0, 4, (3000, 4000, 1))
    print_headings("48 photographs", "Decoding at the least size", "`index`", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        for row, image in enumerate(test.images[:48]):
            large = (Image.fromarray(image).resize((4000, 3000)) + noise).clip(0, 255)
            Image.fromarray(large.astype(np.uint8)).save(Path(folder, f"{row}.jpg"), quality=90)

        def decode(side: int) -> None:
            for path in Path(folder).iterdir():
                with Image.open(path) as image:
                    image.draft("RGB", (side, side))
                    image.load()

        def index(model: Disentangler) -> None:
            Gallery(model).update(folder)

        for name, model, side in (
            ("Codes alone", plain, 128),
            ("With keypoints", unaligned.fitted("cowfaces", 1, out), 256),
        ):
            ways = {"least": partial(decode, side), "ours": partial(index, model)}
            least, ours = best_times(ways, 3).values()
            print_row(name, f"{least:.2f} s", f"{ours:.2f} s", f"{ours / least:.1f}")
