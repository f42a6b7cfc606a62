import struct
import zlib
from contextlib import suppress

import numpy as np
import pytest
import tifffile
from PIL import Image

from raypath.errors import SlideError
from raypath.slides.reader import open_slide
from tests.support.slide_files import write_slide
from tests.support.vendor_files import write_ndpi

WRITERS = {
    "s.svs": lambda path, image: write_slide(path, image, tile_px=64, downsamples=(1, 4)),
    "s.tif": lambda path, image: write_slide(path, image, tile_px=64, flavour="generic", codec="deflate"),
    "s.ome.tif": lambda path, image: write_slide(path, image, tile_px=64, flavour="ome", codec="jpeg"),
    "strips.tif": lambda path, image: Image.fromarray(image).save(path, compression="tiff_lzw"),
    "s.ndpi": lambda path, image: write_ndpi(path, image, downsamples=(1, 4), run_px=64),
    "s.png": lambda path, image: Image.fromarray(image).save(path),
    "s.jpg": lambda path, image: Image.fromarray(image).save(path),
}


@pytest.fixture(params=WRITERS)
def path(request, tmp_path, scene):
    WRITERS[request.param](tmp_path / request.param, scene[:128, :256])
    return tmp_path / request.param


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "no such file"), (b"", "empty"), (b"<html>Not found</html>", "not a supported")]
)
def test_what_is_no_slide_is_refused_with_its_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "s.svs").write_bytes(content)
    with pytest.raises(SlideError, match=rf"s\.svs: .*{cause}"):
        open_slide(tmp_path / "s.svs")


def test_a_file_cut_anywhere_fails_when_opened(path):
    data = path.read_bytes()
    for length in np.linspace(6, len(data) * 0.98, 40).astype(int):
        path.write_bytes(data[:length])
        with pytest.raises(SlideError, match=rf"{path.name}: .*truncated"):
            open_slide(path)


def test_random_damage_gives_pixels_or_a_slide_error(path):
    rng, data = np.random.default_rng(0), np.frombuffer(path.read_bytes(), np.uint8)
    for trial in range(60):
        changed = data.copy()
        places = rng.integers(*[(4, 400), (4, len(data)), (len(data) - 400, len(data))][trial % 3], 3)
        changed[places] = rng.integers(0, 256, 3)
        path.write_bytes(changed.tobytes())
        with suppress(SlideError), open_slide(path, mpp=1) as slide:
            assert slide.read(0, 0, 256, 128).shape == slide.read(0, 0, 256, 128, 4).shape == (128, 256, 3)


@pytest.mark.parametrize(("side", "layout"), [(2**31, {"tile": (16, 16)}), (900_000, {"tile": (16, 16)}), (60_000, {})])
def test_a_tiff_that_claims_an_absurd_size_is_refused(tmp_path, scene, side, layout):
    tifffile.imwrite(tmp_path / "s.tif", scene[:32, :32], metadata=None, **layout)
    with tifffile.TiffFile(tmp_path / "s.tif", mode="r+") as tiff:
        for tag in (256, 257) if layout else (256, 257, 278):
            tiff.pages[0].tags[tag].overwrite(side)
    with pytest.raises(SlideError, match=f"claims {side:,} × {side:,} px"):
        open_slide(tmp_path / "s.tif")


@pytest.mark.parametrize("name", ["s.png", "s.jpg"])
def test_an_image_that_claims_an_absurd_size_is_refused(tmp_path, scene, name):
    Image.fromarray(scene[:32, :32]).save(tmp_path / name)
    data = bytearray((tmp_path / name).read_bytes())
    if name == "s.png":
        struct.pack_into(">II", data, 16, 60_000, 60_000)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    else:
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, 60_000, 60_000)
    (tmp_path / name).write_bytes(data)
    with pytest.raises(SlideError, match="claims 60,000 × 60,000 px"):
        open_slide(tmp_path / name)


def test_ome_xml_with_entities_is_refused(tmp_path, scene):
    xml = '<?xml version="1.0"?><!DOCTYPE OME [<!ENTITY a "aaaa">]><OME>&a;</OME>'
    tifffile.imwrite(tmp_path / "s.ome.tif", scene[:32, :32], description=xml, metadata=None, ome=False)
    with pytest.raises(SlideError, match="Entities"):
        open_slide(tmp_path / "s.ome.tif")
