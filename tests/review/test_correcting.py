import json
import shlex
import shutil
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import shapely
from click.testing import CliRunner
from PIL import Image

import raypath
from raypath.annotations.read import read_annotations
from raypath.cli import main
from raypath.errors import SlideError, UsageError
from raypath.review import region_answers, region_review
from raypath.review.open_review import OpenReview
from raypath.review.region_review import Queue
from raypath.review.requests import CheckedArea, Drawing, NewFolder
from raypath.slides.reader import open_slide
from raypath.store.columns import pack_columns
from raypath.store.manifest import read_manifest
from tests.review.driving import HTML_ID
from tests.review.segmented import CLASSES, FUSED, G3, OTHER, TARGET, Predicted, write_segmented, write_two_biopsies
from tests.support.segment_results import SIDE_PX, write_case
from tests.support.slide_files import texture
from tests.support.studies import rows, write_rows
from tests.support.vendor_files import write_mrxs

IGNORED = 255
Y, X = np.mgrid[:SIDE_PX, :SIDE_PX] + 0.5


@pytest.fixture
def opened():
    """Opens a folder's review, as a start of the server does."""
    reviews = []

    def open_review(folder):
        reviews.append(OpenReview(folder))
        return reviews[-1]

    yield open_review
    for review in reviews:
        review.close()


@pytest.fixture
def review(tmp_path, opened):
    return opened(write_two_biopsies(tmp_path))


def exported_labels(review, slide_id):
    """Of each level-0 pixel, as `run tile` reads the export."""
    review.export()
    listed = review.results.log.folder / "manifest.csv"
    sources = [source for source in read_manifest(listed) if source.slide_id == slide_id] if listed.exists() else []
    if not sources:
        return np.full((SIDE_PX, SIDE_PX), IGNORED)
    with sources[0].open() as slide:
        return read_annotations(sources[0].annotation, slide, classes=CLASSES).rasterize(0, 0, SIDE_PX, SIDE_PX, (1, 1))


def painted(*boxes):
    """Labels from (class, left, top, right, bottom), the later above the earlier."""
    labels = np.full((SIDE_PX, SIDE_PX), IGNORED)
    for name, left, top, right, bottom in boxes:
        labels[top:bottom, left:right] = CLASSES.index(name) if name else IGNORED
    return labels


def score_of(review, slide_id):
    review.export()
    return next(row for row in rows(review.results.log.folder / "scores.csv") if row["slide_id"] == slide_id)


def queued(regions, queue):
    found, rank = [], regions.next_rank(queue)
    while rank is not None:
        found.append(regions.ranked[rank].region_id)
        rank = regions.next_rank(queue, rank + 1)
    return found


def predicted_again(review, slides, **options):
    """Other results in the same folder, which keeps its answers."""
    folder = review.results.folder
    kept = (folder / "review").rename(folder.with_name("kept"))
    shutil.rmtree(folder)
    write_segmented(folder, slides, **options)
    kept.rename(folder / "review")
    return folder


def test_each_reviewer_has_a_queue_of_the_most_doubtful_regions(review):
    regions = review.regions
    assert queued(regions, Queue("ann")) == ["b_1", "a_2", "a_3", "a_1", "b_2"]
    assert queued(regions, Queue(name=TARGET)) == ["b_1", "a_3", "a_1"]
    assert queued(regions, Queue(slide_id="b")) == ["b_1", "b_2"]
    regions.answer("ann", "a", "a_2", G3)
    regions.declare_checked("ann", "a", shapely.box(0, 20, 60, 160))  # all of a_3, and some of a_1
    regions.declare_checked("bo", "b")
    assert queued(regions, Queue("ANN")) == ["b_1", "a_1", "b_2"]
    assert queued(regions, Queue("bo")) == ["a_2", "a_3", "a_1"]
    assert queued(regions, Queue()) == ["a_1"]


def test_the_queue_opens_no_slide_s_file(review, opened):
    review.regions.answer("ann", "b", "b_1", OTHER)
    shutil.rmtree(review.results.folder / "doubt")
    restarted = opened(review.results.folder)
    assert len(restarted.region_page.listing()["slides"]) == 2
    assert restarted.region_page.question(Queue("ann"), 0)["region_id"] == "a_2"


@pytest.mark.parametrize("seed", range(8))
def test_any_answers_give_the_labels_and_areas_that_painting_pixels_gives(review, seed):
    """Reviewers' own pictures are painted one by one, and then compared."""
    rng = np.random.default_rng(seed)
    regions = review.regions
    predicted = regions.regions("a")
    given = []  # (layer, reviewer, outline, class, id)
    for _ in range(3 + 2 * seed):
        reviewer, label = rng.choice(["ann", "ann", "bo", "cy"]), rng.choice([OTHER, G3, TARGET])
        points = rng.uniform(-10, 90, 2) + rng.uniform(0, 80, (5, 2))
        outline = shapely.LineString(points).buffer(8) if seed % 2 else shapely.MultiPoint(points).convex_hull
        action = rng.choice(["answer", "answer", "draw", "draw", "check", "undo"])
        if action == "answer":
            region = predicted[rng.integers(3)]
            given.append((0, reviewer, region.outline, label, regions.answer(reviewer, "a", region.region_id, label)))
        elif action == "draw":
            given.append((1, reviewer, outline, label, regions.draw(reviewer, "a", outline, label)))
        elif action == "check":
            area = outline.envelope
            given.append((2, reviewer, area, None, regions.declare_checked(reviewer, "a", area)))
        elif given:
            _, author, _, _, answer_id = given.pop(rng.integers(len(given)))
            regions.answers.withdraw(author, "a", answer_id)

    model = painted((OTHER, 0, 0, SIDE_PX, SIDE_PX), (TARGET, 10, 10, 50, 40), (G3, 70, 10, 110, 50))
    expected = painted()
    own = {name: painted() for name in ("ann", "bo", "cy")}
    for _, reviewer, outline, label, _ in sorted(given, key=lambda answer: answer[0]):
        inside = shapely.contains_xy(outline, X, Y)
        if label:
            own[reviewer][inside] = CLASSES.index(label)
        else:
            expected[inside] = model[inside]
    said = np.ma.masked_equal(list(own.values()), IGNORED)
    is_answered = said.count(0) > 0
    expected[is_answered] = np.where(said.min(0) == said.max(0), said.min(0), IGNORED)[is_answered]
    assert np.array_equal(exported_labels(review, "a"), expected)

    final = np.where(expected == IGNORED, model, expected)
    score = score_of(review, "a")
    for name in (G3, TARGET):
        assert float(score[f"area_mm2_{name}"]) * 1e6 == pytest.approx((final == CLASSES.index(name)).sum(), abs=60)


def test_the_tables_have_the_sizes_after_correction_and_say_what_was_reviewed(review):
    regions = review.regions
    regions.answer("ann", "a", "a_1", TARGET)
    regions.draw("ann", "a", shapely.box(50, 40, 70, 90), TARGET)  # it meets a_1 at a corner
    regions.answer("ann", "a", "a_2", FUSED)
    regions.draw("ann", "a", shapely.box(90, 0, 160, 60), OTHER)
    score = score_of(review, "a")
    assert float(score["area_mm2"]) == pytest.approx((40 * 30 + 20 * 50) / 1e6)
    assert float(score[f"area_mm2_{FUSED}"]) == pytest.approx(20 * 40 / 1e6)
    assert float(score["share_of_tumor"]) == pytest.approx(2200 / 3000, abs=1e-6)
    assert float(score["largest_mm"]) == pytest.approx(0.1)
    assert float(score["model_largest_mm"]) == pytest.approx(0.05)
    assert float(score["reviewed_mm2"]) == pytest.approx((2200 + 800 + 70 * 60) / 1e6)
    words = {"regions": "1", "reviewed": "part", "regions_unreviewed": "1", "reviewers": "ann", "site": "left apex"}
    assert {name: score[name] for name in words} == words
    assert score_of(review, "b")["reviewed"] == "none"

    regions.answer("ann", "b", "b_1", OTHER)
    regions.declare_checked("ann", "b")
    assert score_of(review, "b")["positive"] == "false"
    (patient,) = rows(review.results.log.folder / "patients.csv")
    assert float(patient["share_of_tumor"]) == pytest.approx(2200 / 4600, abs=1e-6)
    counts = {"slides_positive": "1", "slides_reviewed_whole": "1", "slides_reviewed_part": "1"}
    assert {name: patient[name] for name in counts} == counts


def test_a_slide_with_only_a_dispute_is_flagged_and_leaves_the_export(review):
    review.regions.answer("ann", "b", "b_1", OTHER)
    review.export()
    review.regions.answer("bo", "b", "b_1", G3)
    exported = review.export()
    assert [path.name for path in exported.files] == ["scores.csv", "patients.csv"]
    assert not list((review.results.log.folder / "annotations").iterdir())
    assert not exported.commands
    assert "disagree on parts of b" in exported.summary
    assert score_of(review, "b")["reason"] == "reviewers disagree"
    assert float(score_of(review, "b")["area_mm2"]) == pytest.approx(60 * 80 / 1e6)


def test_answers_keep_their_outlines_when_predict_runs_again(review, opened, tmp_path):
    review.regions.answer("ann", "b", "b_1", OTHER)
    review.regions.declare_checked("ann", "b", shapely.box(90, 90, 160, 160))
    before = exported_labels(review, "b")
    again = [
        Predicted(TARGET, (100, 10, 130, 50), 0.9),  # it has the id of the one that was rejected
        Predicted(TARGET, (19, 19, 81, 101), 0.8),  # that one again, with a wider rim
        Predicted(G3, (95, 145, 105, 155), 0.7),  # within what was checked
    ]
    later = opened(predicted_again(review, [(tmp_path / "slides/b.png", again, {})]))
    assert np.array_equal(exported_labels(later, "b"), before)
    assert queued(later.regions, Queue("ann")) == ["b_1"]
    assert float(score_of(later, "b")["largest_mm"]) == pytest.approx(0.05)
    later.regions.declare_checked("ann", "b")
    expected = painted((OTHER, 0, 0, SIDE_PX, SIDE_PX), (TARGET, 100, 10, 130, 50), (FUSED, 100, 100, 140, 140))
    assert np.array_equal(exported_labels(later, "b"), expected)


@pytest.mark.parametrize(
    ("file", "slide_id", "classes", "cause"),
    [
        ("a", "b", CLASSES, "another scan"),
        ("b", "c", CLASSES, "no such slide"),
        ("b", "b", ("background", *CLASSES[1:]), "other classes"),
    ],
)
def test_answers_are_not_applied_to_what_they_were_not_given_on(
    review, opened, tmp_path, file, slide_id, classes, cause
):
    review.regions.answer("ann", "b", "b_1", TARGET)
    review.export()
    slides = [(tmp_path / f"slides/{file}.png", [Predicted(TARGET, (20, 20, 80, 100), 0.9)], {"slide_id": slide_id})]
    later = opened(predicted_again(review, slides, settings={"classes": classes}))
    exported = later.export()
    assert cause in exported.notes[0]
    assert not (later.results.log.folder / "manifest.csv").exists()
    assert queued(later.regions, Queue("ann")) == [f"{slide_id}_1"]


def test_an_export_names_only_the_very_scan_and_keeps_a_person_s_edits(review, tmp_path):
    review.regions.answer("ann", "b", "b_1", TARGET)
    (tmp_path / "moved").mkdir()
    (tmp_path / "slides/b.png").rename(tmp_path / "moved/b.png")
    shutil.copy(tmp_path / "slides/a.png", tmp_path / "slides/b.png")
    with pytest.raises(SlideError, match="is now another file"):
        review.export()
    review.relocate(NewFolder(reviewer="ann", folder=str(tmp_path / "moved")))
    review.export()
    assert rows(review.results.log.folder / "manifest.csv")[0]["path"] == str(tmp_path / "moved/b.png")
    (review.results.log.folder / "annotations/b.geojson").write_text("edited in QuPath")
    with pytest.raises(UsageError, match="was edited"):
        review.export()


def test_the_manifest_gives_back_ids_and_columns_as_they_were(tmp_path, opened):
    columns = {"patient_id": "-P1", "cohort": "north", "label": "negative", "site": "=apex, left"}
    slide = (write_case(tmp_path, "a"), [Predicted(TARGET, (0, 0, 9, 9), 1)], {"slide_id": HTML_ID})
    slide[2].update(pack_columns(columns))
    review = opened(write_segmented(tmp_path / "results", [slide]))
    review.regions.declare_checked("ann", HTML_ID)
    assert "Labelled `negative`, but reviewed as holding" in review.export().notes[0]
    (source,) = read_manifest(review.results.log.folder / "manifest.csv")
    assert source.slide_id == HTML_ID
    assert source.columns == columns
    assert source.annotation.is_file()


def test_the_tile_command_stores_exactly_the_answers_on_offset_bounds_and_oblong_pixels(ray, tmp_path, opened):
    path = write_mrxs(tmp_path / "m.mrxs", texture(256, 256), mpp=1, origin=(1000, 1500), levels=2, positions=None)
    settings = tmp_path / "m/Slidedat.ini"
    oblong = settings.read_bytes().replace(b"PIXEL_Y = 2", b"PIXEL_Y = 2.5").replace(b"PIXEL_Y = 1", b"PIXEL_Y = 1.25")
    settings.write_bytes(oblong)
    with open_slide(path) as slide:
        left, top = slide.bounds[:2]
    assert min(left, top) > 0
    boxes = [(20, 20, 120, 100), (140, 20, 200, 100), (20, 140, 120, 220), (300, 300, 400, 380)]
    outlines = [shapely.box(*np.add(box, [left, top] * 2)) for box in boxes]
    row = {"bounds_x": left, "bounds_y": top, "slide_mpp": 1.125, "scale_x": 10, "scale_y": 8, "mpp_xy": (1, 1.25)}
    slides = [(path, [Predicted(TARGET, outline, 0.5) for outline in outlines], row)]
    tiling = {"mpp": 2.5, "size": 64, "stride": 64, "tissue.method": "none"}
    review = opened(write_segmented(tmp_path / "results", slides, tiling))

    def in_um(*points):
        return ((np.add(points, (left, top))) * (1, 1.25)).tolist()

    signed = {"reviewer": "ann", "slide_id": "m"}
    review.regions.answer("ann", "m", "m_1", TARGET)
    review.regions.answer("ann", "m", "m_2", OTHER)
    corners = in_um((100, 60), (130, 60), (130, 120), (100, 120))
    review.region_page.draw(Drawing(**signed, answer_id="drawn", label=G3, points=corners))
    review.region_page.declare_checked(CheckedArea(**signed, answer_id="view", corners=in_um((-90, 180), (250, 260))))
    tile, train = (shlex.split(words)[1:] for words in review.export().commands)
    tiled = CliRunner().invoke(main, tile)
    assert tiled.exit_code == 0
    assert f"Next: raypath {shlex.join(train)}" in tiled.output
    assert train[:5] == ["run", "train", tile[-1], "--model", str(tmp_path / "model")]

    expected = np.full((600, 600), IGNORED)  # from the corner of the bounds
    expected[20:100, 20:120] = CLASSES.index(TARGET)
    expected[20:100, 140:200] = 0
    expected[60:120, 100:130] = CLASSES.index(G3)
    expected[180:260, :250] = 0
    expected[180:220, 20:120] = CLASSES.index(TARGET)
    found = set()
    for stored in raypath.iter_tiles(tile[-1]):
        centres = np.arange(64) + 0.5
        across = (stored.x - left + 2.5 * centres).astype(int).clip(max=599)
        down = (stored.y - top + 2 * centres).astype(int).clip(max=599)
        assert np.array_equal(stored.mask, expected[np.ix_(down, across)])
        found |= set(stored.mask.ravel().tolist())
    assert found == set(expected.ravel().tolist())
    assert float(score_of(review, "m")["largest_mm"]) == pytest.approx(np.hypot(100, 100) / 1000)


def test_scores_against_corrections_are_called_unfair_wherever_those_have_gone(review, tmp_path, no_charts):
    review.regions.answer("ann", "a", "a_1", TARGET)
    review.export()
    export = review.results.log.folder
    (export.parent / "classes").mkdir()
    with Image.open(export.parent / "heatmaps/a.png") as heatmap:
        Image.new("L", heatmap.size).save(export.parent / "classes/a.classes.png")
    tiles = raypath.run_tile(export / "manifest.csv", tmp_path / "tiles", recipe=export / "recipe.yaml").out
    copied = shutil.copytree(export / "annotations", tmp_path / "copied")
    for truth in (tiles, copied):
        outcome = raypath.run_evaluate(review.results.folder, tmp_path / f"by-{truth.name}", truth=truth)
        assert "the truth of a is a correction of a model's results" in " ".join(outcome.notes)


def test_corrections_that_a_manifest_overrules_are_not_dropped_in_silence(review, tmp_path):
    review.regions.answer("ann", "a", "a_1", TARGET)
    review.export()
    listed = write_rows(tmp_path / "old.csv", [{"path": "slides/a.png", "mpp": 1, "annotation": "old.geojson"}])
    (tmp_path / "old.geojson").write_text("[]")
    outcome = raypath.run_tile(listed, tmp_path / "tiles", annotations=review.results.log.folder / "annotations", mpp=1)
    assert "is not used for a, since the manifest names other annotation files" in " ".join(outcome.notes)


def test_results_of_release_0_1_0_can_be_corrected(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "released/0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    with closing(OpenReview(tmp_path / "paper")) as review:
        review.relocate(NewFolder(reviewer="ann", folder=str(tmp_path / "biopsies")))
        run = json.loads((tmp_path / "paper/run.json").read_text())
        datasets = [str(tmp_path / name) for name in ("tiles", "gone", "cores")]
        (tmp_path / "paper/run.json").write_text(json.dumps(run | {"datasets": datasets}))
        first = review.regions.ranked[0]
        review.regions.answer("ann", first.slide_id, first.region_id, "other")
        score = score_of(review, first.slide_id)
        train = review.export().commands[1].replace(f"{tmp_path}/", "")
    assert train == "raypath run train tiles corrected-tiles-1 --model paper --out corrected-model-1"
    assert score["model_positive"] == "true"
    assert score["positive"] == "false"
    shapes = json.loads((tmp_path / f"paper/cv/review/annotations/{first.slide_id}.geojson").read_text())["features"]
    assert [shape["properties"]["classification"]["name"] for shape in shapes] == ["Region*", "other"]


def test_a_request_that_comes_twice_counts_once_and_only_its_author_takes_it_back(review):
    answers = review.regions.answers
    for _ in range(2):
        review.regions.draw("ann", "a", shapely.box(0, 0, 5, 5), G3, "drawn")
    assert len(review.results.log.entries("region")) == 1
    with pytest.raises(UsageError, match="only their own"):
        answers.withdraw("bo", "a", "drawn")
    answers.withdraw("Ann", "a", "drawn")
    assert not answers.on("a")
    answers.withdraw("ann", "a", "drawn", withdrawn=False)
    assert len(answers.on("a")) == 1


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"label": "purple"}, "not a class"),
        ({"slide_id": "../b"}, "no slide"),
        ({"points": [[0, 0], [9, 9], [18, 18]]}, "encloses no area"),
        ({"points": [[-90, -90]], "radius_um": 5}, "encloses no area"),
        ({"points": [[0, 0]] * 5001}, "at most 5000"),
        ({"points": [[0, float("nan")]] * 3}, "finite"),
        ({"radius_um": 0}, "greater than"),
        ({"points": np.random.default_rng(0).uniform(0, 160, (5000, 2)).tolist()}, "crosses itself too often"),
        ({"points": np.random.default_rng(0).uniform(0, 160, (5000, 2)).tolist(), "radius_um": 1}, "too often"),
    ],
)
def test_a_wrong_drawing_is_refused_and_saves_nothing(review, fields, cause):
    drawing = {"reviewer": "ann", "slide_id": "a", "answer_id": "1", "label": G3, "points": [[0, 0], [9, 0], [9, 9]]}
    with pytest.raises((UsageError, ValueError), match=cause):
        review.region_page.draw(Drawing(**drawing | fields))
    assert not review.results.log.path.exists()


def test_slides_past_the_limits_are_refused(review, monkeypatch):
    monkeypatch.setattr(region_review, "MAX_REGIONS", 2)
    monkeypatch.setattr(region_answers, "MAX_ANSWERS", 1)
    with pytest.raises(UsageError, match="has 3 regions"):
        review.regions.declare_checked("ann", "a")
    review.regions.answer("ann", "b", "b_1", G3)
    with pytest.raises(UsageError, match="the limit"):
        review.regions.answer("ann", "b", "b_2", G3)
