"""From each set as its makers give it, to the 8-bit arrays that the benchmarks read."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import unbraid

Arrays = dict[str, np.ndarray]

SIDE = 48
# The middle of a 720-pixel square, whose top is at 330, in the 1350-pixel photographs.
LONDON_CENTRES = {
    "left_profile": 590,
    "left_3quarter": 655,
    "front": 675,
    "right_3quarter": 710,
    "right_profile": 775,
}
EXPRESSIONS = ("neutral", "smiling")
PIE_CAMERAS, PIE_FLASHES = (5, 7, 9, 27, 29), range(2, 23)
# Person 38 lacks three flashes from two cameras. Which three is a best guess from the pictures.
PIE_GAPS = {(38, camera, flash) for camera in (7, 27) for flash in (7, 8, 9)}


def mnist(folder: Path) -> Arrays:
    data = unbraid.read(folder, subject="digit")
    return {"images": data.images, "digit": data.labels["digit"].to_numpy(int)}


def cifar(folder: Path) -> Arrays:
    """The first 2,000 training images of each class and all the test images, interleaved."""
    parts = {}
    for split, files, quota in (("train", "data_batch_*", 2000), ("test", "test_batch*", 1000)):
        batches = [np.fromfile(path, np.uint8) for path in _files(folder, files)]
        records = np.concatenate(batches).reshape(-1, 1 + 3 * 32 * 32)
        classes = records[:, 0]
        rank = pd.Series(classes).groupby(classes).cumcount().to_numpy()
        order = np.lexsort((classes, rank))[: (rank < quota).sum()]
        colour = records[order, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        parts[split] = [Image.fromarray(image).convert("L") for image in colour]
    splits = np.repeat([*parts], [*map(len, parts.values())])
    return {"images": np.array([*parts["train"], *parts["test"]]), "split": splits}


def london(folder: Path) -> Arrays:
    rows = []
    for path in _files(folder, "[0-9]*_[0-9]*.jpg"):  # A person's number, then the view's.
        expression, _, pose = path.parent.name.partition("_")
        left = LONDON_CENTRES[pose] - 360
        picture = _reduced(path, (left, 330, left + 720, 1050))
        rows.append((picture, int(path.name.partition("_")[0]), pose, expression))
    return _columns(rows, "identity", "pose", "expression")


def london_colour(folder: Path) -> Arrays:
    """The whole head, in the same rows."""
    images = []
    for path in _files(folder, "[0-9]*_[0-9]*.jpg"):
        with Image.open(path) as image:
            head = image.convert("RGB").crop((135, 135, 1215, 1215))
        images.append(np.asarray(head.resize((128, 128), Image.Resampling.LANCZOS)))
    return london(folder) | {"images": np.array(images)}


def pointing(folder: Path) -> Arrays:
    """A square about each face, of one size for each person and series, inside the frame."""
    found = []
    for path in _files(folder, "person*.jpg"):
        name = re.fullmatch(r"person\D*(\d\d)(\d)\d\d([+-]\d+)([+-]\d+)", path.stem)
        if name and path.parent.name.startswith("Person"):
            x, y, *sides = map(int, path.with_suffix(".txt").read_text("ascii").split()[-4:])
            found.append((path, *map(int, name.groups()), x, y, max(sides)))
    faces = pd.DataFrame(
        found, columns=["path", "identity", "series", "tilt", "pan", "x", "y", "side"]
    )
    faces["side"] = (
        1.2 * faces.groupby(["identity", "series"])["side"].transform("median")
    ).round()
    rows = []
    for face in faces.itertuples():
        left = np.clip(round(face.x - face.side / 2), 0, 384 - face.side)
        top = np.clip(round(face.y - face.side / 2), 0, 288 - face.side)
        picture = _reduced(face.path, (left, top, left + face.side, top + face.side))
        rows.append((picture, face.identity, face.tilt, face.pan))
    return _columns(rows, "identity", "tilt", "pan")


def lfw(folder: Path) -> Arrays:
    """``fold`` is that of ``pairs.txt`` in which a person appears, or -1."""
    lines = (folder / "pairs.txt").read_text("ascii").splitlines()[1:]
    folds = {word: i // 600 for i, line in enumerate(lines) for word in line.split()}
    shots = sorted((*path.stem.rsplit("_", 1), path) for path in _files(folder, "*.ppm"))
    rows = [(_reduced(path), name, int(shot), folds.get(name, -1)) for name, shot, path in shots]
    return _columns(rows, "identity", "shot", "fold")


def yale_b(folder: Path) -> Arrays:
    """``light`` numbers the sorted pairs of azimuth and elevation."""
    paths = _files(folder, "yaleB*_P00A*E*.pgm")
    numbers = np.array([re.findall(r"[B+-]\d+", path.stem) for path in paths])
    people, angles = np.char.lstrip(numbers[:, 0], "B").astype(int), numbers[:, 1:].astype(int)
    lights = np.unique(angles, axis=0, return_inverse=True)[1]
    return _columns(zip(map(_reduced, paths), people, lights, strict=True), "identity", "light")


def pie(folder: Path) -> Arrays:
    """The illumination session. The file gives only the person; the order gives the rest."""
    data = unbraid.read(folder / "PIE_32x32.mat")
    people, rows = data.labels["identity"].to_numpy(int), []
    for person in np.unique(people).tolist():
        shots = [(person, camera, flash) for camera in PIE_CAMERAS for flash in PIE_FLASHES]
        shots = [shot for shot in shots if shot not in PIE_GAPS]
        images = data.images[people == person][15 : 15 + len(shots)]
        rows += [(image, *shot, "illum") for image, shot in zip(images, shots, strict=True)]
    return _columns(rows, "identity", "pose", "light", "session")


def _files(folder: Path, pattern: str) -> list[Path]:
    return sorted(folder.rglob(pattern), key=lambda path: path.name)


def _reduced(path: Path, box: tuple[float, float, float, float] | None = None) -> np.ndarray:
    with Image.open(path) as image:
        grey = image.convert("L").crop(box)
    return np.asarray(grey.resize((SIDE, SIDE), Image.Resampling.LANCZOS))


def _columns(rows: Iterable[tuple], *factors: str) -> Arrays:
    return dict(zip(["images", *factors], map(np.array, zip(*rows, strict=True)), strict=True))
