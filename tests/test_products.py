import pytest
import torch
from torch.nn import functional

from benchmarks.speed.timing import operations
from unbraid.imaging import cell_means
from unbraid.products import product


@pytest.mark.parametrize("shape", [(3, 200), (300, 200), (4, 5, 30, 200)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_product_of_any_size_and_layout_is_the_plain_one(shape, is_transposed):
    rows, weights, start = torch.randn(shape), torch.randn(200, 90), torch.randn(90)
    if is_transposed:
        rows, weights = rows.mT.contiguous().mT, weights.T.contiguous().T
    exact = (rows.double() @ weights.double() + start).float()
    torch.testing.assert_close(product(rows, weights, start), exact, atol=1e-4, rtol=0)


def test_a_large_product_has_its_gradient():
    rows, weights = torch.randn(300, 200), torch.randn(200, 90, requires_grad=True)
    product(rows, weights).sum().backward()
    expected = rows.sum(0)[:, None].expand(-1, 90)
    torch.testing.assert_close(weights.grad, expected, atol=1e-3, rtol=0)


def test_the_benchmarks_count_the_operations_of_a_large_product():
    rows, weights = torch.randn(300, 200), torch.randn(200, 90)
    assert operations(lambda: product(rows, weights)) == 2 * 300 * 200 * 90


def test_cell_means_are_pytorchs_reduction():
    maps = torch.rand(6, 40, 27, 31)
    expected = functional.interpolate(maps, (8, 4), mode="bilinear", antialias=True).flatten(1)
    torch.testing.assert_close(cell_means(maps, (8, 4)), expected)
