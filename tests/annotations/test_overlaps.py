import time

import numpy as np
import pytest
import shapely

from tests.support.annotation_files import aperio, box, feature, geojson, read_text, whole

ANGLES = np.linspace(0, 2 * np.pi, 12, endpoint=False)
CIRCLE = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
PILES = {
    "retraced": lambda step, rng: 50 + 30 * CIRCLE + rng.normal(0, 0.5, CIRCLE.shape),
    "shifted": lambda step, rng: np.add(box(10, 10, 60, 60), step / 200),
    "growing": lambda step, rng: 50 + (20 + step / 200) * CIRCLE,
}


def pile(kind, number, names):
    rng = np.random.default_rng(0)
    return [(names[step % len(names)], PILES[kind](step, rng).tolist()) for step in range(number)]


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


def cpu_seconds(folder, text):
    start = time.process_time()
    found = read_text(folder, text)
    assert found.regions()
    assert sum(found.areas_mm2().values()) > 1000
    return time.process_time() - start


@pytest.mark.parametrize("names", ["a", "abc"])
@pytest.mark.parametrize("kind", PILES)
def test_ten_times_the_pile_takes_about_ten_times_as_long(tmp_path, kind, names):
    few, many = (geojson(*(feature(name, [ring]) for name, ring in pile(kind, size, names))) for size in (200, 2000))
    assert cpu_seconds(tmp_path, many) < 35 * cpu_seconds(tmp_path, few)  # pair by pair, it is 100 times


def test_so_does_a_pile_of_negative_regions(tmp_path):
    def layer(size):
        rings = [np.array(ring) for _, ring in pile("retraced", size, "a")]
        return aperio({"a": [(0, 0, ring) for ring in rings] + [(0, 1, ring / 4 + 40) for ring in rings]})

    assert cpu_seconds(tmp_path, layer(1000)) < 35 * cpu_seconds(tmp_path, layer(100))
