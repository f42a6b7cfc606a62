"""What `evaluate` makes of a pathologist's table."""

import openpyxl
import pytest

from raypath.errors import UsageError
from raypath.tasks.ihc.evaluation_matching import match_scores
from raypath.tasks.ihc.evaluation_scores import score_agreement


def core(core_id, patient_id, h_score, stain="Ki-67", tissue="tumor", **more):
    return {
        **dict.fromkeys(("cohort", "label", "columns", "x", "y", "unscored", "dab_fraction")),
        **{"core_id": core_id, "slide_id": stain, "punch_id": core_id[1:], "patient_id": patient_id},
        **{"stain": stain, "tissue_class": tissue, "status": "present", "h_score": h_score},
        **{"positive_percent": h_score and h_score / 3, "share_1": 0.5, "share_2": 0.1, "share_3": 0.09},
        **more,
    }


KI67 = [
    core("k1", "P1", 90),
    core("k2", "P1", 150),
    core("k3", "P1", 30, tissue="normal"),
    core("k4", "P2", 210),
    core("k5", "P3", None, unscored="poor quality: fold"),
]
BOTH = [*KI67, core("e1", "P1", 12, "ER"), core("e4", "P2", 24, "ER")]


def matched(tmp_path, text, cores=KI67, column=None):
    (tmp_path / "truth.csv").write_text(text.replace(" / ", "\n"), encoding="utf-8")
    return match_scores(tmp_path / "truth.csv", cores, column)


def pairs(found):
    """By comparison: each pathologist's score with raypath's."""
    agreements = [score_agreement(comparison) for comparison in found.comparisons if comparison.pairs]
    return {one.comparison.name: list(zip(one.theirs, one.ours, strict=True)) for one in agreements}


@pytest.mark.parametrize(
    ("text", "cores", "expected"),
    [
        ("Core ID;H-Score (0-300) / k1;80,5", KI67, {"h_score_(0_300) (Ki-67)": [(80.5, 90)]}),
        ("core_id,Ki-67 / k1,25%", KI67, {"ki_67 (Ki-67)": [(25, 30)]}),
        ("core_id,% positive,tumour % / k1,neg,80", KI67, {"%_positive (Ki-67)": [(0, 30)]}),
        ("core_id,score / k1,3+ / k2,- / k4,++", KI67, {"score (Ki-67)": [(3, 2), (0, 2), (2, 2)]}),
        ("core_id,score / k1,3+ / k2,-", KI67, {"score (Ki-67)": [(3, 2)]}),
        ("path,h_score / scans\\k1.jpg,7 / k2.png,90", KI67, {"h_score (Ki-67)": [(7, 90), (90, 150)]}),
        ("patient,h_score / p1,100", KI67, {"h_score (Ki-67, tumor)": [(100, 120)]}),
        ("patient,normal h_score / P1,20", KI67, {"normal_h_score (Ki-67, normal)": [(20, 30)]}),
        ("patient,ER H-score,MIB1 % / P2,20,60", BOTH,
         {"er_h_score (ER, tumor)": [(20, 24)], "mib1_% (Ki-67, tumor)": [(60, 70)]}),
        ("punch_id,marker,h_score / 1,er,10 / 1,KI67,99", BOTH,
         {"h_score (ER)": [(10, 12)], "h_score (Ki-67)": [(99, 90)]}),
        ("core_id,h_score / k1,80 / e1,10", BOTH, {"h_score (ER)": [(10, 12)], "h_score (Ki-67)": [(80, 90)]}),
        ("core_id,h_score,dab_fraction,pathologist_h_score / k1,90,0.2,70", KI67,
         {"pathologist_h_score (Ki-67)": [(70, 90)]}),
    ],
)  # fmt: skip
def test_like_is_put_beside_like(tmp_path, text, cores, expected):
    assert pairs(matched(tmp_path, text, cores)) == expected


@pytest.mark.parametrize(
    ("text", "cores", "cause"),
    [
        ("core_id,score / k1,120", KI67, "row 2: score is '120'.*name it h_score"),
        ("core_id,h_score / k1,301", KI67, "from 0 to 300"),
        ("core_id,h_score / k1,20%", KI67, "not on the scale"),
        ("core_id,h_score / k1,2+", KI67, "not on the scale"),
        ("core_id,h_score / k1,positive", KI67, "not on the scale"),
        ("core_id,h_score / k1,1 / k4,3", KI67, "reaches only 3"),
        ("core_id,positive_percent / k1,0.3 / k4,0.7", KI67, "Multiply fractions"),
        ("core_id,positive_percent / k1,10-20", KI67, "one number"),
        ("core_id,tumor_percent,grade / k1,80,2", KI67, "plainly a score"),
        ("patient_id,her2_score / P1,2", KI67, "plainly a score of Ki-67"),
        ("patient_id,h_score / P1,80", BOTH, "may be of ER, Ki-67"),
        ("patient_id,h_score / P1,80 / P1,90", KI67, "second, different"),
        ("patient_id,h_score / P1,80", [core("a1", "P1", 9, cohort="x"), core("a2", "P1", 9, cohort="y")], "cohorts"),
        ("core_id,patient_id,h_score / k1,P2,80", KI67, "of P2 there, but of P1"),
        ("core_id,h_score,positive_percent,dab_fraction / k1,90,30,0.2", KI67, "are raypath's"),
        ("patient_id,ki67_h_score,ki67_dab_fraction,ki67_cells / P1,120,0.2,3", KI67, "are raypath's"),
        ("core_id,h_score / z,80", KI67, "no row matches a core"),
        ("core_id,h_score / k5,80", KI67, "no core has a score both"),
    ],
)
def test_what_may_be_unlike_is_refused(tmp_path, text, cores, cause):
    with pytest.raises(UsageError, match=cause):
        matched(tmp_path, text, cores)


def test_all_that_is_left_out_is_named(tmp_path):
    found = matched(tmp_path, "core_id,h_score / k1,80 / k2,no tumour / k5,10 / k9,10 / k4,")
    assert found.unknown == ["k9"]
    assert found.comparisons[0].left_out == {
        "without a score in the table": {"k2": "no tumour", "k4": ""},
        "without a score from raypath": {"k5": "poor quality: fold"},
        "not in the table": {"k3": ""},
    }


def test_a_chosen_column_is_compared_whatever_its_name(tmp_path):
    assert pairs(matched(tmp_path, "core_id,smith,h_score / k1,1+,9", column="smith")) == {"smith (Ki-67)": [(1, 2)]}


def test_an_allred_score_is_compared_by_rank_only(tmp_path):
    figures = score_agreement(matched(tmp_path, "core_id,allred / k1,4 / k2,7 / k4,8").comparisons[0]).figures()
    assert {name: value for name, value in figures.items() if value is not None} == {"pairs": 3, "spearman": 1}


def test_a_workbooks_percent_cell_counts_as_it_is_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["core_id", "Ki67"])
    book.active.append(["k1", 0.35])
    book.active["B2"].number_format = "0%"
    book.save(tmp_path / "truth.xlsx")
    assert pairs(match_scores(tmp_path / "truth.xlsx", KI67, None)) == {"ki67 (Ki-67)": [(35, 30)]}
