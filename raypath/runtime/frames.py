"""Pass objects between processes without copying their arrays more than the transport needs.

A frame is the number of its parts, the size of each, and then the parts: a pickle, and the memory of each array in it.
"""

import pickle
import socket
import struct
from typing import Any

import numpy as np
import pyarrow as pa

_NUMBER = struct.Struct("Q")
_ALIGNMENT = 64  # of each part, so that an array can be used where it lies


def _chunks(item: Any) -> list[memoryview]:
    """Joined, they are the item's frame."""
    arrays: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(item, protocol=5, buffer_callback=arrays.append)
    parts = [memoryview(pickled), *(array.raw() for array in arrays)]
    header = memoryview(b"".join(map(_NUMBER.pack, [len(parts), *map(len, parts)])))
    return [chunk for part in (header, *parts) for chunk in (part, memoryview(bytes(_padding(len(part)))))]


def _padding(size: int) -> int:
    return -size % _ALIGNMENT


def from_frame(frame: memoryview) -> Any:
    """Its arrays share the frame's memory, and are read-only if that is."""
    (count,) = _NUMBER.unpack_from(frame)
    end = _NUMBER.size * (1 + count)
    parts = []
    for (size,) in _NUMBER.iter_unpack(frame[_NUMBER.size : end]):
        start = end + _padding(end)
        end = start + size
        parts.append(frame[start:end])
    return pickle.loads(parts[0], buffers=parts[1:])


def to_frame(item: Any) -> pa.Buffer:
    """In Arrow's memory, which is used again from one frame to the next."""
    chunks = _chunks(item)
    frame = pa.allocate_buffer(sum(map(len, chunks)))
    with pa.FixedSizeBufferWriter(frame) as writer:
        writer.writelines(chunks)
    return frame


def send(end: socket.socket, item: Any) -> None:
    chunks = _chunks(item)
    end.sendall(_NUMBER.pack(sum(map(len, chunks))))
    for chunk in filter(len, chunks):
        end.sendall(chunk)


def receive(end: socket.socket) -> Any:
    """Raises EOFError if the other end has closed."""
    (size,) = _NUMBER.unpack(_read(end, _NUMBER.size))
    return from_frame(_read(end, size))


def _read(end: socket.socket, size: int) -> memoryview:
    whole = np.empty(size, np.uint8).data  # unlike a bytearray, it is not cleared first
    unread = whole
    while unread:
        received = end.recv_into(unread, flags=socket.MSG_WAITALL)
        if not received:
            raise EOFError
        unread = unread[received:]
    return whole
