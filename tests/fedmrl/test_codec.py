import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedmrl import codec
from fedmrl.errors import BadUpdate
from fedmrl.tensors import pack, unpack

seeded = settings(derandomize=True, deadline=None)
shapes = st.lists(st.lists(st.integers(1, 6), max_size=4), min_size=1, max_size=4)


def weights_of(shapes, seed=0, scale=1.0):
    rng = np.random.default_rng(seed)
    weights = {f"t{i}": np.asarray(rng.normal(0, scale, shape), np.float32) for i, shape in enumerate(shapes)}
    return weights | {"norm.num_batches_tracked": np.array(7)}


@seeded
@given(shapes, st.sampled_from([2, 3, 4, 7, 8, 32]), st.sampled_from([0.0, 1e-20, 1.0, 1e9]))
def test_each_value_comes_back_within_half_of_its_rows_step(shapes, bits, scale):
    weights = weights_of(shapes, scale=scale)
    back = codec.decode(codec.encode(weights, bits))
    np.testing.assert_equal(codec.as_decoded(weights, bits), back)

    assert back.keys() == weights.keys()
    for name, array in weights.items():
        assert (back[name].shape, back[name].dtype) == (array.shape, array.dtype)
        if bits == 32 or array.ndim < 2:
            assert np.array_equal(back[name], array)
        else:
            step = np.abs(array).max(axis=tuple(range(1, array.ndim)), keepdims=True) / (2 ** (bits - 1) - 1)
            assert (np.abs(back[name] - array) <= step * 0.501).all()


def test_four_bits_take_under_half_a_byte_a_weight():
    assert len(codec.encode(weights_of([(128, 720)]), 4)) < 128 * 720 * 0.45


@seeded
@given(st.sampled_from([4, 32]), st.data())
def test_damaged_bytes_raise_nothing_but_bad_update(bits, data):
    payload = bytearray(codec.encode(weights_of([(3, 4), (5,)]), bits))
    with pytest.raises(BadUpdate):
        codec.decode(bytes(payload[: data.draw(st.integers(0, len(payload) - 1))]))
    payload[data.draw(st.integers(0, len(payload) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(BadUpdate):
        codec.decode(bytes(payload))


@pytest.mark.parametrize("claim", [{"w": [10**6, 10**6]}, {"w": [-1, 4]}, {"w": [3, 5]}, {"w": []}, [], None, {"w": 3}])
def test_shapes_that_do_not_match_the_content_are_refused(claim):
    arrays, _ = unpack(codec.encode({"w": np.ones((3, 4), np.float32)}, 4))
    with pytest.raises(BadUpdate):
        codec.decode(pack(arrays, claim))
