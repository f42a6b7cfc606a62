"""A sound file is never called damaged."""

import numpy as np
import pytest
import tifffile

from raypath.errors import SlideError
from raypath.slides.reader import open_slide
from tests.support.vendor_files import write_bif, write_czi, write_dicom

JPEG_XR = 4


def refusal(path):
    with pytest.raises(SlideError) as caught, open_slide(path) as slide:
        slide.read(0, 0, 32, 32)
    message = str(caught.value).removeprefix(str(path))
    assert "damaged" not in message
    assert "TIFF" in message  # the way out
    return message


def test_czi_is_read_unless_it_is_in_jpeg_xr(tmp_path, scene):
    image = scene[:128, :256]
    with open_slide(write_czi(tmp_path / "plain.czi", image)) as slide:
        assert np.array_equal(slide.read(0, 0, 256, 128), image)
    message = refusal(write_czi(tmp_path / "s.czi", image, compression=JPEG_XR))
    assert "Zeiss CZI" in message
    assert "JPEG XR" in message


def test_ventana_is_read_unless_it_is_from_a_dp_200(tmp_path, scene):
    image = scene[:512, :512]
    with open_slide(write_bif(tmp_path / "iscan.bif", image, direction="RIGHT")) as slide:
        assert np.array_equal(slide.read(0, 0, 512, 512), image)
    assert "Ventana BIF" in refusal(write_bif(tmp_path / "s.bif", image, direction="LEFT"))


def test_dicom_of_16_bits(tmp_path, scene):
    folder = write_dicom(tmp_path / "s", scene[:256, :256], downsamples=(1,), bits=16)
    assert "kind of DICOM" in refusal(folder)
    assert "kind of DICOM" in refusal(folder / "1-1.dcm")


@pytest.mark.parametrize(("suffix", "name"), [(".vsi", "cellSens"), (".isyntax", "iSyntax"), (".KFB", "KFBIO")])
def test_a_format_is_named_even_if_it_starts_with_a_preview(tmp_path, scene, suffix, name):
    tifffile.imwrite(tmp_path / f"s{suffix}", scene[:64, :64])
    assert name in refusal(tmp_path / f"s{suffix}")


def test_an_unknown_compression(tmp_path, scene):
    tifffile.imwrite(tmp_path / "s.tif", scene[:64, :64])
    with tifffile.TiffFile(tmp_path / "s.tif", mode="r+") as tiff:
        tiff.pages[0].tags["Compression"].overwrite(32909)
    assert "PIXARLOG" in refusal(tmp_path / "s.tif")


def test_a_file_of_no_known_format(tmp_path):
    (tmp_path / "s.xyz").write_bytes(b"some scanner's own format")
    assert "not a supported" in refusal(tmp_path / "s.xyz")
