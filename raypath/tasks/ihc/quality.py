"""The quality of an immunostained core, and which of its faults cost it the score."""

import cv2
import numpy as np

from raypath.extract.cores import core_quality
from raypath.store.markers import DAB_LEVELS, LEVELS_PER_OD
from raypath.store.schemas import FAULT_COLUMNS, FAULT_SEPARATOR
from raypath.store.shards import Record
from raypath.tasks.ihc.stains import Stains, density_levels, separate

_FOLD, _PEN, _LOST_TISSUE = "fold", "pen", "lost tissue"
# A fold, blur, bubble or ink changes what is measured. Lost tissue only leaves less to measure, and is common.
_MOST_LOST = 0.5


def quality_beside_dab(core: Record, image: np.ndarray, mpp: float, stains: Stains) -> Record:
    """As `core_quality`, but a fold must show in the counterstain too.

    A strip of positive tumour is as dark and as straight as a fold. Were it taken for one, the cores that lose their
    score would be the positive ones.
    """
    quality = core_quality(core, image, mpp)
    faults = _faults(quality)
    if _FOLD not in faults:
        return quality
    without_dab = core_quality(core, _counterstain(image, stains), mpp)
    if _FOLD in _faults(without_dab):
        return quality
    faults.remove(_FOLD)
    column = FAULT_COLUMNS[_FOLD]
    return quality | {column: without_dab[column], "quality_flags": FAULT_SEPARATOR.join(faults)}


def grave_faults(quality: Record) -> list[str]:
    """Those with which a core gets no score."""
    return [fault for fault in _faults(quality) if fault != _LOST_TISSUE or quality["lost_fraction"] > _MOST_LOST]


def has_ink(quality: Record) -> bool:
    return _PEN in _faults(quality)


def _faults(quality: Record) -> list[str]:
    return quality["quality_flags"].split(FAULT_SEPARATOR) if quality["quality_flags"] else []


def _counterstain(image: np.ndarray, stains: Stains) -> np.ndarray:
    """The RGB image as it would be with haematoxylin alone."""
    haematoxylin, _ = separate(density_levels(image, stains), stains)
    densities = np.outer(np.arange(DAB_LEVELS) / LEVELS_PER_OD, stains.haematoxylin)
    colours = np.round(np.array(stains.white) * 10**-densities).astype(np.uint8)
    return cv2.applyColorMap(haematoxylin, colours[:, None])
