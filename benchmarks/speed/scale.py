"""Whole commands on large data, and in several processes. Memory is read as Linux reports it."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks import synthetic
from benchmarks.tables import print_headings, print_row

SIZES, N_SHARED = (5000, 50_000), 100_000
SHIFTS = [(down, right) for down in (-1, 1) for right in (-4, -2, 0, 2, 4)]
# The default number of steps grows with the data, and would hide what the data itself costs.
LABELLED = "images --pattern {subject}/{shift}.png"
COMMANDS = {
    "fit": f"fit {LABELLED} --max-steps 300 --drawing-steps 0 --out model",
    "encode": "encode model images --out codes.npz",
    "index": "index model images --out gallery",
    "identify": "identify gallery images --out names.csv",
    "cluster": "cluster model images --out groups.csv",
    "audit": f"audit model {LABELLED} --report audit.html",
    "evaluate": f"evaluate model {LABELLED} --report report.html",
}
# Not getrusage, whose peak starts from that of the parent.
_WITH_PEAK = """
import atexit, shutil, unbraid.cli
atexit.register(shutil.copyfile, "/proc/self/status", "status")
unbraid.cli.main()
"""


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int
    result_bytes: int


def write_data(folder: Path, n_images: int) -> None:
    """Digits, and then their transposes, each a subject of its own in ten places."""
    digits, n_subjects = synthetic.digits()[0].astype(np.uint8), n_images // len(SHIFTS)
    subjects = np.concatenate([digits, digits.swapaxes(1, 2)])[:n_subjects]
    images = np.stack([np.roll(subjects, shift, (1, 2)) for shift in SHIFTS], axis=1)
    labels = pd.MultiIndex.from_product([range(n_subjects), [*"abcdefghij"]])
    for (subject, shift), image in zip(labels, images.reshape(-1, 28, 28), strict=True):
        (parent := folder / "images" / str(subject)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(parent / f"{shift}.png", compress_level=1)


def seconds_of(launcher: list[str], command: str, folder: Path, **variables: str) -> float:
    """``command`` ends with its result, which is made afresh."""
    arguments = command.split()
    (folder / arguments[-1]).unlink(missing_ok=True)
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *launcher, *arguments],
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start


def cost(command: str, folder: Path) -> Cost:
    seconds = seconds_of(["-c", _WITH_PEAK], command, folder)
    kilobytes = (folder / "status").read_text().partition("VmHWM:")[2].split()[0]
    return Cost(seconds, 1024 * int(kilobytes), (folder / command.split()[-1]).stat().st_size)


def scale(_: Path, sizes: tuple[int, int] = SIZES) -> None:
    headings = ("Time", "Ratio", "Peak memory, MB", "Its growth", "The result's growth")
    print_headings(f"{sizes[0]:,} images, and {sizes[1]:,}", *headings)
    with tempfile.TemporaryDirectory() as root:
        folders = [Path(root, str(size)) for size in sizes]
        for folder, size in zip(folders, sizes, strict=True):
            folder.mkdir()
            write_data(folder, size)
        for name, command in COMMANDS.items():
            few, many = (cost(command, folder) for folder in folders)
            print_row(
                f"`{name}`",
                f"{few.seconds:.0f} s, {many.seconds:.0f} s",
                f"{many.seconds / few.seconds:.1f}×",
                f"{few.peak_bytes / 1e6:,.0f}, {many.peak_bytes / 1e6:,.0f}",
                f"{(many.peak_bytes - few.peak_bytes) / 1e6:,.0f}",
                f"{(many.result_bytes - few.result_bytes) / 1e6:z,.0f}",
            )


def processes(_: Path) -> None:
    """Each process has one thread, as if it had a machine of that size to itself."""
    print_headings(f"{N_SHARED:,} files", "One process", "Two", "Speed-up")
    torchrun = "-m torch.distributed.run --standalone --nproc-per-node 2"
    with tempfile.TemporaryDirectory() as root:
        write_data(Path(root), N_SHARED)
        for name in ("fit", "encode", "index"):
            command = COMMANDS[name]
            one, two = (
                seconds_of(launcher.split(), command, Path(root), OMP_NUM_THREADS="1")
                for launcher in ("-m unbraid", f"{torchrun} -m unbraid")
            )
            print_row(f"`{name}`", f"{one:.0f} s", f"{two:.0f} s", f"{one / two:.2f}×")
