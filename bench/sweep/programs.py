"""Small programs that cover each primitive over awkward shapes, layouts and dtypes."""

import functools
import itertools
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bench.workloads import Built, Program

Maker = Callable[[], Built]
Named = Iterator[tuple[str, Maker]]
DTYPES = {"f32": torch.float32, "f16": torch.float16}

# All but the tiny one have about 2**24 elements.
SHAPES = {
    "square": (4096, 4096),
    "tall": (1 << 20, 16),
    "wide": (16, 1 << 20),
    "odd": (5591, 3001),
    "tiny": (8, 100),
}
LAYOUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "transposed": lambda x: x.t(),
    "strided": lambda x: x[:, ::2],
}
ON_MATRICES: dict[str, Callable[[Tensor], object]] = {
    "gelu": F.gelu,
    "add_row": lambda x: x + x[0],
    "flip": lambda x: x.flip(1),
    "cat": lambda x: torch.cat([x, x[:, :3]], 1),
    "pad": lambda x: F.pad(x, (1, 2)),
    "sum_rows": lambda x: x.sum(1),
    "sum_columns": lambda x: x.sum(0),
    "sum_all": torch.sum,
    "argmax_rows": lambda x: x.argmax(1),
    "variance_columns": lambda x: x.var(0),
    "softmax_rows": lambda x: x.softmax(1),
    "softmax_columns": lambda x: x.softmax(0),
    "layer_norm": lambda x: F.layer_norm(x, x.shape[1:]),
    "cumsum_rows": lambda x: x.cumsum(1),
    "cumsum_columns": lambda x: x.cumsum(0),
    "sort": lambda x: x.sort(1).values,
    "top_5": lambda x: x.topk(5, 1).values,
    "top_quarter": lambda x: x.topk(min(200, x.shape[1] // 4), 1).values,
}


def _on_matrix(name: str, shape: tuple[int, int], layout: str, dtype: torch.dtype) -> Built:
    view = LAYOUTS.get(layout, lambda x: x)
    return Program(lambda x: ON_MATRICES[name](view(x))), (torch.randn(shape).to(dtype),)


def matrices() -> Named:
    forms = [(name, shape, "dense") for name, shape in SHAPES.items()]
    forms += [(layout, SHAPES["square"], layout) for layout in LAYOUTS]
    for name, (form, shape, layout), (short, dtype) in itertools.product(
        ON_MATRICES, forms, DTYPES.items()
    ):
        yield f"{name}/{form}/{short}", functools.partial(_on_matrix, name, shape, layout, dtype)


def _indexed(name: str, rows: int, width: int, dtype: torch.dtype) -> Built:
    count = (1 << 24) // width
    ids = torch.randint(rows, (count,))
    if name == "gather":
        return Program(lambda table, ids: table[ids]), (torch.randn(rows, width).to(dtype), ids)

    def scatter(x: Tensor, ids: Tensor) -> Tensor:
        zeros = x.new_zeros(rows, width)
        if name == "index_add":
            return zeros.index_add(0, ids, x)
        return zeros.scatter_reduce(0, ids[:, None].expand_as(x), x, "amax")

    return Program(scatter), (torch.randn(count, width).to(dtype), ids)


def indexing() -> Named:
    targets = [(10, 1), (1000, 1), (1 << 20, 1), (64, 64), (100_000, 3), (100_000, 128)]
    for name, (rows, width), (short, dtype) in itertools.product(
        ["gather", "index_add", "scatter_max"], targets, DTYPES.items()
    ):
        yield (
            f"{name}/{rows}x{width}/{short}",
            functools.partial(_indexed, name, rows, width, dtype),
        )


TAILS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda y: y,
    "linear_silu": F.silu,
    "linear_glu": F.glu,
    "linear_layer_norm": lambda y: F.layer_norm(y, y.shape[1:]),
}


def _product(tail: str, rows: int, depth: int, columns: int, dtype: torch.dtype) -> Built:
    program = Program(lambda m, x: TAILS[tail](m(x)), nn.Linear(depth, columns))
    return program.to(dtype), (torch.randn(rows, depth).to(dtype),)


def products() -> Named:
    sizes = [(1, 4096, 4096), (16, 4096, 4096), (128, 768, 768), (4096, 1024, 4096)]
    sizes += [(1 << 18, 32, 32), (64, 1 << 16, 64), (1001, 777, 1002)]
    for tail, (m, k, n), (short, dtype) in itertools.product(TAILS, sizes, DTYPES.items()):
        yield f"{tail}/{m}x{k}x{n}/{short}", functools.partial(_product, tail, m, k, n, dtype)


def _after_convolution(*layers: nn.Module) -> nn.Module:
    return nn.Sequential(nn.Conv2d(128, 128, 1), *layers)


LAYERS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "conv/plain": (lambda: nn.Conv2d(128, 128, 3, padding=1), (16, 128, 56, 56)),
    "conv/one_image": (lambda: nn.Conv2d(512, 512, 3, padding=1), (1, 512, 7, 7)),
    "conv/few_inputs": (lambda: nn.Conv2d(3, 64, 7, 2, 3), (16, 3, 224, 224)),
    "conv/few_outputs": (lambda: nn.Conv2d(128, 3, 3, padding=1), (1, 128, 384, 384)),
    "conv/grouped": (lambda: nn.Conv2d(128, 128, 3, padding=1, groups=32), (16, 128, 56, 56)),
    "conv/depthwise": (lambda: nn.Conv2d(96, 96, 7, padding=3, groups=96), (32, 96, 56, 56)),
    "conv/dilated": (lambda: nn.Conv2d(256, 256, 3, padding=12, dilation=12), (4, 256, 64, 64)),
    "conv/long_window": (lambda: nn.Conv1d(768, 768, 128, padding=64, groups=16), (2, 768, 500)),
    "conv/video": (lambda: nn.Conv3d(32, 64, 3, padding=1), (2, 32, 16, 56, 56)),
    "conv/transposed": (lambda: nn.ConvTranspose2d(128, 64, 4, 2, 1), (8, 128, 64, 64)),
    "conv_silu/plain": (lambda: _after_convolution(nn.SiLU()), (16, 128, 64, 64)),
    "conv_group_norm/plain": (
        lambda: _after_convolution(nn.GroupNorm(32, 128)),
        (2, 128, 256, 256),
    ),
    "conv_max_pool/plain": (lambda: _after_convolution(nn.MaxPool2d(3, 2, 1)), (16, 128, 64, 64)),
    "group_norm/plain": (lambda: nn.GroupNorm(32, 128), (2, 128, 256, 256)),
    "average_pool/plain": (lambda: nn.AvgPool2d(2), (16, 128, 96, 96)),
    "upsample/bilinear": (lambda: nn.Upsample(scale_factor=2, mode="bilinear"), (8, 64, 96, 96)),
}


def _layer(name: str, dtype: torch.dtype) -> Built:
    make, shape = LAYERS[name]
    return make().to(dtype), (torch.randn(shape).to(dtype),)


def layers() -> Named:
    for name, (short, dtype) in itertools.product(LAYERS, DTYPES.items()):
        yield f"{name}/{short}", functools.partial(_layer, name, dtype)


def _attention(kind: str, batch: int, queries: int, keys: int, head: int) -> Built:
    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if kind == "spelled_out":
            return torch.softmax(q @ k.mT * head**-0.5, -1) @ v
        places = torch.arange(keys, device=q.device)
        window = (places[:queries, None] - places).abs() < 64 if kind == "window" else None
        return F.scaled_dot_product_attention(q, k, v, window, is_causal=kind == "causal")

    return Program(attend), tuple(
        torch.randn(batch, 8, length, head).half() for length in (queries, keys, keys)
    )


def attentions() -> Named:
    sizes = [(4, 1024, 1024, 64), (1, 2048, 2048, 256), (512, 49, 49, 32), (4, 1, 4096, 128)]
    for kind, size in itertools.product(["plain", "causal", "window", "spelled_out"], sizes):
        name = f"attention_{kind}/{'x'.join(map(str, size))}/f16"
        yield name, functools.partial(_attention, kind, *size)


def _recurrent(kind: type[nn.LSTM | nn.GRU], batch: int, width: int, dtype: torch.dtype) -> Built:
    program = Program(lambda m, x: m(x)[0], kind(width, width, batch_first=True))
    return program.to(dtype), (torch.randn(batch, 200, width).to(dtype),)


def recurrent_layers() -> Named:
    for kind, (batch, width), (short, dtype) in itertools.product(
        [nn.LSTM, nn.GRU], [(1, 128), (1, 256), (1, 512), (64, 64), (32, 256)], DTYPES.items()
    ):
        name = f"{kind.__name__.lower()}/{batch}x{width}/{short}"
        yield name, functools.partial(_recurrent, kind, batch, width, dtype)


PROGRAMS = dict(
    itertools.chain(matrices(), indexing(), products(), layers(), attentions(), recurrent_layers())
)
