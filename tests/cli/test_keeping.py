"""Real processes, really killed."""

import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import unbraid
from unbraid.storage import read_archive

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX signals")
FIT = "fit data.npz --max-steps 80 --batch-size 16 --n-factors 16 --persistent --out"

# Each kind of file is overwritten by a child that may write only a part of it. With the signal's
# default action the kernel kills the child in the middle of the write; without, the write fails.
CUT_SHORT = """
import os, resource, signal, sys, torch, unbraid
torch.set_num_threads(1)
data, gallery = unbraid.read("data.npz"), unbraid.load("g")
gallery.remove(gallery.names[0])
writes = [
    lambda: gallery.model.save("matcher.unbraid"),
    lambda: gallery.save("g"),
    lambda: unbraid.RBM(max_steps=2).fit(data, checkpoint=unbraid.Checkpoint("c", resume=False)),
]
for action in (signal.SIG_DFL, signal.SIG_IGN):
    for write in writes:
        if not (child := os.fork()):
            signal.signal(signal.SIGXFSZ, action)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
            try:
                write()
            except unbraid.InputError:
                os._exit(2)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM], ids=str)
def test_a_stopped_process_resumes_to_the_same_weights(run, how):
    command = [sys.executable, "-m", "unbraid", *shlex.split(f"{FIT} m --checkpoint-seconds 0")]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not Path("m.checkpoint").exists() and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(how)
        errors = process.communicate()[1]
    assert "Traceback" not in errors
    assert ("--resume" in errors) == (how != signal.SIGKILL)
    assert 0 < read_archive("m.checkpoint").settings["stages"]["Training"]["step"] < 80
    assert "steps_done.Training" in run("inspect m.checkpoint").out

    assert "Resuming" in run(f"{FIT} m --resume").err
    assert "starting afresh" in run(f"{FIT} whole --resume").err
    resumed, whole = (read_archive(name) for name in ("m", "whole"))
    torch.testing.assert_close(resumed.tensors, whole.tensors, rtol=0, atol=0)
    assert resumed.settings == whole.settings
    assert not [*Path().glob("*.checkpoint")]


def test_a_write_that_is_killed_or_fails_leaves_the_old_file(run, tiles):
    run("index good.unbraid data --out g")
    unbraid.RBM(max_steps=1).fit(tiles[0], checkpoint="c")
    before = {name: Path(name).read_bytes() for name in ("matcher.unbraid", "g", "c")}
    done = subprocess.run([sys.executable, "-c", CUT_SHORT], capture_output=True, text=True)
    assert done.stdout.split() == [str(-signal.SIGXFSZ)] * 3 + ["2"] * 3, done.stderr
    assert {name: Path(name).read_bytes() for name in before} == before


def test_a_warm_start_from_the_command_line(run, refuses, model):
    run("fit data --labels labels.csv --warm-start good.unbraid --max-steps 2 --out m")
    assert len(unbraid.load("m").classes_["who"]) == len(model.classes_["who"]) + 12
    run("fit data --warm-start matcher.unbraid --max-steps 2 --out m")
    assert unbraid.load("m").factor_ == "who"
    refuses("fit data --warm-start good.unbraid --features omp --out n", "keeps its 'features'")
    refuses("fit data --warm-start good.unbraid --model matcher --out n", "holds a disentangler")
