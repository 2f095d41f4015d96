import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from fastapi.testclient import TestClient
from PIL import Image
from typer.main import get_command

import unbraid
from tests.conftest import PLACES, quick
from unbraid.cli import app, main
from unbraid.explorer import create_app
from unbraid.explorer.routes import api
from unbraid.training import Schedule

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "benchmarks/README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr("unbraid.training.defaults.Steps.for_rows", lambda *_: 3)
    monkeypatch.setattr("unbraid.training.defaults.PAINTING", Schedule(3, 0.003, 0.1))


def examples(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def commands(page):
    lines = (line for block in examples(page, "sh") for line in block.splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("unbraid ")]


@pytest.fixture
def files(tmp_path, monkeypatch, tiles):
    """The folders, tables and model that the examples name. Returns the images' names."""
    monkeypatch.chdir(tmp_path)
    X, y = tiles
    y = y.set_axis(["identity", "pose"], axis=1).replace("s0-0", "ann")
    names = [f"{who}/{row}.png" for row, who in enumerate(y.identity)]
    for name, image in [*zip(names, X, strict=True), ("../a.png", X[0]), ("../b.png", X[7])]:
        Path("faces", name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(Path("faces", name))
    for folder in ("more", "people", "parts", "photos", "heads"):
        shutil.copytree("faces", folder)
    few = y.identity.unique()[:3]  # A sheet of them all is slow to draw.
    for who in few:
        shutil.copytree(Path("faces", who), Path("new", who))
    table = y.assign(file=names)
    table.to_csv("labels.csv", index=False)
    table[y.identity.isin(few)].to_csv("new.csv", index=False)
    angles = {"pan": y.pose.map(PLACES) * 12 - 48, "tilt": y.index % 2}
    y[["identity"]].assign(file=names, **angles).to_csv("angles.csv", index=False)
    pd.DataFrame({"a": names[0::2], "b": names[1::2]}).to_csv("pairs.csv", index=False)
    quick().fit(X, y).save("faces.unbraid")
    return names


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, files, tiles, matcher):
    X, y = tiles
    scope = {"unbraid": unbraid, "torch": torch, "model": matcher, "names": files}
    scope |= {"X": X, "y": y.who, "P": [[0, 1], [6, 7]]}
    scope |= {"A": X[0::3], "B": X[1::3], "C": X[2::3], "Q": X[:2]}
    if page.name in ("training.md", "drawing.md", "nuisance.md", "papers.md"):
        scope["y"] = pd.read_csv("labels.csv").drop(columns="file")
    for example in examples(page, "python"):
        exec(example, scope)
    if page.name == "README.md":
        assert np.shape(scope["pictures"]) == (5, 12, 12)


@pytest.mark.parametrize("page", [*filter(commands, PAGES)], ids=lambda page: page.name)
def test_command_examples_run(page, files, monkeypatch, capsys):
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)
    for words in commands(page):
        with pytest.raises(SystemExit) as stopped:
            main([*words, *["--port", "0"] * (words[0] == "explore")])
        assert stopped.value.code == 0, (words, capsys.readouterr().err)


def test_requests_in_the_docs_are_answered(files):
    explorer = create_app(unbraid.load("faces.unbraid"), unbraid.read("faces"))
    text = (ROOT / "docs/report.md").read_text("utf-8")
    requests = re.findall(r"^curl (\S+) --json '(.*)'", text, re.MULTILINE)
    assert requests
    for address, body in requests:
        assert TestClient(explorer).post(address, json=json.loads(body)).status_code == 200
    assert all(route.path in text for route in api.routes)


def test_flags_in_the_docs_exist():
    known = get_command(app).commands
    text = "\n".join(page.read_text("utf-8") for page in PAGES)
    spans = re.findall(r"`unbraid ([a-z]+ [^`\n]*)", text)
    uses = [shlex.split(re.sub(r"[][]", "", span)) for span in spans]
    uses += [words for page in PAGES for words in commands(page)]
    assert len(uses) > 10
    for name, *words in uses:
        flags = {flag for option in known[name].params for flag in option.opts}
        assert {word for word in words if word.startswith("--")} <= flags | {"--help"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
