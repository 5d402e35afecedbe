"""Times generation, as a client sees it, beside torch.compile with a CUDA graph."""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import kiln
from bench.environment import set_worker_environment
from bench.generate.figures import Figure, Figures, Lengths
from bench.generate.preparation import Setting, Upload
from tests.support.binaries import Binaries, Server

ALWAYS = ["first_token", "one_caller", "transformers"]
FIGURES = {
    "135m": [*ALWAYS, "compile_generator"],
    "1b": [*ALWAYS, "compile_generator", "long_prompt", "many_callers", "beside_long_prompts"],
    "8b": [*ALWAYS, "saturation", "int8", "int4"],
}
ROOM = ["--max-unnamed-size=128GiB"]
EVERY_FIGURE = list(dict.fromkeys(name for names in FIGURES.values() for name in names))


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.generate", description=__doc__)
    add = parser.add_argument
    add(
        "rows",
        nargs="*",
        metavar="SIZE[:FIGURE,...]",
        help=f"135m, 1b and 8b by default; or tiny. The figures are {', '.join(EVERY_FIGURE)}",
    )
    add("--bin-dir", type=Path, default=Path("build/bin"), help="where kiln and kilnd are")
    add(
        "--device",
        choices=["cuda", "cpu"],
        default="cuda",
        help="cpu tries it out, at short lengths",
    )
    add("--no-peers", action="store_true", help="time and check Kiln alone")
    flags = parser.parse_args()
    usual = FIGURES | {"tiny": [name for name in EVERY_FIGURE if name != "int4"]}
    flags.figures = []
    for row in flags.rows or FIGURES:
        size, _, names = row.partition(":")
        chosen = names.split(",") if names else usual.get(size, [])
        if size not in usual or set(chosen) - set(EVERY_FIGURE):
            parser.error(f"unknown size or figure: {row}")
        flags.figures += [(size, name) for name in chosen]
    return flags


def prepare(needs: list[Any], setting: Setting, with_peers: bool) -> dict[Any, Future[Any]]:
    wanted = [x for x in dict.fromkeys(needs) if with_peers or isinstance(x, Upload)]
    workers, context = len(os.sched_getaffinity(0)), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, context, max_tasks_per_child=1) as pool:
        return {need: pool.submit(need, setting) for need in wanted}


def measure(size: str, figure: Figure, needs: list[Any], prepared: dict[Any, Future[Any]]) -> bool:
    """Says whether the figure could be measured."""
    try:
        first = figure.send([prepared[x].result() if x in prepared else None for x in needs])
        print(f"{size:>4}  {first}", flush=True)
        for text in figure:
            print(f"{size:>4}  {text}", flush=True)
    except Exception:
        print(f"{size:>4}  FAILED: {traceback.format_exc()}", flush=True)
        return False
    return True


def main() -> int:
    flags = parse_flags()
    set_worker_environment()
    lengths, start = Lengths() if flags.device == "cuda" else Lengths(16, 4, 64), time.monotonic()
    with (
        tempfile.TemporaryDirectory(prefix="kiln-generate-") as folder,
        Server(Binaries(flags.bin_dir.resolve()), flags.device, Path(folder), *ROOM) as server,
        kiln.connect(server.address) as client,
    ):
        rows: list[tuple[str, Figure, Any]] = []
        for size, name in flags.figures:
            figure = getattr(Figures(size, server, client, lengths), name)()
            rows.append((size, figure, next(figure)))
        setting = Setting(flags.device, server.address, Path(folder) / "gpu.lock")
        prepared = prepare([x for *_, needs in rows for x in needs], setting, not flags.no_peers)
        print(f"prepared in {time.monotonic() - start:.0f} s", flush=True)
        outcomes = [measure(*row, prepared) for row in rows]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
