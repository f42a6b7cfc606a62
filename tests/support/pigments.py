"""Paint pigment on a scan at 0.5 µm/px, and a stained rim on a core of discs."""

import cv2
import numpy as np

PIGMENT_COLOURS = {
    "carbon": (25, 25, 25),
    "melanin": (70, 45, 28),
    "brown": (115, 75, 40),
    "haemosiderin": (175, 125, 45),
}
# A deposit's number of grains, its radius, and the least and the greatest radius of a grain, in µm.
FORMS = {
    "grains": (20, 9, 0.5, 1),
    "packed grains": (60, 6.5, 0.5, 1.2),
    "clumps": (7, 5, 1.5, 3.5),
    "round spots": (1, 0, 2, 11),
    "grainy cells": (70, 8.5, 0.5, 1),
    "packed cells": (110, 8.5, 0.5, 1.1),
    "filled cells": (1, 0, 7, 10),
}
_NUCLEUS_UM, _NUCLEUS_COLOUR = 3.2, (90, 100, 165)
_FINER = 2  # the painting's pixels to one of the scan, so 4 to a µm


def pigmented(scan, form, colour, deposits):
    """The deposits lie in the middle of the scan. Those of cells have a blue nucleus."""
    rng = np.random.default_rng(0)
    count, radius_um, smallest_um, largest_um = FORMS[form]
    painting = cv2.resize(scan, None, fx=_FINER, fy=_FINER, interpolation=cv2.INTER_NEAREST)

    def disc(centre, radius_um, colour):
        cv2.circle(painting, (round(4 * centre.real), round(4 * centre.imag)), round(4 * radius_um), colour, cv2.FILLED)

    def scattered(count, radius_um):
        return radius_um * np.sqrt(rng.random(count)) * np.exp(2j * np.pi * rng.random(count))

    side_um = len(scan) / 2
    for deposit in side_um * (0.5 + 0.5j) + scattered(deposits, 0.38 * side_um):
        for grain in deposit + scattered(count, radius_um):
            disc(grain, rng.uniform(smallest_um, largest_um), colour)
        if form.endswith("cells"):
            disc(deposit, _NUCLEUS_UM, _NUCLEUS_COLOUR)
    return cv2.resize(painting, scan.shape[1::-1], interpolation=cv2.INTER_AREA)


def with_stained_rim(core, depth_um, density, share):
    """Along that share of the rim."""
    y, x = np.indices(core.dab.shape, np.float32) - len(core.dab) / 2
    core.dab += density * ((core.depth_um > 0) & (core.depth_um < depth_um) & (abs(np.arctan2(y, x)) <= np.pi * share))
    return core
