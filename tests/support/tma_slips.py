"""Generated TMAs whose map has one of the slips that labs make. `MARK` is a marker that the map omits."""

import numpy as np

from tests.support.tma_maps import TURNS, full_block, on_glass, with_losses

MARK = "MARK"


def _short_last_row(rng, ids):
    ids[-1, rng.integers(2, ids.shape[1] - 1) :] = ""
    return ids


def _with_line_above(ids, cells=()):
    line = np.full((1, ids.shape[1]), "", object)
    line[0, : len(cells)] = cells
    return np.vstack([line, ids])


def listed_markers(rng, ids):
    """No slip of the lab's: a row of markers that reads like a caption."""
    ids = _with_line_above(_short_last_row(rng, ids), ["Lung"] * rng.integers(2, 4))
    block = np.where(ids == "Lung", MARK, ids)
    if rng.random() < 0.5:
        block[-1] = ""
    return ids, block


def marker_in_blank_corner(rng, ids):
    block = ids.copy()
    ids[0, 0], block[0, 0] = "", MARK
    if rng.random() < 0.5:
        block[(0, -1, -1)[(corner := rng.integers(3))], (-1, 0, -1)[corner]] = ""
    return ids, block


def markers_and_lost_short_row(rng, ids):
    block = _with_line_above(ids, [MARK] * rng.integers(2, 4))
    block[-1] = ""
    return _with_line_above(_short_last_row(rng, ids)), block


def markers_and_lost_full_row(rng, ids):
    block = _with_line_above(ids, [MARK] * rng.integers(1, 4))
    block[-1] = ""
    return _with_line_above(ids), block


def map_skips_a_cell(rng, ids):
    block = _short_last_row(rng, ids)
    skipped = rng.integers(np.count_nonzero(block != "") - 1)
    return np.append(np.delete(block, skipped), "").reshape(block.shape), block


def other_block_same_size(rng, ids):
    def filled(cores):
        if rng.random() < 0.7:
            _short_last_row(rng, cores)
        if rng.random() < 0.5:
            cores.flat[rng.choice(cores.size, rng.integers(1, 6), replace=False)] = ""
        return cores

    return filled(ids.copy()), filled("other " + ids)


SLIPS = {
    "markers that read like a caption": listed_markers,
    "marker in the blank corner": marker_in_blank_corner,
    "unlisted markers, short row lost": markers_and_lost_short_row,
    "unlisted markers, full row lost": markers_and_lost_full_row,
    "map skips a cell": map_skips_a_cell,
    "other block of the same size": other_block_same_size,
}


def slip_case(slip, seed):
    rng = np.random.default_rng([seed, 2])
    ids = full_block(int(rng.integers(5, 11)), int(rng.integers(6, 14)), int(rng.choice([1, 1, 2, 3])))
    ids, block = SLIPS[slip](rng, ids)
    return on_glass(rng, slip, ids, with_losses(rng, block), seed)


def leaves_a_trace(case):
    """Whether the glass has a core where the map has no patient. Any other slip looks just like lost cores."""
    return bool(((case.section != "") & np.isin(TURNS[case.orientation](case.ids), ["", "Lung"])).any())
