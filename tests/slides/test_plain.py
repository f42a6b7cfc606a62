import imagecodecs
import numpy as np
import pytest
from PIL import Image

from raypath.slides.reader import open_slide
from tests.support.slide_checks import difference


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [*(("png", mode) for mode in ("RGB", "L", "P", "1")), *(("jpg", mode) for mode in ("RGB", "L", "CMYK"))],
)
def test_colour_types_agree_with_pillow(tmp_path, scene, suffix, mode):
    path = tmp_path / f"s.{suffix}"
    Image.fromarray(scene[:101, :150]).convert(mode).save(path, progressive=mode == "RGB")
    with open_slide(path) as slide, Image.open(path) as expected:
        assert (slide.dimensions, slide.mpp) == ((150, 101), None)
        assert difference(slide.read(0, 0, 150, 101), np.asarray(expected.convert("RGB"))) < (
            1.5 if mode == "CMYK" else 0.1
        )


@pytest.mark.parametrize("channels", [[1], [0, 1, 2]])
def test_16_bits_are_scaled_not_clipped(tmp_path, scene, channels):
    image = np.ascontiguousarray(scene[:64, :64, channels])
    (tmp_path / "s.png").write_bytes(imagecodecs.png_encode(image * np.uint16(257)))
    assert (open_slide(tmp_path / "s.png").read(0, 0, 64, 64) == image).all()


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparent_is_white(tmp_path, scene, mode):
    alpha = np.broadcast_to(np.arange(256, dtype=np.uint8), (64, 256))
    image = Image.fromarray(np.dstack([scene[:64, :256], alpha])).convert(mode)
    image.save(tmp_path / "s.png")
    expected = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    assert difference(open_slide(tmp_path / "s.png").read(0, 0, 256, 64), np.asarray(expected)[..., :3]) < 0.1


@pytest.mark.parametrize("kind", ["png", "jpeg"])
def test_a_stated_resolution_is_read_whatever_the_files_name(tmp_path, scene, kind):
    Image.fromarray(scene[:64, :64]).save(tmp_path / "s.tif", kind, dpi=(50800, 25400))
    slide = open_slide(tmp_path / "s.tif")
    assert slide.format == kind
    assert slide.mpp_xy == pytest.approx((0.5, 1))
