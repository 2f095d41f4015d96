import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from typer.main import get_command

import unbraid
from tests.conftest import write_folder
from unbraid.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    for module in ("recipes", "matching.recipes"):
        monkeypatch.setattr(f"unbraid.estimators.{module}._usual_for", lambda *_: {"max_steps": 3})


def test_the_readme_example_runs(tmp_path, monkeypatch, tiles):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "faces").mkdir()
    X, y = tiles
    names = [f"{row}.png" for row in range(len(X))]
    for name, image in zip(names, X, strict=True):
        Image.fromarray(image).save(tmp_path / "faces" / name)
    y.set_axis(["identity", "pose"], axis=1).assign(file=names).to_csv("labels.csv", index=False)
    (example,) = re.findall(r"```python\n(.*?)```", PAGES[0].read_text("utf-8"), re.DOTALL)
    exec(example, scope := {})
    assert np.shape(scope["pictures"]) == (5, 12, 12)
    assert (tmp_path / "faces.unbraid").exists()


@pytest.mark.parametrize("page", ["keeping.md", "layers.md", "matcher.md", "search.md"])
def test_the_other_examples_run(page, tmp_path, monkeypatch, tiles, matcher):
    monkeypatch.chdir(tmp_path)
    X, y = tiles
    names = write_folder(tmp_path / "people", X, y)
    scope = {"unbraid": unbraid, "model": matcher, "X": X, "y": y.who, "names": names}
    scope |= {"A": X[0::3], "B": X[1::3], "C": X[2::3], "Q": X[:2], "P": [[0, 1], [6, 7]]}
    scope["torch"] = torch
    examples = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL
    )
    assert examples
    for example in examples:
        exec(example, scope)


def test_flags_in_the_docs_exist():
    commands = get_command(app).commands
    text = "\n".join(page.read_text("utf-8") for page in PAGES)
    uses = re.findall(r"(?:^|`)unbraid ([a-z]+ [^`\n]*)", text, re.MULTILINE)
    assert len(uses) > 10
    for name, *words in (shlex.split(re.sub(r"[][]", "", use), comments=True) for use in uses):
        flags = {flag for option in commands[name].params for flag in option.opts}
        assert {word for word in words if word.startswith("--")} <= flags | {"--help"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        assert (target := page.parent / name if name else page).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
