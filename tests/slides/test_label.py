import numpy as np
import tifffile

from raypath.slides.label import read_label
from tests.support.slide_files import LABEL_COLOUR, texture, write_slide


def test_the_label_of_an_aperio_slide(tmp_path):
    label = read_label(write_slide(tmp_path / "a.svs", texture(512, 512)))
    assert np.array_equal(label, np.full((48, 64, 3), LABEL_COLOUR))


def test_an_ome_tiffs_label_comes_before_its_macro_image(tmp_path):
    images = {name: texture(64, 64, seed) for seed, name in enumerate(["scan", "macro image", "Label image"])}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        for name, image in images.items():
            tiff.write(image, photometric="rgb", metadata={"Name": name})
    assert np.array_equal(read_label(tmp_path / "a.ome.tif"), images["Label image"])


def test_a_file_without_one_has_none(tmp_path):
    (tmp_path / "notes.svs").write_text("no slide")
    assert read_label(tmp_path / "notes.svs") is None
    assert read_label(write_slide(tmp_path / "a.tif", texture(512, 512), flavour="generic")) is None


def test_a_real_hamamatsu_slide_gives_its_macro_image(real_data):
    path = real_data / "slides/test3-DAPI-2-387.ndpi"
    with tifffile.TiffFile(path) as tiff:
        (macro,) = (series for series in tiff.series if series.name == "Macro")
    assert read_label(path).shape == macro.shape
