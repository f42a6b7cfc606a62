import numpy as np
import pytest
from scipy import stats

from raypath.tasks.classify.statistics import compare_results, coverage_curve, intervals

FLOWS = ("IV", "IC", "SEV", "SEC", "SVEVC")


def result(right, uncertain):
    """`right` and `uncertain` are slides × cores. Every other core is tumour."""
    return [
        {
            "core_id": f"{slide}.{core}",
            "slide_id": str(slide),
            "label": (label := ("tumor", "other")[core % 2]),
            "predicted": label if right[slide, core] else "normal",
            "decision": "uncertain" if uncertain[slide, core] else label,
        }
        for slide, core in np.ndindex(right.shape)
    ]


def test_table_2_is_scipys_wilcoxon_over_slides_on_the_papers_eight_pairs():
    rng = np.random.default_rng(0)
    drawn = {flow: (rng.random((30, 40)) < 0.8 + 0.03 * n, rng.random((30, 40)) < 0.1) for n, flow in enumerate(FLOWS)}
    tests = compare_results({flow: result(*arrays) for flow, arrays in drawn.items()}, ["tumor", "other"])
    assert (len(tests["pairs"]), tests["alpha"], tests["over"]) == (8, 0.00625, "slide_id")
    for pair in tests["pairs"]:
        (right, unsure), (other_right, other_unsure) = drawn[pair["first"]], drawn[pair["second"]]
        tumour = stats.wilcoxon(right[:, ::2].sum(1), other_right[:, ::2].sum(1), alternative="two-sided")
        assert pair["p"]["tumor"] == pytest.approx(tumour.pvalue)
        assert pair["p"]["uncertain"] == pytest.approx(stats.wilcoxon(unsure.sum(1), other_unsure.sum(1)).pvalue)


def test_equal_results_do_not_differ():
    same = result(np.ones((5, 4), bool), np.zeros((5, 4), bool))
    assert set(compare_results({"a": same, "b": same}, ["tumor", "other"])["pairs"][0]["p"].values()) == {1.0}


def test_intervals_resample_patients_as_scipy_does():
    right = np.random.default_rng(1).random((25, 40)) < np.linspace(0.4, 1, 25)[:, None]
    cores = [core | {"patient_id": core["slide_id"], "slide_id": core["core_id"]} for core in result(right, right)]
    expected = stats.bootstrap([right.mean(1)], np.mean, method="percentile", rng=0).confidence_interval
    found = intervals(cores, ["tumor", "other", "normal"])
    assert found["accuracy"] == pytest.approx(list(expected), abs=0.01)
    assert found["classes"]["normal"]["recall"] is None


def test_accuracy_against_coverage():
    cores = [{"confidence": str(n / 4), "label": "a", "predicted": "ab"[n in (0, 2)]} for n in range(4)]
    assert [(point["coverage"], point["accuracy"]) for point in coverage_curve(cores)][-3:] == [
        (0.5, 0.5),
        (0.75, 2 / 3),
        (1, 0.5),
    ]


def test_rts_is_tested_against_none_beside_the_papers_eight_pairs():
    rng, right = np.random.default_rng(0), np.ones((20, 40), bool)
    few, many = (rng.random((20, 40)) < share for share in (0.05, 0.15))
    results = dict.fromkeys(FLOWS, result(right, few)) | {"SVEVC-without-RTS": result(right, many)}
    tests = compare_results(results, ["tumor", "other"])
    (last,) = tests["pairs"][8:]
    assert (last["first"], last["second"]) == ("SVEVC", "SVEVC-without-RTS")
    assert last["p"]["uncertain"] == pytest.approx(stats.wilcoxon(few.sum(1), many.sum(1)).pvalue)
    assert tests["alpha"] == 0.00625
