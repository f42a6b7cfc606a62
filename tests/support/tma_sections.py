"""Several sections of one block: generated ones, and ones made from a real overview."""

from collections import Counter
from dataclasses import replace

import cv2
import numpy as np

from raypath.store.ledger import SlideRecord
from raypath.store.punches import PATTERN, SectionOrder, punch_of, with_punches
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


def as_cut(slide_id, image, mpp, **columns):
    """The rows and the record of a slide with no map, as a job keeps them."""
    assigned = assign_cores(find_cores(image, mpp), None, (), None)
    if not assigned.section:
        return [], SlideRecord(slide_id, "", "", "needs_review")
    of_core = ("row", "column", "map_row", "map_column", "x", "y", "status", "tissue_fraction")
    rows = [
        {"core_id": f"{slide_id}_{core.name}", "slide_id": slide_id, "patient_id": None, "cohort": None, "label": None}
        | {name: getattr(core, name) for name in of_core}
        for core in assigned.cores
    ]
    return rows, SlideRecord(slide_id, "", "", "ok", columns=columns, details={PATTERN: assigned.section.to_json()})


def cut_section(slide_id, occupied, look, block, number, orientation, ids=None, **columns):
    """`cut_drawn` of a section of `block`."""
    return cut_drawn(slide_id, draw_section(occupied, look, block, number), orientation, block, ids, **columns)


def cut_drawn(slide_id, drawn, orientation, true_block=0, ids=None, **columns):
    """`as_cut` of a drawn overview. Each row's `truth` is the block and position that were drawn there, if any.

    With `ids`, a map of those patients is laid by that truth, as a person would confirm it.
    """
    rows, record = as_cut(slide_id, turned_image(drawn.image, orientation), drawn.mpp, **columns)
    ys, xs = (TURNS[orientation](axis) for axis in np.indices(drawn.image.shape[:2]))
    for row in rows:
        at = tuple(np.clip([int(row["y"]), int(row["x"])], 0, np.array(xs.shape) - 1))
        distances = np.linalg.norm(drawn.centres - (xs[at], ys[at]), axis=2)
        place = tuple(map(int, np.unravel_index(distances.argmin(), distances.shape)))
        row["truth"] = (true_block, *place) if distances.min() < drawn.radius_px else None
        if ids is not None and row["truth"]:
            row |= {"map_row": place[0] + 1, "map_column": place[1] + 1, "patient_id": str(ids[place])}
    return rows, record


def declared(slide, block):
    rows, record = slide
    return rows, replace(record, columns={"block": block})


def unmapped(slide):
    rows, record = slide
    return [row | dict.fromkeys(("map_row", "map_column", "patient_id")) for row in rows], record


def joined(slides, order=None):
    """The rows of `as_cut` slides with their punches, and the notes."""
    order = order or SectionOrder().with_call([record.slide_id for _, record in slides])
    return with_punches([row for rows, _ in slides for row in rows], [record for _, record in slides], order)


def count_pairs(cores):
    """Of the pairs of cores with tissue: those of one punch, those rightly joined, and those wrongly joined."""
    known = [core for core in cores if core["truth"] and core["status"] != "missing"]

    def pairs(key):
        return sum(number * (number - 1) // 2 for number in Counter(map(key, known)).values())

    right = pairs(lambda core: (core["truth"], punch_of(core)))
    return pairs(lambda core: core["truth"]), right, pairs(punch_of) - right
