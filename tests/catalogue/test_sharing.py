"""One gallery among threads and processes."""

import copy
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import unbraid
from tests.conftest import make_rolls, write_folder
from unbraid import Gallery, InputError, InputWarning
from unbraid.catalogue.indexes import MatcherIndex


def test_threads_add_remove_search_and_save_at_once(model, new_tiles, tmp_path):
    X = new_tiles[0]
    gallery = Gallery(model).add(np.repeat(X[-1:], 25, axis=0), range(-25, 0))
    gallery.add(X[:1], ["kept"])

    def add(thread):
        for step in range(25):
            gallery.add(X[6 + step], f"{thread}/{step}", subjects=thread)

    def remove():
        for name in range(-25, 0):
            gallery.remove([name]).save(tmp_path / "g")

    with ThreadPoolExecutor(5) as pool:
        jobs = [pool.submit(remove), *(pool.submit(add, thread) for thread in range(4))]
        while not all(job.done() for job in jobs):
            assert gallery.search(X[0], 1).names.item() == "kept"
    assert [job.result() for job in jobs] == [None] * 5
    gallery.save(tmp_path / "g")
    loaded = unbraid.load(tmp_path / "g")
    assert len(loaded) == 101
    assert loaded.subjects[1:] == [int(name[0]) for name in loaded.names[1:]]
    for step, names in enumerate(loaded.search(X[6:31], 4).names):
        assert sorted(names) == [f"{thread}/{step}" for thread in range(4)]


@pytest.mark.parametrize("twin", [copy.copy, lambda g: pickle.loads(pickle.dumps(g))])
def test_a_copy_goes_its_own_way(model, new_tiles, twin):
    X = new_tiles[0][::6]
    first = Gallery(model).add(X[:8], range(8))
    second = twin(first)
    first.add(X[8], "a", subjects="ann"), second.add(X[9], "b")
    assert (first.names[8:], second.names[8:], second.subjects[8:]) == (["a"], ["b"], [None])
    assert_allclose([g.search(x, 1).scores for g, x in ((first, X[8]), (second, X[9]))], 1, 1e-5)


def test_saving_never_undoes_the_work_of_another(model, new_tiles, tmp_path):
    X, path = new_tiles[0], tmp_path / "g"
    Gallery(model).add(X[0], "a").save(path)
    first, second = unbraid.load(path), unbraid.load(path)
    for name in "bc":
        first.add(X[1], name).save(path)
    with pytest.raises(InputError, match="has changed since"):
        second.add(X[2], "d").save(path)
    assert unbraid.load(path).names == ["a", "b", "c"]
    second.save(path, overwrite=True)
    assert unbraid.load(path).names == ["a", "d"]


@pytest.mark.skipif(sys.platform == "win32", reason="its pipes cannot be waited on like this")
def test_a_second_writer_waits_and_keeps_the_work_of_the_first(model, new_tiles, tmp_path):
    X, y = new_tiles
    write_folder(tmp_path / "d", X[:6], y[:6])
    model.save(tmp_path / "m")
    Gallery(model).add(X[6:8], ["a", "b"]).save(tmp_path / "g")
    command = [sys.executable, "-m", "unbraid", "index", "m", "d", "--out", "g"]
    with unbraid.editing(tmp_path / "g") as gallery:
        other = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
        assert other.stderr.readline().startswith("Waiting")
        gallery.remove("a")
    assert "7 images: 6 added" in other.communicate()[1]
    assert unbraid.load(tmp_path / "g").names[0] == "b"


def test_an_add_neither_copies_the_gallery_nor_slows_the_next_search(roller, monkeypatch):
    queries, items, _ = make_rolls(2200, seed=1)
    gallery = Gallery(roller).add(items[:2150], range(2150))
    gallery.search(queries[0])
    place, seen, half = gallery.contents.index.codes.data_ptr(), [], MatcherIndex._half
    monkeypatch.setattr(MatcherIndex, "_half", lambda *a: seen.append(len(a[1])) or half(*a))
    for row in range(2150, 2160):
        hit = gallery.add(items[row], [row]).search(items[row], 1)[0][0]
        assert_allclose(hit.score, roller.similarity(items[row], items[int(hit.name)]), atol=1e-3)
        assert hit.score > -1e-3  # that of the image itself
    assert (gallery.contents.index.codes.data_ptr(), seen) == (place, [1] * 10)


def test_search_warns_of_files_that_have_changed_or_gone(model, new_tiles, tmp_path):
    X, y = new_tiles
    names = write_folder(tmp_path, X[:6], y[:6])
    (gallery := Gallery(model)).update(tmp_path)
    (tmp_path / names[2]).touch()
    with warnings.catch_warnings(action="error", category=InputWarning):
        gallery.search(X[0], 6)
    (tmp_path / names[0]).unlink()
    Image.fromarray(X[30]).save(tmp_path / names[1])
    with pytest.warns(InputWarning, match="Changed or deleted") as caught:
        gallery.search(X[0], 6)
    assert [name for name in names if name in str(caught[0].message)] == names[:2]
