import pytest

from raypath.annotations.read import read_annotations
from raypath.slides.reader import open_slide
from tests.support.annotation_files import box, ndpa
from tests.support.s3 import s3  # noqa: F401
from tests.support.slide_files import texture
from tests.support.vendor_files import write_ndpi


def test_ndpa_of_a_slide_in_a_bucket(s3, tmp_path):  # noqa: F811
    write_ndpi(tmp_path / "s.ndpi", texture(128, 128), mpp=0.25, downsamples=(1,))
    (tmp_path / "s.ndpi.ndpa").write_text(ndpa("a", box(0, 0, 5000, 2500)))
    remote = s3.copy(tmp_path)
    with open_slide(f"{remote}/s.ndpi") as slide:
        (region,) = read_annotations(remote / "s.ndpi.ndpa", slide).regions()
    assert region.geometry.bounds == pytest.approx((64, 64, 84, 74))
