"""No job changes or removes a file that it did not write, or that was edited since."""

import json
import os
import random
import shutil
from contextlib import closing, suppress

import pytest
from PIL import Image

import raypath
from raypath.review.open_review import OpenReview
from raypath.review.requests import CoreAnswers
from tests.support.slide_files import texture
from tests.support.studies import TINY, rows, write_cores, write_rows

pytestmark = pytest.mark.usefixtures("ray")


def contents(*places):
    files = (path for place in places for path in ([place] if place.is_file() else place.rglob("*")))
    return {path: path.read_bytes() for path in files if path.is_file()}


def annotate(path, name="G3"):
    path.parent.mkdir(exist_ok=True)
    square = {"type": "Polygon", "coordinates": [[[5, 5], [60, 5], [60, 60], [5, 60], [5, 5]]]}
    path.write_text(
        json.dumps({"type": "Feature", "geometry": square, "properties": {"classification": {"name": name}}})
    )
    return path


@pytest.fixture
def lab(tmp_path):
    """slides/s.png, with its annotation in geojson/."""
    (tmp_path / "slides").mkdir()
    Image.fromarray(texture(128, 128)).save(tmp_path / "slides/s.png")
    annotate(tmp_path / "geojson/s.geojson")
    return tmp_path


def tile(lab, out="tiles", annotations="geojson", **options):
    return raypath.run_tile(lab / "slides", lab / out, annotations=lab / annotations, slide_mpp=0.5, size=64, **options)


def refused(call, file, folder):
    """The call is refused naming the file, with and without --overwrite, and the folder stays as it was."""
    before = contents(folder)
    for overwrite in (False, True):
        with pytest.raises(raypath.UsageError) as caught:
            call(overwrite=overwrite)
        assert str(file) in str(caught.value)
        assert "--overwrite" not in str(caught.value)
    after = contents(folder)
    assert {path.name for path in before.keys() | after.keys() if before.get(path) != after.get(path)} <= {
        "raypath.log"
    }


def test_an_input_where_the_job_writes_is_refused(lab, study):
    refused(lambda **how: tile(lab, ".", **how), lab / "geojson/s.geojson", lab)
    tile(lab)
    annotate(lab / "tiles/geojson/s.geojson", "G4")
    refused(lambda **how: tile(lab, annotations="tiles/geojson", **how), lab / "tiles/geojson/s.geojson", lab)

    images = (lab / "slides").rename(lab / "images")
    refused(lambda **how: raypath.run_cores(images, lab, precut=True, images=True, slide_mpp=2, **how), images, lab)
    cores, model = (shutil.copytree(study / name, lab / name) for name in ("cores", "model"))
    refused(lambda **how: raypath.run_evaluate(model / "cv", cores, truth=cores, **how), cores, lab)
    refused(lambda **how: raypath.run_evaluate(model / "cv", model, truth=cores, **how), model / "cv", lab)
    refused(lambda **how: raypath.run_predict(cores, model, model=model, **how), model, lab)
    refused(lambda **how: raypath.run_predict(cores, model / "cv", model=study / "model", **how), model / "cv", lab)


@pytest.mark.parametrize("name", ["geojson/P00-0.geojson", "plots/classes.png", "cores.csv", "geojson", "raypath.log"])
def test_a_users_file_in_the_way_is_refused_before_any_work(study, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    predict = lambda **how: raypath.run_predict(study / "cores", tmp_path, model=study / "model", **how)  # noqa: E731
    refused(predict, tmp_path / name, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name.partition("/")[0]]


def test_an_edited_file_is_refused_until_it_is_moved_and_one_out_of_the_way_stays(lab):
    tile(lab)
    corrected = annotate(lab / "tiles/geojson/s.geojson", "G4").read_bytes()
    tile(lab)  # has nothing to do
    annotate(lab / "geojson/s.geojson", "G5")
    refused(lambda **how: tile(lab, **how), lab / "tiles/geojson/s.geojson", lab)
    assert (lab / "tiles/geojson/s.geojson").rename(lab / "tiles/geojson/corrected.geojson").read_bytes() == corrected
    tile(lab)
    table = lab / "tiles/slides.csv"
    table.write_text(table.read_text().replace("ok", "OK"))
    refused(lambda **how: tile(lab, **how), table, lab)
    table.unlink()
    tile(lab, overwrite=True)
    assert (lab / "tiles/geojson/corrected.geojson").read_bytes() == corrected


def test_a_folder_of_format_1_goes_by_the_names_that_it_recorded(lab):
    tile(lab)
    record, run = lab / "tiles/.raypath/files.txt", lab / "tiles/run.json"
    record.write_text("".join(line.partition("\t")[0] + "\n" for line in record.read_text().splitlines()))
    run.write_text(json.dumps(json.loads(run.read_text()) | {"format_version": 1}))
    (lab / "tiles/overlays/mine.jpg").write_text("mine")
    assert tile(lab).metrics["slides_resumed"] == 1
    assert tile(lab, overwrite=True).metrics["slides_done"] == 1
    assert (lab / "tiles/overlays/mine.jpg").read_text() == "mine"
    assert len(list(lab.glob("tiles/shards/*"))) == 1


@pytest.mark.parametrize("by_manifest", [False, True])
def test_tiles_stay_while_their_annotation_is_away_and_follow_an_edit_that_keeps_size_and_time(lab, by_manifest):
    shutil.copy(lab / "slides/s.png", lab / "slides/t.png")
    file = annotate(lab / "geojson/t.geojson")
    manifest = write_rows(
        lab / "m.csv", [{"path": f"slides/{s}.png", "annotation": f"geojson/{s}.geojson"} for s in "st"]
    )

    def labels():
        outcome = raypath.run_tile(manifest, lab / "tiles", slide_mpp=0.5, size=64) if by_manifest else tile(lab)
        return next(raypath.iter_tiles(lab / "tiles", slides="t")).label, " ".join(outcome.notes)

    assert labels()[0] == "g3"
    was = file.stat()
    file.unlink()
    label, notes = labels()
    assert label == "g3"
    assert "t lacks" in notes
    os.utime(annotate(file, "G4"), ns=(was.st_atime_ns, was.st_mtime_ns))
    assert labels()[0] == "g4"


def test_nothing_stale_stays_beside_new_results(study, tmp_path):
    manifest, out = write_cores(tmp_path / "images", ["N1"], each=2), tmp_path / "out"
    raypath.run_predict(manifest, out, model=study / "model", precut=True)
    (tmp_path / "images/N1-0.png").write_bytes(b"broken")
    assert raypath.run_predict(manifest, out, model=study / "model", precut=True).exit_status == 3
    assert [path.name for path in (out / "geojson").iterdir()] == ["N1-1.geojson"]

    results = shutil.copytree(study / "model/cv", tmp_path / "results")
    for name in "ab":
        shutil.copytree(study / "model/cv", results / "flows" / name)
    run = json.loads((results / "run.json").read_text())
    for flows in (["a", "b"], []):
        (results / "run.json").write_text(json.dumps(run | {"flows": flows}))
        raypath.run_evaluate(results, tmp_path / "scores", truth=study / "cores")
        assert (tmp_path / "scores/table2.csv").exists() == bool(flows)
        assert (tmp_path / "scores/plots/accuracy_by_result.png").exists() == bool(flows)


def test_an_export_keeps_its_answers_when_the_dataset_moves_and_spares_an_edited_table(tmp_path):
    manifest = write_cores(tmp_path / "images", ["A", "B", "C"], each=3)
    raypath.run_cores(manifest, tmp_path / "cores", precut=True, mpp=2, size=48)
    raypath.run_train(tmp_path / "cores", tmp_path / "model", settings=TINY | {"folds": 3})
    with closing(OpenReview(tmp_path / "model")) as review:
        review.verdicts.save(CoreAnswers(reviewer="ann", answers=[{"core_id": "A-0", "label": "other"}]))
    (tmp_path / "cores").rename(tmp_path / "renamed")
    assert raypath.export_review(tmp_path / "model").notes == []
    labels = tmp_path / "model/cv/review/labels.csv"
    assert (rows(labels)[0]["label"], rows(labels)[0]["source"]) == ("other", "review")
    labels.write_text(edited := labels.read_text().replace("other", "tumor"))
    with pytest.raises(raypath.UsageError, match=r"labels\.csv is in the way"):
        raypath.export_review(tmp_path / "model")
    assert labels.read_text() == edited


def test_no_job_changes_a_byte_of_its_inputs_wherever_out_lies(study, lab):
    cores, model, images = (shutil.copytree(study / name, lab / name) for name in ("cores", "model", "images"))
    (lab / "tables").mkdir()
    labels, truth = (shutil.copy(cores / "cores.csv", lab / "tables" / name) for name in ("splits.csv", "table1.csv"))
    few, quick = write_rows(images / "slides.csv", rows(images / "manifest.csv")[:1]), TINY | {"folds": 3}
    student = {key: value for key, value in TINY.items() if key.startswith("network")}
    student |= {"training.epochs": 1, "training.steps": 1}
    jobs = {
        "tile": ([lab / "slides", lab / "geojson"], {"annotations": lab / "geojson", "slide_mpp": 0.5}),
        "cores": ([few, images], {"precut": True, "images": True}),
        "ihc": ([few, images], {"precut": True, "images": True}),
        "train": ([cores, labels], {"labels": labels, "settings": quick}),
        "tune": ([cores, labels], {"labels": labels, "settings": quick, "trials": 1}),
        "distill": ([cores, model], {"model": model, "settings": student}),
        "predict": ([few, images, model], {"model": model, "precut": True}),
        "evaluate": ([model / "cv", truth], {"truth": truth}),
    }
    originals, rng, ran = contents(lab), random.Random(0), set()
    for job, (inputs, options) in jobs.items():
        places = {lab, *(place for given in inputs for place in (given, given.parent))}
        places |= {rng.choice([given / "new", *sorted(given.glob("*/"))]) for given in inputs if given.is_dir()}
        before = contents(*inputs)
        for out in sorted(places):
            for overwrite in (False, False, True):
                with suppress(raypath.UsageError):
                    getattr(raypath, f"run_{job}")(inputs[0], out, overwrite=overwrite, **options)
                    ran.add(job)
                assert contents(*inputs).items() >= before.items(), (job, out)
            restore(lab, originals)
    assert ran == set(jobs)


def restore(lab, originals):
    for path in sorted(lab.rglob("*"), reverse=True):
        if path.is_file() and path not in originals:
            path.unlink()
        elif path.is_dir() and not any(path.iterdir()):
            path.rmdir()
    for path, content in originals.items():
        if not path.is_file() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
