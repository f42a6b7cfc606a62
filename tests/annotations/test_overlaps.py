import numpy as np
import pytest
import shapely

from tests.support.annotation_files import box, feature, geojson, read_text, whole
from tests.support.piles import PILES, pile, piled_negatives, piled_shapes

MOST_GROWTH = 15  # of the work, for ten times the shapes. Pair by pair, it is 100 times


@pytest.mark.parametrize("kind", PILES)
def test_a_pile_shows_what_laying_each_shape_on_the_last_would(tmp_path, kind):
    shapes = [*pile(kind, 90, "ab"), ("c", box(45, 45, 55, 55)), ("c", box(0, 0, 150, 40))]
    covered = shapely.box(40, 0, 48, 100)
    text = geojson(*(feature(name, [ring]) for name, ring in shapes), feature("ignore", [box(*covered.bounds)]))
    expected = dict.fromkeys("abc", 0)
    for name, ring in sorted(shapes, key=lambda shape: (round(shapely.Polygon(shape[1]).area, 3), -ord(shape[0]))):
        expected[name] += (shapely.Polygon(ring) - covered).area
        covered |= shapely.Polygon(ring)
    found = read_text(tmp_path, text)
    assert "Many of the 93 shapes lie on each other" in found.notes[0]
    assert found.areas_mm2() == pytest.approx(expected, abs=1e-3)
    rows, columns = np.indices((100, 200)) + 0.5 + np.reshape([1e-6, 4e-6], (2, 1, 1))  # off edges, as the painter
    painted = np.zeros((100, 200), np.uint8)
    painted[:, 40:48] = 255
    for region in found.regions():
        painted[shapely.contains_xy(region.geometry, columns, rows)] = found.classes.index(region.name)
    assert np.array_equal(painted, whole(found))


def test_shapes_that_only_share_their_boxes_are_no_pile(tmp_path):
    strips = [[(left, 0), (left + 0.5, 0), (left + 100.5, 100), (left + 100, 100)] for left in range(99)]
    found = read_text(tmp_path, geojson(*(feature("a", [ring], measurements={"x": ring[0][0]}) for ring in strips)))
    assert found.notes == []
    assert [region.measurements["x"] for region in found.regions()] == list(range(99))


def work_of_reading(folder, text):
    """The vertices handed to GEOS, once for each pair that they are in, and the boxes that its index finds."""
    work, count_vertices, query = 0, shapely.lib.get_num_coordinates, shapely.STRtree.query

    def counted(operation):
        def call(*arguments, **options):
            nonlocal work
            operands = [one for one in map(np.asarray, arguments) if one.dtype == object]
            work += np.sum(sum(count_vertices(one) for one in operands if shapely.is_valid_input(one).all()))
            return operation(*arguments, **options)

        return call

    def counted_query(*arguments, **options):
        nonlocal work
        found = query(*arguments, **options)
        work += found.size
        return found

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shapely.STRtree, "query", counted_query)
        for name, operation in vars(shapely.lib).items():
            if isinstance(operation, np.ufunc) and name != "is_valid_input":
                patch.setattr(shapely.lib, name, counted(operation))
        found = read_text(folder, text)
        assert found.regions()
        assert sum(found.areas_mm2().values()) > 1000
    return work


@pytest.mark.parametrize("names", ["a", "abc"])
@pytest.mark.parametrize("kind", PILES)
def test_ten_times_the_pile_is_about_ten_times_the_work(tmp_path, kind, names):
    few, many = (work_of_reading(tmp_path, piled_shapes(kind, size, names)) for size in (200, 2000))
    assert few < many < MOST_GROWTH * few


def test_so_is_a_pile_of_negative_regions(tmp_path):
    few, many = (work_of_reading(tmp_path, piled_negatives(size)) for size in (100, 1000))
    assert few < many < MOST_GROWTH * few


def test_the_count_tells_work_that_goes_pair_by_pair(tmp_path, monkeypatch):
    monkeypatch.setattr("raypath.annotations.overlaps._FREE_PAIRS", np.inf)
    few, many = (work_of_reading(tmp_path, piled_shapes("shifted", size, "a")) for size in (20, 200))
    assert many > MOST_GROWTH * few
