"""Decoders of published sizes, with seeded random weights.

`Decoder` keeps its keys and values in buffers, as a model written for export usually does.
`published` is the same shape as transformers builds it. Neither needs a download.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass(frozen=True)
class Size:
    width: int
    layers: int
    heads: int
    key_heads: int
    hidden: int
    vocabulary: int
    tied: bool

    @property
    def head_width(self) -> int:
        return self.width // self.heads


SIZES = {
    "tiny": Size(128, 2, 4, 2, 256, 256, tied=True),
    "135m": Size(576, 30, 9, 3, 1536, 49_152, tied=True),  # SmolLM2-135M
    "1b": Size(2048, 16, 32, 8, 8192, 128_256, tied=True),  # Llama 3.2 1B
    "8b": Size(4096, 32, 32, 8, 14_336, 128_256, tied=False),  # Llama 3.1 8B
}


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = x.chunk(2, dim=-1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], dim=-1)


class Layer(nn.Module):
    keys: Tensor
    values: Tensor

    def __init__(self, size: Size, batch: int, capacity: int) -> None:
        super().__init__()
        self.size = size
        self.attention_norm, self.hidden_norm = nn.RMSNorm(size.width), nn.RMSNorm(size.width)
        projected = (size.heads + 2 * size.key_heads) * size.head_width
        self.project = nn.Linear(size.width, projected, bias=False)
        self.merge = nn.Linear(size.width, size.width, bias=False)
        self.gate = nn.Linear(size.width, size.hidden, bias=False)
        self.up = nn.Linear(size.width, size.hidden, bias=False)
        self.down = nn.Linear(size.hidden, size.width, bias=False)
        for name in ("keys", "values"):
            cache = torch.zeros(batch, size.key_heads, capacity, size.head_width)
            self.register_buffer(name, cache, persistent=False)

    def forward(
        self, x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, mask: Tensor
    ) -> Tensor:
        size = self.size
        heads = self.project(self.attention_norm(x)).unflatten(-1, (-1, size.head_width))
        q, k, v = heads.transpose(1, 2).split([size.heads, size.key_heads, size.key_heads], dim=1)
        self.keys.index_copy_(2, positions, rotated(k, cos, sin))
        self.values.index_copy_(2, positions, v)
        seen = F.scaled_dot_product_attention(
            rotated(q, cos, sin), self.keys, self.values, attn_mask=mask, enable_gqa=True
        )
        x = x + self.merge(seen.transpose(1, 2).flatten(2))
        normed = self.hidden_norm(x)
        return torch.add(x, self.down(F.silu(self.gate(normed)) * self.up(normed)))


class Decoder(nn.Module):
    """Takes tokens [batch, n] and their positions [n]; returns the last token's logits."""

    cos: Tensor
    sin: Tensor

    def __init__(self, size: Size, batch: int, capacity: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(size.vocabulary, size.width)
        self.layers = nn.ModuleList(Layer(size, batch, capacity) for _ in range(size.layers))
        self.norm = nn.RMSNorm(size.width)
        self.head = nn.Linear(size.width, size.vocabulary, bias=False)
        if size.tied:
            self.embed.weight = self.head.weight
        rates = 10_000 ** -(torch.arange(0, size.head_width, 2).float() / size.head_width)
        angles = torch.arange(capacity)[:, None] * rates
        self.register_buffer("cos", angles.cos(), persistent=False)
        self.register_buffer("sin", angles.sin(), persistent=False)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        mask = torch.arange(self.cos.shape[0], device=tokens.device) <= positions[:, None]
        x, cos, sin = self.embed(tokens), self.cos[positions], self.sin[positions]
        for layer in self.layers:
            x = layer(x, positions, cos, sin, mask)
        logits: Tensor = self.head(self.norm(x[:, -1]))
        return logits


class Int8Linear(nn.Module):
    """Random int8 weights, with a scale for each row."""

    def __init__(self, rows: int, depth: int) -> None:
        super().__init__()
        self.codes = nn.Buffer(torch.randint(-127, 128, (rows, depth), dtype=torch.int8))
        self.scales = nn.Buffer((torch.rand(rows) + 0.5) / (127 * depth**0.5))

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.codes.to(x.dtype)) * self.scales


class Int4Linear(nn.Module):
    """Random int4 weights in groups of 128, as PyTorch's CUDA kernel takes them."""

    def __init__(self, rows: int, depth: int) -> None:
        super().__init__()
        shape = (rows // 8, depth // 128, 32, 4)
        self.tiles = nn.Buffer(torch.randint(-(2**31), 2**31, shape, dtype=torch.int32))
        scales = (torch.rand(depth // 128, rows) + 0.5) / (8 * depth**0.5)
        self.scales_and_zeros = nn.Buffer(torch.stack([scales, scales / 2], -1))

    def forward(self, x: Tensor) -> Tensor:
        rows = torch._weight_int4pack_mm(x.flatten(0, -2), self.tiles, 128, self.scales_and_zeros)
        return rows.reshape(*x.shape[:-1], -1)


NARROW = {"int8": Int8Linear, "int4": Int4Linear}


def decoder(name: str, batch: int = 1, capacity: int = 2048, weights: str = "bf16") -> Decoder:
    """The same on every call with one default device."""
    torch.manual_seed(0)
    torch.set_default_dtype(torch.bfloat16)
    try:
        net = Decoder(SIZES[name], batch, capacity)
        for path, layer in list(net.named_modules()):
            if isinstance(layer, nn.Linear) and weights in NARROW:
                net.set_submodule(path, NARROW[weights](layer.out_features, layer.in_features))
    finally:
        torch.set_default_dtype(torch.float32)
    return net.to(torch.bfloat16).eval().requires_grad_(False)


def published(name: str) -> nn.Module:
    import transformers

    size = SIZES[name]
    config = transformers.LlamaConfig(
        hidden_size=size.width,
        num_hidden_layers=size.layers,
        num_attention_heads=size.heads,
        num_key_value_heads=size.key_heads,
        intermediate_size=size.hidden,
        vocab_size=size.vocabulary,
        tie_word_embeddings=size.tied,
        max_position_embeddings=8192,
    )
    torch.manual_seed(0)
    net: nn.Module = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    return net.eval().requires_grad_(False)


def bytes_per_token(name: str, batch: int, length: int) -> int:
    """What one step must read, in bfloat16: every product's weights, and the cache so far."""
    size = SIZES[name]
    cached = 2 * size.key_heads * size.head_width
    layer = size.width * (2 * size.width + cached + 3 * size.hidden) + batch * length * cached
    return 2 * (size.layers * layer + size.vocabulary * size.width)
