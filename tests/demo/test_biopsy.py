from itertools import combinations

import numpy as np
import openslide
import pytest
import shapely

from raypath.demo.biopsy import CLASSES, LOOK_ALIKES, TARGET, write_biopsy

MPP = 1.84


@pytest.fixture(scope="module")
def biopsies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("biopsies")
    made = []
    for seed in range(5):
        path = folder / f"{seed}.tiff"
        regions = write_biopsy(path, seed=seed, cribriform=seed > 0, mpp=MPP)
        with openslide.OpenSlide(path) as slide:
            made.append((path, regions, np.array(slide.read_region((0, 0), 0, slide.dimensions))[..., :3]))
    return made


def pixels(image, geometry):
    left, top, right, bottom = map(int, geometry.bounds)
    y, x = np.mgrid[top:bottom:2, left:right:2]
    inside = shapely.contains_xy(geometry, x + 0.5, y + 0.5)
    return image[y[inside], x[inside]].astype(float)


def test_openslide_reads_resolution_and_levels(tmp_path):
    write_biopsy(tmp_path / "slide.tiff", seed=1, cribriform=True, length_mm=1.0)
    with openslide.OpenSlide(tmp_path / "slide.tiff") as slide:
        assert float(slide.properties[openslide.PROPERTY_NAME_MPP_X]) == pytest.approx(0.92)
        assert slide.level_downsamples == (1, 2)
        assert 1000 < slide.dimensions[0] * 0.92 < 1400


def test_one_seed_gives_one_slide(biopsies, tmp_path):
    path, regions, _ = biopsies[1]
    assert write_biopsy(tmp_path / "again.tiff", seed=1, cribriform=True, mpp=MPP) == regions
    assert (tmp_path / "again.tiff").read_bytes() == path.read_bytes() != biopsies[2][0].read_bytes()


def test_cribriform_only_when_asked_and_most_other_classes_always(biopsies):
    for seed, (_, regions, _) in enumerate(biopsies):
        names = [region.name for region in regions]
        assert names.count(TARGET) in ((1, 2, 3) if seed else (0,))
        assert set(names) <= set(CLASSES[1:])
        assert len(set(names) - {TARGET}) >= 4


def test_regions_are_apart_and_of_the_stated_size(biopsies):
    for _, regions, _ in biopsies:
        shapes = [region.geometry for region in regions]
        assert all(shape.is_valid and 0.03 <= shape.area * MPP**2 / 1e6 <= 0.09 for shape in shapes)
        assert not any(a.intersects(b) for a, b in combinations(shapes, 2))


def test_regions_lie_on_epithelium_and_not_on_glass(biopsies):
    for _, regions, image in biopsies:
        for region in regions:
            inside = pixels(image, region.geometry)
            around = pixels(image, region.geometry.buffer(8 / MPP) - region.geometry.buffer(2 / MPP))
            assert np.mean(inside[:, 1] > 215) < 0.3
            assert np.mean(around[:, 1] > 215) < 0.05
            # Haematoxylin takes out red, so epithelium has less of it than the stroma beside it.
            assert np.quantile(inside[:, 0], 0.25) < np.quantile(around[:, 0], 0.25) - 10


def test_mean_colour_does_not_tell_cribriform_from_its_look_alikes(biopsies):
    colours = {name: [] for name in CLASSES}
    for _, regions, image in biopsies:
        for region in regions:
            colours[region.name].append(pixels(image, region.geometry).mean(axis=0))
    target = np.array(colours[TARGET])
    for name in LOOK_ALIKES:
        assert np.all(np.min(colours[name], axis=0) < target.max(axis=0))
        assert np.all(np.max(colours[name], axis=0) > target.min(axis=0))
    alike = np.concatenate([colours[name] for name in LOOK_ALIKES])
    assert np.all(abs(target.mean(axis=0) - alike.mean(axis=0)) < alike.std(axis=0))


def test_a_core_too_thin_for_its_regions_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"width of 0\.5 to 1\.5 mm"):
        write_biopsy(tmp_path / "slide.tiff", seed=0, cribriform=True, width_mm=0.2)
