import cv2
import numpy as np
import pytest
import tifffile

from raypath.errors import SlideError
from raypath.slides.reader import open_slide
from tests.support.slide_checks import difference, worst_disagreement
from tests.support.slide_files import COMPRESSIONS, LABEL_COLOUR, reduce, write_slide

TILED = {"tile": (128, 128)}


def read_all(path):
    with open_slide(path) as slide:
        return slide.read(0, 0, *slide.dimensions)


@pytest.mark.parametrize(
    ("flavour", "codec"), [*(("aperio", codec) for codec in COMPRESSIONS), ("generic", "jpeg"), ("generic", "deflate")]
)
def test_each_codec_gives_the_colours_that_openslide_gives(tmp_path, scene, flavour, codec):
    image = scene[:520, :600]
    with open_slide(write_slide(tmp_path / "Ü b.SVS", image, flavour=flavour, codec=codec, tile_px=240)) as slide:
        assert (slide.mpp, slide.downsamples) == (0.25, (1, 4, 16))
        assert worst_disagreement(slide) < 0.5
        assert difference(slide.read(0, 0, 600, 520), image) < 4


def test_resolution_per_centimetre_and_per_inch_give_the_same_pixels(tmp_path, scene):
    images = []
    for unit in ("CENTIMETER", "INCH"):
        with open_slide(
            write_slide(tmp_path / f"{unit}.tif", scene, mpp=0.2527, flavour="generic", unit=unit)
        ) as slide:
            assert slide.mpp == pytest.approx(0.2527)
            images.append([slide.read(400, 200, 128, 128, mpp) for mpp in (0.2527, 0.5, 1.0108)])
    assert np.array_equal(*images)


@pytest.mark.parametrize(
    ("options", "mpp"),
    [
        ({}, None),
        ({"resolution": (2, 2), "resolutionunit": "NONE"}, None),
        ({"resolution": (2, 2), "imagej": True, "metadata": {"unit": "micron"}}, 0.5),
        ({"description": "Aperio Image Library|MPP = 0,2527|AppMag = 40", "metadata": None, **TILED}, 0.2527),
        (
            {"ome": True, "metadata": {f"PhysicalSize{a}{k}": v for a in "XY" for k, v in (("", 400), ("Unit", "nm"))}},
            0.4,
        ),
    ],
)
def test_ways_of_stating_the_resolution(tmp_path, scene, options, mpp):
    tifffile.imwrite(tmp_path / "s.tif", scene[:64, :64], **options)
    with open_slide(tmp_path / "s.tif") as slide:
        assert slide.mpp == pytest.approx(mpp)


def test_missing_tiles_are_white_and_no_damage(tmp_path, scene):
    expected = np.full_like(scene, 255)
    expected[256:512, 512:1024] = scene[256:512, 512:1024]
    with open_slide(write_slide(tmp_path / "s.svs", scene, islands=[(512, 256, 512, 256)], codec="deflate")) as slide:
        assert np.array_equal(slide.read(0, 0, 1280, 1024), expected)
        assert slide.damage == []


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rowsperstrip": 7, "compression": "lzw", "predictor": True},
        {"rowsperstrip": 16, "compression": "jpeg", "compressionargs": {"level": 95}},
        {"byteorder": ">", "bigtiff": True, "compression": "zstd", **TILED},
        {"compression": "webp", "compressionargs": {"lossless": True}, **TILED},
    ],
)
def test_strips_and_other_compressions(tmp_path, scene, options):
    image = scene[:203, :301]
    tifffile.imwrite(tmp_path / "s.tif", image, **options)
    with open_slide(tmp_path / "s.tif", mpp=1) as slide:
        assert difference(slide.read(0, 0, 301, 203), image) < 1.5
        assert difference(slide.read(0, 0, 75, 50, 4), reduce(image, 4)) < 3


@pytest.mark.parametrize("layout", [{}, TILED])
def test_kinds_of_pixel(tmp_path, scene, layout):
    image = scene[:150, :200]
    grey, alpha = image[..., 1], np.where(image[..., :1] > 170, 255, 0).astype(np.uint8)
    colours = np.random.default_rng(0).integers(0, 256, (256, 3), np.uint8)
    cut_out = np.where(alpha, image, 255)
    cases = [
        (grey, {}, np.dstack([grey] * 3)),
        (255 - grey, {"photometric": "miniswhite"}, np.dstack([grey] * 3)),
        (grey > 128, {"photometric": "minisblack"}, np.dstack([(grey > 128) * 255] * 3)),
        (image * np.uint16(257), {"byteorder": ">"}, image),
        (image * np.uint16(256) + 9, {"byteorder": ">", "compression": "zlib", "predictor": True}, image),
        (grey, {"photometric": "palette", "colormap": colours.T * np.uint16(257)}, colours[grey]),
        (image.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}, image),
        (np.dstack([image, alpha]), {"extrasamples": ["unassalpha"]}, cut_out),
        (np.dstack([image & alpha, alpha]), {"extrasamples": ["assocalpha"]}, cut_out),
    ]
    for pixels, options, expected in cases:
        tifffile.imwrite(tmp_path / "s.tif", pixels, **options, **layout)
        assert np.array_equal(read_all(tmp_path / "s.tif"), expected), options


@pytest.mark.parametrize(
    ("pixels", "options", "cause"),
    [
        (np.zeros((32, 32), np.float32), {}, "float32"),
        (np.zeros((32, 32, 4), np.uint8), {"photometric": "separated"}, "not RGB or grey"),
        (np.zeros((5, 32, 32), np.uint16), {"ome": True, "metadata": {"axes": "CYX"}}, "5 channels"),
    ],
)
def test_pixels_that_are_not_brightfield_are_refused(tmp_path, pixels, options, cause):
    tifffile.imwrite(tmp_path / "s.tif", pixels, **options)
    with pytest.raises(SlideError, match=f"{cause}.*8-bit RGB"):
        open_slide(tmp_path / "s.tif")


def test_ycbcr_is_converted_only_where_it_is_meant(tmp_path, scene):
    image = scene[:128, :128]
    ycbcr = cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]]
    tifffile.imwrite(tmp_path / "raw.tif", ycbcr, photometric="ycbcr", subsampling=(1, 1))
    tifffile.imwrite(tmp_path / "bioformats.ome.tif", image, compression=33003, **TILED)
    assert difference(read_all(tmp_path / "raw.tif"), image) < 1
    assert difference(read_all(tmp_path / "bioformats.ome.tif"), image) < 1


def test_a_label_before_an_untiled_image_is_passed_over(tmp_path, scene):
    with tifffile.TiffWriter(tmp_path / "s.tif") as tiff:
        tiff.write(np.full((64, 64, 3), LABEL_COLOUR, np.uint8))
        tiff.write(scene[:256, :256])
    assert np.array_equal(read_all(tmp_path / "s.tif"), scene[:256, :256])


def test_ome_pyramid(tmp_path, scene):
    with open_slide(write_slide(tmp_path / "s.ome.tif", scene, mpp=(0.5, 0.25), flavour="ome", codec="jpeg")) as slide:
        assert (slide.format, slide.mpp_xy, slide.downsamples) == ("ome-tiff", (0.5, 0.25), (1, 4, 16))
        assert difference(slide.read(0, 0, 1280, 1024), scene) < 2


@pytest.mark.parametrize("axes", ["CZYX", "ZCYX"])
def test_ome_with_the_label_first_and_a_page_for_each_colour(tmp_path, scene, axes):
    def planes(image):
        stack = np.stack([image.transpose(2, 0, 1), np.zeros((3, *image.shape[:2]), np.uint8)])
        return stack if axes == "ZCYX" else stack.swapaxes(0, 1)

    image, options = scene[:256, :384], {"photometric": "minisblack", "compression": "zlib", **TILED}
    with tifffile.TiffWriter(tmp_path / "s.ome.tif") as tiff:
        tiff.write(np.full((64, 96, 3), LABEL_COLOUR, np.uint8), metadata={"PhysicalSizeX": 9, "PhysicalSizeY": 9})
        tiff.write(planes(image), subifds=1, metadata={"axes": axes, "PhysicalSizeX": 1, "PhysicalSizeY": 1}, **options)
        tiff.write(planes(reduce(image, 2)), subfiletype=1, **options)
    with open_slide(tmp_path / "s.ome.tif") as slide:
        assert (slide.mpp, slide.downsamples) == (1, (1, 2))
        assert np.array_equal(slide.read(0, 0, 384, 256), image)
        assert np.array_equal(slide.read(0, 0, 192, 128, 2), reduce(image, 2))


@pytest.mark.parametrize(
    "label",
    [
        {"description": "label 64x64", "subfiletype": 1, **TILED},
        {"subfiletype": 1},
        TILED,
        {"subfiletype": 9, **TILED},
    ],
)
def test_a_label_of_the_slides_own_shape_is_not_taken_for_a_level(tmp_path, scene, label):
    with tifffile.TiffWriter(tmp_path / "s.tif") as tiff:
        tiff.write(scene[:256, :256], metadata=None, **TILED)
        tiff.write(np.full((64, 64, 3), LABEL_COLOUR, np.uint8), metadata=None, **label)
    with open_slide(tmp_path / "s.tif", mpp=1) as slide:
        assert difference(slide.overview(4)[0], reduce(scene[:256, :256], 4)) < 1
