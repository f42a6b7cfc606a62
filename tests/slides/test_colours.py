"""A page for each colour, and bit depths."""

import imagecodecs
import numpy as np
import pytest
import tifffile

from raypath.errors import SlideError
from raypath.slides.reader import open_slide
from tests.support.slide_checks import difference
from tests.support.slide_files import reduce

GREY = {"photometric": "minisblack"}
JPEG = {"compression": "jpeg", "compressionargs": {"level": 95}, "tile": (64, 64)}


@pytest.fixture
def image(scene):
    return scene[:128, :192]


def planes(image):
    return np.ascontiguousarray(image.transpose(2, 0, 1))


def read(path):
    with open_slide(path) as slide:
        return slide.read(0, 0, *slide.dimensions), " ".join(slide.remarks)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("s.ome.tif", {"metadata": {"axes": "CYX"}, **GREY, **JPEG}),
        ("s.ome.tif", {"photometric": "rgb", "planarconfig": "separate", **JPEG}),
        ("s.tif", {"imagej": True, "metadata": {"axes": "CYX", "mode": "composite"}}),
        ("s.tif", {"imagej": True, "metadata": {"axes": "CYX"}, "compression": "zlib"}),
    ],
)
def test_a_plane_for_each_colour(tmp_path, image, name, options):
    tifffile.imwrite(tmp_path / name, planes(image), **options)
    found, remarks = read(tmp_path / name)
    assert difference(found, image) < 1.5
    assert remarks == ""


def test_grey_jpeg(tmp_path, image):
    tifffile.imwrite(tmp_path / "s.tif", image[..., 1], **JPEG)
    assert difference(read(tmp_path / "s.tif")[0], image[..., [1, 1, 1]]) < 1.5


def lookup_table(primary):
    table = np.zeros((3, 256), np.uint8)
    table[primary] = np.arange(256)
    return table


@pytest.mark.parametrize(
    ("name", "metadata"),
    [
        ("s.ome.tif", {"Channel": {"Name": ["Blue", "Red", "Green"]}}),
        ("s.ome.tif", {"Channel": {"Color": [0x0000FFFF, 0xFF0000FF - 2**32, 0x00FF00FF]}}),
        ("s.tif", {"LUTs": [lookup_table(primary) for primary in (2, 0, 1)], "mode": "composite"}),
    ],
)
def test_colours_in_the_order_that_the_file_states(tmp_path, image, name, metadata):
    options = {"imagej": name == "s.tif", "metadata": {"axes": "CYX", **metadata}, **GREY}
    tifffile.imwrite(tmp_path / name, planes(image[..., [2, 0, 1]]), **options)
    assert np.array_equal(read(tmp_path / name)[0], image)


def test_a_plain_pyramid_with_three_grey_pages_to_a_level(tmp_path, image):
    with tifffile.TiffWriter(tmp_path / "s.tif") as tiff:
        for factor in (1, 2):
            tiff.write(planes(reduce(image, factor)), tile=(32, 32), subfiletype=factor - 1, metadata=None, **GREY)
    with open_slide(tmp_path / "s.tif", mpp=1) as slide:
        assert slide.downsamples == (1, 2)
        assert np.array_equal(slide.overview(2)[0], reduce(image, 2))
        assert slide.remarks == ["Its three grey pages were read as red, green and blue."]


@pytest.mark.parametrize("name", ["s.tif", "s.ome.tif"])
def test_other_focal_planes_are_remarked_on(tmp_path, image, name):
    stack = np.stack([planes(image), 0 * planes(image)])
    tifffile.imwrite(tmp_path / name, stack, imagej=name == "s.tif", metadata={"axes": "ZCYX"}, **GREY)
    found, remarks = read(tmp_path / name)
    assert np.array_equal(found, image)
    assert "one of its 2 planes" in remarks


@pytest.mark.parametrize(
    "options", [{"imagej": True, "metadata": {"axes": "CYX"}}, {"software": "PerkinElmer-QPI", "metadata": None}]
)
def test_fluorescence_channels_are_refused(tmp_path, options):
    tifffile.imwrite(tmp_path / "s.tif", np.zeros((5, 32, 32), np.uint8), **options, **GREY)
    with pytest.raises(SlideError, match="5 channels are not RGB or grey"):
        open_slide(tmp_path / "s.tif")


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("stated", ["nowhere", "as 16", "in OME", "in a tag", "png"])
def test_a_cameras_bits_in_a_file_of_16(tmp_path, image, bits, stated):
    deep = image.astype(np.uint16) << (bits - 8)
    options = {
        "as 16": {"ome": True, "metadata": {"SignificantBits": 16}, "tile": (32, 32)},
        "in OME": {"ome": True, "metadata": {"SignificantBits": bits}},
        "in a tag": {"extratags": [(281, "H", 3, [2**bits - 1] * 3, True)]},
    }
    if stated == "png":
        (tmp_path / "s").write_bytes(imagecodecs.png_encode(deep))
    else:
        tifffile.imwrite(tmp_path / "s", deep, **options.get(stated, {}))
    found, remarks = read(tmp_path / "s")
    assert np.array_equal(found, image)
    assert (f"read as {bits}-bit" in remarks) == (bits < 16 and not stated.startswith("in "))


@pytest.mark.parametrize(("shift", "divisor"), [(2, 4), (8, 1)])
def test_stated_bits_hold_for_a_dark_image_but_not_for_values_above_them(tmp_path, image, shift, divisor):
    tifffile.imwrite(tmp_path / "s.ome.tif", image.astype(np.uint16) << shift, metadata={"SignificantBits": 12})
    assert np.array_equal(read(tmp_path / "s.ome.tif")[0], image // divisor)


@pytest.mark.parametrize(
    ("names", "dyes"), [(["DAPI", "CD8 AF488", "Cy5"], "DAPI, CD8 AF488, Cy5"), (["R", "G", "B"], "")]
)
def test_three_channels_of_fluorescence_are_remarked_on(tmp_path, image, names, dyes):
    tifffile.imwrite(
        tmp_path / "s.ome.tif", planes(image), metadata={"axes": "CYX", "Channel": {"Name": names}}, **GREY
    )
    remark = f"Its channels are fluorescence: {dyes}. It was read as if it were brightfield."
    assert read(tmp_path / "s.ome.tif")[1] == (remark if dyes else "")
