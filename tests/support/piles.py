"""Annotation files whose shapes nearly all lie on each other."""

import numpy as np

from tests.support.annotation_files import aperio, box, feature, geojson

_ANGLES = np.linspace(0, 2 * np.pi, 12, endpoint=False)
_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
PILES = {
    "retraced": lambda step, rng: 50 + 30 * _CIRCLE + rng.normal(0, 0.5, _CIRCLE.shape),
    "shifted": lambda step, rng: np.add(box(10, 10, 60, 60), step / 200),
    "growing": lambda step, rng: 50 + (20 + step / 200) * _CIRCLE,
}


def pile(kind, number, names):
    """The name and the ring of each shape. The names take turns."""
    rng = np.random.default_rng(0)
    return [(names[step % len(names)], PILES[kind](step, rng).tolist()) for step in range(number)]


def piled_shapes(kind, number, names):
    return geojson(*(feature(name, [ring]) for name, ring in pile(kind, number, names)))


def piled_negatives(number):
    """An ImageScope layer with a pile of negative regions on a pile of regions."""
    rings = [np.array(ring) for _, ring in pile("retraced", number, "a")]
    return aperio({"a": [(0, 0, ring) for ring in rings] + [(0, 1, ring / 4 + 40) for ring in rings]})
