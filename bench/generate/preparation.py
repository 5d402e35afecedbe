"""The slow work before Kiln is timed. Each piece runs in a process of its own, beside the rest."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch.export import Dim

import kiln
from bench import peers
from bench.generate import decoders
from bench.gpu_lock import GpuLock


@dataclass(frozen=True)
class Setting:
    device: str
    address: str
    gpu_lock: Path


@dataclass(frozen=True)
class Upload:
    """Exports a decoder and sends it. Gives its digest."""

    size: str
    capacity: int
    weights: str = "bf16"
    form: Literal["buffers", "compile_generator", "transformers"] = "buffers"

    def __call__(self, setting: Setting) -> str:
        with GpuLock(setting.gpu_lock), torch.device(setting.device):  # A GPU draws weights sooner.
            if self.form == "buffers":
                net: Any = decoders.decoder(self.size, 1, self.capacity, self.weights).cpu()
            else:
                net = decoders.published(self.size).cpu()
            torch.cuda.empty_cache()
        with kiln.connect(setting.address) as client:
            if self.form == "compile_generator":
                return client.compile_generator(net, max_length=self.capacity).info.digest
            return client.load(self._export(net)).info.digest

    def _export(self, net: Any) -> Any:
        example = torch.ones(1, 2, dtype=torch.int64), torch.arange(2)
        if self.form == "buffers":
            return torch.export.export(net, example, dynamic_shapes=({1: Dim.AUTO}, {0: Dim.AUTO}))
        from transformers.integrations.executorch import convert_and_export_with_cache

        sizes = {"batch_size": 1, "max_cache_len": self.capacity}
        net.generation_config.update(cache_implementation="static", cache_config=sizes)
        shapes = {"input_ids": {1: Dim.AUTO}, "cache_position": {0: Dim.AUTO}}
        return convert_and_export_with_cache(net, *example, shapes, strict=False)


@dataclass(frozen=True)
class TorchStep:
    """Times one call of torch.compile with coordinate descent, as a CUDA graph. Gives its µs."""

    size: str
    capacity: int
    positions: range
    batch: int = 1
    weights: str = "bf16"

    def __call__(self, setting: Setting) -> float:
        lock = GpuLock(setting.gpu_lock)
        peers.configure(lock)
        torch._inductor.config.freezing = False  # It would copy the weights.
        torch._inductor.config.coordinate_descent_tuning = True
        with lock, torch.device(setting.device):
            module = decoders.decoder(self.size, self.batch, self.capacity, self.weights)
            tokens = torch.ones(self.batch, len(self.positions), dtype=torch.int64)
            inputs = [tokens, torch.tensor(self.positions)]
            torch.cuda.empty_cache()
        with torch.no_grad():
            peer = peers.compiled(module, inputs)
            with lock:
                return (peers.captured(peer) if tokens.is_cuda else peer).median_us()
