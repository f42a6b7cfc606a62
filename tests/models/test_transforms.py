import numpy as np

from raypath.models.transforms import recolour


def test_ambrosinis_intensities_are_shifted_and_then_mapped_into_a_narrower_range():
    ramp = np.repeat(np.arange(256, dtype=np.uint8), 3).reshape(16, 16, 3)
    for seed in range(20):
        rng = np.random.default_rng(seed)
        shift, low, high = rng.uniform(-0.05, 0.05, 3), rng.uniform(0, 0.1, 3), rng.uniform(0.9, 1, 3)
        expected = np.clip(low + (ramp / 255 + shift) * (high - low), 0, 1) * 255
        assert np.abs(recolour(ramp, "ambrosini", np.random.default_rng(seed)) - expected).max() <= 0.51
