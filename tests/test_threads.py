import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

from unbraid import Disentangler
from unbraid.threads import in_threads


@pytest.fixture
def set_threads():
    usual = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(usual)


def count_in_a_new_thread():
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(torch.get_num_threads).result()


def test_items_are_worked_on_at_once_and_come_back_in_order(set_threads):
    set_threads(3)
    together = threading.Barrier(3, timeout=30)

    def work(item):
        together.wait()
        return item, torch.get_num_threads(), torch.is_grad_enabled()

    assert [*in_threads(work, range(9))] == [(item, 1, False) for item in range(9)]
    assert torch.get_num_threads() == count_in_a_new_thread() == 3


def test_an_error_reaches_the_caller_and_leaves_the_count_of_threads(set_threads):
    set_threads(2)
    with pytest.raises(ZeroDivisionError):
        [*in_threads(lambda item: 1 / item, [1, 0, 2, 3])]
    assert count_in_a_new_thread() == 2


def pictures(n_subjects=12, n_each=15):
    rng, who = np.random.default_rng(0), np.repeat(np.arange(n_subjects), n_each)
    own = rng.uniform(30, 220, (n_subjects, 6, 6)).repeat(4, 1).repeat(4, 2)
    X = (own[who] + rng.normal(0, 8, (len(who), 24, 24))).clip(0, 255).astype(np.uint8)
    return X, {"identity": who, "side": np.arange(len(who)) % 3}


def test_threads_change_no_code_and_no_drawing(set_threads):
    (X, y), found = pictures(), []
    for count in (1, 3):
        set_threads(count)
        model = Disentangler(max_steps=0, random_state=0).fit(X, y)
        codes = model.encode(X)["identity"]
        found.append((codes @ codes.T, model.edit(X[:14], {"side": 1}, given={"side": 0})))
        assert model.renderer_ == "morph"
    np.testing.assert_allclose(found[0][0], found[1][0], atol=2e-3)
    assert np.abs(found[0][1] - found[1][1]).mean() < 0.5


def test_a_module_of_ones_own_is_called_from_one_thread(set_threads):
    (X, y), callers = pictures(), set()

    class Noting(nn.Flatten):
        def forward(self, inputs):
            callers.add(threading.get_ident())
            return super().forward(inputs)

    set_threads(3)
    Disentangler(features=Noting(), max_steps=2, drawing_steps=0).fit(X, y).encode(X)
    assert callers == {threading.get_ident()}
