from contextlib import closing
from dataclasses import replace

import pyarrow as pa
import pytest

import raypath
from raypath.runtime.checks import Needs, NodeError, software, witness_in
from raypath.runtime.plan import Plan, Unit
from raypath.runtime.stages import WholeStage, packed, unpacked
from raypath.store.manifest import Source
from tests.support.mishaps import work
from tests.support.slide_files import texture, write_slide

pytestmark = pytest.mark.usefixtures("ray")


def test_a_node_must_have_the_drivers_versions_output_and_files(tmp_path):
    (model := tmp_path / "model").write_bytes(b"12345")
    with witness_in(tmp_path) as witness:
        needs = Needs(software(), tmp_path, witness, {model: [5], tmp_path / "missing on the driver too": []})
        needs.check()
        for change, message in [
            ({"software": {"torch": "1.0"}}, r"has torch 2\.\d+, but the driver has 1.0"),
            ({"files": {model: [6]}}, "sees another .*model"),
            ({"files": {tmp_path / "absent": [6]}}, "does not see .*absent"),
        ]:
            with pytest.raises(NodeError, match=message):
                replace(needs, **change).check()
    with pytest.raises(NodeError, match="does not see the driver's --out"):
        needs.check()
    assert list(tmp_path.iterdir()) == [model]


def test_a_slide_that_vanishes_from_a_node_is_not_recorded_as_damaged(tmp_path):
    (path := tmp_path / "slide").write_bytes(b"1")
    plan = Plan(work, pa.schema([("slide_id", pa.string())]), "shards", timeout_s=60)
    unit = packed(Unit(0, [Source("unmount", path)], {path: [1]}))
    with (
        witness_in(tmp_path) as witness,
        closing(WholeStage(plan, tmp_path, 1, Needs({}, tmp_path, witness, {}))) as one,
    ):
        (answer,) = one(unit)
    assert isinstance(next(unpacked(answer)), NodeError)


def test_a_submitted_job_keeps_nothing_in_its_temporary_folder(tmp_path, monkeypatch):
    slide = write_slide(tmp_path / "a.svs", texture(256, 256), mpp=0.5)
    (folder := tmp_path / "session_latest/runtime_resources/working_dir_files/_ray_pkg_1").mkdir(parents=True)
    monkeypatch.chdir(folder)
    with pytest.raises(raypath.UsageError, match=r"--out is in this submitted job's temporary folder.*Give a bucket"):
        raypath.run_tile(slide, "tiles")
    with pytest.raises(raypath.UsageError, match=r"The MLflow store is in .*--tracking-uri"):
        raypath.run_tile(slide, tmp_path / "tiles", tracking_uri="sqlite:///mlflow.db")
    assert not list(folder.iterdir())
