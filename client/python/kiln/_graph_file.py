"""A graph's file as the parts of its manifest, by the rules of core/archive/graph_file.cc."""

import contextlib
import hashlib
import json
import zlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile, ZipInfo

from kiln import _onnx, messages
from kiln._calls import CHUNK_BYTES
from kiln._errors import KilnError

_HASHING_THREADS = 8


@dataclass(frozen=True)
class Constant:
    """An argument whose value was baked in at export."""

    position: int  # Among all of the flattened arguments.
    name: str
    value: Any

    def check(self, value: Any) -> None:
        if not isinstance(value, int | float | str | None) or value != self.value:
            raise KilnError(
                f"argument '{self.name}' was baked in as {self.value!r} at export; "
                "export again to change it"
            )


def _is_program(name: str) -> bool:
    return name.startswith("models/") and name.endswith(".json")


def _is_litter(name: str) -> bool:
    file = name.rpartition("/")[2]
    return (
        file in ("", "Thumbs.db", "desktop.ini")
        or file.endswith(".DS_Store")
        or file.startswith("._")
        or name.startswith("__MACOSX/")
    )


def _is_part(name: str) -> bool:
    return (
        _is_program(name)
        or name.startswith(("data/weights/", "data/constants/"))
        or name in ("archive_format", "archive_version", "byteorder")
    )


def _pt2_parts(entries: dict[str, ZipInfo]) -> dict[str, ZipInfo]:
    markers = [name for name in entries if name.rpartition("/")[2] == "archive_format"]
    root = min(markers, key=len, default="").removesuffix("archive_format")
    inside = {name.removeprefix(root): e for name, e in entries.items() if name.startswith(root)}
    is_export = markers and any(map(_is_program, inside)) and "data/weights/model.pt" not in inside
    return {name: entry for name, entry in inside.items() if is_export and _is_part(name)}


def _onnx_parts(entries: dict[str, ZipInfo]) -> dict[str, ZipInfo]:
    models = [name for name in entries if name.endswith(".onnx")]
    if len(models) != 1:
        return {}
    folder = models[0][: models[0].rfind("/") + 1]
    return {
        _onnx.MODEL_PART if name == models[0] else _onnx.data_part(name[len(folder) :]): entry
        for name, entry in entries.items()
        if name.startswith(folder)
    }


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (BadZipFile, zlib.error, EOFError) as error:
        raise KilnError(
            f"{path} is truncated or damaged ({error}); copy or save it again"
        ) from None


class GraphFile:
    """Thread-safe. It has no parts if it is neither an archive nor an ONNX model."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # One for each reader: Python 3.12 mixes up the reads of threads that share one.
        self._archives: list[ZipFile] = []
        self._idle_archives: deque[ZipFile] = deque()
        self._entries: dict[str, ZipInfo] = {}
        self._files: dict[str, Path] = {}
        with path.open("rb") as file:
            start = file.read(4)
        if _onnx.looks_like_onnx(start):
            self._files = _onnx.find_parts(path)
        elif start.startswith(b"PK"):
            self._open_archive()
        self.parts = [*self._entries, *self._files]

    def _open_archive(self) -> None:
        with self._archive() as archive:
            names = {entry.filename.replace("\\", "/"): entry for entry in archive.infolist()}
        entries = {name: entry for name, entry in names.items() if not _is_litter(name)}
        self._entries = _pt2_parts(entries) or _onnx_parts(entries)
        if not self._entries:
            self.close()
            raise KilnError(
                f"{self._path} is not a .pt2 graph from torch 2.9 or newer. Write one with "
                'torch.export.save(torch.export.export(model, args), "model.pt2")'
            )

    @contextlib.contextmanager
    def _archive(self) -> Iterator[ZipFile]:
        with _reading(self._path):
            try:
                archive = self._idle_archives.pop()
            except IndexError:
                self._archives.append(archive := ZipFile(self._path))
            yield archive
        self._idle_archives.append(archive)

    def close(self) -> None:
        for archive in self._archives:
            archive.close()

    def read(self, part: str) -> Iterator[bytes]:
        if part in self._files:
            yield from read_pieces(self._files[part])
            return
        with self._archive() as archive, archive.open(self._entries[part]) as entry:
            yield from iter(lambda: entry.read(CHUNK_BYTES), b"")

    def manifest(self) -> messages.Manifest:
        with ThreadPoolExecutor(_HASHING_THREADS) as pool:
            return messages.Manifest(parts=list(pool.map(self._hash, self.parts)))

    def _hash(self, part: str) -> messages.Part:
        hasher, size = hashlib.sha256(), 0
        for piece in self.read(part):
            hasher.update(piece)
            size += len(piece)
        return messages.Part(name=part, digest=f"sha256:{hasher.hexdigest()}", size_bytes=size)

    def constants(self) -> list[Constant]:
        """Call it once the server has accepted the program."""
        names = sorted(filter(_is_program, self.parts), key=lambda n: n != "models/model.json")
        if not names:
            return []
        program = json.loads(b"".join(self.read(names[0])))
        specs = program["graph_module"]["signature"]["input_specs"]
        arguments = [spec for spec in specs if "user_input" in spec or "constant_input" in spec]
        constants = []
        for position, argument in enumerate(arguments):
            if constant := argument.get("constant_input"):
                ((kind, value),) = constant["value"].items()
                value = None if kind == "as_none" else float(value) if kind == "as_float" else value
                constants.append(Constant(position, constant["name"], value))
        return constants


def read_pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(lambda: file.read(CHUNK_BYTES), b"")
