import json
import shutil
from pathlib import Path

import pandas as pd
from sklearn.metrics import adjusted_rand_score

import unbraid


def test_evaluate_ranks_across_a_factor_or_against_a_gallery(run, refuses):
    printed = run("evaluate matcher.unbraid data.npz --across place --report r.html").out
    assert "over 72 queries" in printed
    assert "Ranking a gallery" in Path("r.html").read_text("utf-8")
    run("index matcher.unbraid data --out g")
    found = [
        json.loads(run(f"evaluate matcher.unbraid data.npz --json --gallery {where}").out)
        for where in ("g", "data --gallery-labels labels.csv")
    ]
    assert found[0]["ranking"]["cmc"] == found[1]["ranking"]["cmc"]
    assert found[0]["ranking"]["rank_1"] > 0.9
    refuses("evaluate good.unbraid data.npz --gallery g", "must be this model's")


def test_from_folders_to_a_table_of_names(run, refuses):
    Path("new").mkdir()
    Path("data/s1-0/left_0.png").rename("new/known.png")
    Path("data/s1-1").rename("new/stranger")
    assert "10 subjects; 6 " in run("index good.unbraid data --unknown s1-5 --out g").err
    assert "It has 11 subjects" in run("index good.unbraid data --out g").err
    run("rename g s1-0 =ann")
    run("merge g s1-2 s1-3 --into bob")
    assert "Removed 6 images" in run("remove g s1-4 --subjects").err
    assert json.loads(run("inspect g --json").out)["subjects"] == 9
    results = json.loads(run("identify g new --json --out n.csv --sheet n.png -k 2").out)
    assert [each["subject"] for each in results] == ["=ann", *[None] * 6]
    assert [len(each["candidates"]) for each in results] == [2] * 7
    assert pd.read_csv("n.csv").subject.fillna("").tolist() == ["'=ann", *[""] * 6]
    assert Path("n.png").stat().st_size > 10_000
    assert "=ann" in run("identify g new/known.png --false-match-rate 0.1").out
    refuses("identify g new --false-match-rate 5", "--false-match-rate must be")
    refuses("rename g =ann bob", "Merge the two")
    refuses("merge gone bob --into x", "no gallery")
    run("index good.unbraid new/stranger --out flat")
    refuses("identify flat new", "no subjects")


def test_cluster_audit_and_inspect(run, refuses):
    run("cluster good.unbraid data --out c.csv")
    table = pd.read_csv("c.csv")
    assert adjusted_rand_score(table.file.str.partition("/")[0], table.group) > 0.8
    assert (
        "in 2 groups"
        in run("cluster good.unbraid data/s1-0 --n-groups 2 --out c.csv --sheet c.png").err
    )
    Path("data/s1-0/left_0.png").rename("data/s1-1/<b>.png")
    shutil.copy("data/s1-2/left_12.png", "data/s1-2/copy.png")
    assert "s1-1/<b>.png" in run("audit good.unbraid data --out a.csv --report a.html").out
    first = pd.read_csv("a.csv").groupby("finding").first()
    assert first.loc["wrong label", ["name", "better_label"]].tolist() == ["s1-1/<b>.png", "s1-0"]
    assert first.loc["duplicate", "name"] == "s1-2/copy.png"
    assert "s1-1/&lt;b&gt;.png" in Path("a.html").read_text("utf-8")
    assert "duplicates: 's1-2/copy.png', 's1-2/left_12.png'" in run("inspect data").out
    refuses("audit good.unbraid data --labels labels.csv --out labels.csv", "also an input")


def test_tables_of_names_and_groups_come_back_as_decisions(run, refuses):
    Path("new").mkdir()
    Path("data/s1-0/left_0.png").rename("new/-a.png")
    Path("data/s1-1/left_6.png").rename("new/b.png")
    Path("data/s1-2").rename("later")
    run("index good.unbraid data --out g")
    run("rename g s1-0 =Ann")
    run("identify g new --out n.csv")
    Path("n.csv").write_text(Path("n.csv").read_text().replace("b.png,s1-1", "b.png,Bo"))
    run("index good.unbraid new --labels n.csv --out g")
    run("assign g b.png --subject Cy")
    run("index good.unbraid new --labels n.csv --out g")
    run("cluster good.unbraid later --n-groups 1 --out c.csv")
    run("index good.unbraid later --labels c.csv --out g")
    shutil.rmtree("new"), shutil.rmtree("later"), Path("data/s1-3/left_18.png").unlink()
    run("fit g --out again.unbraid --max-steps 3")
    assert "Cannot find 1 of" in run("index again.unbraid data/s1-4 --out g").err
    gallery = unbraid.load("g")
    assert gallery.was_built_by(unbraid.load("again.unbraid"))
    assert gallery.subjects[-8:-6] == ["=Ann", "Cy"]
    assert len({*gallery.subjects[-6:]} - {None, "0"}) == 1
    assert "Named 'b.png' as 'Cy'" in run("undo g --list").out
    assert "Undone: Named" in run("undo g").err
    run("index again.unbraid data --out g --no-thumbnails")
    assert not unbraid.load("g").has_thumbnails
    refuses("fit data --out g", "is a gallery")


def test_identify_pools_only_the_column_that_it_is_given(run, refuses):
    run("index good.unbraid data --out g")
    table = pd.read_csv("labels.csv")
    table.assign(encounter="Monday", visit=table.who).to_csv("t.csv", index=False)
    run("identify g data --labels t.csv --out one.csv")
    run("identify g data --labels t.csv --encounter visit --out all.csv")
    assert (pd.read_csv("all.csv").groupby("encounter").probability.nunique() == 1).all()
    assert pd.read_csv("one.csv").subject.nunique() == 12
    refuses("identify g data --labels t.csv --encounter vist", "'visit'")
