"""One row of the benchmark, in the three phases that its worker process goes through."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from bench import catalog, peers
from bench.accuracy import Reference
from bench.gpu_lock import GpuLock
from bench.results import Measurement, RowResult
from tests.support.binaries import Binaries, Server
from tests.support.tensor_files import flatten_outputs, read_outputs, write_inputs


@dataclass(frozen=True)
class Settings:
    bin_dir: Path
    baseline_dir: Path | None
    device: str
    graph_format: str
    precision: str
    skipped_rungs: list[str]
    with_peers: bool
    same_layout: bool
    profile: bool

    @property
    def kiln_flags(self) -> list[str]:
        return ["--precision", self.precision, *(f"--skip-rung={x}" for x in self.skipped_rungs)]


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"


@contextlib.contextmanager
def noting_problems(measurement: Measurement) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        measurement.problem = measurement.problem or describe(error)


class Row:
    """Other rows prepare and check at the same time as this one, but measure one by one.

    Each row has a server of its own, so that its cache is empty and a fault stays with it.
    """

    def __init__(self, name: str, settings: Settings, folder: Path, gpu_lock: GpuLock) -> None:
        self.result = RowResult(name)
        self.settings, self.folder, self.gpu_lock = settings, folder, gpu_lock
        folder.mkdir()
        self.graph = folder / f"model.{settings.graph_format}"
        self.server = Server(Binaries(settings.bin_dir), settings.device, folder)
        self.peers: dict[str, peers.Peer] = {}

    def prepare(self) -> None:
        module, timed_inputs = catalog.build(self.result.name)
        _, self.checked_inputs = catalog.build(self.result.name, seed=1)
        self.timed_files = write_inputs(timed_inputs, self.folder / "timed")
        self.checked_files = write_inputs(self.checked_inputs, self.folder / "checked")
        program = torch.export.export(module, timed_inputs)
        if self.settings.graph_format == "onnx":
            torch.onnx.export(program, f=self.graph, verbose=False)
        else:
            program.example_inputs = None
            torch.export.save(program, self.graph)
        # All input sizes are static, so any symbol is a size that depends on data.
        capturable = not program.range_constraints

        self.module = peers.at_precision(module.to(self.settings.device), self.settings.precision)
        with noting_problems(self.result.kiln):
            self.server.start()
        if self.settings.with_peers:
            self._prepare_peers([x.to(self.settings.device) for x in timed_inputs], capturable)
        with self.gpu_lock:
            self.reference = self._reference(module)

    def _reference(self, module: nn.Module) -> Reference:
        torch.backends.cudnn.benchmark = False  # The peers keep the algorithms they found.
        inputs = [x.to(self.settings.device) for x in self.checked_inputs]
        eager = flatten_outputs(self.module(*inputs))
        if not any(x.is_floating_point() for x in eager):
            return Reference(eager, [])
        wide = [x.double() if x.is_floating_point() else x for x in inputs]
        return Reference(eager, flatten_outputs(copy.deepcopy(module).double()(*wide)))

    def _add_peer(self, mode: str, make: Callable[[], peers.Peer]) -> None:
        measurement = self.result.peers[mode] = Measurement()
        with noting_problems(measurement):
            self.peers[mode] = make()
            measurement.compile_s = self.peers[mode].first_call_s

    def _prepare_peers(self, inputs: list[Tensor], capturable: bool) -> None:
        peers.configure(self.gpu_lock)
        module = self.module
        with self.gpu_lock:  # cuDNN times its algorithms in the first call.
            self._add_peer("eager", lambda: peers.eager(module, inputs))
            if any(isinstance(layer, nn.Conv2d) for layer in module.modules()):
                module, converted = peers.channels_last(module, inputs)
                inputs = inputs if self.settings.same_layout else converted
                self._add_peer("eager_nhwc", lambda: peers.eager(module, inputs))
        self._add_peer("compile", lambda: peers.compiled(module, inputs))
        if self.settings.device != "cuda":
            return
        if not capturable:
            self._add_peer(
                "compile+graph", lambda: peers.compiled(module, inputs, "reduce-overhead")
            )
            return
        with self.gpu_lock:
            for mode, peer in reversed(list(self.peers.items())):
                self._add_peer(f"{mode}+graph", functools.partial(peers.captured, peer))

    def _kiln(self, verb: str, files: list[Path], *flags: object) -> Any:
        return self.server.json(verb, self.graph, *files, *flags, *self.settings.kiln_flags)

    def _time(self, server: Server, into: Measurement) -> None:
        figures = server.json("bench", self.graph, *self.timed_files, *self.settings.kiln_flags)
        into.execute_us, into.compile_s = figures["execute_us"], figures["compile_s"]
        into.tune_s = figures["tune_us"] / 1e6

    def measure(self) -> None:
        with noting_problems(self.result.kiln):
            self._time(self.server, self.result.kiln)
            if self.settings.profile:
                report = self._kiln("explain", self.timed_files, "--profile", "--tune")
                self.result.steps = report["steps"]
        if self.settings.baseline_dir:
            self._measure_baseline(self.settings.baseline_dir)
        for mode, peer in self.peers.items():
            with noting_problems(self.result.peers[mode]):
                self.result.peers[mode].execute_us = peer.median_us()

    def _measure_baseline(self, bin_dir: Path) -> None:
        baseline = self.result.baseline = Measurement()
        (folder := self.folder / "baseline").mkdir()
        with (
            noting_problems(baseline),
            Server(Binaries(bin_dir), self.settings.device, folder) as server,
        ):
            self._time(server, baseline)

    def check(self) -> None:
        """Uses a second input, which shows a result that was frozen by capture or tuning."""
        with noting_problems(self.result.kiln):
            outputs = self.folder / "outputs"
            self._kiln("run", self.checked_files, "--tune", "--output-dir", outputs)
            self.result.kiln.error_share = self.reference.check(read_outputs(outputs))
        for mode, peer in self.peers.items():
            with noting_problems(measurement := self.result.peers[mode]):
                measurement.error_share = self.reference.check(
                    peer.outputs_for(self.checked_inputs)
                )
        with noting_problems(self.result.kiln):
            self.server.close()
