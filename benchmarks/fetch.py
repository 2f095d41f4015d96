"""Fetch the benchmarks' data from its makers, into the folder that UNBRAID_DATA names.

python -m benchmarks.fetch

Each set stays under its makers' terms; see benchmarks/README.md. One that is there is left alone.
"""

import hashlib
import io
import shutil
import sys
import tarfile
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pooch

import unbraid
from benchmarks import prepare
from benchmarks.datasets import data_folder
from unbraid.storage import atomic_write


class Source(NamedTuple):
    """Where one set comes from."""

    files: Mapping[str, str | None]  # each address, and its checksum if one is published
    prepare: Callable[[Path], prepare.Arrays] | None  # None keeps the files as they are
    pixels: str | None  # the digest of the images behind the published figures
    by_hand: str = ""  # why the user must get it


_MNIST = "https://ossci-datasets.s3.amazonaws.com/mnist/{}-ubyte.gz"
_LONDON = "doi:10.6084/m9.figshare.5047666.v5/{}_{}.zip"
# The makers' own address is gone. This is the copy that scikit-learn fetches.
_LFW_PAIRS = {
    "https://ndownloader.figshare.com/files/5976006#pairs.txt": (
        "sha256:ea42330c62c92989f9d7c03237ed5d591365e89b3e649747777b70e692dc1592"
    )
}
SOURCES = {
    "mnist.npz": Source(
        {
            _MNIST.format("train-images-idx3"): "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
            _MNIST.format("train-labels-idx1"): "md5:d53e105ee54ea40749a09fcbcd1e9432",
            _MNIST.format("t10k-images-idx3"): "md5:9fb629c4189551a2d022fa330f9573f3",
            _MNIST.format("t10k-labels-idx1"): "md5:ec29112dd5afa0611ce80d1b7f02629c",
        },
        prepare.mnist,
        "5b92582eb909c82a",
    ),
    "cifar10_grey.npz": Source(
        {
            "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz": (
                "md5:c32a1d4ab5d03f1284b67883e8d87530"
            )
        },
        prepare.cifar,
        "ea1e7d18c1023c94",
    ),
    "london.npz": Source(
        {_LONDON.format(e, p): None for e in prepare.EXPRESSIONS for p in prepare.LONDON_CENTRES},
        prepare.london,
        "48e6a42eaca6b6f0",
    ),
    "london_colour.npz": Source(
        {_LONDON.format(e, p): None for e in prepare.EXPRESSIONS for p in prepare.LONDON_CENTRES},
        prepare.london_colour,
        "28c082ebfcf129fc",
    ),
    "pointing04.npz": Source(
        {"http://crowley-coutaz.fr/HeadPoseDataSet/HeadPoseImageDatabase.tar.gz": None},
        prepare.pointing,
        "bebf14bb7119768b",
    ),
    "lfw.npz": Source(
        {"http://conradsanderson.id.au/lfwcrop/lfwcrop_color.zip": None, **_LFW_PAIRS},
        prepare.lfw,
        "60f62dd6d4d10389",
    ),
    "raw/lfw": Source(_LFW_PAIRS, None, None),
    "raw/att_faces": Source(
        {"https://www.cl.cam.ac.uk/Research/DTG/attarchive/pub/data/att_faces.zip": None},
        None,
        "991457d29a3de5d6",
    ),
    "yale_b.npz": Source(
        {"http://vision.ucsd.edu/extyaleb/CroppedYaleBZip/CroppedYale.zip": None},
        prepare.yale_b,
        "0355c1c12306b001",
        by_hand="It is for research only",
    ),
    "pie.npz": Source(
        {"http://www.cad.zju.edu.cn/home/dengcai/Data/FaceData.html#PIE_32x32.mat": None},
        prepare.pie,
        "951bd7df84a9d161",
        by_hand="It has no stated licence",
    ),
}


def fetch_all(sources: Mapping[str, Source], root: Path) -> list[str]:
    """Get every set that can be had, and return the names of the others."""
    missing = []
    for name, source in sources.items():
        try:
            note = "already here" if (root / name).exists() else fetch(source, root, name)
        except (OSError, ValueError, tarfile.TarError) as error:
            note = f"missing. {error}"
            missing.append(name)
        print(f"{name}: {note}", flush=True)
    return missing


def fetch(source: Source, root: Path, name: str) -> str:
    """Make ``root / name``, whole or not at all, and say how it compares with our copy."""
    target = root / name
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=root) as scratch:
        (unpacked := Path(scratch, "files")).mkdir()
        for address, checksum in source.files.items():
            path = _download(address, checksum, root / "downloads", source.by_hand)
            if path.name.endswith(".tar.gz"):
                shutil.unpack_archive(path, unpacked, filter="data")
            elif path.suffix == ".zip":
                shutil.unpack_archive(path, unpacked)
            else:
                shutil.copy(path, unpacked)
        if source.prepare is None:
            unpacked.rename(target)
        else:
            np.savez_compressed(buffer := io.BytesIO(), **source.prepare(unpacked))
            with atomic_write(target) as file:
                file.write(buffer.getvalue())
    if source.pixels is None or source.pixels == digest(target):
        return "fetched, and the same as the copy behind the published figures"
    return "fetched. Its pixels differ from the published figures' copy, so figures will differ too"


def digest(path: Path) -> str:
    return hashlib.sha256(unbraid.read(path).images.tobytes()).hexdigest()[:16]


def _download(address: str, checksum: str | None, folder: Path, by_hand: str) -> Path:
    path = folder / address.replace("#", "/").rpartition("/")[2]
    advice = f"Get {address}, and save it as {path}."
    if by_hand and not path.exists():
        raise FileNotFoundError(f"{by_hand}, so read its makers' terms first. {advice}")
    try:
        return Path(pooch.retrieve(address, checksum, path.name, folder))
    except OSError as error:
        raise OSError(f"{error}. {advice}") from error


if __name__ == "__main__":
    sys.exit(bool(fetch_all(SOURCES, data_folder())))
