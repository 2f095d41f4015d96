"""Two real processes, through the library."""

import pytest
import torch

import unbraid
from tests.processes import member
from tests.processes.conftest import finish, start_world
from unbraid.training.world import World, _sendable


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    for status, _, errors in finish(start_world(member.__file__, folders=[folder] * 2)):
        assert status == 0, errors
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


def assert_equal(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("name", member.GRADIENT_CASES)
def test_the_averaged_gradient_is_that_of_one_process_on_the_same_rows(results, name):
    first, second = (each["gradients"][name] for each in results)
    assert_equal(first, second)
    for shared, alone in zip(first, member.first_gradient(name), strict=True):
        assert (shared - alone).norm() <= 1e-3 * alone.norm()
    assert first[0].norm() > 0


@pytest.mark.parametrize("name", member.WHOLE_FITS)
def test_every_process_ends_with_the_same_model(results, name):
    assert_equal(*(each["fits"][name] for each in results))


def test_two_processes_and_five_images(results):
    (weights, rows, codes), (other_weights, other_rows, other_codes) = (r["five"] for r in results)
    assert_equal((weights, codes), (other_weights, other_codes))
    assert rows == [[0, 1]] * 5
    assert other_rows == [[2, 3, 4]] * 5
    assert len(codes.unique(dim=0)) == 5


def test_a_batch_too_small_to_divide_is_taken_by_each(results):
    (weights, rows, _), (other_weights, other_rows, _) = (each["three"] for each in results)
    assert_equal(weights, other_weights)
    assert rows == other_rows == [[0, 1, 2]] * 5


def test_processes_with_different_data_are_refused(results):
    for each in results:
        assert "Processes 0 and 1 differ in 'images'" in each["refusal"]


@pytest.mark.parametrize("size", [1, 2, 3, 7])
@pytest.mark.parametrize("n_rows", [14, 15, 128])
def test_shares_hold_every_row_once(size, n_rows):
    shares = [World(rank, size).shard(n_rows) for rank in range(size)]
    assert [row for share in shares for row in range(n_rows)[share.own]] == [*range(n_rows)]
    assert sum(share.weight for share in shares) == pytest.approx(size)


def test_without_a_launcher_a_process_is_alone(monkeypatch):
    monkeypatch.setenv("RANK", "3")  # Other programs use the name too.
    monkeypatch.delenv("WORLD_SIZE", raising=False)
    with unbraid.distributed() as world:
        assert world.leads
        assert world.size == 1


@pytest.mark.parametrize(
    ("rank", "cause"), [("0", "MASTER_ADDR"), ("2", "from 0 to"), ("a", "'a'")]
)
def test_variables_that_describe_no_team_are_refused(monkeypatch, rank, cause):
    monkeypatch.setenv("RANK", rank)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    with pytest.raises(unbraid.InputError, match=cause), unbraid.distributed():
        pass


@pytest.mark.parametrize(
    ("backends", "device"),
    [("meta:nccl", "meta"), ("cpu:gloo,meta:nccl", "cpu"), ("cpu:gloo", "cpu")],
)
def test_tensors_are_sent_from_a_device_that_has_a_backend(monkeypatch, backends, device):
    monkeypatch.setattr(torch.distributed, "get_backend_config", lambda: backends)
    assert _sendable(torch.zeros(2)).device.type == device
