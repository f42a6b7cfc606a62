"""Changes that another scanner or another day's stain makes, and that leave a tile's class as it is.

They are made with Pillow, OpenCV and NumPy, and share no code with the training's own.
"""

import io
from collections.abc import Callable
from functools import reduce

import cv2
import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

Change = Callable[[np.ndarray], np.ndarray]

# Optical densities of haematoxylin, eosin and a third colour in red, green and blue.
RUIFROK = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
_OTHER_DYES = np.array([[0.5626, 0.7201, 0.4062], [0.2159, 0.8012, 0.5581]])  # usual with Macenko's normalisation
MACENKO = np.vstack([_OTHER_DYES, np.cross(*_OTHER_DYES)])


def as_bytes(values: np.ndarray) -> np.ndarray:
    return values.clip(0, 255).round().astype(np.uint8)


def in_pillow(change: Callable[[Image.Image], Image.Image]) -> Change:
    return lambda image: np.array(change(Image.fromarray(image)))


def compressed(quality: int, codec: str = "JPEG") -> Change:
    def saved(picture: Image.Image) -> Image.Image:
        file = io.BytesIO()
        picture.save(file, codec, quality=quality)
        return Image.open(file)

    return in_pillow(saved)


def as_jpeg_2000(picture: Image.Image) -> Image.Image:
    file = io.BytesIO()
    picture.save(file, "JPEG2000", quality_layers=[12], irreversible=True, mct=1)
    return Image.open(file)


def filtered(how: ImageFilter.Filter | type[ImageFilter.Filter]) -> Change:
    return in_pillow(lambda picture: picture.filter(how))


def blurred(sigma_px: float) -> Change:
    return lambda image: cv2.GaussianBlur(image, (0, 0), sigma_px)


def sharpened(percent: int) -> Change:
    return filtered(ImageFilter.UnsharpMask(radius=1, percent=percent, threshold=0))


def stained(haematoxylin: float, eosin: float, dyes: np.ndarray = RUIFROK, least_amount: float = -np.inf) -> Change:
    """By colour deconvolution, with what neither stain explains left as it is."""

    def restained(image: np.ndarray) -> np.ndarray:
        amounts = -np.log(np.maximum(image, 1) / 255) @ np.linalg.inv(dyes)
        return as_bytes(255 * np.exp(-(amounts.clip(least_amount) * [haematoxylin, eosin, 1]) @ dyes))

    return restained


def remixed(haematoxylin: float, eosin: float) -> Change:
    """Without negative amounts of a stain, as scikit-image's `rgb2hed` does it. That shifts the hue too."""
    return stained(haematoxylin, eosin, least_amount=0)


def lit(red: float, green: float, blue: float) -> Change:
    return lambda image: cv2.transform(image, np.diag([red, green, blue]))


def with_gamma(gamma: float) -> Change:
    return lambda image: cv2.LUT(image, as_bytes(255 * np.linspace(0, 1, 256) ** gamma))


def scanned_coarser(factor: float, down: int = Image.Resampling.BOX, up: int = Image.Resampling.BICUBIC) -> Change:
    def resampled(picture: Image.Image) -> Image.Image:
        coarse = picture.resize([round(side / factor) for side in picture.size], down)
        return coarse.resize(picture.size, up)

    return in_pillow(resampled)


def magnified(factor: float) -> Change:
    def middle(picture: Image.Image) -> Image.Image:
        width, height = picture.size
        inset = (1 - 1 / factor) / 2
        box = (width * inset, height * inset, width * (1 - inset), height * (1 - inset))
        return picture.resize(picture.size, Image.Resampling.LANCZOS, box)

    return in_pillow(middle)


def enhanced(kind: type, factor: float) -> Change:
    return in_pillow(lambda picture: kind(picture).enhance(factor))


def noisy(grey_levels: float) -> Change:
    return lambda image: as_bytes(np.random.default_rng(int(image.sum())).normal(image, grey_levels))


def in_turn(*changes: Change) -> Change:
    return lambda image: reduce(lambda so_far, change: change(so_far), changes, image)


def drawn(seed: int) -> Change:
    """Every kind of change, each from anywhere in its range."""
    rng = np.random.default_rng(seed)
    optics = blurred(rng.uniform(0.5, 1)) if seed % 2 else sharpened(int(rng.integers(50, 151)))
    colour = stained(*rng.uniform(0.5, 1.6, 2)), lit(*rng.uniform(0.88, 1.12, 3)), with_gamma(rng.uniform(0.8, 1.25))
    return in_turn(*colour, optics, compressed(int(rng.integers(60, 91))))


# The training's settings were chosen on these,
CHOSEN_ON: dict[str, Change] = {
    "JPEG at quality 60": compressed(60),
    "blur of 1 px": blurred(1),
    "sharpening of 1 px": sharpened(150),
    "haematoxylin x 0.5": stained(0.5, 1),
    "haematoxylin x 1.6": stained(1.6, 1),
    "eosin x 0.5": stained(1, 0.5),
    "eosin x 1.6": stained(1, 1.6),
    "both stains x 0.5": stained(0.5, 0.5),
    "haematoxylin x 0.6, eosin x 1.5, remixed": remixed(0.6, 1.5),
    "a warm lamp, 12%": lit(1.12, 1, 0.88),
    "a green lamp, 12%": lit(0.88, 1.12, 0.88),
    "gamma 0.8": with_gamma(0.8),
    "gamma 1.25": with_gamma(1.25),
    "soft, faded, warm and JPEG 70": in_turn(stained(0.7, 0.8), blurred(0.8), lit(1.06, 1, 0.92), compressed(70)),
    "sharp, dark, cool and JPEG 60": in_turn(
        stained(1.3, 1.2), lit(0.92, 1, 1.08), with_gamma(1.15), sharpened(100), compressed(60)
    ),
    "WebP at quality 70": compressed(70, "WEBP"),
    "a scan half as fine": scanned_coarser(2),
    "magnified by 15%": magnified(1.15),
    "both stains x 1.6": stained(1.6, 1.6),
    "other dyes: haematoxylin x 1.5, eosin x 0.6": stained(1.5, 0.6, MACENKO),
    "other dyes: haematoxylin x 0.6, eosin x 1.5": stained(0.6, 1.5, MACENKO),
    "a lamp 12% brighter": lit(1.12, 1.12, 1.12),
    "noise of 4 grey levels": noisy(4),
    "all at their limits": in_turn(
        stained(1.6, 0.5), blurred(1), lit(0.88, 1.05, 1.12), with_gamma(1.25), compressed(60)
    ),
}
# and these were first scored afterwards.
HELD_OUT: dict[str, Change] = {
    "JPEG 2000 at 1:12": in_pillow(as_jpeg_2000),
    "a box blur of 1 px": filtered(ImageFilter.BoxBlur(1)),
    "a scan 1.7 times as coarse": scanned_coarser(1.7, Image.Resampling.LANCZOS, Image.Resampling.BILINEAR),
    "contrast x 0.8": enhanced(ImageEnhance.Contrast, 0.8),
} | {f"several at once, drawn with seed {seed}": drawn(seed) for seed in range(3)}
