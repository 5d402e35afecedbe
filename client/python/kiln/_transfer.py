"""A run whose tensors travel on several connections. transfer.proto has the steps."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial

from kiln import messages
from kiln._calls import CHUNK_BYTES, Call, Converse, Operation, Turn
from kiln._tensors import Bytes, Input, Outputs, Unfilled

# More of either would only wait for the interpreter's lock, under which grpcio copies.
_WRITERS = 2
_READERS = 4

_SIZED = 2  # The wire type of strings and bytes.
_DATA_TAG = bytes([messages.Chunk.DATA_FIELD_NUMBER << 3 | _SIZED])
_HEAD_TAGS = (
    messages.Chunk.TRANSFER_FIELD_NUMBER << 3 | _SIZED,
    messages.Chunk.OFFSET_FIELD_NUMBER << 3,
)

# Bytes of a tensor, after their offset in the transfer.
Piece = tuple[int, Bytes]


def _shares(tensors: Sequence[Bytes], connections: int) -> list[list[Piece]]:
    """For each connection that is needed, a run of pieces."""
    pieces, offset = [], 0
    for data in tensors:
        starts = range(0, data.size, CHUNK_BYTES)
        pieces += [(offset + start, data[start : start + CHUNK_BYTES]) for start in starts]
        offset += data.size
    shares: list[list[Piece]] = [[] for _ in range(connections)]
    for piece in pieces:
        shares[piece[0] * connections // offset].append(piece)
    return [share for share in shares if share]


def _varint(number: int) -> bytes:
    return (
        bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
    )


def _encode_chunks(transfer: str, share: list[Piece]) -> Iterator[bytes]:
    """A message would copy the data three times, and this copies it once."""
    for offset, data in share:
        head = messages.Chunk(transfer=transfer, offset=offset).SerializeToString()
        yield b"".join((head, _DATA_TAG, _varint(data.size), data.data))


def _read_varint(encoded: bytes, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    if encoded[at] < 0x80:
        return encoded[at], at + 1
    rest, end = _read_varint(encoded, at + 1)
    return encoded[at] & 0x7F | rest << 7, end


def _data_of(chunk: bytes) -> bytes | memoryview:
    """A message would copy the data twice while it holds the interpreter's lock."""
    at = 0
    while at < len(chunk) and (tag := chunk[at]) in _HEAD_TAGS:
        number, at = _read_varint(chunk, at + 1)
        at += number if tag & 7 == _SIZED else 0
    if chunk[at : at + 1] == _DATA_TAG:
        size, at = _read_varint(chunk, at + 1)
        if at + size == len(chunk):
            return memoryview(chunk)[at:]
    return messages.Chunk.FromString(chunk).data


class _Filler:
    """Copies the replies of a Read call to their places."""

    def __init__(self, share: list[Piece]) -> None:
        self.unfilled = Unfilled([data for _, data in share])

    def add(self, reply: bytes) -> None:
        self.unfilled.fill(_data_of(reply))


def _read(transfer: str, share: list[Piece], connection: int, timeout_s: float | None) -> Call:
    size = sum(data.size for _, data in share)
    request = messages.ReadRequest(transfer=transfer, offset=share[0][0], size_bytes=size)
    return Call("Transfer.Read", request, timeout_s, partial(_Filler, share), connection)


def run_in_parallel(
    first: messages.RunRequest, inputs: Sequence[Input], timeout_s: float | None
) -> Operation[Outputs]:
    """Tries once. Raises ABORTED if the connections reach different servers."""
    chunked = sum(tensor.data.size for tensor in inputs) > CHUNK_BYTES
    first.inputs.extend(tensor.message(chunked) for tensor in inputs)
    with closing((yield Converse("Kiln.RunParallel", timeout_s))) as conversation:
        reply = yield Turn(conversation, first)
        if chunked:
            shares = _shares([tensor.data for tensor in inputs], _WRITERS)
            yield [
                Call(
                    "Transfer.Write",
                    partial(_encode_chunks, reply.transfer, share),
                    timeout_s,
                    None,
                    number,
                )
                for number, share in enumerate(shares)
            ]
            reply = yield Turn(conversation, messages.RunRequest())
        received = Outputs()
        received.add(reply)
        if shares := _shares(received.take_unfilled(), _READERS):
            fillers = yield [
                _read(reply.transfer, share, number, timeout_s)
                for number, share in enumerate(shares)
            ]
            for filler in fillers:
                filler.unfilled.check_filled()
    return received
