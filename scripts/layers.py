"""Fails on an include that points the wrong way, among the layers of docs/architecture.md.

usage: scripts/layers.py FILE...    from the repository root
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Layer:
    paths: str  # A pattern for the start of its files' paths.
    uses: tuple[str, ...] = ()  # Earlier layers. It may also include the layers that those use.
    libraries: tuple[str, ...] = ()  # Of LIBRARIES.


LIBRARIES = {
    "gRPC": r"grpc|.*\.grpc\.pb\.h",
    "CUDA": r"cuda|cub/|cublas|cudnn|cufft|nvrtc|nvtx",
}

# A file belongs to the first layer that matches, so none can use a later one.
LAYERS = {
    "core": Layer(r"core/"),
    "wire": Layer(r"wire/[^/]+$", ("core",)),
    "wire/grpc": Layer(r"wire/grpc/", ("wire",), ("gRPC",)),
    "client": Layer(r"client/", ("wire/grpc",), ("gRPC",)),
    "ir": Layer(r"lowering/ir/", ("core",)),
    "ops": Layer(r"lowering/ops/", ("ir",)),
    "import": Layer(r"lowering/import/", ("ops", "wire")),
    "batching": Layer(r"lowering/batching/", ("ir",)),
    "fusion": Layer(r"lowering/fusion/", ("ir",)),
    # What the compiler's stages and the kernels must agree on.
    "plan options": Layer(
        r"lowering/plan/(options|rungs|scratch|target)\.|kernels/device/abi\.h", ("core",)
    ),
    "passes": Layer(r"lowering/passes/", ("fusion", "plan options")),
    "codegen": Layer(r"lowering/codegen/", ("fusion", "plan options")),
    "plan": Layer(r"lowering/plan/", ("passes", "codegen")),
    "kernels": Layer(r"kernels/", ("ir", "plan options"), ("CUDA",)),
    "base": Layer(r"server/(base/|(log|periodic|catching_all)\.)", ("core",)),
    "store": Layer(r"server/store/", ("base",)),
    "http": Layer(r"server/http/", ("base",)),
    "supervisor": Layer(r"server/supervisor/", ("store", "http")),
    "access": Layer(r"server/access/", ("store", "wire/grpc"), ("gRPC",)),
    "transport": Layer(r"server/transport/", ("base", "wire/grpc"), ("gRPC",)),
    "runtime": Layer(r"server/runtime/[^/]+$", ("supervisor", "import", "batching", "plan")),
    "cuda": Layer(r"server/runtime/cuda/", ("runtime", "kernels"), ("CUDA",)),
    "scheduler": Layer(r"server/scheduler/", ("runtime",)),
    "backend": Layer(r"server/backend/", ("scheduler",)),
    "frontends": Layer(r"server/frontends/", ("backend", "access", "transport"), ("gRPC",)),
    "main": Layer(r"server/[^/]+$", ("frontends", "cuda")),
}
# The emulator compiles device code for the host, where these stand for the hardware.
EXCEPTIONS = {
    (f"kernels/device/{name}.h", f"tests/emulator/{name}_model.h")
    for name in ("arrivals", "cluster", "tensor_core", "tensor_map", "warpgroup")
}
SOURCE_FOLDERS = ("client/", "core/", "kernels/", "lowering/", "server/", "wire/")
OTHER_FOLDERS = ("bench/", "examples/", "tests/", "../")


def layer_of(path: str) -> str | None:
    return next((name for name, layer in LAYERS.items() if re.match(layer.paths, path)), None)


def reachable_from(name: str) -> set[str]:
    return {name}.union(*map(reachable_from, LAYERS[name].uses))


def faults(path: str, text: str) -> Iterator[str]:
    if not path.startswith(SOURCE_FOLDERS):
        return
    if (name := layer_of(path)) is None:
        yield f"{path}: it is in no layer; add its folder to scripts/layers.py"
        return
    allowed = reachable_from(name)
    for number, line in enumerate(text.splitlines(), 1):
        found = re.match(r'\s*#\s*include\s*["<](.+?)[">]', line)
        if not found or (path, header := found[1]) in EXCEPTIONS:
            continue
        if header.startswith(SOURCE_FOLDERS + OTHER_FOLDERS):
            if layer_of(header) not in allowed:
                yield f"{path}:{number}: the layer '{name}' may not include {header}"
            continue
        for library, pattern in LIBRARIES.items():
            if re.match(pattern, header) and library not in LAYERS[name].libraries:
                yield f"{path}:{number}: the layer '{name}' may not use {library} ({header})"


def main(paths: list[str]) -> int:
    found = [fault for path in paths for fault in faults(path, Path(path).read_text())]
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
