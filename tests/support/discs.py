"""Immunostained cores made of discs. They share no code with the demo's, so that each checks what the other assumes."""

from dataclasses import dataclass

import cv2
import numpy as np

HAEMATOXYLIN, DAB = np.array([0.65, 0.70, 0.29]), np.array([0.27, 0.57, 0.78])
DENSITIES = np.array([0.0, 0.27, 0.48, 0.75])  # of DAB, by grade
AEC, FAST_RED = np.array([0.27, 0.68, 0.68]), np.array([0.21, 0.85, 0.48])
MPP = 0.25


@dataclass
class Discs:
    """Optical densities at `MPP`, which a test may paint on before it scans them."""

    haematoxylin: np.ndarray
    dab: np.ndarray
    depth_um: np.ndarray  # under the tissue's edge; negative on glass
    centres_um: np.ndarray
    grades: np.ndarray

    @property
    def h_score(self):
        return 100 * self.grades.mean()

    def scan(
        self,
        mpp=0.5,
        *,
        white=(245, 245, 245),
        chromogen=DAB,
        counterstain=HAEMATOXYLIN,
        grey=0.0,
        blur_um=0.2,
        quality=85,
    ):
        """An RGB image, with blur and noise, through JPEG."""
        stains = np.array([counterstain, chromogen, np.ones(3)]).T
        amounts = cv2.merge([self.haematoxylin, self.dab, np.zeros_like(self.dab) + np.float32(grey)])
        light = cv2.GaussianBlur(cv2.exp(cv2.transform(amounts, -np.log(10) * stains)), (0, 0), blur_um / MPP)
        light = cv2.resize(light, None, fx=MPP / mpp, fy=MPP / mpp, interpolation=cv2.INTER_AREA)
        noise = 2 * np.random.default_rng(0).standard_normal(light.shape, np.float32)
        image = (light * np.float32(white) + noise).clip(0, 255).round().astype(np.uint8)
        return cv2.imdecode(
            cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1], cv2.IMREAD_COLOR_RGB
        )


def discs(seed, shares, compartment="nucleus", *, diameter_um=200, nucleus_um=8.0, cell_um=14.0, chromatin=0.5):
    """Cells thrown at random until they nearly touch. Each has a grade of its own, drawn by `shares`."""
    rng = np.random.default_rng(seed)
    middle = diameter_um / 2 + 15
    side = round(2 * middle / MPP)
    y, x = (np.ogrid[:side, :side][axis] * MPP - middle for axis in (0, 1))
    depth = (diameter_um / 2 - np.hypot(x, y)).astype(np.float32)
    centres = np.empty((0, 2))
    for point in rng.uniform(-diameter_um / 2, diameter_um / 2, (round(4 * (diameter_um / cell_um) ** 2), 2)):
        if np.hypot(*point) < (diameter_um - cell_um) / 2 and (np.hypot(*(centres - point).T) > cell_um).all():
            centres = np.vstack([centres, point])
    centres += middle
    grades = rng.choice(4, len(centres), p=np.divide(shares, sum(shares)))

    haematoxylin, dab = np.float32(0.08) * (depth > 0), np.zeros_like(depth)
    for centre, density in zip(np.rint(centres / MPP).astype(int).tolist(), DENSITIES[grades], strict=True):
        nucleus, cell = round(nucleus_um * rng.uniform(0.85, 1.15) / 2 / MPP), round(cell_um / 2 / MPP)
        if compartment != "nucleus":
            cv2.circle(dab, centre, cell, density, cv2.FILLED)
        if compartment == "membrane":
            cv2.circle(dab, centre, cell - round(1 / MPP), 0, cv2.FILLED)
        cv2.circle(dab, centre, nucleus, density if compartment == "nucleus" else 0, cv2.FILLED)
        cv2.circle(haematoxylin, centre, nucleus, chromatin * rng.uniform(0.7, 1.3), cv2.FILLED)
    return Discs(haematoxylin, dab, depth, centres, grades)


def varied(seed, compartment, diameter_um=200):
    """A core of another laboratory for each seed, and the arguments of its scan."""
    rng = np.random.default_rng(seed)
    nucleus_um = rng.uniform(6, 12)
    core = discs(
        seed,
        rng.dirichlet(np.full(4, 0.4)),
        compartment,
        diameter_um=diameter_um,
        nucleus_um=nucleus_um,
        cell_um=nucleus_um * rng.uniform(1.6, 2.1),
        chromatin=rng.uniform(0.2, 0.8),
    )
    counterstain, chromogen = (stain + rng.normal(0, 0.03, 3) for stain in (HAEMATOXYLIN, DAB))
    return core, {
        "white": rng.uniform(205, 248) + rng.uniform(-5, 5, 3),
        "counterstain": counterstain / np.linalg.norm(counterstain),
        "chromogen": chromogen / np.linalg.norm(chromogen),
        "blur_um": rng.uniform(0.1, 0.35),
        "quality": int(rng.integers(70, 96)),
    }


def grains(shape, seed, *, deposits=12, grain_um=1.5):
    """1 on the grains of several deposits of a macrophage's size, in the middle of an image at `MPP`."""
    rng = np.random.default_rng(seed)
    painted = np.zeros(shape, np.float32)
    for deposit in rng.uniform(0.25, 0.75, (deposits, 2)) * shape:
        for grain in np.rint(deposit + rng.normal(0, 4 / MPP, (25, 2))).astype(int).tolist():
            cv2.circle(painted, grain, round(grain_um / 2 / MPP), 1, cv2.FILLED)
    return painted
