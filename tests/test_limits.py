"""Small files that claim huge sizes, in a process that has too little memory to believe them."""

import gzip
import io
import json
import os
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import openpyxl
import pytest
import scipy.io
import scipy.sparse
from PIL import Image

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")

CAPPED = """
import json, math, resource, sys, time
import numpy as np
import unbraid, unbraid.estimators
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (math.ceil(time.process_time()) + 120,) * 2)
"""
READING = """
messages = {}
for name in sys.argv[1:]:
    try:
        unbraid.read(name, image_size=10**5 if name == "small.png" else None)
    except unbraid.InputError as error:
        messages[name] = str(error)
print(json.dumps(messages))
"""
SEARCHING = """
X = np.random.default_rng(0).normal(size=(30_000, 8))
model = unbraid.Disentangler({"who": 8}, max_steps=2).fit(X[:200], np.arange(200) // 4)
print(json.dumps(unbraid.Gallery(model).add(X, range(len(X))).search(X, k=1).scores.min().item()))
"""


def run_capped(script, folder, *arguments):
    single = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    command = [sys.executable, "-c", CAPPED + script, *arguments]
    done = subprocess.run(command, cwd=folder, env=os.environ | single, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def png_of(side):
    Image.new("RGB", (1, 1)).save(buffer := io.BytesIO(), "png")
    data = buffer.getvalue()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def npy_of(shape):
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
    return buffer.getvalue()


def zip_of(content, claimed=None):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("images.npy", content)
        archive.filelist[0].file_size = claimed or len(content)
    return buffer.getvalue()


def test_inputs_past_a_limit_are_refused_before_they_are_unpacked(tmp_path):
    files = {
        "large.png": png_of(13_200),
        "vast.png": png_of(100_000),
        "small.png": png_of(1),
        "shape.npy": npy_of((10**6, 10**6)),
        "header.npy": b"\x93NUMPY\x02\x00" + struct.pack("<I", 2**32 - 1),
        "shape.npz": zip_of(npy_of((10**6, 10**6))),
        "packed.npz": zip_of(npy_of((2, 2)), claimed=2**40),
        "packed.xlsx": zip_of(b"", claimed=2**40),
        "a-idx3-ubyte.gz": gzip.compress(struct.pack(">4I", 0x803, 10**5, 10**5, 10**5)),
        "ragged.csv": b"1," * 50_000 + b"\n1" * 50_000,
        "long.csv": b"",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    os.truncate(tmp_path / "long.csv", 2**31)
    scipy.io.savemat(tmp_path / "sparse.mat", {"fea": scipy.sparse.csc_array((10**9, 100))})
    workbook = openpyxl.Workbook()
    workbook.active["XFD1048576"] = 1
    workbook.save(tmp_path / "corner.xlsx")

    names = [path.name for path in tmp_path.iterdir()]
    messages = run_capped(READING, tmp_path, *names)
    assert [name for name in names if "limit" not in messages.get(name, "")] == []


def test_a_search_never_holds_all_of_its_scores(tmp_path):
    """They would take 3.6 GB."""
    assert run_capped(SEARCHING, tmp_path) == pytest.approx(1, abs=1e-5)
