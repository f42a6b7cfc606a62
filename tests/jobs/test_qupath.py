"""Grids go to QuPath and come back. Its side is played by `as_exported`, which follows its TMADataIO."""

import math
import shutil

import pytest

import raypath
from raypath.store.labels import read_labels
from raypath.store.ledger import Ledger
from raypath.tma.qupath_grid import read_grid
from tests.support.slide_files import texture
from tests.support.studies import rows
from tests.support.tma_maps import write_table
from tests.support.tma_slides import write_paved_tma

pytestmark = pytest.mark.usefixtures("ray")

MAP = [["007", "P2", "P3", "Liver"], ["P5", "P6", "P7", "P8"], ["P9", "P10", "", ""]]
MPP = 3.88
KEPT = ("Core name", "X", "Y", "Width", "Height", "Present", "Case ID")


@pytest.fixture(scope="module")
def cut(ray, tmp_path_factory):
    """P6 is lost."""
    folder = tmp_path_factory.mktemp("qupath")
    write_paved_tma(folder / "s.svs", texture(512, 512), 3, 4, mpp=MPP, empty={(2, 2), (3, 3), (3, 4)})
    write_table(folder / "map.csv", MAP)
    raypath.run_cores(folder / "s.svs", folder / "out", map=folder / "map.csv", orientation="as-mapped", mpp=MPP)
    return folder


@pytest.fixture
def grid(cut):
    """By position, what QuPath holds of each core after the import."""
    header, *lines = (line.split("\t") for line in (cut / "out/qupath/s.qptma").read_text().splitlines()[5:])
    cores = [dict(zip(header, line, strict=True)) for line in lines]
    return {core["Core name"][2:]: core | {side: float(core[side]) for side in KEPT[1:5]} for core in cores}


def as_exported(path, grid, image="s.svs", width=4):
    lines = ["OpenSlide: file:/scans/s.svs", image, "", f"TMA grid width: {width}"]
    lines += [f"TMA grid height: {len(grid) // width}", "\t".join(KEPT)]
    for core in grid.values():
        box = [int(core["X"]), int(core["Y"]), math.ceil(core["Width"]), math.ceil(core["Height"])]
        lines.append("\t".join(map(str, [core["Core name"], *box, core["Present"], core["Case ID"]])))
    path.write_text("\r\n".join(lines) + "\r\n")
    return path


def bring_back(cut, tmp_path, grid, mapped=True, **export):
    """The outcome, and the cores by position."""
    out = tmp_path / "out"
    options = {}
    if mapped:
        shutil.copytree(cut / "out", out)
        options = {"map": cut / "map.csv", "orientation": "as-mapped"}
    file = as_exported(tmp_path / "edited.qptma", grid, **export)
    outcome = raypath.run_cores(cut / "s.svs", out, corrections=file, mpp=MPP, **options)
    return outcome, by_position(out)


def by_position(out):
    return {core["core_id"][2:]: core for core in rows(out / "cores.csv")}


def tissue_owners(cores):
    """By the row and column of the glass where each present core lies."""
    present = (core for core in cores.values() if core["status"] == "present")
    return {tuple(round(float(core[axis]) * MPP / 800) for axis in "yx"): core["patient_id"] for core in present}


def test_moved_and_missing_cores_come_back_and_the_others_stay(cut, tmp_path, grid):
    grid["r01c02"]["X"] += 20
    grid["r02c03"]["Present"] = "false"
    grid["r02c01"]["Core name"] = "folded, look again"
    outcome, cores = bring_back(cut, tmp_path, grid)
    before = by_position(cut / "out")
    assert outcome.exit_status == 0
    assert float(cores["r01c02"]["x"]) == pytest.approx(float(before["r01c02"]["x"]) + 20, abs=1)
    before["r02c03"]["status"] = "missing"
    for column in ("patient_id", "status"):
        assert {name: core[column] for name, core in cores.items()} == {name: before[name][column] for name in before}


def test_a_relabelled_grid_without_a_map_takes_its_case_ids(cut, tmp_path, grid):
    for index, core in enumerate(grid.values()):
        core["Core name"] = f"{'CBA'[index // 4]}-{index % 4 + 1}"
    _, cores = bring_back(cut, tmp_path, grid, mapped=False)
    assert tissue_owners(cores) == tissue_owners(by_position(cut / "out"))
    assert cores["r01c04"]["status"] == "control"


def test_a_core_that_is_renamed_to_an_empty_position_gets_that_patient(cut, tmp_path, grid):
    grid["r02c03"] |= {"Core name": "s_r02c02", "Case ID": "P6"}
    outcome, cores = bring_back(cut, tmp_path, grid)
    assert outcome.exit_status == 0
    assert tissue_owners(cores) == tissue_owners(by_position(cut / "out")) | {(2, 3): "P6"}
    assert cores["r02c03"]["status"] == "missing"


def test_a_deleted_row_shifts_no_patient(cut, tmp_path, grid):
    _, cores = bring_back(cut, tmp_path, {name: core for name, core in grid.items() if not name.startswith("r01")})
    before = tissue_owners(by_position(cut / "out"))
    assert tissue_owners(cores) == {place: patient for place, patient in before.items() if place[0] > 1}


def test_nobody_gets_a_core_while_its_name_and_its_case_id_disagree(cut, tmp_path, grid):
    first, second = grid["r01c01"], grid["r01c02"]
    first["Core name"], second["Core name"] = second["Core name"], first["Core name"]
    outcome, cores = bring_back(cut, tmp_path, grid)
    assert "name different patients" in outcome.problems[0].message
    assert {core["patient_id"] for core in cores.values()} == {""}


def test_a_grid_that_lies_one_column_off_gives_nobody_a_neighbours_core(cut, tmp_path, grid):
    for core in grid.values():
        core["X"] -= 0.9 * 800 / MPP
    outcome, cores = bring_back(cut, tmp_path, grid)
    assert "one row or column off" in outcome.problems[0].message
    assert cores == {}


@pytest.mark.parametrize(
    ("names", "image", "cause"),
    [
        ({}, "other.svs", "image 'other.svs'"),
        ({"r01c01": "s_r01c02"}, "s.svs", "two cores are named s_r01c02"),
        ({"r01c01": "s_r02c02", "r01c03": "mine"}, "s.svs", "out of order"),
    ],
)
def test_a_grid_that_is_in_doubt_is_refused(cut, tmp_path, grid, names, image, cause):
    for position, name in names.items():
        grid[position]["Core name"] = name
    with pytest.raises(raypath.UsageError, match=cause):
        bring_back(cut, tmp_path, grid, image=image)


def test_a_grid_that_is_cut_short_is_refused(tmp_path, grid):
    del grid["r03c04"]
    with pytest.raises(raypath.UsageError, match="but it lists 11"):
        read_grid(as_exported(tmp_path / "short.qptma", grid))


def test_classes_from_qupaths_measurements_go_to_the_cores_under_their_circles(cut, tmp_path, grid):
    def measured(core, name, label):
        x, y = (MPP * (core[side] + core[size] / 2) for side, size in (("X", "Width"), ("Y", "Height")))
        return ["s.svs", name, label, str(core["Present"] != "true"), core["Case ID"], x, y]

    header = ["Image", "Name", "Classification", "Missing", "Case ID", "Centroid X µm", "Centroid Y µm"]
    table = [measured(grid["r01c02"], "A-1", "Tumor"), measured(grid["r02c02"], "B-2", "Tumor")]
    cores = list(Ledger(cut / "out").rows(without=["image"]))
    labels = read_labels(write_table(tmp_path / "good.tsv", [header, *table], "\t"), cores=cores)
    assert {core_id: given["label"] for core_id, given in labels.items()} == {"s_r01c02": "tumor"}

    dragged = write_table(tmp_path / "dragged.tsv", [header, measured(grid["r01c02"], "s_r01c01", "Tumor")], "\t")
    with pytest.raises(raypath.UsageError, match="does not lie on that core"):
        read_labels(dragged, cores=cores)
