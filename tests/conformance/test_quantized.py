"""Quantized models from torchao and PT2E, sparse products, and torchvision's operators."""

import itertools

import pytest
import torch
from torch import nn
from torchao import quantization as torchao
from torchao.quantization.granularity import PerGroup

import kiln
from tests.conformance.programs.quantized import CALLS, INT8, TILED_INT4, pt2e
from tests.support.cases import Case, Function
from tests.support.table import Row, table
from tests.support.tensor_files import write_inputs
from tests.support.tolerance import assert_same


@table
def test_operators():
    for name, (function, inputs) in CALLS.items():
        yield Row(name, function, *inputs)


class BetweenDequantizers(nn.Module):
    """A linear layer as PT2E's static quantization leaves it."""

    def __init__(self):
        super().__init__()
        self.register_buffer("codes", torch.randint(-127, 128, (72, 96), dtype=torch.int8))
        self.register_buffer("scales", torch.rand(72) / 100)
        self.register_buffer("zeros", torch.randint(-9, 9, (72,)))
        self.register_buffer("bias", torch.randn(72))

    def forward(self, x):
        x = pt2e.dequantize_per_tensor(pt2e.quantize_per_tensor(x, 0.03, 5, *INT8), 0.03, 5, *INT8)
        weight = pt2e.dequantize_per_channel(self.codes, self.scales, self.zeros, 0, *INT8)
        return nn.functional.linear(x, weight, self.bias).relu()


def test_a_product_between_dequantizers_is_one_of_integers(server, tmp_path):
    torch.manual_seed(0)
    runs = [(torch.randn(2, length, 96),) for length in (20, 37, 35)]
    case = Case(BetweenDequantizers(), runs, ({1: torch.export.Dim.DYNAMIC},))
    case.check(server, tmp_path, ["--precision", "default"])
    inputs = write_inputs(runs[0], tmp_path / "explained")
    plan = server.json("explain", case.export(tmp_path), *inputs, "--target", "sm_90")
    assert [step["rung"] for step in plan["steps"] if step["kind"] == "cublas"] == ["cublas_int8"]


def untiled(tiles):
    """The nibbles that each lane of an m16n8k16 tensor-core instruction holds, one by one."""
    row_tiles, column_tiles, _, words = tiles.shape
    matrix = torch.zeros(8 * row_tiles, 32 * column_tiles * words)
    for n, k, lane, word in itertools.product(*map(range, tiles.shape)):
        start = 32 * (k * words + word) + 2 * (lane % 4)
        for place, column in enumerate([0, 8, 16, 24, 1, 9, 17, 25]):
            matrix[8 * n + lane // 4, start + column] = (
                int(tiles[n, k, lane, word]) >> 4 * place & 15
            )
    return matrix


def test_weights_tiled_for_tinygemm(client, device):
    function, (x, tiles, parameters) = TILED_INT4
    scale, zero = parameters.float().permute(2, 1, 0).repeat_interleave(32, 2)
    want = x @ ((untiled(tiles) - 8) * scale + zero).bfloat16().T
    model = client.compile(Function(function), (x, tiles, parameters), dynamic_shapes=False)
    assert_same(model(x, tiles, parameters), want)
    if device == "cuda":
        assert_same(function(x.cuda(), tiles.cuda(), parameters.cuda()).cpu(), want)


@pytest.mark.parametrize(("across", "down"), [((16, 1), (1, 128)), ((16, 2), (2, 1))], ids=str)
def test_float8_scales_by_rows_and_by_blocks(client, across, down):
    """Eager has these only on a GPU."""
    a, b = (torch.randn(shape).to(torch.float8_e4m3fn) for shape in [(16, 256), (128, 256)])
    left, right = torch.rand(across), torch.rand(down)
    graph = Function(lambda a, b, *scales: torch._scaled_mm(a, b.T, *scales, out_dtype=torch.float))
    inputs, block = (a, b, left.T.contiguous().T, right), 256 // across[1]
    want = (a.float() * left.repeat_interleave(block, 1)) @ (
        b.T.float() * right.repeat_interleave(block, 0)
    )
    model = client.compile(graph, inputs, dynamic_shapes=False, precision="exact")
    assert_same(model(*inputs), want)


CONFIGURATIONS = {
    "int8": torchao.Int8WeightOnlyConfig,
    "dynamic_int8": torchao.Int8DynamicActivationInt8WeightConfig,
    "int4": lambda: torchao.IntxWeightOnlyConfig(torch.int4, PerGroup(32)),
    "int8_by_int4": lambda: torchao.Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32)),
    "float8": torchao.Float8WeightOnlyConfig,
}


def quantized_layer(name):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(128, 64), nn.ReLU()).eval()
    torchao.quantize_(model, CONFIGURATIONS[name]())
    return model


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_torchao_models_compile_as_they_are(client, name):
    model = quantized_layer(name)
    compiled = client.compile(model, torch.randn(3, 128), precision="exact")
    for x in (torch.randn(1, 128), torch.randn(20, 128)):
        assert_same(compiled(x), model(x).detach())
    assert type(model[0].weight).__module__.startswith("torchao")


def test_advice_for_a_pickled_weight(client, tmp_path):
    model, x = quantized_layer("int4"), torch.randn(3, 128)
    program = torch.export.export(model, (x,))
    torch.export.save(program, path := tmp_path / "model.pt2")
    with pytest.raises(kiln.KilnError, match=r"'0.weight'.*Save program.run_decompositions\(\)"):
        client.load(path)
    torch.export.save(program.run_decompositions(), path)
    assert_same(client.load(path, precision="exact")(x), model(x).detach())


@torch.library.custom_op("advice::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


def test_no_decomposition_is_advised_for_a_custom_operator(client):
    doubled.register_fake(torch.empty_like)
    program = torch.export.export(Function(lambda x: doubled(x)), (torch.ones(2),))
    for form in (program, program.run_decompositions()):
        with pytest.raises(kiln.KilnError, match=r"(?s)advice\.doubled.*with other operators$"):
            client.load(form)


def test_a_sparse_buffer_is_never_made_dense(client):
    class Graph(nn.Module):
        def __init__(self, size):
            super().__init__()
            edges = torch.randint(1, size, (2, 50))
            self.register_buffer(
                "edges", torch.sparse_coo_tensor(edges, torch.randn(50), [size] * 2)
            )

        def forward(self, x):
            return self.edges @ x

    model, x = Graph(1 << 20), torch.randn(1 << 20, 1)
    x[0] = torch.inf  # No entry reads it, and a dense product would spread it as NaN.
    assert_same(client.compile(model, x, dynamic_shapes=False)(x), model(x))
    assert type(model) is Graph
    assert [name for name, _ in model.named_buffers()] == ["edges"]


@table
def test_sizes_that_do_not_fit():
    """Export itself lets these through."""
    q, scales = torch.ones(4, 16, dtype=torch.int8), torch.ones(3)
    yield Row(
        "channels",
        lambda q, scales: pt2e.dequantize_per_channel(q, scales, None, 0, *INT8),
        *(q, scales),
        error=r"'scales' must have 4 elements, but is float32\[3\]",
    )
    yield Row(
        "int8",
        torch._weight_int8pack_mm,
        *(q.float(), q, scales),
        error="'scales' must have 4 elements",
    )
    function, (x, tiles, parameters) = TILED_INT4
    yield Row("tiles", function, x, tiles[:, :1], parameters, error="'mat2' packs rows of 64")
    yield Row("groups", function, x, tiles, parameters[1:], error="'qScaleAndZeros' must have")
    yield Row(
        "entries",
        lambda indices, x: torch.sparse_coo_tensor(indices, x[0], (4, 4)) @ x.T,
        *(torch.tensor([[0, 1, 2, 3], [0, 1, 2, 4]]), torch.ones(4, 4)),
        error="index 4 is out of range",
    )
