import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

import unbraid

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_of_the_package_and_the_licence(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        held = set(archive.namelist())
    files = (path for path in (ROOT / "src").rglob("*.*") if path.suffix != ".pyc")
    assert {path.relative_to(ROOT / "src").as_posix() for path in files} <= held
    assert {"unbraid/py.typed", f"unbraid-{unbraid.__version__}.dist-info/licenses/LICENSE"} <= held


def command_line(*arguments, **variables):
    command = [sys.executable, "-m", "unbraid", *arguments]
    return subprocess.check_output(command, env=os.environ | variables, text=True)


def test_the_version_is_the_same_everywhere():
    assert command_line("--version") == f"unbraid {unbraid.__version__}\n"
    assert f"\nversion: {unbraid.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")


def test_a_shell_can_complete_commands():
    asked = {"_UNBRAID_COMPLETE": "complete_bash", "COMP_WORDS": "unbraid e", "COMP_CWORD": "1"}
    assert sorted(command_line(**asked).split()) == [
        "edit",
        "encode",
        "evaluate",
        "explore",
        "export",
    ]


@pytest.mark.parametrize(("given", "policy"), [(None, "PASSIVE"), ("ACTIVE", "ACTIVE")])
def test_threads_sleep_while_they_wait_unless_the_user_says_otherwise(given, policy):
    variables = {k: v for k, v in os.environ.items() if k != "OMP_WAIT_POLICY"}
    variables |= {"OMP_WAIT_POLICY": given} if given else {}
    code = "import os, sys, unbraid; print(os.environ['OMP_WAIT_POLICY'], 'torch' in sys.modules)"
    said = subprocess.check_output([sys.executable, "-c", code], env=variables, text=True)
    assert said.split() == [policy, "False"]


def test_a_fit_does_not_import_the_compiler():
    code = "import sys, numpy, unbraid; unbraid.RBM(max_steps=2).fit(numpy.eye(8))"
    code += "; sys.exit('torch._dynamo' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
