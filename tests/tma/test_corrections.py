import numpy as np
import pytest

from raypath.errors import SlideError, UsageError
from raypath.tma.assign import assign_cores
from raypath.tma.corrections import CORRECTIONS_HEADER, corrections_for, read_corrections
from tests.support.tma_maps import full_block, plain_layout


def read(tmp_path, *lines):
    (tmp_path / "fix.csv").write_text("\n".join([CORRECTIONS_HEADER, *lines]))
    return read_corrections(tmp_path / "fix.csv")


def corrected(tmp_path, *lines):
    section = full_block(3, 4)
    section[1, 1] = ""
    layout = plain_layout(section, controls=[(-1, 1), (-1, 2)])
    cores = assign_cores(layout, None, read(tmp_path, *lines).get("s", ()), None).cores
    return {core.name: (core.x, core.y, core.status, core.tissue_fraction) for core in cores}


@pytest.mark.parametrize(
    ("lines", "changes"),
    [
        (["s,add,,210,190"], {"r02c02": (210, 190, "present", None)}),
        (["s,Add,,100,400,r4c1"], {"r04c01": (100, 400, "present", None)}),
        (["s,add,,700,50,,control"], {"x700y50": (700, 50, "control", None)}),
        (["s,remove,s_r01c01"], {"r01c01": (100, 100, "missing", 0)}),
        (["s,remove,x01"], {"x01": None}),
        (['s,move,R1C2,"205,5",95'], {"r01c02": (205.5, 95, "present", None)}),
        (["s,rename,r03c04,,,,control"], {"r03c04": (400, 300, "control", 0.95)}),
        (["s,rename,x01,,,r02c02"], {"x01": None, "r02c02": (100, -100, "present", 0.95)}),
        (
            ["s,rename,r01c01,,,r01c02", "s,rename,r01c02,,,r01c01"],
            {"r01c01": (200, 100, "present", 0.95), "r01c02": (100, 100, "present", 0.95)},
        ),
    ],
)
def test_a_correction_changes_its_own_core_and_no_other_name(tmp_path, lines, changes):
    expected = {name: core for name, core in (corrected(tmp_path) | changes).items() if core}
    assert corrected(tmp_path, *lines) == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("s,remove,r09c09", "no core of that name"),
        ("s,move,x03,1,1", "no core of that name"),
        ("s,remove,r02c02", "position is empty"),
        ("s,rename,x01,,,r01c01", "two cores at r01c01"),
        ("s,add,,105,100", "r01c01 already is"),
        ("s,move,r01c02,150,100", "r01c01 already is"),
        ("s,move,r02c02,200,250", "r03c02 already is"),
    ],
)
def test_a_correction_that_cannot_be_applied_fails_the_slide(tmp_path, line, cause):
    with pytest.raises(SlideError, match=cause):
        corrected(tmp_path, line)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["s,remov,r01c01"], "Did you mean 'remove'"),
        ([",remove,r01c01"], "needs slide_id"),
        (["s,add,,5"], "add needs y"),
        (["s,add,,12.500,7"], "thousands"),
        (["s,remove,r01c01,5,5"], "takes no x or y"),
        (["s,remove,other_r01c01"], "not a core of this slide"),
        (["s,rename,r01c01"], "needs a position"),
        (["s,rename,r01c01,,,,gone"], "control or present"),
        (["*,remove,r01c01"], "Name the slide"),
        (["s,orientation,,,,,,sideways"], "not an orientation"),
        (["s,placement,,,,,,as-mapped,r1=1"], "like r1=2 c1=1"),
        (["s,orientation,,,,,,as-mapped", "s,orientation,,,,,,turned-180"], "an earlier row says otherwise"),
    ],
)
def test_a_wrong_row_is_refused(tmp_path, lines, cause):
    with pytest.raises(UsageError, match=rf"fix\.csv, row \d.*{cause}"):
        read(tmp_path, *lines)


def test_a_slides_own_orientation_replaces_that_for_all(tmp_path):
    table = read(tmp_path, "*,orientation,,,,,,Turned 180", "a,orientation,,,,,,transposed", "b,remove,x01")
    said = [[correction.orientation for correction in corrections_for(table, slide)] for slide in "abc"]
    assert said == [["transposed"], ["turned-180", None], ["turned-180"]]


def test_a_single_row_of_cores_takes_corrections(tmp_path):
    layout = plain_layout(np.array([["P1", "", "P3"]]))
    cores = assign_cores(layout, None, read(tmp_path, "s,add,,200,100")["s"], None).cores
    assert [core.status for core in cores] == ["present"] * 3
