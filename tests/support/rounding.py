"""Eager, with the rounding errors that a precision allows in its float32 products."""

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from tests.support.tolerance import TABLE

# What eager's composite operators come down to on the CPU.
KINDS = {
    "convolution": {"convolution", "convolution_backward"},
    "product": {
        *("mm", "bmm", "mv", "dot", "vdot", "addmm", "addmv", "addbmm", "baddbmm", "_trilinear"),
        *("mkldnn_rnn_layer", "_native_multi_head_attention", "_transformer_encoder_layer_fwd"),
        *("_weight_int8pack_mm", "torchvision::deform_conv2d"),
    },
    "attention": {"_scaled_dot_product_flash_attention_for_cpu"},
}


class Rounding(TorchDispatchMode):
    """Moves each operand and result of those operations by up to one unit in the last place."""

    supports_higher_order_operators = True

    def __init__(self, precision: str, seed: int) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)
        self.units = {
            name: torch.finfo(getattr(torch, dtype)).eps
            for kind, dtype in TABLE["precisions"][precision].items()
            for name in KINDS[kind]
        }
        self.rounded_any = False

    def _within(self, body):
        """A mode is off while it handles a call, and so inside the bodies of branches and loops."""

        def call(*args):
            with self:
                return body(*args)

        return call

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if isinstance(function, torch._ops.HigherOrderOperator):
            args = [self._within(x) if callable(x) else x for x in args]
        name = function.name().removeprefix("aten::").split(".")[0]
        unit = self.units.get(name.removesuffix("_"))
        if unit is None:
            return function(*args, **(kwargs or {}))

        def disturb(x):
            if x.dtype.to_real() != torch.float32:
                return x
            self.rounded_any = True
            noise = torch.rand(x.shape, generator=self.generator) * 2 - 1
            return x * (1 + unit * noise)

        result = function(*tree_map_only(Tensor, disturb, args), **(kwargs or {}))
        result = tree_map_only(Tensor, disturb, result)
        return args[0].copy_(result) if name.endswith("_") else result
