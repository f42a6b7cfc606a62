"""Several sections of one block: generated ones, and ones made from a real overview."""

from dataclasses import replace

import cv2
import numpy as np

from raypath.tma.assign import assign_cores
from raypath.tma.block_map import Line, Spot, TmaMap
from raypath.tma.layout import find_cores
from tests.support.tma_images import STAINS, draw_tma
from tests.support.tma_maps import TURNS


def section_of(image, mpp):
    """What a slide is compared by, which does not depend on its map."""
    any_map = TmaMap((Spot(1, 1, False, (("patient_id", "P"),)),), (Line(1, 0),), (Line(1, 0),))
    return assign_cores(find_cores(image, mpp), any_map, (), None).section


def turned_image(image, orientation):
    return np.ascontiguousarray(np.dstack([TURNS[orientation](image[..., channel]) for channel in range(3)]))


def draw_section(occupied, look, block, section):
    """The block's punches, in a stain, a stretch and with losses of this section's own."""
    rng = np.random.default_rng([block, section, 3])
    own = {"rotation_deg": rng.uniform(-10, 10), "shear": rng.uniform(-0.05, 0.05), "wave": rng.uniform(0, 0.15)}
    look = replace(look, stain=str(rng.choice(list(STAINS))), **own)
    kept = occupied & (rng.random(occupied.shape) > rng.uniform(0, 0.12))
    return draw_tma(kept, look, seed=[block, section], block=block)


def recut(image, centres, seed):
    """A real overview as another section might look: bent, stained otherwise core by core, and with cores lost."""
    rng = np.random.default_rng(seed)
    glass = np.median(image.reshape(-1, 3), axis=0)
    density = np.log(glass / np.maximum(image, 1)).astype(np.float32)
    gain = np.ones(image.shape[:2], np.float32)
    for x, y, radius in centres:
        strength = 0 if rng.random() < 0.08 else rng.lognormal(0, 0.35)
        cv2.circle(gain, (round(x), round(y)), round(1.25 * radius), strength, cv2.FILLED)
    density = density.mean(axis=2, keepdims=True) * gain[..., None] * rng.uniform(0.8, 2.2, 3)
    height, width = gain.shape
    fields = [
        cv2.resize(rng.normal(0, spread_px, (cells, cells, 2)), (width, height), interpolation=cv2.INTER_CUBIC)
        for cells, spread_px in ((3, 6), (30, 0.7))
    ]
    source = (np.dstack(np.meshgrid(np.arange(width), np.arange(height))) + sum(fields)).astype(np.float32)
    density = cv2.remap(density.astype(np.float32), source, None, cv2.INTER_LINEAR)
    return (glass * np.exp(-density)).clip(0, 255).round().astype(np.uint8)
