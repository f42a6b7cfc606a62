import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from raypath.runtime import frames
from raypath.runtime.stages import packed, unpacked


def some_arrays(seed):
    rng = np.random.default_rng(seed)
    kinds = ["uint8", "float32", "float64", "bool"]
    arrays = [rng.integers(0, 9, rng.integers(0, 90, 3)).astype(rng.choice(kinds)) for _ in range(6)]
    return [*arrays, arrays[0].T, arrays[1][::2, ::-1], np.zeros((0, 3))]


def through_socket(item):
    ours, theirs = socket.socketpair()
    with ours, theirs, ThreadPoolExecutor(1) as pool:
        pool.submit(frames.send, theirs, item)
        return frames.receive(ours)


@pytest.mark.parametrize("carry", [through_socket, lambda item: next(unpacked(packed(item)))])
@pytest.mark.parametrize("seed", range(5))
def test_arrays_of_any_shape_and_order_arrive_as_they_were(carry, seed):
    arrays = some_arrays(seed)
    arrived = carry({"name": "é" * seed, "arrays": arrays})
    assert arrived["name"] == "é" * seed
    for found, sent in zip(arrived["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(found, sent, strict=True)
        assert found.flags.aligned


def test_an_array_is_used_where_it_lies_in_its_block_unless_a_copy_is_asked_for():
    block = packed(np.arange(1000))
    memory = np.frombuffer(block["item"].chunk(0).buffers()[2], np.uint8)
    assert np.shares_memory(next(unpacked(block)), memory)
    assert not np.shares_memory(next(unpacked(block, copied=True)), memory)


def test_blocks_that_ray_has_joined_or_sliced_give_their_own_items():
    joined = pa.concat_tables([packed(number) for number in range(4)])
    assert list(unpacked(joined)) == [0, 1, 2, 3]
    assert list(unpacked(joined.combine_chunks().slice(1, 2))) == [1, 2]


def test_a_sender_that_dies_in_the_middle_of_a_frame_gives_no_item():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        frames.send(theirs, np.arange(100))
        whole = ours.recv(10_000)
        theirs.sendall(whole[:-70])
        theirs.close()
        with pytest.raises(EOFError):
            frames.receive(ours)
