"""Rounds of traffic, with the server's use of memory measured after each."""

import collections
import importlib
import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.soak.traffic import Traffic
from tests.support.binaries import Server
from tests.support.graphs import counter
from tests.support.waiting import eventually

ROUNDS = 10
MIB = 1 << 20
# Tight, so that graphs, plans and results are evicted all along.
FLAGS = ["--max-unnamed-size", "32KiB", "--max-cache-size", "8MiB", "--keep-jobs", "5"]


class Usage(NamedTuple):
    host_mib: float
    device_mib: float
    descriptors: int


# What the second half of the rounds may add to the first half's peak: a tenth, and this.
SLACK = Usage(host_mib=32, device_mib=32, descriptors=16)


def measure(server: Server) -> Usage:
    eventually(lambda: server.metrics()["kiln_queue_requests"] == 0)
    process = Path(f"/proc/{server.worker_pid}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    return Usage(
        int(status["RssAnon" if "RssAnon" in status else "VmRSS"].split()[0]) / 1024,
        server.metrics()["kiln_device_memory_used_bytes"] / MIB,
        len(list((process / "fd").iterdir())),
    )


def growth(rounds: Sequence[Usage]) -> list[str]:
    """Describes each quantity that is not flat."""
    early, late = rounds[: len(rounds) // 2], rounds[len(rounds) // 2 :]
    found = []
    for index, (name, slack) in enumerate(SLACK._asdict().items()):
        before, after = (max(usage[index] for usage in half) for half in (early, late))
        if after > 1.1 * before + slack:
            found.append(f"{name} grew from {before:.0f} to {after:.0f}")
    return found


def save_stateful_graphs(folder: Path) -> None:
    decoders = importlib.import_module("tests.support.decoders")  # The callers need no PyTorch.
    decoders.Total().save(folder / "total.pt2")
    decoders.BufferDecoder().save(folder / "decoder.pt2")
    np.save(folder / "answers.npy", [decoders.BufferDecoder().greedy([i], 6) for i in range(8)])


def call(address: str, folder: Path, caller: int, seed: int, calls: int) -> collections.Counter:
    return Traffic(address, folder, caller, seed).run(calls)


def soak(server: Server, folder: Path, requests: int, callers: int) -> list[str]:
    """Gives what was wrong. A wrong answer raises."""
    counter(folder)
    save_stateful_graphs(folder)
    made, rounds = collections.Counter(), []
    share = -(-requests // (ROUNDS * callers))
    with ProcessPoolExecutor(callers, multiprocessing.get_context("spawn")) as pool:
        for number in range(ROUNDS):
            tasks = [
                pool.submit(call, server.address, folder, caller, number * callers + caller, share)
                for caller in range(callers)
            ]
            for task in tasks:
                made += task.result()
            rounds.append(usage := measure(server))
            print(
                f"{made.total():>9} calls: host {usage.host_mib:.0f} MiB, "
                f"device {usage.device_mib:.0f} MiB, {usage.descriptors} descriptors",
                flush=True,
            )
    print(", ".join(f"{count} {kind}" for kind, count in made.most_common()))
    restarts = server.metrics()["kiln_restarts_total"]
    eventually(lambda: server.metrics()["kiln_sessions"] == 0)
    eventually(lambda: server.metrics()["kiln_handles"] == 0)
    return growth(rounds) + ([f"{restarts:.0f} restarts"] if restarts else [])
