"""Two real processes, through the command line. Each has its own folder, as on two machines."""

import shlex
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import unbraid
from tests.conftest import write_folder
from tests.processes.conftest import finish, free_port, start_world
from unbraid.io.blocks import short_digests
from unbraid.storage import read_archive

FIT = "fit data --max-steps 60 --batch-size 15 --features conv --drawing-steps 0 --persistent"


@pytest.fixture
def homes(tmp_path, new_tiles, model):
    for name in "ab":
        write_folder(tmp_path / name / "data", *(part[:71] for part in new_tiles))
        model.save(tmp_path / name / "good.unbraid")
    return [tmp_path / name for name in "ab"]


def start(command, homes):
    return start_world("-m", "unbraid", *shlex.split(command), folders=homes)


def led(command, homes, status=0):
    """What the leader says. The other must say nothing, and write nothing."""
    before = set(homes[1].rglob("*"))
    leader, other = finish(start(command, homes))
    assert leader[0] == status, leader
    assert other == (status, "", "")
    assert set(homes[1].rglob("*")) == before
    return leader[1] + leader[2]


def test_a_killed_worker_ends_the_job_and_resume_reaches_the_same_weights(homes):
    leader, worker = start(f"{FIT} --out m --checkpoint-seconds 0", homes)
    while not (homes[0] / "m.checkpoint").exists() and leader.poll() is None:
        time.sleep(0.01)
    worker.kill()
    (status, _, errors), _ = finish([leader, worker])
    assert status == 1
    assert "Another process of this job has stopped" in errors
    assert "--resume" in errors
    assert "Traceback" not in errors
    assert 0 < read_archive(homes[0] / "m.checkpoint").settings["stages"]["Training"]["step"] < 60

    assert "Resuming" in led(f"{FIT} --out m --resume", homes)
    assert not (homes[0] / "m.checkpoint").exists()
    launcher = f"-m torch.distributed.run --nproc-per-node 2 --master-port {free_port()} -m unbraid"
    command = [sys.executable, *shlex.split(f"{launcher} {FIT} --out whole")]
    done = subprocess.run(command, cwd=homes[0], capture_output=True, text=True, timeout=300)
    assert done.stderr.count("Saved whole") == done.stdout.count("How well each code") == 1, done
    resumed, whole = (read_archive(homes[0] / name) for name in ("m", "whole"))
    torch.testing.assert_close(resumed.tensors, whole.tensors, rtol=0, atol=0)
    assert whole.settings["recipe"]["processes"] == 2


def test_encode_and_index_give_what_one_process_does(homes, model):
    data = unbraid.read(homes[0] / "data")
    for home in homes:
        (home / "data" / "zz.png").write_text("in the second process's part")
    assert "Left out 1 of 72" in led("encode good.unbraid data --skip-bad --out c.npz", homes)
    with np.load(homes[0] / "c.npz") as stored:
        assert stored["names"].tolist() == data.names
        assert_allclose(stored["who"], model.encode(data)["who"], atol=1e-5)

    assert "71 added" in led("index good.unbraid data --skip-bad --out g", homes)
    shared, alone = unbraid.load(homes[0] / "g"), unbraid.Gallery(model).add(data)
    assert shared.names == alone.names
    assert_array_equal(shared.thumbnails(data.names), alone.thumbnails(data.names))
    assert_allclose(shared.search(data).scores, alone.search(data).scores, atol=1e-5)
    assert led("index good.unbraid data --out g", homes, status=2).count("zz.png") == 1


def test_a_mistake_that_only_one_process_meets_is_told_by_it(homes):
    (homes[1] / "data").rename(homes[1] / "elsewhere")
    leader, other = finish(start(f"{FIT} --out m", homes))
    assert (leader[0], other[0]) == (1, 2)
    assert "in process 1: data does not exist" in other[2]


def test_any_other_command_is_left_to_the_leader(homes):
    assert "Read 71 images" in led("inspect data", homes)


def test_processes_that_hold_different_files_do_not_share_out_rows(homes):
    first, second = sorted((homes[1] / "data" / "s1-0").iterdir())[:2]
    first.write_bytes(second.read_bytes())
    for command in (FIT, "encode good.unbraid data", "index good.unbraid data"):
        assert "different data" in led(f"{command} --out c.npz", homes, status=2)


def test_fit_reads_what_one_process_does_and_names_a_bad_file_in_the_others_part(homes):
    data = unbraid.read(homes[0] / "data")
    for home in homes:
        (home / "data" / "s1-0" / "a.png").write_text("in the first process's part")
        (home / "data" / "zz.png").write_text("in the second's")
    assert "zz.png: not an image" in led("fit data --max-steps 0 --out m", homes, status=2)
    assert "Left out 2 of 73" in led("fit data --max-steps 0 --skip-bad --out m", homes)
    assert_array_equal(
        unbraid.load(homes[0] / "m").fitted.readout.digests, short_digests(data.images)
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no CUDA device")
def test_processes_that_share_a_gpu_are_told_so(homes, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    (status, _, errors), _ = finish(start(f"{FIT} --device cuda --out shared", homes))
    assert status == 2
    assert "share a GPU" in errors
