import numpy as np
import pytest

from raypath.annotations.soft import soft_labels


@pytest.mark.parametrize("stride", [1, 4, 7, 64])
def test_shares_are_block_means(stride):
    labels = np.random.default_rng(0).choice(np.uint8([0, 1, 3, 255]), (20, 30))
    shares = soft_labels(labels, 4, stride)
    assert (shares.shape, shares.dtype) == ((4, -(-20 // stride), -(-30 // stride)), np.float32)
    for label, row, column in np.ndindex(shares.shape):
        block = labels[row * stride :, column * stride :][:stride, :stride]
        assert shares[label, row, column] == pytest.approx((block == label).mean())
