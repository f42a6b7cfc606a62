"""From the pixels of one core to its cells."""

from dataclasses import dataclass

import cv2
import numpy as np

from raypath.slides.resample import interpolation_for
from raypath.store.markers import DAB_LEVELS, grades
from raypath.tasks.ihc.compartments import Compartment, compartment_levels
from raypath.tasks.ihc.doubts import FEWEST_POINTS, Doubt
from raypath.tasks.ihc.edges import stained_edge
from raypath.tasks.ihc.network import NETWORK_MPP
from raypath.tasks.ihc.nuclei import edge_width, find_nuclei, looks_like_tumor
from raypath.tasks.ihc.pigment import pigment_masks
from raypath.tasks.ihc.pigmented_cells import pigmented_cells
from raypath.tasks.ihc.rays import at_centres
from raypath.tasks.ihc.stains import Stains, density_levels, separate, with_fine_detail

WORKING_MPP = 0.5  # read cores at this resolution; a finer image is shrunk to it
COARSEST_MPP = 1.05  # a 10× scan. Beyond it a lymphocyte is under five pixels wide
_COARSEST_MPP_OUTSIDE_NUCLEUS = 0.6  # beyond it a membrane or a rim of cytoplasm is read far too pale
DEFAULT_THRESHOLDS = (0.2, 0.4, 0.6)  # optical densities of DAB at which the grades 1, 2 and 3 begin, as in QuPath

_PALEST_TISSUE = 3  # levels of the two stains together
_TISSUE_BLUR_PX = 5
# So much of the tissue in grains of this level means pigment. Dotted membranes are paler, and reach a fifth of it.
_MUCH_PIGMENT, _DARK_GRAINS = 0.0015, 30
_MOST_AT_EDGE = 0.5  # of the cells. More may be a positive tumour around a negative middle


@dataclass(frozen=True)
class Measured:
    """The cells that count, and what was left out."""

    x: np.ndarray  # in pixels of the image that was given
    y: np.ndarray
    levels: np.ndarray  # of DAB in the compartment, as `store.markers.dab_levels` gives them
    diameter_um: np.ndarray  # of the nucleus
    pixel_counts: np.ndarray  # how many pixels of counted tissue have each level
    pigment_cells: int = 0  # left out for lying under pigment
    pigment_fraction: float = 0.0  # of the tissue's area
    edge_cells: int = 0  # left out with a stained edge
    edge_fraction: float = 0.0  # of the tissue's area; 0 unless the edge is stained
    doubts: tuple[Doubt, ...] = ()  # why the score may be wrong


def coarsest_mpp(compartment: str) -> float:
    """The coarsest scan in which a compartment can be measured."""
    return COARSEST_MPP if compartment == Compartment.NUCLEUS else _COARSEST_MPP_OUTSIDE_NUCLEUS


def measure_core(
    image: np.ndarray, mpp: float, stains: Stains, compartment: str, tumor_only: bool, within: np.ndarray | None = None
) -> Measured:
    """Find and measure the cells of an RGB uint8 image. `within` is a boolean mask of where they count."""
    compartment = Compartment(compartment)
    height, width = (max(1, round(side * mpp / NETWORK_MPP)) for side in image.shape[:2])
    factor = round(NETWORK_MPP / WORKING_MPP)
    fine_densities = density_levels(_resized(image, width * factor, height * factor), stains)
    fine_haematoxylin, fine_dab = separate(fine_densities, stains)
    densities, haematoxylin, dab = (
        _resized(fine, width, height) for fine in (fine_densities, fine_haematoxylin, fine_dab)
    )

    is_nuclear = compartment == Compartment.NUCLEUS
    nuclei = find_nuclei(haematoxylin, dab, is_nuclear)
    blur_um = edge_width(fine_densities, WORKING_MPP, nuclei)
    spare_rims = compartment == Compartment.MEMBRANE
    detailed_dab = with_fine_detail(fine_dab, fine_haematoxylin, fine_densities, blur_um, spare_rims)
    levels = compartment_levels(fine_dab if is_nuclear else detailed_dab, WORKING_MPP, nuclei, compartment)

    tissue = cv2.blur(cv2.add(haematoxylin, dab), (_TISSUE_BLUR_PX, _TISSUE_BLUR_PX)) >= _PALEST_TISSUE
    carbon, brown_grains = pigment_masks(densities, dab, NETWORK_MPP, detailed_dab)
    pigment = (carbon | brown_grains).view(bool)
    rim = stained_edge(tissue.view(np.uint8), dab * ~pigment, NETWORK_MPP)
    edge = rim.sure.view(bool) & ~pigment
    is_wanted = looks_like_tumor(nuclei, haematoxylin, dab) if tumor_only else np.ones(len(levels), bool)
    if within is not None:
        within = _resized_mask(within, width, height)
        tissue &= within
        is_wanted &= at_centres(within, NETWORK_MPP, nuclei.centres)
    under_pigment = is_wanted & at_centres(pigment, NETWORK_MPP, nuclei.centres)
    at_edge = is_wanted & at_centres(edge, NETWORK_MPP, nuclei.centres)
    counts = is_wanted & ~under_pigment & ~at_edge

    points = counts * grades(levels, DEFAULT_THRESHOLDS) * (100 / max(counts.sum(), 1))  # of the H-score
    is_pigmented, doubts = pigmented_cells(nuclei, levels, points, fine_densities, fine_dab, WORKING_MPP, compartment)
    under_pigment |= is_pigmented
    counts &= ~is_pigmented
    tissue_area = max(int(np.count_nonzero(tissue)), 1)
    has_much_pigment = np.count_nonzero(tissue & brown_grains & (dab >= _DARK_GRAINS)) >= _MUCH_PIGMENT * tissue_area
    if has_much_pigment and points[counts].sum() >= FEWEST_POINTS and not doubts:
        doubts.append(Doubt.MORE_PIGMENT)
    if points[at_centres(rim.doubtful.view(bool), NETWORK_MPP, nuclei.centres)].sum() >= FEWEST_POINTS:
        doubts.append(Doubt.DEEP_STRETCH)
    if at_edge.sum() > _MOST_AT_EDGE * is_wanted.sum():
        doubts.append(Doubt.DEEP_EDGE)

    counted_tissue = _resized_mask(tissue & ~pigment & ~edge, width * factor, height * factor)
    return Measured(
        x=(nuclei.centres.real[counts] * image.shape[1] / (width * NETWORK_MPP)).astype(np.float32),
        y=(nuclei.centres.imag[counts] * image.shape[0] / (height * NETWORK_MPP)).astype(np.float32),
        levels=levels[counts],
        diameter_um=2 * nuclei.radii[counts],
        pixel_counts=_histogram(fine_dab, counted_tissue),
        pigment_cells=int(under_pigment.sum()),
        pigment_fraction=float(np.count_nonzero(tissue & pigment) / tissue_area),
        edge_cells=int(at_edge.sum()),
        edge_fraction=float(np.count_nonzero(tissue & edge) / tissue_area),
        doubts=tuple(doubts),
    )


def _resized(image: np.ndarray, width: int, height: int) -> np.ndarray:
    if image.shape[:2] == (height, width):
        return image
    interpolation = interpolation_for(width / image.shape[1])
    return cv2.resize(image, (width, height), interpolation=interpolation)


def _resized_mask(mask: np.ndarray, width: int, height: int) -> np.ndarray:
    return cv2.resize(mask.view(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST_EXACT).view(bool)


def _histogram(levels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """As `store.markers.count_levels` of the masked pixels, in a fraction of its time."""
    return cv2.calcHist([levels], [0], mask.view(np.uint8), [DAB_LEVELS], [0, DAB_LEVELS]).ravel().astype(np.int64)
