"""PyTorch's ways of running a module, each as a call on inputs that stay in place."""

import contextlib
import copy
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch._dynamo.config
import torch._inductor.config
from torch import Tensor, nn
from torch._inductor.runtime.benchmarking import benchmarker
from torch.utils._pytree import tree_map_only

from bench.gpu_lock import GpuLock
from tests.support.tensor_files import flatten_outputs

TIMED_S, MIN_RUNS = 0.2, 10
AUTOCAST = {"fp16": torch.float16, "bf16": torch.bfloat16}


class Autocast(nn.Module):
    """A float32 module whose products are narrower, as with Kiln's precision of that name."""

    def __init__(self, inner: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.inner, self.dtype = inner, dtype

    def forward(self, *args: Tensor) -> Any:
        with torch.autocast(args[0].device.type, self.dtype, cache_enabled=False):
            result = self.inner(*args)
        return tree_map_only(Tensor, lambda x: x.float() if x.is_floating_point() else x, result)


def at_precision(module: nn.Module, precision: str) -> nn.Module:
    """Gives PyTorch, in this process, the freedom that `precision` gives Kiln."""
    torch.backends.cudnn.allow_tf32 = precision != "exact"
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    is_float32 = {weight.dtype for weight in module.parameters()} == {torch.float32}
    return Autocast(module, AUTOCAST[precision]) if is_float32 and precision in AUTOCAST else module


def configure(gpu_lock: GpuLock) -> None:
    """Turns on what makes PyTorch fastest. Inductor times its candidates under `gpu_lock`."""
    torch.backends.cudnn.benchmark = True
    torch._inductor.config.freezing = True
    torch._dynamo.config.capture_dynamic_output_shape_ops = True
    torch._dynamo.config.capture_scalar_outputs = True
    benchmark_gpu = benchmarker.benchmark_gpu

    def undisturbed(*args: Any, **kwargs: Any) -> Any:
        with gpu_lock:
            return benchmark_gpu(*args, **kwargs)

    benchmarker.benchmark_gpu = undisturbed  # type: ignore[method-assign]


@dataclass(frozen=True)
class Peer:
    call: Callable[[], object]
    inputs: Sequence[Tensor]
    first_call_s: float | None = None

    @property
    def synchronize(self) -> Callable[[], None]:
        return torch.cuda.current_stream().synchronize if self.inputs[0].is_cuda else lambda: None

    def median_us(self, seconds: float = TIMED_S) -> float:
        """The host time from launch until the device is done, like Kiln's `execute_us`."""
        self._times(seconds / 4)
        return 1e6 * statistics.median(self._times(seconds))

    def _times(self, seconds: float) -> list[float]:
        call, synchronize, clock = self.call, self.synchronize, time.perf_counter
        times: list[float] = []
        end = clock() + seconds
        while len(times) < MIN_RUNS or clock() < end:
            start = clock()
            call()
            synchronize()
            times.append(clock() - start)
        return times

    def outputs_for(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Overwrites the inputs, which the other peers share: call it after all timing."""
        for place, values in zip(self.inputs, inputs, strict=True):
            place.copy_(values)
        return flatten_outputs(self.call())


def eager(module: nn.Module, inputs: Sequence[Tensor]) -> Peer:
    peer = Peer(lambda: module(*inputs), inputs)
    peer.call()
    peer.synchronize()
    return peer


def compiled(module: nn.Module, inputs: Sequence[Tensor], mode: str | None = None) -> Peer:
    function = torch.compile(module, mode=mode, dynamic=False)
    peer = Peer(lambda: function(*inputs), inputs)
    start = time.perf_counter()
    peer.call()
    peer.synchronize()
    return Peer(peer.call, inputs, time.perf_counter() - start)


@contextlib.contextmanager
def _side_stream() -> Iterator[None]:
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        yield
    torch.cuda.synchronize()


def captured(peer: Peer) -> Peer:
    """`peer` as one CUDA graph, which it must outlive.

    Unlike torch.compile's `reduce-overhead`, this checks no guards and copies no input.
    """
    graph = torch.cuda.CUDAGraph()
    with _side_stream():
        for _ in range(3):
            peer.call()
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            outputs = peer.call()

    def replay() -> object:
        graph.replay()
        return outputs

    return Peer(replay, peer.inputs)


def channels_last(module: nn.Module, inputs: Sequence[Tensor]) -> tuple[nn.Module, list[Tensor]]:
    layout = torch.channels_last
    converted = copy.deepcopy(module).to(memory_format=layout)  # type: ignore[call-overload]
    return converted, [x.contiguous(memory_format=layout) if x.dim() == 4 else x for x in inputs]
