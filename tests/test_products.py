import pytest
import torch
from torch.nn import functional

from benchmarks.speed.timing import operations
from unbraid.imaging import blur, cell_means
from unbraid.products import Sparse, product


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


@pytest.mark.parametrize("shape", [(300, 200), (10, 30, 200)])
def test_a_large_product_has_the_plain_ones_gradients(shape):
    rows, weights = (torch.randn(each, requires_grad=True) for each in (shape, (200, 90)))
    found, exact = (
        torch.autograd.grad(total.sin().sum(), (rows, weights))
        for total in (product(rows, weights), rows.double() @ weights.double())
    )
    torch.testing.assert_close(found, exact, atol=2e-3, rtol=0)


@pytest.mark.parametrize("outer", [(), (0,), (1,), (3, 2), (3000,)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_sparse_product_is_the_dense_one(outer, is_transposed):
    matrix, stack = torch.randn(17, 23) * (torch.rand(17, 23) < 0.4), torch.randn(*outer, 23, 5)
    matrix[[0, 8, 16]] = 0
    stack = stack.mT.contiguous().mT if is_transposed else stack
    exact = (matrix.double() @ stack.double()).float()
    torch.testing.assert_close(Sparse(matrix.numpy()) @ stack, exact)


def test_a_blur_with_a_stride_is_part_of_the_whole_one():
    images = torch.rand(2, 3, 21, 30)
    torch.testing.assert_close(blur(images, 3.0, 2), blur(images, 3.0)[..., ::2, ::2])


def test_the_benchmarks_count_the_operations_of_a_large_product():
    rows, weights = torch.randn(300, 200), torch.randn(200, 90)
    assert operations(lambda: product(rows, weights)) == 2 * 300 * 200 * 90


def test_cell_means_are_pytorchs_reduction():
    maps = torch.rand(6, 40, 27, 31)
    expected = functional.interpolate(maps, (8, 4), mode="bilinear", antialias=True)
    torch.testing.assert_close(cell_means(maps, (8, 4)), expected)
