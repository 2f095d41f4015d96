from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import unbraid
from tests.conftest import write_folder
from unbraid import Gallery, InputError

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_subjects_come_from_an_argument_folders_a_pattern_or_a_table(either, new_tiles, tmp_path):
    X, y = new_tiles[0][:12], new_tiles[1][:12]
    names = write_folder(tmp_path / "d", X, y)
    y.assign(file=names).to_csv(tmp_path / "t.csv", index=False)
    galleries = [Gallery(either) for _ in range(6)]
    galleries[0].add(X, names, subjects=y.who)
    galleries[1].add(X, names, subjects=y)
    galleries[2].add(unbraid.read(tmp_path / "d"))
    galleries[3].update(tmp_path / "d")
    galleries[4].update(tmp_path / "d", "{who}/{place}_{_}.png")
    galleries[5].update(tmp_path / "d", labels=tmp_path / "t.csv")
    for gallery in galleries:
        found = dict(zip(gallery.names, gallery.subjects, strict=True))
        assert found == dict(zip(names, y.who, strict=True))


def test_another_factor_is_never_taken_for_the_subject(model, new_tiles, tmp_path):
    write_folder(tmp_path, new_tiles[0][:6], new_tiles[1][:6])
    places = unbraid.read(tmp_path, pattern="{_}/{place}_{_}.png")
    assert Gallery(model).add(places).subjects == [None] * 6
    assert Gallery(model, "place").add(places).subjects == places.labels.place.tolist()
    assert Gallery(model, "place").add(unbraid.read(tmp_path)).subjects == [None] * 6


def test_subjects_are_renamed_merged_removed_and_stored(model, new_tiles, tmp_path):
    X = new_tiles[0]
    gallery = Gallery(model).add(X[:6], range(6), subjects=["a", "b", "c", 7, None, "d"])
    gallery.add(X[6:8], ["x", "y"], subjects="7").rename_subject("a", "ann")
    gallery.merge_subjects(["b", "c"], into="ann").remove_subjects("d").save(tmp_path / "g")
    for call, message in [
        (lambda: gallery.rename_subject("ann", 7), "Merge the two"),
        (lambda: gallery.rename_subject("a", "z"), "no subject called 'a'"),
        (lambda: gallery.rename_subject("ann", " "), "needs a name"),
        (lambda: gallery.merge_subjects(["ann", "None"], "z"), "no subject called 'None'"),
        (lambda: gallery.remove_subjects(["ann", "d"]), "no subject called 'd'"),
        (lambda: gallery.add(X[:2], ["p", "q"], subjects=["a"]), "but 1 labels"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    expected = ["ann", "ann", "ann", 7, None, "7", "7"]
    assert gallery.subjects == unbraid.load(tmp_path / "g").subjects == expected
    assert gallery.remove_subjects(7).names == ["0", "1", "2", "4"]


def test_a_renaming_outlasts_updates_until_the_label_changes(model, new_tiles, tmp_path):
    X, y = new_tiles
    write_folder(folder := tmp_path / "d", X[:12], y[:12])
    (gallery := Gallery(model)).update(folder)
    gallery.rename_subject("s1-0", "ann").save(tmp_path / "g")
    Image.fromarray(X[20]).save(folder / "s1-0" / "new.png")
    (gallery := unbraid.load(tmp_path / "g")).update(folder)
    assert gallery.subjects == ["ann"] * 6 + ["s1-1"] * 6 + ["ann"]
    (tmp_path / "t.csv").write_text("file,who\ns1-0/new.png,bob\n")
    gallery.update(folder, labels=tmp_path / "t.csv")
    assert gallery.subjects == ["ann"] * 6 + ["s1-1"] * 6 + ["bob"]


def test_a_version_1_gallery_has_no_subjects():
    assert set(unbraid.load(FIXTURES / "v1-gallery.unbraid").subjects) == {None}


def test_several_array_files_share_a_gallery(model, new_tiles, tmp_path):
    X, gallery = new_tiles[0], Gallery(model)
    paths = [tmp_path / "a.npy", tmp_path / "b.npy", tmp_path / "other" / "b.npy"]
    paths[2].parent.mkdir()
    for path, rows in zip(paths, (X[:2], X[[0, 8]], X[20:22]), strict=True):
        np.save(path, rows)
        gallery.update(path)
    assert gallery.names == ["0", "1", "b.npy/0", "b.npy/1", f"{paths[2]}/0", f"{paths[2]}/1"]
    np.save(paths[1], X[[30]])
    assert gallery.update(paths[1]) == ([], ["b.npy/0"], ["b.npy/1"])
    assert gallery.update(paths[0].rename(tmp_path / "moved.npy")) == ([], [], [])
    assert gallery.outdated() == []

    first, second = (unbraid.read(path) for path in (tmp_path / "moved.npy", paths[2]))
    gallery = Gallery(model).add(first).add(second)
    assert gallery.names == ["0", "1", "2", "3"]
    with pytest.raises(InputError, match="already has '0', '1'"):
        gallery.add(first)
