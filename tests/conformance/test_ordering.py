"""Running totals, sorts and scattered extremes, at the sizes and values that their kernels mind."""

from math import inf, nan

import torch

from tests.support.table import Row, table


def running(x):
    return x.cumsum(1), x.cummax(1).values, x.cummin(1).values, x.t().contiguous().cumsum(0)


@table
def test_scan():
    for length in (400, 9001):
        # Added up in float32, the ones would be lost before the large term is taken away again.
        x = torch.ones(9, length)
        x[0, 0], x[0, -1], x[1, length // 2], x[2, length // 3] = 2**30, -(2**30), inf, nan
        yield Row(f"special_values_{length}", running, x)
    yield Row("integers", lambda x: x.cumsum(0), torch.randint(1 << 40, (70_001,)))


def extremes(base, index, x):
    return [base.scatter_reduce(0, index, x, how) for how in ("amax", "amin")]


@table
def test_scattered_extremes():
    values = torch.tensor([-inf, -2, -0.5, 0, 1e-40, 3, inf, nan, -nan])
    base, x = torch.cartesian_prod(values, values).t().clone()
    yield Row("each_pair", extremes, base, torch.arange(len(base)), x)
    x = torch.randn(20_000)
    x[7] = -nan
    yield Row("contended", extremes, base, torch.randint(len(base), x.shape), x)
    base, x = torch.randn(700, 36), torch.randn(16_001, 36)
    index = torch.randint(len(base), (len(x), 1)).sort(0).values
    yield Row("runs_of_rows", lambda a, i, b: extremes(a, i.expand_as(b), b), base, index, x)


@table
def test_sort():
    for length, dtype in ((5, torch.float32), (600, torch.float16), (5000, torch.float32)):
        x = (30 * torch.randn(3, length)).round().to(dtype)
        x[0, :4] = torch.tensor([nan, inf, -0.0, -inf])
        yield Row(f"{length}_{dtype}", lambda x: [*x.sort(dim=1, stable=True)], x)
