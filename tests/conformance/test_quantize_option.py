"""The option `quantize`, which rounds a float model's large weights."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import kiln
from tests.support.cases import Case
from tests.support.tolerance import assert_same

WORDS, WIDTH = 256, 320
BITS = {"int8": 8, "int4": 4, "fp8": 8}


def rounded(weight, format_name):
    """The rule that docs/quantization.md gives."""
    groups = weight.float().unflatten(1, (-1, 64))
    if format_name == "int4":
        least, greatest = groups.aminmax(dim=-1, keepdim=True)
        least, greatest = least.clamp(max=0), greatest.clamp(min=0)
        scale = ((greatest - least) / 15).to(weight.dtype).float()
        zero = (-least / scale).round().clamp(max=15)
        steps = ((groups / scale).round() + zero).clamp(0, 15) - zero
    elif format_name == "int8":
        scale = groups.abs().amax(-1, keepdim=True) / 127
        steps = (groups / scale).round()
    else:
        scale = groups.abs().amax(-1, keepdim=True) / 448
        steps = (groups / scale).to(torch.float8_e4m3fn).float()
    return (steps * scale).nan_to_num(0).flatten(1).to(weight.dtype)


class Tied(nn.Module):
    def __init__(self, dtype=torch.float32):
        super().__init__()
        torch.manual_seed(0)
        self.words = nn.Parameter(torch.randn(WORDS, WIDTH, dtype=dtype))
        self.by_columns = nn.Parameter(torch.randn(WIDTH, WIDTH, dtype=dtype) / 16)
        self.words.data[:, :64] = 0

    def forward(self, ids):
        hidden = F.embedding(ids, self.words)
        return hidden @ self.by_columns, F.linear(hidden.tanh(), self.words)

    def quantized(self, format_name):
        model = copy.deepcopy(self).requires_grad_(False)
        model.words.copy_(rounded(self.words.data, format_name))
        model.by_columns.copy_(rounded(self.by_columns.data.T, format_name).T)
        return model


@pytest.mark.parametrize(
    ("format_name", "dtype", "length"),
    [("int8", torch.float32, 1), ("fp8", torch.float32, 6), ("int4", torch.bfloat16, 6)],
    ids=str,
)
def test_large_weights_are_rounded_and_held_once(server, tmp_path, format_name, dtype, length):
    model, ids = Tied(dtype), torch.arange(length) * 7
    case, flags = Case(model, [(ids,)]), ["--quantize", format_name]
    got = case.run(server, 0, tmp_path, *flags)
    for ours, eagers in zip(got, model.quantized(format_name)(ids), strict=True):
        assert_same(ours, eagers)
    plan = server.json("explain", case.export(tmp_path), "--target", "sm_90", *flags)
    count = sum(weight.numel() for weight in model.parameters())
    assert int(plan["weight_bytes"]) <= count * BITS[format_name] // 8 + count // 64 * 5
    assert int(plan["arena_bytes"]) < WORDS * WIDTH


def test_small_weights_and_other_tables_stay_as_they_are(server, tmp_path):
    class Router(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("angles", torch.randn(WORDS, WIDTH))
            self.gate = nn.Linear(WIDTH, 8)

        def forward(self, ids):
            return self.gate(self.angles[ids])

    Case(Router(), [(torch.tensor([3, 1]),)]).check(server, tmp_path, ["--quantize", "int4"])


def test_a_name_carries_the_option(shared_server):
    model, ids = Tied().requires_grad_(False), torch.tensor([5, 9, 2])
    with kiln.connect(shared_server("cpu").address) as client:
        client.push("rounded", client.compile(model, ids), quantize="int4")
        named = client.load("rounded")
        for option, want in [
            (None, model.quantized("int4")),
            ("int8", model.quantized("int8")),
            ("none", model),
        ]:
            for length in (3, 2):
                got = named.with_options(quantize=option)(ids[:length])
                assert_same(got[1], want(ids[:length])[1], f"{option}, {length}")
        with pytest.raises(kiln.KilnError, match="'int3' is not one of none, int8, int4, fp8"):
            named.with_options(quantize="int3")(ids)
        client.remove("rounded")
