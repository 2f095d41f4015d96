"""What is done for data that is too large to hold, tried on small data under a small limit."""

import pickle
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import unbraid
from tests.conftest import quick, quick_matcher, write_folder
from unbraid import InputError, InputWarning
from unbraid.io import blocks, decoding


@pytest.fixture
def little_room(monkeypatch):
    def shrink():
        monkeypatch.setattr(blocks, "MAX_HELD_BYTES", 1000)
        monkeypatch.setattr(blocks, "_VALUES_PER_BLOCK", 2000)
        monkeypatch.setattr("unbraid.io.pictures._PART_VALUES", 2000)

    return shrink


@pytest.fixture
def two_workers(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)


def is_on_disk(array):
    return isinstance(array, np.memmap) or (array.base is not None and is_on_disk(array.base))


@pytest.mark.parametrize("many", [10, 10**6], ids=["processes", "threads"])
def test_files_that_are_decoded_in_parallel_keep_their_rows(
    tmp_path, monkeypatch, tiles, little_room, two_workers, many
):
    little_room()
    monkeypatch.setattr("unbraid.io.pictures.MANY", many)
    for place, X in (("one", tiles[0]), ("two", tiles[0][::-1])):  # Workers must follow a move.
        names = write_folder(tmp_path / place / "data", X, tiles[1])
        monkeypatch.chdir(tmp_path / place)
        bad, *good, last = sorted(names)
        (tmp_path / place / "data" / bad).write_text("not a picture")
        Image.new("RGB", (12, 12), "red").save(f"data/{last}")
        with pytest.warns(InputWarning, match="Left out 1 of 96"):
            data = unbraid.read("data", skip_bad=True)
        assert is_on_disk(data.images)
        assert (data.names, data.skipped) == ([*good, last], {bad: "not an image"})
        assert_array_equal(data.images[:-1], X[[*map(names.index, good)], ..., None].repeat(3, 3))
        assert data.images[-1, 0, 0].tolist() == [255, 0, 0]


def test_large_images_are_drawn_a_few_at_a_time(model, new_tiles, monkeypatch):
    X, sizes, located = new_tiles[0][:9], [], type(model)._located
    expected = model.swap(X, X[::-1], "place")
    monkeypatch.setattr("unbraid.io.blocks._VALUES_PER_BLOCK", 8 * X[0].size)
    monkeypatch.setattr(type(model), "_located", lambda m, x: sizes.append(len(x)) or located(m, x))
    np.testing.assert_allclose(model.swap(X, X[::-1], "place"), expected, atol=0.5)
    assert sizes == [4, 4, 4, 4, 1, 1]


def test_a_worker_that_decodes_does_not_load_pytorch(tmp_path, tiles):
    write_folder(tmp_path, *tiles)
    job = pickle.dumps((decoding.each_in_worker, unbraid.read(tmp_path).files[:5]))
    script = "import pickle, sys; pickle.load(sys.stdin.buffer); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], input=job).strip() == b"False"


@pytest.mark.filterwarnings("error")
def test_too_little_temporary_space_is_found_at_once(tmp_path, monkeypatch, tiles, little_room):
    little_room()
    write_folder(tmp_path, *tiles)
    usage = shutil.disk_usage(tmp_path)._replace(free=5000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match="TMPDIR"):
        unbraid.read(tmp_path)


def test_a_large_npy_is_mapped_and_a_truncated_one_refused(tmp_path, tiles, little_room):
    little_room()
    np.save(path := tmp_path / "a.npy", tiles[0])
    data = unbraid.read(path)
    assert is_on_disk(data.images)
    assert is_on_disk(data[::-1].images)
    assert_array_equal(data[::-1].images, tiles[0][::-1])
    (tmp_path / "b.npy").write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match="Cannot read"):
        unbraid.read(tmp_path / "b.npy")


@pytest.mark.parametrize("mode", ["c", "r+"])
def test_reading_a_map_loses_no_change_to_it(tmp_path, mode):
    np.save(tmp_path / "a.npy", np.zeros((4, 5000)))
    mapped = np.load(tmp_path / "a.npy", mmap_mode=mode)
    mapped[:] = 7
    blocks.take(np.asarray(mapped)[1:], [0])
    assert (mapped == 7).all()


@pytest.mark.parametrize("order", "CF")
def test_scattered_rows_of_a_map_come_in_the_order_asked(tmp_path, monkeypatch, order):
    monkeypatch.setattr(blocks, "_HUGE_PAGE", 16)
    rng = np.random.default_rng(0)
    np.save(tmp_path / "a.npy", held := np.asarray(rng.random((300, 3)), order=order))
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
    for rows in (rng.integers(-300, 300, 200), rng.random(300) < 0.5, np.arange(0), np.s_[9:0:-2]):
        assert_array_equal(blocks.take(mapped, rows), held[rows])
        assert_array_equal(blocks.take(mapped[::-1], rows), held[::-1][rows])


@pytest.mark.parametrize("make", [quick, quick_matcher])
@pytest.mark.parametrize("features", ["pixels", "conv"])
def test_a_streamed_fit_and_evaluation_equal_those_in_memory(
    tmp_path, tiles, little_room, make, features
):
    X, y = tiles
    held = make(features=features, precision="float32").fit(X, y)
    expected = unbraid.evaluate(held, X, y).factors["who"]
    little_room()
    np.save(tmp_path / "a.npy", X)
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
    streamed = make(features=features, precision="float32").fit(mapped, y)
    assert_allclose(streamed.pairwise(mapped), held.pairwise(X), atol=1e-3)
    found = unbraid.evaluate(streamed, mapped, y).factors["who"]
    assert found.verification.auroc == pytest.approx(expected.verification.auroc, abs=1e-4)
    assert found.accuracy == expected.accuracy


def test_a_gallery_that_is_built_in_parts_equals_one_built_at_once(
    tmp_path, model, tiles, little_room
):
    write_folder(tmp_path, *tiles)
    data = unbraid.read(tmp_path)
    whole = unbraid.Gallery(model).add(data)
    little_room()
    parted = unbraid.Gallery(model)
    assert parted.update(tmp_path).added == data.names
    assert_array_equal(parted.thumbnails(data.names), whole.thumbnails(data.names))
    assert_allclose(parted.search(data).scores, whole.search(data).scores, atol=1e-5)
    Image.fromarray(tiles[0][0].T).save(tmp_path / data.names[50])
    assert parted.update(tmp_path) == ([], [data.names[50]], [])


def test_a_gallery_with_more_names_than_a_header_holds(tmp_path, model, tiles):
    names = [f"{row}{'x' * 1_100_000}" for row in range(96)]
    unbraid.Gallery(model).add(tiles[0], names).save(tmp_path / "g")
    assert unbraid.load(tmp_path / "g").names == names


def test_a_mapped_array_is_never_copied_whole(tmp_path, monkeypatch):
    """NumPy reports its allocations to tracemalloc."""
    monkeypatch.setattr(blocks, "MAX_HELD_BYTES", 2**20)
    monkeypatch.setattr(blocks, "_VALUES_PER_BLOCK", 2**18)
    monkeypatch.setattr("unbraid.training.defaults.LAYER_SAMPLE", 200)
    X = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float32, (20_000, 2000))
    X[:] = np.random.default_rng(0).random(X.shape, np.float32)
    model, y = quick(groups={"who": 4, "rest": 4}), {"who": np.arange(len(X)) // 4}
    tracemalloc.start()
    try:
        unbraid.evaluate(model.fit(X, y), X, y)
        unbraid.Gallery(model).add(X, range(len(X)))
        assert tracemalloc.get_traced_memory()[1] < X.nbytes
    finally:
        tracemalloc.stop()
