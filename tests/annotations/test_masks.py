import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from raypath.annotations.read import read_annotations
from raypath.errors import SlideError
from raypath.slides.reader import open_slide
from tests.support.annotation_files import blank_slide, whole

VALUES = np.random.default_rng(0).choice(np.uint8([0, 1, 2, 255]), (5, 10)).repeat(20, 0).repeat(20, 1)
RED = np.dstack([VALUES, 0 * VALUES, 0 * VALUES])


def save(folder, values, suffix=".png", **options):
    path = folder / f"m{suffix}"
    if suffix == ".tif":
        tifffile.imwrite(path, values, **options)
    else:
        image = Image.fromarray(values)
        if options:
            image.putpalette(np.random.default_rng(0).bytes(768))
        image.save(path)
    return path


@pytest.mark.parametrize(
    ("values", "suffix", "options"),
    [
        (VALUES, ".png", {}),
        (VALUES, ".png", {"palette": True}),
        (RED, ".png", {}),
        (VALUES.astype(np.uint16), ".png", {}),
        (VALUES[::4, ::4], ".png", {}),
        (VALUES.astype(np.int32), ".tif", {"rowsperstrip": 7}),
        (RED, ".tif", {"tile": (16, 16), "compression": "lzw"}),
        (RED.transpose(2, 0, 1), ".tif", {"photometric": "rgb", "planarconfig": "separate", "tile": (32, 32)}),
    ],
)
def test_every_kind_reads_the_same(tmp_path, values, suffix, options):
    with read_annotations(save(tmp_path, values, suffix, **options), blank_slide()) as found:
        assert np.array_equal(whole(found), VALUES)
        assert np.array_equal(found.rasterize(-3, -3, 68, 35, (3, 3)), np.pad(VALUES[1::3, 1::3], ((1, 1), (1, 0))))
        assert found.areas_mm2() == {f"value_{value}": np.sum(value == VALUES) for value in (1, 2)}
        assert sum(region.geometry.area for region in found.regions()) == np.isin(VALUES, (1, 2)).sum()


@pytest.mark.parametrize(
    ("values", "options", "cause"),
    [
        (VALUES[:90], {}, "200 × 90 px and the slide 200 × 100"),
        (VALUES, {"classes": ["a", "b", "c"]}, "mask_values"),
        (VALUES, {"mask_values": {0: "a", 1: "b"}}, "values 2"),
        (RED[..., ::-1], {}, "colour picture"),
    ],
)
def test_refusals(tmp_path, values, options, cause):
    with pytest.raises(SlideError, match=cause):
        read_annotations(save(tmp_path, values), blank_slide(), **options)


def test_a_mask_of_the_bounds_starts_at_them(tmp_path):
    found = read_annotations(save(tmp_path, VALUES), blank_slide(6000, 9500, (5000, 9000, 400, 200)))
    assert np.array_equal(found.rasterize(5000, 9000, 200, 100, (2, 2)), VALUES)


def test_real_pyramidal_mask(real_data):
    path, names = real_data / "prostate-biopsy/biopsy_mask.tiff", {0: "other", 1: "other", 2: "other", 3: "g3", 4: "g4"}
    with openslide.OpenSlide(path) as mask, open_slide(path.with_name("biopsy.tiff")) as slide:
        red = np.asarray(mask.read_region((0, 0), 0, mask.dimensions))[..., 0]
        with read_annotations(path, slide, classes=["other", "g3", "g4"], mask_values=names) as found:
            assert np.array_equal(whole(found, *slide.dimensions), np.uint8([0, 0, 0, 1, 2])[red])
            assert found.areas_mm2()["g4"] == pytest.approx((red == 4).sum() * slide.mpp**2 / 1e6)
