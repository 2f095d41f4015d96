import json
from pathlib import Path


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
