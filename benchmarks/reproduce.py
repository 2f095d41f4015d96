"""Rebuild every published table and figure.

python -m benchmarks.reproduce [--quick]

Each job's tables go to a file in figures/, and the manual's pictures to docs/. A job that has its
file is skipped, so an interrupted run goes on where it stopped.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import quick

OUT, DOCS = Path("figures"), Path("docs")
# A job for each set where one may be missing. The first leaves the model that later ones draw.
JOBS = [
    "faces london",
    "ablations parts layers pose expression",
    "pictures",
    *(f"edits {name}" for name in ("london", "cars", "yale", "pie")),
    "pages",
    *(f"faces {name}" for name in ("pie", "jitter", "yale")),
    *(f"leaks {name}" for name in ("london", "pie", "yale")),
    *(f"labels {name} --folds 0" for name in ("london", "pie")),
    *(f"nuisance {name}" for name in ("cells", "london", "digits", "cars")),
    "photographs pku --folds 0 1 2",
    "photographs orl --folds 0 1 2 3",
    "photographs london",
    "photographs cars --folds 0",
    "ablations interactions",
    "sizes",
    "angles",
    "lfw",
    "ablations machine",
    "flipped_mnist",
    *(f"matching {name}" for name in ("affine", "london", "expression", "lfw", "pie", "digits")),
    "rotated_mnist",
    "relations",
    "search",
    "catalogue quality twins speed",
    "speed precision race whole",
    "speed ratios shares editing start-up scale processes",
]
ON_EVERY_CORE = JOBS[-1:]


def run(job: str) -> bool:
    """Whether the job has its tables, from this run or an earlier one."""
    tables = OUT / f"{job.replace(' ', '-')}.md"
    if not tables.exists():
        print(f"Running {job}", flush=True)
        module, *arguments = job.split()
        command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
        one_thread = os.environ | {"OMP_NUM_THREADS": "1"}  # The thread count changes rounding.
        variables = None if job in ON_EVERY_CORE else one_thread
        done = subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=False)
        if done.returncode == 0:
            tables.write_bytes(done.stdout)
    return tables.exists()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only try them, and keep nothing")
    if parser.parse_args().quick:
        with tempfile.TemporaryDirectory() as folder:
            for job in quick.JOBS:
                quick.run(job, Path(folder))
        return
    OUT.mkdir(exist_ok=True)
    failed = [job for job in JOBS if not run(job)]
    for picture in [*DOCS.glob("*.png"), *DOCS.glob("*.jpg")]:
        if (OUT / picture.name).exists():
            shutil.copy(OUT / picture.name, picture)
    if failed:
        sys.exit(f"These did not finish: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
