import hashlib
import io
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import unbraid
from benchmarks import prepare
from benchmarks.fetch import SOURCES, Source, fetch_all


@pytest.fixture
def publish(tmp_path):
    """Puts an archive of files on a local server, and returns its address and checksum."""
    (site := tmp_path / "site").mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()

    def publish(name, kind, files):
        for file, content in files.items():
            (path := tmp_path / name / file).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        archive = site / shutil.make_archive(site / name, kind, tmp_path / name)
        checksum = "md5:" + hashlib.md5(archive.read_bytes()).hexdigest()
        return {f"http://127.0.0.1:{server.server_port}/{archive.name}": checksum}

    yield publish
    server.shutdown()
    server.server_close()


def encoded(pixels, kind):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def test_london_is_fetched_cropped_and_labelled(publish, tmp_path, capsys):
    photo = np.zeros((1350, 1350), np.uint8)
    photo[330:1050, 230:950] = 200  # Just the left profile's square.
    files = {
        "smiling_left_profile/007_06.jpg": encoded(photo, "jpeg"),
        "__MACOSX/._007_06.jpg": b"",
    }
    pixels = hashlib.sha256(np.full((48, 48), 200, np.uint8).tobytes()).hexdigest()[:16]
    sources = {"london.npz": Source(publish("a", "zip", files), prepare.london, pixels)}
    assert fetch_all(sources, tmp_path / "data") == []
    data = unbraid.read(tmp_path / "data/london.npz")
    assert data.labels.to_numpy().tolist() == [[7, "left_profile", "smiling"]]
    assert np.abs(data.images - 200.0).max() <= 1
    fetch_all(sources, tmp_path / "data")
    assert capsys.readouterr().out.endswith("already here\n")


def test_cifar_is_interleaved_by_class(publish, tmp_path, capsys):
    records = np.repeat([[1, 10], [1, 11], [0, 12]], [1, 3072], axis=1).astype(np.uint8).tobytes()
    files = {f"bin/{name}.bin": records for name in ("data_batch_1", "test_batch")}
    expected = np.repeat(np.uint8([12, 10, 11] * 2), 32 * 32)
    pixels, address = hashlib.sha256(expected).hexdigest()[:16], publish("c", "gztar", files)
    sources = {
        "a.npz": Source(address, prepare.cifar, pixels),
        "b.npz": Source(address, prepare.cifar, "0"),
    }
    fetch_all(sources, tmp_path / "data")
    same, other = capsys.readouterr().out.splitlines()
    assert "the same as" in same
    assert "pixels differ" in other


def test_lfw_gets_its_folds_from_the_pairs(tmp_path):
    (tmp_path / "pairs.txt").write_text("2 300\n" + "Al_B 1 2\n" * 600 + "Cy 1 Al 1\n")
    for name in ("Al_B_0002", "Al_0001", "Di_0001"):
        Image.new("RGB", (64, 64)).save(tmp_path / f"{name}.ppm")
    found = {name: column.tolist() for name, column in prepare.lfw(tmp_path).items()}
    del found["images"]
    assert found == {"identity": ["Al", "Al_B", "Di"], "shot": [1, 2, 1], "fold": [1, 0, -1]}


def test_a_set_that_cannot_be_had_is_explained_and_stops_no_other(publish, tmp_path, capsys):
    files = publish("orl", "zip", {"s1/1.pgm": encoded(np.zeros((4, 4), np.uint8), "ppm")})
    (address,) = files
    sources = {
        "corrupt": Source({address: "md5:" + "0" * 32}, None, None),
        "gone": Source({address + ".old": None}, None, None),
        "restricted": Source(files, None, None, by_hand="It is restricted"),
        "raw/orl": Source(files, None, None),
    }
    root = tmp_path / "data"
    assert fetch_all(sources, root) == ["corrupt", "gone", "restricted"]
    corrupt, gone, restricted, _ = capsys.readouterr().out.splitlines()
    assert "does not match the known hash" in corrupt
    assert "404" in gone
    assert f"save it as {root / 'downloads/orl.zip'}" in restricted
    assert sorted(path.name for path in root.iterdir()) == ["downloads", "raw"]
    assert fetch_all(sources, root) == [
        "corrupt",
        "gone",
    ]  # The file is now where it was asked for.


def test_real_downloads_become_the_published_arrays(real_data, tmp_path):
    raw = real_data / "raw"
    digits = prepare.mnist(raw / "mnist")
    assert (
        hashlib.sha256(digits["images"].tobytes()).hexdigest()[:16] == SOURCES["mnist.npz"].pixels
    )
    yale, published = prepare.yale_b(raw / "CroppedYale"), np.load(real_data / "yale_b.npz")
    people = dict(zip(map(bytes, published["images"]), published["identity"], strict=True))
    assert [people[bytes(image)] for image in yale["images"]] == yale["identity"].tolist()

    shutil.copy(raw / "PIE_32x32_first10.mat", tmp_path / "PIE_32x32.mat")
    pie, published = prepare.pie(tmp_path), np.load(real_data / "pie.npz")
    rows = (published["session"] == "illum") & (published["identity"] <= 10)
    for factor in ("identity", "pose", "light"):
        assert_array_equal(pie[factor], published[factor][rows])
    assert np.abs(pie["images"] - published["images"][rows].astype(int)).mean() < 5  # a JPEG copy
    heads = prepare.pointing(raw / "HeadPoseImageDatabase")
    assert (heads["tilt"][:4].tolist(), heads["pan"][:4].tolist()) == (
        [-90, 0, 0, 15],
        [0, -90, 0, 90],
    )
