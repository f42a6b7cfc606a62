"""Draw random changes that leave an image's class as it is. `augmentation.py` makes them, on whole batches.

Each image takes a fixed count of numbers from its generator, in turn, so that batches never change a draw. Images may
share a generator. Nothing here needs PyTorch.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from raypath.recipes.schema import SCANNER

if TYPE_CHECKING:
    import torch

Array: TypeAlias = "np.ndarray | torch.Tensor"
Generators = Sequence[np.random.Generator]

# Optical densities of haematoxylin, eosin and DAB in red, green and blue (Ruifrok and Johnston 2001).
STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
STAINS /= np.linalg.norm(STAINS, axis=1, keepdims=True)
LUMA = np.array([0.299, 0.587, 0.114])

_LOG_ZOOM = 0.25  # from 0.78 to 1.28 times
_AMBROSINI_ANGLE = np.radians(5)
_PAPERS_ZOOM = 0.1  # from 0.9 to 1.1 times
_SHIFT = 0.1  # of the image's side
_BLUR_OFFSETS_PX = np.arange(-3, 4)  # to about three times the widest blur's sigma
_RTS_NUMBERS = 9  # stored models' answers depend on this count, and on the order in which `_jitter` takes them
_TRAINING_NUMBERS = 24  # enough for any kind but the next
_SCANNER_NUMBERS = 40
_PLACING_NUMBERS = 4  # that a crop takes beyond those of a tile

# What `scanner` changes. Each range reaches a little past what still counts as harmless.
_SCANNER_LOG_ZOOM = 0.15
_STAIN_GAINS = (0.45, 1.7)  # of haematoxylin and of eosin
_DAB_GAINS = (0.8, 1.25)  # narrower, since the amount of DAB may be what sets a class
# How far the optical densities of haematoxylin and eosin may lie from `STAINS`: a scanned eosin is often much redder.
_DYE_SHIFTS = ([[-0.15, -0.1, -0.1], [-0.05, -0.25, -0.05]], [[0.1, 0.1, 0.2], [0.2, 0.0, 0.55]])
_LAMP_GAINS = (0.86, 1.14)  # of red, green and blue
_GAMMAS = (0.77, 1.3)
_BLURS_PX = (0.6, 1.1)
# The share of views up to each `sharpness`. Placing an image softens it, so from 1 to 2 it is about as it was.
_SHARPNESS_BY_SHARE = {0.0: 0, 0.2: 0, 0.35: 1, 0.7: 2, 1.0: 4}
_COLOUR_DETAIL = 0.6  # how far the sharpness of red, green and blue may differ. A finer scan keeps more such detail
_COARSE_SHARE = 0.15  # of views, which are scanned at half the resolution
_NOISY_SHARE = 0.25
_MOST_NOISE = 5  # grey levels
_COMPRESSIONS = (0.2, 1.0)  # JPEG's qualities 90 and 50
_COLOUR_SHARE = 0.6  # of views, which get each change of colour


@dataclass(frozen=True)
class Changes:
    """What happens to each of n images, in this order. A step that is None is left out. Arrays are float32.

    `placement` (n, 2, 3) takes the x and y of a changed image's pixel to those in the original, so labels can follow.
    `stain` (n, 3, 4) is an affine map of the optical densities of red, green and blue.
    `colour` (n, 3, 4) is an affine map of their values, from 0 to 255.
    `of_mean` (n, 3) weighs the image's mean red, green and blue before `colour`. The sum is added to every value.
    `coarseness` (n) is 1 for an image that was scanned at half the resolution, and 0 for the image as it is.
    `blur` (n, taps) is a kernel for both axes.
    `sharpness` (n), or (n, 3) by colour, is 0 for the blurred image, 1 for that before `blur`, and more to sharpen it.
    `noise` (n) is the standard deviation of a sensor's noise, in grey levels.
    `compression` (n) multiplies the steps in which JPEG rounds at quality 50. At 0 the image is not compressed.
    Past its edge an image is `mirrored`, or else white. Unless its placement is `cubic`, it comes out a little softer.
    """

    placement: "Array | None" = None
    stain: "Array | None" = None
    colour: "Array | None" = None
    of_mean: "Array | None" = None
    blur: "Array | None" = None
    sharpness: "Array | None" = None
    compression: "Array | None" = None
    coarseness: "Array | None" = None
    noise: "Array | None" = None
    mirrored: bool = True
    cubic: bool = False

    def arrays(self) -> dict[str, Any]:
        """Those that it has, by name."""
        return {name: getattr(self, name) for name in _ARRAYS if getattr(self, name) is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], mirrored: bool = True, cubic: bool = False) -> "Changes":
        """The reverse of `arrays`. Other names are passed over."""
        return cls(**{name: arrays[name] for name in _ARRAYS if name in arrays}, mirrored=mirrored, cubic=cubic)


_ARRAYS = [field.name for field in fields(Changes) if field.name not in ("mirrored", "cubic")]


def generator_for(*names: object) -> np.random.Generator:
    """A generator that depends on these names alone, and so not on batches or workers."""
    return np.random.default_rng(list(hashlib.sha256(repr(names).encode()).digest()[:16]))


def is_mirrored(kind: str) -> bool:
    """What is shown past a slide's edge: in training, the same as prediction will show."""
    return kind not in ("ambrosini", "none")


def is_cubic(kind: str) -> bool:
    """For tiles. `stain` blurs only half of them, so the others must stay as sharp as those in prediction."""
    return kind == "stain"


def draw_for_tiles(kind: str, size_px: int, generators: Generators) -> Changes:
    """A classifier's `training.augmentation`, for square tiles."""
    if kind == SCANNER:
        numbers = _Numbers(generators, _SCANNER_NUMBERS)
        return _in_float32(_scanned_again(numbers, _turn_and_zoom(numbers, size_px, _SCANNER_LOG_ZOOM)))
    if kind not in ("nguyen", "stain"):
        return draw_for_crops(kind, size_px, generators)
    numbers = _Numbers(generators, _TRAINING_NUMBERS)
    if kind == "nguyen":
        flips = _about_centre(_diagonal(numbers.signs(2)), size_px)
        changes = _jitter(numbers, size_px)
        return _in_float32(replace(changes, placement=_composed(flips, np.asarray(changes.placement))))
    placement = _turn_and_zoom(numbers, size_px, _LOG_ZOOM)
    return _in_float32(Changes(placement, _restain(numbers, 0.3), blur=_occasional_blur(numbers), cubic=is_cubic(kind)))


def draw_for_crops(kind: str, size_px: int, generators: Generators) -> Changes:
    """A segmenter's `training.augmentation`, for square crops."""
    if kind == "none":
        return Changes(mirrored=is_mirrored(kind))
    numbers = _Numbers(generators, _SCANNER_NUMBERS + _PLACING_NUMBERS if kind == SCANNER else _TRAINING_NUMBERS)
    placement = _place(numbers, kind, size_px)
    if kind == SCANNER:
        changes = _scanned_again(numbers, placement)
    elif kind == "ambrosini":
        changes = Changes(placement, colour=_narrow_range(numbers))
    elif kind == "strong":
        stain = _restain(numbers, 0.45)
        colour, of_mean = _other_scanner(numbers)
        changes = Changes(placement, stain, colour, of_mean)
    else:
        changes = Changes(placement, _restain(numbers, 0.3))
    return _in_float32(replace(changes, mirrored=is_mirrored(kind)))


def draw_rts(size_px: int, generators: Generators) -> Changes:
    """One draw of the random transformation sampling (RTS) of Nguyen et al. 2021 for each square tile."""
    return _in_float32(_jitter(_Numbers(generators, _RTS_NUMBERS), size_px))


def widest_view(kind: str) -> float:
    """The side of the upright square that holds all that a changed crop shows, at most, in sides of the crop."""
    if kind == "none":
        return 1.0
    if kind == "ambrosini":
        return float(np.cos(_AMBROSINI_ANGLE) + np.sin(_AMBROSINI_ANGLE)) / (1 - _PAPERS_ZOOM)
    return float(np.sqrt(2) * np.exp(_LOG_ZOOM))


class _Numbers:
    """Uniform random numbers, a row for each image, which are handed out column by column."""

    def __init__(self, generators: Generators, count: int) -> None:
        rows = np.array([generator.random(count) for generator in generators]).reshape(-1, count)
        self._columns = iter(rows.T)

    def uniform(self, low: float, high: float) -> np.ndarray:
        return low + (high - low) * next(self._columns)

    def several(self, count: int, low: float, high: float) -> np.ndarray:
        return np.column_stack([self.uniform(low, high) for _ in range(count)])

    def coin(self, share: float = 0.5) -> np.ndarray:
        return self.uniform(0, 1) < share

    def gains(self, *ranges: tuple[float, float]) -> np.ndarray:
        """A column for each range around 1. Some rows are all 1, and the others lean to the ends of the ranges."""
        evenly = self.several(len(ranges), -1, 1)
        ends = np.where(evenly < 0, *np.transpose(ranges))
        is_changed = self.coin(_COLOUR_SHARE)
        return ends ** (np.sqrt(np.abs(evenly)) * is_changed[:, None])

    def signs(self, count: int) -> np.ndarray:
        return np.column_stack([np.where(self.coin(), 1.0, -1.0) for _ in range(count)])

    def right_angle(self) -> np.ndarray:
        return np.floor(self.uniform(0, 4)) * np.pi / 2


def _place(numbers: _Numbers, kind: str, size_px: int) -> np.ndarray:
    """Turn, mirror, zoom and shift."""
    if kind == "ambrosini":
        angle = numbers.uniform(-_AMBROSINI_ANGLE, _AMBROSINI_ANGLE)
        zoom = numbers.uniform(1 - _PAPERS_ZOOM, 1 + _PAPERS_ZOOM)
    else:
        angle = np.where(numbers.coin(), numbers.uniform(0, 2 * np.pi), numbers.right_angle())
        zoom = np.exp(numbers.uniform(-_LOG_ZOOM, _LOG_ZOOM))
    linear = _rotation(angle) @ _diagonal(numbers.signs(2) / zoom[:, None])
    return _about_centre(linear, size_px, numbers.several(2, -_SHIFT, _SHIFT) * size_px)


def _turn_and_zoom(numbers: _Numbers, size_px: int, log_zoom: float) -> np.ndarray:
    """Turn by right angles, mirror, and zoom from the top left corner."""
    turn = _about_centre(_rotation(numbers.right_angle()) @ _diagonal(numbers.signs(2)), size_px)
    zoom = np.exp(numbers.uniform(-log_zoom, log_zoom))
    step_px = np.column_stack([1 / zoom, 1 / zoom])
    return _composed(turn, _affine(_diagonal(step_px), (step_px - 1) / 2))


def _jitter(numbers: _Numbers, size_px: int) -> Changes:
    """Rotation, shear, zoom and shift; then colour, contrast, brightness and sharpness. The paper gives no ranges."""
    angle = numbers.uniform(-np.pi, np.pi)
    shear = numbers.uniform(-0.1, 0.1)
    zoom = numbers.uniform(1 - _PAPERS_ZOOM, 1 + _PAPERS_ZOOM)
    linear = _rotation(angle) @ (zoom[:, None, None] * np.eye(2) + shear[:, None, None] * np.eye(2, k=1))
    shift_px = numbers.several(2, -_SHIFT, _SHIFT) * size_px
    backwards = np.linalg.inv(linear)
    placement = _about_centre(backwards, size_px, -_times(backwards, shift_px))

    saturation, contrast, brightness = numbers.several(3, 0.85, 1.15).T
    colour = _affine((brightness * contrast)[:, None, None] * _saturate(saturation))
    of_mean = np.outer(brightness * (1 - contrast), LUMA)
    blur = np.tile([0.25, 0.5, 0.25], (len(angle), 1))
    return Changes(placement, None, colour, of_mean, blur, numbers.uniform(0.5, 1.5))


def _scanned_again(numbers: _Numbers, placement: np.ndarray) -> Changes:
    """Stained on another day, and scanned with another lamp, gamma, lens and compression."""
    # In optical densities, a lamp adds and gamma multiplies. So one affine map makes all three changes of colour.
    restained = _with_stains_times(numbers.gains(_STAIN_GAINS, _STAIN_GAINS, _DAB_GAINS), _other_dyes(numbers))
    lamp = -np.log(numbers.gains(_LAMP_GAINS, _LAMP_GAINS, _LAMP_GAINS))
    stain = _affine(restained, lamp) * numbers.gains(_GAMMAS)[..., None]
    blur = _gaussian(numbers.uniform(*_BLURS_PX))
    sharpness = np.interp(numbers.uniform(0, 1), list(_SHARPNESS_BY_SHARE), list(_SHARPNESS_BY_SHARE.values()))
    is_coarse = numbers.coin(_COARSE_SHARE)
    sharpness = np.where(is_coarse, sharpness.clip(1), sharpness)[:, None]  # such a scan is soft enough
    return Changes(
        placement,
        stain,
        coarseness=is_coarse,
        blur=blur,
        sharpness=sharpness + sharpness.clip(0, 1) * numbers.several(3, -_COLOUR_DETAIL, _COLOUR_DETAIL),
        noise=numbers.uniform(0, _MOST_NOISE) * numbers.coin(_NOISY_SHARE),
        compression=numbers.uniform(*_COMPRESSIONS) * numbers.coin(),
    )


def _other_dyes(numbers: _Numbers) -> np.ndarray:
    """`STAINS` for each image, of which half have haematoxylin and eosin of other hues."""
    least, most = np.array(_DYE_SHIFTS)
    shifts = least + (most - least) * numbers.several(least.size, 0, 1).reshape(-1, *least.shape)
    return STAINS + np.pad(shifts * numbers.coin()[:, None, None], [(0, 0), (0, 1), (0, 0)])


def _with_stains_times(gains: np.ndarray, dyes: np.ndarray = STAINS) -> np.ndarray:
    """Matrices for optical densities, which multiply the amount of each stain."""
    as_columns = dyes.swapaxes(-1, -2)
    return as_columns @ _diagonal(gains) @ np.linalg.inv(as_columns)


def _restain(numbers: _Numbers, log_gain: float) -> np.ndarray:
    """Multiply the amount of each stain by a gain, and add a little."""
    gains = np.exp(numbers.several(3, -log_gain, log_gain))
    added = numbers.several(3, -0.03, 0.03)
    return _affine(_with_stains_times(gains), _times(STAINS.T, added))


def _narrow_range(numbers: _Numbers) -> np.ndarray:
    """Ambrosini et al. 2020 shift each channel, and then map its full range into one from `low` to `high`."""
    shift = numbers.several(3, -0.05, 0.05)
    low = numbers.several(3, 0, 0.1)
    high = numbers.several(3, 0.9, 1)
    return _affine(_diagonal(high - low), 255 * (low + shift * (high - low)))


def _other_scanner(numbers: _Numbers) -> tuple[np.ndarray, np.ndarray]:
    """`colour` and `of_mean` for labs that differ in lamp, saturation and white balance."""
    gain = np.exp(numbers.uniform(-0.25, 0.25))
    saturation = np.exp(numbers.uniform(-0.4, 0.4))
    balance = np.exp(numbers.several(3, -0.08, 0.08))
    as_contrast = numbers.uniform(0, 1)  # at 0 the gain changes the brightness; at 1, the contrast alone
    colour = _affine(_diagonal(gain[:, None] * balance) @ _saturate(saturation))
    return colour, np.outer((1 - gain) * as_contrast, np.full(3, 1 / 3))


def _occasional_blur(numbers: _Numbers) -> np.ndarray:
    """A Gaussian kernel for half of the images, and one that changes nothing for the others."""
    gaussian = _gaussian(numbers.uniform(0.3, 1))
    return np.where(numbers.coin()[:, None], gaussian, _BLUR_OFFSETS_PX == 0)


def _gaussian(sigma_px: np.ndarray) -> np.ndarray:
    kernel = np.exp(-0.5 * (_BLUR_OFFSETS_PX / sigma_px[:, None]) ** 2)
    return kernel / kernel.sum(1, keepdims=True)


def _saturate(saturation: np.ndarray) -> np.ndarray:
    """Matrices that give grey at 0, and change nothing at 1."""
    return saturation[:, None, None] * np.eye(3) + (1 - saturation[:, None, None]) * LUMA


def _rotation(angle: np.ndarray) -> np.ndarray:
    cosine, sine = np.cos(angle), np.sin(angle)
    return np.column_stack([cosine, -sine, sine, cosine]).reshape(-1, 2, 2)


def _diagonal(values: np.ndarray) -> np.ndarray:
    return values[:, :, None] * np.eye(values.shape[1])


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices * vectors[..., None, :]).sum(-1)


def _affine(linear: np.ndarray, offset: np.ndarray | float = 0.0) -> np.ndarray:
    """Each matrix, with its offset as a last column."""
    return np.concatenate([linear, np.broadcast_to(offset, linear.shape[:2])[..., None]], axis=2)


def _about_centre(linear: np.ndarray, size_px: int, shift_px: np.ndarray | float = 0.0) -> np.ndarray:
    centre = np.full(2, (size_px - 1) / 2)
    return _affine(linear, centre - _times(linear, centre) + shift_px)


def _composed(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """The placements that apply `inner` to a position, and then `outer`."""
    linear = outer[..., :2]
    return _affine(linear @ inner[..., :2], _times(linear, inner[..., 2]) + outer[..., 2])


def _in_float32(changes: Changes) -> Changes:
    """Not every device has float64."""
    return replace(changes, **{name: array.astype(np.float32) for name, array in changes.arrays().items()})
