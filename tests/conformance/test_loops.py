"""cond, while_loop, scan, map and recurrent layers."""

import pytest
import torch
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan

from tests.support.cases import Case, Function
from tests.support.table import Row, table


def fibonacci(n, x):
    """Its state holds a constant, an input and a repeated value, and changes places."""
    weight = x.sin()
    _, a, b, y = torch.while_loop(
        lambda i, a, b, y: i < n,
        lambda i, a, b, y: (i + 1, b.clone(), a + b, y.flip(0) * weight),
        (torch.tensor(0), torch.tensor(1), torch.tensor(1), x),
    )
    return a, b, y + weight


def collatz(n):
    """The total number of steps from each of 1 to n down to 1."""

    def step(m, steps):
        return torch.cond(m % 2 == 0, lambda m: m // 2, lambda m: 3 * m + 1, (m,)), steps + 1

    def turn(start, steps):
        return start - 1, torch.while_loop(lambda m, _: m > 1, step, (start, steps))[1].clone()

    return torch.while_loop(lambda start, _: start > 0, turn, (n, torch.zeros_like(n)))[1]


def over_rows(x, w):
    last, outputs = scan(lambda h, row: ((h * w + row).tanh(), h * row), w.clone(), x)
    return last, outputs, map_rows(lambda row, w: (row * w, row.sum()), x, w)


def repeat(n, turn, x):
    start = (torch.zeros_like(n), x)
    return torch.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, turn(i, y)), start)[1]


def lookups(n, x):
    return repeat(n, lambda i, total: total + x.index_select(0, i[None]), x[:1] * 0)


def guarded_lookup(i, x):
    return torch.cond(i < 3, lambda: x.index_select(0, i[None]), lambda: -x[:1], ())


def selections(n, x):
    """Sizes that depend on data, inside a loop and out of a branch."""
    y = repeat(n, lambda _, y: y - y[y > 0].sum() / 4, x)
    return torch.cond(n > 2, lambda: y[y > 0], lambda: x[x < 0], ())


def ramps(n, x):
    """Each turn needs a size on the host."""
    return repeat(n, lambda i, y: y + torch.arange((i % 3 + 2).item()).flip(0).cumsum(0).sum(), x)


def one_ramp(n, x):
    """All turns need the same size on the host."""
    return repeat(n, lambda i, y: y + (torch.arange((n + 2).item()).flip(0) * i).sum(), x)


def between_stages(n, x):
    """Loops on the device before, inside and after one whose turns wait."""
    y = repeat(n, lambda i, y: y * 2 + i, x)

    def turn(i, y):
        return repeat(i, lambda _, z: z / 2, y.clone()) + torch.arange((i + 2).item()).flip(0).sum()

    return repeat(n, lambda i, z: z + y * i, repeat(n, turn, y.clone()))


def two_shapes(x):
    return torch.cond(x.sum() > 0, lambda: x[:2] + 1, lambda: x * 2, ())


def count_to(n):
    return torch.while_loop(lambda i: i < n, lambda i: (i + 1,), (torch.tensor(0),))


@table
def test_loops():
    x, n = torch.randn(3, 3), torch.tensor
    yield Row("while", fibonacci, n(5), x, more_runs=[(n(0), x), (n(1), x)])
    yield Row("nested", collatz, n(7))
    yield Row("over_rows", over_rows, torch.randn(4, 3), torch.randn(3))
    yield Row("over_two_rows", over_rows, torch.randn(2, 3), torch.randn(3))
    yield Row("lookups", lookups, n(3), x)
    yield Row("bad_lookup", lookups, n(3), x, more_runs=[(n(2**40), x)], error="index 3 is out")
    yield Row("guarded_lookup", guarded_lookup, n(1), x, more_runs=[(n(9), x)])
    yield Row("selections", selections, n(3), x, more_runs=[(n(1), x)])
    yield Row("ramps", ramps, n(5), x, more_runs=[(n(0), x)])
    yield Row("one_ramp", one_ramp, n(5), x)
    yield Row("between_stages", between_stages, n(3), x)
    yield Row("two_shapes", two_shapes, x.abs(), more_runs=[(-x.abs(),)])


@table
def test_recurrent_layers_that_stay_on_the_chip():
    yield Row("one_block", nn.GRU(8, 50, num_layers=2), torch.randn(9, 3, 8))
    yield Row("cluster", nn.LSTM(8, 128, bidirectional=True), torch.randn(9, 1, 8))
    yield Row("projected", nn.LSTM(8, 120, proj_size=44), torch.randn(9, 2, 8))


def test_each_turn_of_each_loop_draws_its_own_numbers(server, tmp_path):
    def program(x):
        return map_rows(lambda rows: map_rows(lambda row: row + torch.rand(4), rows), x)

    graph = Case(Function(program), [(torch.zeros(5, 5, 4),)]).export(tmp_path)
    drawn = server.json("run", graph, str(torch.zeros(5, 5, 4).tolist()), "--seed", 1)
    assert len(torch.tensor(drawn["outputs"][0]["values"]).unique()) == 100


def explain(server, folder, program, *inputs):
    case = Case(Function(program), [inputs])
    values = [str(x.tolist()) for x in inputs]
    return server.json("explain", case.export(folder), *values, "--target", "sm_90")


@pytest.mark.parametrize(
    ("program", "waits"), [(fibonacci, 0), (guarded_lookup, 0), (selections, 0), (one_ramp, 1)]
)
def test_only_a_shape_costs_a_wait(program, waits, server, tmp_path):
    plan = explain(server, tmp_path, program, torch.tensor(4), torch.ones(3))
    assert plan["host_syncs"] == waits


def test_explain_shows_the_nesting(server, tmp_path):
    plan = explain(server, tmp_path, collatz, torch.tensor(4))
    margins = {"".join(step["summary"].rpartition("|")[:2]) for step in plan["steps"]}
    assert margins == {"", "|", "| |", "| | then |", "| | else |"}
    assert plan["host_syncs"] == 0


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize(("batch", "turn"), [(8, []), (200, ["cublas", "generated"])])
def test_a_recurrent_layer_has_one_plan_at_any_length(layer, batch, turn, server, tmp_path):
    def steps(length):
        case = Case(Function(layer(16, 64)), [(torch.zeros(length, batch, 16),)])
        (tmp_path / str(length)).mkdir()
        graph = case.export(tmp_path / str(length))
        plan = server.json("explain", graph, "--target", "sm_90")
        return [(step["kind"], step["summary"].startswith("|")) for step in plan["steps"]]

    short = steps(5)
    assert short == steps(50)
    assert [kind for kind, in_loop in short if in_loop] == turn


def test_a_recurrent_layer_batches(server, tmp_path):
    layer = nn.LSTM(3, 4, num_layers=2, bidirectional=True, batch_first=True)

    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = layer

        def forward(self, x):
            return self.layer(x)[0]

    graph = Row("", Tagger(), torch.randn(2, 6, 3), dynamic=[[0]]).case.export(tmp_path)
    assert server.json("inspect", graph)["batching"]["batches"]


def test_turns_share_their_plans(private_server, tmp_path):
    graph = Case(Function(count_to), [(torch.tensor(3),)]).export(tmp_path)

    def run(count):
        reply = private_server.json("run", graph, count)
        return reply["outputs"][0]["values"], reply["cache"]

    assert run(2) == (2, "miss")
    assert run(1500) == (1500, "memory")
    private_server.stop()
    private_server.start()
    assert run(9) == (9, "disk")
