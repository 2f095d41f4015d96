"""Rebuild every published table and figure.

python -m benchmarks.reproduce [--quick] [--jobs N]

Each job's tables go to a file in figures/, and the manual's pictures to docs/. A job that has its
file is skipped, so an interrupted run goes on where it stopped.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.running import OUT, claim

DOCS = Path("docs")
# Each takes one core, and counts only its own processor time. A set that may be missing has a job
# of its own.
SIDE_BY_SIDE = [
    "faces london",
    "edits london_colour",
    "pictures",
    "pages",
    "catalogue quality twins",
    *(f"nuisance {name}" for name in ("cells", "london", "digits", "cars")),
    "edits cars",
    "angles",
    "swaps",
    "robustness",
    *(f"unaligned {name}" for name in ("cowfaces", "grocery", "nyala", "rivals")),
    *(f"unaligned {name}" for name in ("pretrained", "unlabelled", "daily", "manual")),
    "faces yale",
    *(f"edits {name}" for name in ("pie", "yale")),
    *(f"labels {name}" for name in ("london", "pie")),
    *(f"leaks {name}" for name in ("london", "pie", "yale")),
    *(f"photographs {name}" for name in ("pku", "london", "cars")),
    *(f"ablations {name}" for name in ("parts", "machine", "interactions", "causes")),
    *(f"ablations {name}" for name in ("pose", "expression")),
    *(f"matching {name}" for name in ("affine", "london", "expression", "lfw")),
    "relations",
    "flipped_mnist",
    "generating",
    "rotated_mnist",
    "lfw",
    *(f"speed {name}" for name in ("precision", "widths", "race")),
    "catalogue speed",
]
# These are timed by the clock, so each has the machine to itself.
ALONE = ["search", "unaligned speed", "unaligned large", "speed photographs"]
ON_EVERY_CORE = [
    f"speed {x}" for x in ("release", "busy", "ratios", "start-up", "gpu", "processes", "scale")
]
JOBS = [*SIDE_BY_SIDE, *ALONE, *ON_EVERY_CORE]


def run(job: str) -> bool:
    """Whether the job has its tables, from this run or an earlier one."""
    tables = OUT / f"{job.replace(' ', '-')}.md"
    if not tables.exists():
        module, *arguments = job.split()
        command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
        one_thread = os.environ | {"OMP_NUM_THREADS": "1"}  # The thread count changes rounding.
        variables, start = None if job in ON_EVERY_CORE else one_thread, time.perf_counter()
        done = subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=False)
        if done.returncode == 0:
            tables.write_bytes(done.stdout)
        outcome = "failed" if done.returncode else "finished"
        print(f"{job} {outcome} after {time.perf_counter() - start:.0f} s", flush=True)
    return tables.exists()


def try_quickly() -> None:
    from benchmarks import quick  # It imports PyTorch, which a full run leaves to its jobs.

    with tempfile.TemporaryDirectory() as folder:
        for job in quick.JOBS:
            quick.run(job, Path(folder))


def reproduce(at_once: int) -> None:
    claim(OUT)
    with ThreadPoolExecutor(at_once) as pool:
        finished = [*pool.map(run, SIDE_BY_SIDE)]
    finished += map(run, [*ALONE, *ON_EVERY_CORE])
    for picture in [*DOCS.glob("*.png"), *DOCS.glob("*.jpg")]:
        if (OUT / picture.name).exists():
            shutil.copy(OUT / picture.name, picture)
    if failed := [job for job, is_done in zip(JOBS, finished, strict=True) if not is_done]:
        sys.exit(f"These did not finish: {', '.join(failed)}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only try them, and keep nothing")
    parser.add_argument("--jobs", type=int, default=2, help="how many run at once")
    arguments = parser.parse_args()
    if arguments.quick:
        try_quickly()
    else:
        reproduce(arguments.jobs)
