"""Matrix products, einsum, convolution, attention and recurrent layers."""

import torch
import torch.nn.functional as F
from torch import nn

from tests.support.table import Row, table


def products(batch, matrix, vector):
    square, turned = matrix.T @ matrix, batch.mT
    return (
        [batch @ matrix.T, matrix @ turned, batch @ vector, vector @ turned, vector @ vector],
        [batch[:, None] @ turned, batch @ square[None, None], batch.bmm(turned), matrix.mv(vector)],
        [F.linear(batch, square, vector), F.linear(vector, matrix), F.linear(batch, vector)],
        [vector.addmm(matrix, square), matrix.addmm(matrix, square, beta=2, alpha=3)],
        [vector.addmv(square, vector, beta=0), square.baddbmm(turned, batch)],
        [square.addbmm(turned, batch, alpha=2), square.addr(vector, vector, beta=2)],
        [vector.dot(vector), vector.vdot(vector), vector.outer(vector), batch.inner(matrix)],
        [batch.kron(matrix), batch.cross(matrix[None], dim=1), torch.tensordot(batch, matrix)],
        [torch.linalg.multi_dot([matrix, square, vector]), matrix[:, :0] @ square[:0]],
    )


def einsums(a, b, square):
    return (
        [torch.einsum(rule, a, b) for rule in ("bij,bjk->bik", "bij,bjk", "...ij,...jk->k...")],
        [torch.einsum(rule, a, b) for rule in ("bij,cjk->", "bij,bjk->jkib", "abc,def->fa")],
        [torch.einsum(rule, square) for rule in ("ii", "ii->i", "ji", "i...->...")],
        torch.einsum("bij,jl,blk->bik", a, square, b),
        torch.einsum("bij,bjk->bik", a[:1, :, :1], b),
        F.bilinear(a[0, :, :4], b[0].T[:3], torch.stack([square, square.T]), square[0, :2]),
    )


@table
def test_matmul():
    for dtype in (torch.float32, torch.float16, torch.float64, torch.int32, torch.complex64):
        shapes = [(2, 3, 4), (3, 4), (4,)]
        inputs = [torch.view_as_complex(torch.randint(-3, 4, (*s, 2)).float()) for s in shapes]
        inputs = [(x if dtype.is_complex else x.real).to(dtype) for x in inputs]
        yield Row(str(dtype), products, *inputs)
    yield Row("einsum", einsums, torch.randn(2, 3, 4), torch.randn(2, 4, 5), torch.randn(4, 4))


class Parallel(nn.ModuleList):
    def forward(self, *inputs):
        return [layer(*inputs) for layer in self]


def convolution_gradients(x, weight, transposed):
    settings = ([2, 3], [1, 0], [2, 1], transposed, [1, 1] if transposed else [0, 0], 2)
    y = torch.convolution(x, weight, None, *settings)
    return torch.ops.aten.convolution_backward(y, x, weight, [4], *settings, [True] * 3)


@table
def test_convolution():
    plain = [
        nn.Conv2d(4, 6, 3),
        nn.Conv2d(4, 6, (2, 3), (2, 1), (1, 2), (1, 2), groups=2),
        nn.Conv2d(4, 4, (3, 2), padding=1, groups=4),
        nn.Conv2d(4, 8, 3, groups=4, bias=False),
        nn.Conv2d(4, 2, (4, 2), padding="same", dilation=(1, 3)),
        nn.Conv2d(4, 2, 1, stride=2, padding="valid"),
    ]
    yield Row("plain", Parallel(plain), torch.randn(2, 4, 7, 6))
    yield Row("unbatched", Parallel(plain[:2]), torch.randn(4, 5, 5))
    transposed = [
        nn.ConvTranspose1d(4, 6, size, stride, padding, extra, 2, dilation=dilation)
        for size in (1, 2, 5)
        for stride, extra in ((1, 0), (2, 1), (3, 0), (3, 2))
        for padding, dilation in ((0, 1), (1, 2), (3, 1))
    ]
    yield Row("transposed_1d", Parallel(transposed), torch.randn(2, 4, 8))
    volumes = [
        nn.ConvTranspose3d(2, 3, (2, 3, 4), (2, 1, 3), (0, 1, 2)),
        nn.Conv3d(2, 2, 2, groups=2),
    ]
    yield Row("3d", Parallel(volumes), torch.randn(2, 2, 3, 4, 3))
    yield Row(
        "gradients",
        lambda x, w: [convolution_gradients(x, w, transposed) for transposed in (False, True)],
        torch.randn(3, 4, 8, 7),
        torch.randn(4, 2, 3, 2),
    )
    layer = nn.Conv1d(2, 3, 2, dtype=torch.complex64)
    yield Row("complex", layer, torch.randn(1, 2, 5, dtype=torch.complex64))


def attentions(q, k, v, bias):
    attend = F.scaled_dot_product_attention
    return (
        [attend(q, k, v), attend(q, k, v, is_causal=True), attend(q, k, v, bias, scale=0.3)],
        [attend(q, k, v, bias > 0), attend(q, k[:, :2], v[:, :2], enable_gqa=True)],
        [attend(q[0], k[0], v[0]), attend(q[0, 0], k[0, 0], v[0, 0], bias)],
        [attend(q, k[:1, :1], v[:1, :1]), attend(q[:, None], k[None], v[None], bias)],
    )


@table
def test_attention():
    inputs = [torch.randn(s) for s in ((2, 4, 3, 8), (2, 4, 5, 8), (2, 4, 5, 6), (3, 5))]
    for dtype in (torch.float32, torch.float16):
        yield Row(str(dtype), attentions, *(x.to(dtype) for x in inputs))


def masked_attentions(q, k, v):
    attend = F.scaled_dot_product_attention
    lead = torch.arange(k.shape[2]) - 3 * torch.arange(q.shape[2])[:, None]
    return attend(q, k, v, is_causal=True), attend(q, k, v, lead.abs() < 20)


@table
def test_attention_in_whole_tiles():
    for head, dtype in ((64, torch.float16), (80, torch.bfloat16), (256, torch.float16)):
        inputs = [torch.randn(1, 1, length, head).to(dtype) for length in (70, 270, 270)]
        yield Row(f"{head}", masked_attentions, *inputs)


@table
def test_recurrent():
    layers = [
        nn.LSTM(3, 4, num_layers=2, bidirectional=True, batch_first=True),
        nn.LSTM(3, 4, proj_size=2, bias=False),
        nn.GRU(3, 4, num_layers=2, bidirectional=True),
        nn.RNN(3, 4),
        nn.RNN(3, 4, nonlinearity="relu"),
    ]
    yield Row("layers", Parallel(layers), torch.randn(2, 5, 3))
    cells = [nn.GRUCell(3, 4), nn.RNNCell(3, 4), nn.RNNCell(3, 4, False, "relu")]
    yield Row("cells", Parallel(cells), torch.randn(2, 3), torch.randn(2, 4))
    yield Row("lstm_cell", nn.LSTMCell(3, 4), torch.randn(2, 3))
