"""Tensors that stay on the server, and the operations on them."""

import contextlib
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any

from kiln import _tensors, messages
from kiln._calls import PINNED, Call, Operation
from kiln._errors import KilnError
from kiln._tensors import Outputs


class Dropped:
    """The ids of handles that were garbage collected, which the next call releases. Thread-safe."""

    def __init__(self) -> None:
        self._ids: deque[str] = deque()
        self.add = self._ids.append

    def take(self) -> list[str]:
        taken = []
        try:
            while True:
                taken.append(self._ids.popleft())
        except IndexError:
            return taken


class Kept:
    """What the blocking and asyncio handles share."""

    def __init__(self, tensor: messages.Tensor, as_torch: bool, dropped: Dropped) -> None:
        self.id: str = tensor.handle
        self.dtype = _tensors.dtype_name(tensor.dtype)
        self.shape = tuple(tensor.shape)
        self.as_torch = as_torch
        weakref.finalize(self, dropped.add, self.id)

    def __repr__(self) -> str:
        return f"Handle({self.dtype}{list(self.shape)})"

    # A copy would outlive the handle, which goes with the first of them.
    def __copy__(self) -> "Kept":
        return self

    def __deepcopy__(self, _: object) -> "Kept":
        return self


def keep(value: object, dropped: Dropped) -> Operation[messages.Tensor]:
    if _tensors.is_literal(value):
        raise TypeError("keep() takes a NumPy array or a torch tensor, which has a dtype")
    tensor = _tensors.encode(value, messages.TensorSpec(name="value"))
    first = messages.KeepTensorsRequest(inputs=[tensor.message(True)], release=dropped.take())

    def requests() -> Iterator[messages.KeepTensorsRequest]:
        yield first
        yield from (messages.KeepTensorsRequest(chunk=chunk) for chunk in _tensors.chunks([tensor]))

    reply: messages.KeepTensorsResponse = yield Call("Kiln.KeepTensors", requests, channel=PINNED)
    return reply.tensors[0]


def fetch(handle: Kept) -> Operation[Any]:
    request = messages.FetchTensorsRequest(handles=[handle.id])
    received = yield Call("Kiln.FetchTensors", request, new_sink=Outputs, channel=PINNED)
    return received.decode(handle.as_torch)[0]


def release(ids: list[str], timeout_s: float | None = None) -> Operation[None]:
    request = messages.ReleaseTensorsRequest(handles=ids)
    yield Call("Kiln.ReleaseTensors", request, timeout_s, channel=PINNED)


def release_on_closing(dropped: Dropped) -> Operation[None]:
    """Gives up on a server that does not answer, where they expire anyway."""
    if ids := dropped.take():
        with contextlib.suppress(KilnError):
            yield from release(ids, timeout_s=1)
