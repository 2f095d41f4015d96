import shlex

import numpy as np
import pandas as pd
import pytest

from tests.conftest import write_folder
from unbraid.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, model, matcher, new_tiles):
    """Runs a command in a folder that holds data/, its tables and two fitted models."""
    monkeypatch.chdir(tmp_path)
    X, y = new_tiles
    names = write_folder(tmp_path / "data", X, y)
    y.assign(file=names).to_csv("labels.csv", index=False)
    pd.DataFrame({"a": names[0::2], "b": names[1::2]}).to_csv("pairs.csv", index=False)
    np.savez("data.npz", images=X, who=y.who.tolist(), place=y.place.tolist())
    model.save("good.unbraid")
    matcher.save("matcher.unbraid")

    def run(command, status=0):
        with pytest.raises(SystemExit) as stopped:
            main(shlex.split(command))
        output = capsys.readouterr()
        assert stopped.value.code == status, output.err
        return output

    return run


@pytest.fixture
def refuses(run, tmp_path):
    """Asserts that a command gets one message, and changes no file."""

    def files():
        found = (path for path in tmp_path.rglob("*") if path.suffix != ".lock")
        return {path: path.read_bytes() for path in found if path.is_file()}

    def refuses(command, message):
        before = files()
        output = run(command, status=2)
        assert output.err.count("Error: ") == 1
        assert message in output.err.partition("Error: ")[2]
        assert not output.out
        assert files() == before

    return refuses
