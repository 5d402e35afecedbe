"""Quantized weights stay narrow, whatever arithmetic unpacks them, and give the same answers."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.support.cases import Case

ROWS, DEPTH, GROUP = 96, 256, 32


def in_groups(q, function):
    return function(q.unflatten(1, (-1, GROUP))).flatten(1)


def nibbles(words, count):
    shifts = torch.arange(0, 4 * count, 4, dtype=words.dtype)
    return (words[..., None] >> shifts & 15).flatten(-2)


def codes(low, high, dtype, shape=(ROWS, DEPTH)):
    return torch.randint(low, high, shape).to(dtype)


# Each has its codes, the bits that they need, and the way from codes, scales and zeros to a weight.
FORMS = {
    "by_tensor": (lambda: codes(-128, 128, torch.int8), 8, lambda q, s, z: q * s[0, 0]),
    "transposed": (
        lambda: codes(0, 256, torch.uint8, (DEPTH, ROWS)),
        8,
        lambda q, s, z: ((q.to(s.dtype) - 128) * s[:, 0, 0]).T,
    ),
    "float8": (
        lambda: torch.randn(ROWS, DEPTH).to(torch.float8_e4m3fn),
        8,
        lambda q, s, z: s[:, 0] * q.to(s.dtype),
    ),
    "int4_in_int8": (
        lambda: codes(-8, 8, torch.int8),
        4,
        lambda q, s, z: in_groups(q, lambda g: (g - z) * s),
    ),
    "halves_of_bytes": (
        lambda: codes(0, 256, torch.uint8, (ROWS, DEPTH // 2)),
        4,
        lambda q, s, z: in_groups(torch.cat([q >> 4, q & 15], 1), lambda g: g * s - z * s),
    ),
    "words": (
        lambda: codes(-(2**31), 2**31, torch.int32, (DEPTH, ROWS // 8)),
        4,
        lambda q, s, z: (
            (nibbles(q, 8).T - z[..., 0].repeat_interleave(GROUP, 1))
            * s[..., 0].repeat_interleave(GROUP, 1)
        ),
    ),
    "table": (
        lambda: codes(0, 256, torch.uint8, (ROWS, DEPTH // 2)),
        4,
        lambda q, s, z: in_groups(s[:16, 0, 0][nibbles(q, 2).long()], lambda g: g / (1 + s)),
    ),
}


class Quantized(nn.Module):
    def __init__(self, form, dtype):
        super().__init__()
        make_codes, self.bits, self.unpack = FORMS[form]
        self.register_buffer("q", make_codes())
        self.register_buffer("scales", (torch.rand(ROWS, DEPTH // GROUP, 1) / 8).to(dtype))
        self.register_buffer("zeros", codes(-2, 3, torch.int8, self.scales.shape))

    def forward(self):
        return self.unpack(self.q, self.scales, self.zeros)


class Readers(nn.Module):
    """A weight as a table, and as either factor of a product; then two siblings of one input."""

    def __init__(self, form, dtype):
        super().__init__()
        self.weights = nn.ModuleList(Quantized(form, dtype) for _ in range(4))

    def forward(self, ids, x):
        tied, left, first, second = (weight() for weight in self.weights)
        hidden = F.embedding(ids, tied)
        return F.linear(hidden, tied), left @ x.T, F.linear(x, first), F.linear(x, second)


def planned(server, case, folder):
    return server.json("explain", case.export(folder), "--target", "sm_90")


def case_of(form, dtype, vectors):
    torch.manual_seed(0)
    inputs = torch.randint(ROWS, (vectors,)), torch.randn(vectors, DEPTH).to(dtype)
    return Case(Readers(form, dtype), [inputs])


@pytest.mark.parametrize(
    ("form", "dtype", "vectors"),
    [
        *((form, torch.float32, 1) for form in FORMS),
        ("by_tensor", torch.bfloat16, 1),
        ("by_tensor", torch.float16, 9),
        ("int4_in_int8", torch.bfloat16, 1),
        ("words", torch.float16, 24),
        ("transposed", torch.float32, 24),
    ],
    ids=str,
)
def test_weights_stay_narrow(server, tmp_path, form, dtype, vectors):
    case = case_of(form, dtype, vectors)
    case.check(server, tmp_path)
    plan, weight = planned(server, case, tmp_path), case.module.weights[0]
    # Beside the codes, a scale and a zero point for each group may each be held as a float.
    each = ROWS * DEPTH * weight.bits // 8 + 2 * weight.scales.nbytes + weight.zeros.nbytes
    assert int(plan["weight_bytes"]) <= 4 * each
    assert int(plan["arena_bytes"]) < ROWS * DEPTH * dtype.itemsize


def test_a_library_has_layers_unpacked_one_after_another(server, tmp_path):
    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = nn.ModuleList(Quantized("by_tensor", torch.float32) for _ in range(24))

        def forward(self, x):
            for weight in [weight() for weight in self.weights]:
                x = F.linear(x, weight).repeat(1, 3)[:, :DEPTH].tanh()
            return x

    case = Case(Layers(), [(torch.randn(8, DEPTH),)])
    flags = ["--target", "sm_90", "--skip-rung", "fused_product"]
    plan = server.json("explain", case.export(tmp_path), *flags)
    assert int(plan["arena_bytes"]) < 6 * ROWS * DEPTH * 4


def test_weights_in_branches_and_loops(server, tmp_path):
    class Steered(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = Quantized("int4_in_int8", torch.float32)

        def forward(self, x):
            weight = self.weight()
            y = torch.cond(x.sum() > 0, lambda: F.linear(x, weight), lambda: F.linear(-x, weight))

            def turn(count, y):
                return count + 1, F.linear(y @ weight, weight).tanh()

            return torch.while_loop(lambda count, _: count < 2, turn, (torch.tensor(0), y))[1]

    x = torch.rand(8, DEPTH) / 20
    Case(Steered(), [(x,), (-x,)]).check(server, tmp_path, ["--precision", "exact"])


@pytest.mark.parametrize("vectors", [1, 9])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_weights_of_16_bits(server, tmp_path, dtype, vectors):
    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(75, 70, dtype=dtype)
            self.by_columns = nn.Parameter(torch.randn(75, 60, dtype=dtype))

        def forward(self, x):
            return self.linear(x), x @ self.by_columns, x.float() @ self.by_columns.float()

    Case(Layers(), [(torch.randn(1, vectors, 75, dtype=dtype),)]).check(server, tmp_path)
