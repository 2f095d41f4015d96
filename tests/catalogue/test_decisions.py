"""What a person has decided outlasts scans, moves, new models and crashes."""

import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from numpy.testing import assert_allclose
from PIL import Image

import unbraid
from tests.conftest import make_tiles, quick, write_folder
from unbraid import Gallery, InputError, InputWarning
from unbraid.catalogue.loading import open_gallery


@pytest.fixture
def people(tmp_path, new_tiles):
    X, y = new_tiles
    return tmp_path / "people", write_folder(tmp_path / "people", X[:24], y[:24])


@pytest.fixture
def gallery(model, people):
    (gallery := Gallery(model)).update(people[0])
    return gallery


def subjects(gallery):
    return dict(zip(gallery.names, gallery.subjects, strict=True))


def test_random_histories_lose_no_decision(model, matcher):
    X, folders, names = make_tiles(2, seed=5)[0], "abc", [*"abcxy"]
    pictures = st.integers(len(folders), len(X) - 1)  # The first of each folder stays in it.

    class Catalogue(RuleBasedStateMachine):
        """The rules, as plainly as they can be put: a subject is its folder, as amended."""

        def __init__(self):
            super().__init__()
            self.home = Path(tempfile.mkdtemp())
            self.root, self.gallery = self.home / "0", Gallery(model)
            self.disk, self.seen, self.log = {}, {}, []
            for picture, folder in enumerate(folders):
                self.put(picture, folder)
            self.scan()

        def teardown(self):
            shutil.rmtree(self.home)

        def subject(self, picture):
            subject = self.seen[picture]
            for kind, what, to in self.log:
                if (kind, what) in (("assign", picture), ("merge", subject)):
                    subject = to
            return subject

        def is_(self, kind, picture):
            return any((k, what) == (kind, picture) for k, what, _ in self.log)

        def name(self, picture):
            return next(name for name in self.gallery.names if name.endswith(f"/{picture}.png"))

        def shown(self):
            return sorted(each for each in self.seen if not self.is_("remove", each))

        @rule(picture=pictures, folder=st.sampled_from(folders))
        def put(self, picture, folder):
            self.delete(picture)
            (self.root / folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(X[picture]).save(self.root / folder / f"{picture}.png")
            self.disk[picture] = folder

        @rule(picture=pictures)
        def delete(self, picture):
            if picture in self.disk:
                (self.root / self.disk.pop(picture) / f"{picture}.png").unlink()

        @rule()
        def move_everything(self):
            self.root = self.root.rename(self.home / str(int(self.root.name) + 1))
            self.scan()

        @rule()
        def scan(self):
            self.gallery.update(self.root)
            for picture in self.shown():
                is_confirmed = self.is_("assign", picture) and self.subject(picture) is not None
                if picture not in self.disk and not is_confirmed:
                    del self.seen[picture]
            self.seen |= {x: at for x, at in self.disk.items() if not self.is_("remove", x)}

        @rule(data=st.data(), to=st.sampled_from([*names, None]))
        def assign(self, data, to):
            picture = data.draw(st.sampled_from(self.shown()))
            self.scan_if_stale(picture) or (
                self.gallery.assign(self.name(picture), to),
                self.log.append(("assign", picture, to)),
            )

        def scan_if_stale(self, picture):
            """A picture whose file has gone cannot be copied, and so not be encoded again."""
            if is_stale := self.disk.get(picture) != self.seen[picture]:
                self.scan()
            return is_stale

        @rule(data=st.data(), to=st.sampled_from(names))
        def merge(self, data, to):
            if known := sorted({*map(self.subject, self.shown())} - {None}):
                self.gallery.merge_subjects([what := data.draw(st.sampled_from(known))], to)
                self.log.append(("merge", what, to))

        @rule(picture=pictures)
        def remove(self, picture):
            if picture in self.shown() and not self.scan_if_stale(picture):
                self.gallery.remove(self.name(picture))
                self.log.append(("remove", picture, None))

        @precondition(lambda self: self.log)
        @rule()
        def undo(self):
            kind, picture, _ = self.log[-1]
            if kind != "remove" or picture in self.disk:
                self.gallery.undo()
                self.log.pop()
                self.scan()

        @rule(in_place=st.booleans())
        def reload(self, in_place):
            self.gallery.save(path := self.home / "g", overwrite=True)
            self.gallery = (open_gallery if in_place else unbraid.load)(path)

        @rule(other=st.sampled_from([model, matcher]))
        def refit(self, other):
            self.scan()
            self.gallery = self.gallery.with_model(other)

        @invariant()
        def agrees(self):
            found = {int(Path(name).stem): x for name, x in subjects(self.gallery).items()}
            assert found == {picture: self.subject(picture) for picture in self.shown()}
            assert len(self.gallery) == len(found)

    quiet = {"deadline": None, "database": None, "suppress_health_check": [*HealthCheck]}
    run_state_machine_as_test(
        Catalogue,
        settings=settings(max_examples=20, stateful_step_count=30, derandomize=True, **quiet),
    )


def test_labels_from_a_table_stay_without_it_until_it_withdraws_them(model, people, tmp_path):
    (root, names), table = people, tmp_path / "t.csv"
    table.write_text(
        "file,who\n" + "".join(f"{name},x{row % 8}\n" for row, name in enumerate(names))
    )
    (gallery := Gallery(model)).update(root, labels=table)
    before = subjects(gallery)
    Image.fromarray(make_tiles(1, seed=9)[0][0]).save(root / "s1-0" / "new.png")
    assert gallery.update(root) == (["s1-0/new.png"], [], [])
    assert subjects(gallery) == before | {"s1-0/new.png": None}
    table.write_text(f"file,who\n{names[0]},\n{names[1]},-1\n")
    assert sorted(gallery.update(root, labels=table, unknown=["-1"]).changed) == sorted(names[:2])
    gallery.update(root)
    assert subjects(gallery) == before | dict.fromkeys([*names[:2], "s1-0/new.png"])


def test_a_folder_and_its_sub_folder_enrol_a_subject_once_and_for_good(gallery, people):
    root, _ = people
    assert gallery.update(root / "s1-0") == ([], [], [])
    assert gallery.subjects.count("s1-0") == 6
    gallery.remove_subjects("s1-0")
    assert gallery.update(root / "s1-0") == gallery.update(root) == ([], [], [])
    assert len(gallery) == 18


def test_a_renamed_subject_stays_one_when_its_folder_is_renamed_too(gallery, people, tmp_path):
    root, names = people
    gallery.rename_subject("s1-0", "Ann")
    (root / names[0]).unlink()
    (root / "s1-0").rename(root / "first")
    Image.fromarray(make_tiles(1, seed=9)[0][0]).save(root / "first" / "new.png")
    assert gallery.update(root.rename(tmp_path / "moved")) == (["first/new.png"], [], [names[0]])
    assert gallery.subjects.count("Ann") == 6
    assert "first" not in gallery.subjects


def test_a_confirmed_picture_outlasts_its_inbox_and_its_model(model, matcher, new_tiles, tmp_path):
    X, gallery = new_tiles[0], Gallery(model)
    for day, rows in enumerate([(0, 6), (12, 18)]):
        for name, row in zip("ab", rows, strict=True):
            Image.fromarray(X[row]).save(tmp_path / f"{name}.png")
        gallery.update(tmp_path)
        gallery.assign(gallery.search(X[rows[0]], 1).names[0], f"day {day}")
    (tmp_path / "a.png").unlink(), (tmp_path / "b.png").unlink()
    with pytest.warns(InputWarning, match=r"Cannot find 1 .*b\.png"):
        other = gallery.with_model(matcher)
    assert other.subjects == ["day 0", "day 1"]
    assert_allclose(other.search(X[[0, 12]], 1).scores, 0, atol=1e-3)
    assert len(gallery) == 3


def test_arrays_are_carried_to_a_model_of_another_size(model, new_tiles, tiles):
    X, y = new_tiles
    gallery = Gallery(model).add(X, range(72), subjects=y.who, encounters=y.place).assign("0", "Z")
    other = gallery.with_model(quick(image_size=10).fit(*tiles))
    assert (subjects(other), other.encounters) == (subjects(gallery), y.place.tolist())
    assert other.search(X[5], 1).scores.item() > 0.9  # Files and arrays are resized differently.
    assert other.undo().subjects[0] == "s1-0"
    assert quick().fit(gallery).classes_["who"][0] == "Z"


def test_decisions_are_listed_and_undone_in_another_run(gallery, people, tmp_path):
    names, states = people[1], [subjects(gallery)]
    for decide in (
        lambda: gallery.assign(names[:2], "Ann"),
        lambda: gallery.assign(names[1], None),
        lambda: gallery.merge_subjects(["s1-1", "Ann"], "s1-2"),
        lambda: gallery.remove(names[0]),
        lambda: gallery.remove_subjects("s1-3"),
    ):
        states.append(subjects(decide()))
    gallery.save(tmp_path / "g")
    assert gallery.decisions.decision[2] == "Merged 's1-1', 'Ann' into 's1-2'"
    for state in states[-2::-1]:
        with unbraid.editing(tmp_path / "g") as stored:
            stored.undo()
        assert subjects(unbraid.load(tmp_path / "g")) == state
    with pytest.raises(InputError, match="no decision"):
        stored.undo()


def test_nothing_in_the_file_shows_a_removed_subject(tmp_path):
    X, y = make_tiles(8)
    write_folder(tmp_path / "d", X, y)
    (gallery := Gallery(quick().fit(X, y))).update(tmp_path / "d")
    gallery.rename_subject("s0-3", "Annabel").assign("s0-3/left_18.png", "Annabel")
    gallery.save(path := tmp_path / "g")
    traces = [
        b"s0-3",
        b"Annabel",
        X[18].tobytes(),
        gallery.contents.index.codes[18].numpy().tobytes(),
    ]
    assert all(trace in path.read_bytes() for trace in traces)
    before = subjects(gallery)
    gallery.remove_subjects("Annabel").save(path)
    assert not any(trace in path.read_bytes() for trace in traces)
    with pytest.raises(InputError):
        unbraid.load(path).model.traverse(X[:1], "who")
    assert subjects(gallery.undo()) == before


def test_pictures_can_be_dropped_for_good(gallery, people, new_tiles, tmp_path):
    gallery.assign(people[1][0], "Ann").save(tmp_path / "g")
    gallery.drop_pictures().assign(people[1][1], "Ann").save(tmp_path / "g")
    assert not unbraid.load(tmp_path / "g").has_thumbnails
    assert not any(x in (tmp_path / "g").read_bytes() for x in (b"PNG", new_tiles[0][1].tobytes()))


def test_a_save_writes_only_what_changed(gallery, people, tmp_path):
    gallery.save(path := tmp_path / "g")
    before = path.read_bytes()
    (loaded := unbraid.load(path)).update(people[0])
    loaded.save(path)
    assert path.read_bytes() == before
    loaded.rename_subject("s1-0", "Ann").save(path)
    pages = (np.frombuffer(x, np.uint8).reshape(-1, 4096) for x in (before, path.read_bytes()))
    assert np.not_equal(*pages).any(1).sum() <= 5
    assert sorted(each.name for each in tmp_path.iterdir()) == ["g", "people"]


def test_a_read_only_gallery_is_read_and_not_changed(gallery, tmp_path):
    gallery.save(path := tmp_path / "g")
    path.chmod(0o444)
    loaded = unbraid.load(path).rename_subject("s1-0", "Ann")
    for change in (lambda: loaded.save(path), lambda: open_gallery(path).remove_subjects("s1-0")):
        with pytest.raises(InputError, match="read-only"):
            change()


def test_a_full_disk_keeps_what_was_acknowledged(gallery, new_tiles, tmp_path):
    gallery.save(path := tmp_path / "g")
    stored = open_gallery(path).rename_subject("s1-0", "Ann")
    stored.keeper.database.rows(f"PRAGMA max_page_count = {path.stat().st_size // 4096}")
    with pytest.raises(InputError, match="full"):
        stored.add(new_tiles[0], range(72))
    assert subjects(unbraid.load(path)) == subjects(stored)
    assert (len(stored), stored.subjects[0]) == (24, "Ann")


def test_damage_to_a_gallery_is_found(gallery, tmp_path):
    gallery.save(path := tmp_path / "g")
    (tmp_path / "cut").write_bytes(path.read_bytes()[:-8192])
    with sqlite3.connect(path) as file:
        file.execute("UPDATE codes SET code = zeroblob(length(code)) WHERE id = 3")
    for name in ("cut", "g"):
        with pytest.raises(InputError, match="damaged"):
            unbraid.load(tmp_path / name)


@pytest.mark.skipif(sys.platform == "win32", reason="it has no fork")
def test_a_kill_at_any_moment_keeps_what_was_acknowledged(gallery, tmp_path):
    gallery.save(path := tmp_path / "g")
    script = """
import itertools, os, sys
from unbraid.catalogue.loading import open_gallery
names = open_gallery(sys.argv[1]).names
for turn in sys.stdin:
    if not os.fork():
        gallery = open_gallery(sys.argv[1])
        print(os.getpid(), flush=True)
        for count in itertools.count(1000 * int(turn)):
            gallery.assign(names, count)
            print(count, flush=True)
    os.wait()
    print("killed", flush=True)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script, path], **pipes) as writer:
        for turn in range(12):
            print(turn, file=writer.stdin, flush=True)
            child, first = int(writer.stdout.readline()), writer.stdout.readline()
            time.sleep(random.Random(turn).uniform(0, 0.02))
            os.kill(child, signal.SIGKILL)
            *_, last = [first, *iter(writer.stdout.readline, "killed\n")]
            assert {*unbraid.load(path).subjects} in ({int(last)}, {int(last) + 1})
