import random

import pytest

from fedmrl.wire.chunks import LEAST_PATIENCE, WINDOW, Fetch, Payload
from fedmrl.wire.envelope import CHUNK_SIZE
from fedmrl.wire.messages import Chunk, Want


@pytest.mark.parametrize("size", [1, CHUNK_SIZE - 1, CHUNK_SIZE, CHUNK_SIZE + 1, 20 * CHUNK_SIZE])
@pytest.mark.parametrize("seed", range(5))
def test_a_payload_arrives_whole_through_loss_repeats_and_reordering(size, seed):
    chance = random.Random(seed)
    payload = Payload.of(chance.randbytes(size))
    fetch, received, flying = Fetch(payload.manifest), bytearray(size), []
    for now in range(10_000):
        fetch.time_out(now)
        if want := fetch.want(now):
            flying += [piece for piece in payload.chunks(want) for _ in range(chance.choice([0, 1, 1, 2]))]
        assert fetch.expected <= WINDOW
        if flying:
            chunk, data = flying.pop(chance.randrange(len(flying)))
            if (offset := fetch.accept(chunk, len(data), now)) is not None:
                received[offset : offset + len(data)] = data
        if fetch.complete:
            break
    assert received == payload.content


def test_a_slow_link_is_not_flooded_with_repeats():
    """Each chunk takes four times the first timeout, and the link loses nothing."""
    payload = Payload.of(bytes(30 * CHUNK_SIZE))
    fetch, queue, sent, now = Fetch(payload.manifest), [], 0, 0
    while not fetch.complete:
        now += 1
        fetch.time_out(now)
        if want := fetch.want(now):
            queue += payload.chunks(want)
            sent += len(want.indices)
        if queue and now % (4 * LEAST_PATIENCE) == 0:
            chunk, data = queue.pop(0)
            fetch.accept(chunk, len(data), now)
    assert sent <= 33


def test_chunks_of_another_payload_place_or_size_are_of_no_use():
    payload = Payload.of(bytes(CHUNK_SIZE + 5))
    fetch, sha256 = Fetch(payload.manifest), payload.manifest.sha256
    for digest, index, size in [("0" * 64, 1, 5), (sha256, 2, 5), (sha256, 1, 6), (sha256, 0, 5)]:
        assert fetch.accept(Chunk(sha256=digest, index=index), size, 0) is None
    assert fetch.accept(Chunk(sha256=sha256, index=1), 5, 0) == CHUNK_SIZE
    assert list(payload.chunks(Want(sha256=sha256, indices=(2, 2**50)))) == []
