"""A benchmark's command line: its parts or folds, and the folder for its figures."""

import argparse
import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path

import pandas as pd

OUT, PACKAGE = Path("figures"), Path(find_spec("unbraid").origin).parent
Figures = Mapping[str, float]


def source_digest() -> str:
    files = sorted(path for path in PACKAGE.rglob("*.*") if path.suffix != ".pyc")
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:12]


def claim(out: Path) -> None:
    """What the folder holds is used again, so it must all come from the present code."""
    out.mkdir(exist_ok=True)
    stamp, digest = out / "source.txt", source_digest()
    if not stamp.exists():
        stamp.write_text(digest)
    if stamp.read_text() != digest:
        raise SystemExit(f"The figures in {out} are of another version of unbraid. Move them away.")


def _parse(parser: argparse.ArgumentParser, names: Collection[str]) -> argparse.Namespace:
    parser.add_argument("names", nargs="*", help=f"any of {list(names)}; by default all")
    parser.add_argument("--out", type=Path, default=OUT)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in names]:
        parser.error(f"{unknown} is not among {list(names)}")
    claim(arguments.out)
    return arguments


def run_parts(description: str | None, parts: Mapping[str, Callable[[Path], None]]) -> Path:
    """Call the parts that the command line names with the folder for figures, and return it."""
    arguments = _parse(argparse.ArgumentParser(description=description), parts)
    for name in arguments.names or parts:
        parts[name](arguments.out)
    return arguments.out


def run_folds(
    description: str | None,
    prefix: str,
    sets: Mapping[str, Iterable[int]],
    measure: Callable[[str, int, Path], Figures],
) -> dict[str, pd.DataFrame]:
    """A row for each fold of each set that the command line names. Each is measured once."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--folds", type=int, nargs="+", help="by default, those of the manual")
    arguments = _parse(parser, sets)

    def figures(name: str, fold: int) -> Figures:
        if not (path := arguments.out / f"{prefix}-{name}-{fold}.json").exists():
            path.write_text(json.dumps(measure(name, fold, arguments.out), default=float))
        return json.loads(path.read_text())

    return {
        name: pd.DataFrame([figures(name, fold) for fold in arguments.folds or sets[name]])
        for name in arguments.names or sets
    }
