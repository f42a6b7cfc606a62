from collections import Counter

import numpy as np
import openslide
import pytest

from raypath.demo.pyramid import write_pyramid
from raypath.demo.tma import LABELS, write_tma_slide
from raypath.tma.layout import find_cores


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    path = tmp_path_factory.mktemp("demo") / "slide.tiff"
    truth = write_tma_slide(path, seed=3, rows=5, columns=6)
    with openslide.OpenSlide(path) as slide:
        yield slide, truth


def test_openslide_reads_resolution_and_levels(demo):
    slide, _ = demo
    assert float(slide.properties[openslide.PROPERTY_NAME_MPP_X]) == pytest.approx(0.97)
    assert slide.level_downsamples == (1, 2, 4, 8)


def test_classes_are_balanced_and_some_positions_empty(demo):
    counts = Counter(core.label for core in demo[1])
    assert counts.pop(None) == 2
    assert set(counts) == set(LABELS)
    assert max(counts.values()) - min(counts.values()) <= 1


def test_detection_agrees_with_the_truth(demo):
    slide, truth = demo
    overview = np.array(slide.read_region((0, 0), 3, slide.level_dimensions[3]).convert("RGB"))
    layout = find_cores(overview, 8 * 0.97, diameter_mm=0.6)
    for core, true in zip(layout.cores, truth, strict=True):
        assert (core.row, core.column, core.status) == (true.row, true.column, "present" if true.label else "missing")
        assert np.hypot(8 * core.x - true.x, 8 * core.y - true.y) < (30 if true.label else 100)


def test_tumor_is_darker_than_normal_tissue(demo):
    slide, truth = demo
    red = {label: [] for label in (*LABELS, None)}
    for core in truth:
        red[core.label].append(
            np.array(slide.read_region((int(core.x) - 200, int(core.y) - 200), 2, (100, 100)))[..., 0]
        )
    assert np.mean(red["tumor"]) < np.mean(red["normal"]) < np.mean(red["other"]) < np.mean(red[None])


def test_a_seed_gives_one_slide(tmp_path):
    paths = [tmp_path / f"{name}.tiff" for name in "abc"]
    truths = [write_tma_slide(p, seed=s, rows=1, columns=3, mpp=1.94) for p, s in zip(paths, (1, 1, 2), strict=True)]
    assert truths[0] == truths[1] != truths[2]
    assert paths[0].read_bytes() == paths[1].read_bytes() != paths[2].read_bytes()


def test_every_level_of_a_pyramid_shows_the_image(tmp_path):
    image = np.full((1101, 2203, 3), 240, np.uint8)
    image[900:1000, 2000:2100] = (200, 40, 120)
    write_pyramid(tmp_path / "odd.tiff", image, 0.5)
    with openslide.OpenSlide(tmp_path / "odd.tiff") as slide:
        assert slide.dimensions == (2203, 1101)
        assert slide.level_count == 3
        for level in range(3):
            np.testing.assert_allclose(
                slide.read_region((2050, 950), level, (1, 1)).getpixel((0, 0))[:3], (200, 40, 120), atol=4
            )
