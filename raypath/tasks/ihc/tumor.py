"""Where a core's tumour is, and what decided that."""

from dataclasses import dataclass
from enum import StrEnum

import cv2
import numpy as np

from raypath.store.pixels import decode_labels

# Among a slide's options: its cores' `Tumor` by id, or why the model could not be applied to it.
TUMORS, TUMOR_FAILURE = "tumor", "tumor_failure"


class Evidence(StrEnum):
    """How a core's `tumor_by` begins."""

    LABEL = "the input's label"
    OUTLINE = "the model's outline"
    H_AND_E = "the model's class on H&E"
    CLASS = "the model's class on this section"
    # Where the model finds the core unlike its training data.
    MAP = "the map, as the stain is new to the model"
    LOOK = "the look of nuclei, as the stain is new to the model"


@dataclass(frozen=True)
class Tumor:
    """Of one core. Its text is a part of the slide's fingerprint, so other evidence has the slide scored again."""

    decided_by: str
    is_present: bool
    tissue: str | None  # the core's class, if it is known
    outline: bytes | None = None  # a small PNG of the core's image, which is 1 in tumour. None: all of the core counts
    by_look: bool = False  # stromal and immune nuclei are to be told by their look, for want of an outline

    def mask_for(self, image: np.ndarray) -> np.ndarray | None:
        if self.outline is None:
            return None
        return cv2.resize(decode_labels(self.outline), image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT) > 0
