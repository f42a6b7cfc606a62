import json
import math
import shutil

import pytest

import raypath
from tests.support.studies import CLASSES, rows, write_rows

# Nguyen et al. 2021, flow SVEVC: the matrix that has the counts of Table 1 and 374 tumour cores called other.
CONFUSION = [[5909, 12, 374], [103, 842, 29], [39, 11, 1370]]
TABLE_1 = {
    "tumor": (0.938, 0.976, 0.957, 0.939),
    "normal": (0.864, 0.973, 0.915, 0.982),
    "other": (0.964, 0.772, 0.858, 0.947),
    "macro": (0.922, 0.907, 0.910, 0.956),
}


def evaluate(tmp_path, pairs, **options):
    ids = [f"s{index % 30}_x{index}" for index in range(len(pairs))]
    truth = write_rows(tmp_path / "t.csv", [{"Core ID": i, "Label": t} for i, (t, _) in zip(ids, pairs, strict=True)])
    table = write_rows(
        tmp_path / "p.csv", [{"core_id": i, "predicted": p} for i, (_, p) in zip(ids, pairs, strict=True)]
    )
    raypath.run_evaluate(table, tmp_path / "out", truth=truth, **options)
    return json.loads((tmp_path / "out/metrics.json").read_text())


def test_table_1_of_the_paper(tmp_path):
    pairs = [
        (t, p)
        for t, row in zip(CLASSES, CONFUSION, strict=True)
        for p, n in zip(CLASSES, row, strict=True)
        for _ in range(n)
    ]
    metrics = evaluate(tmp_path, pairs)
    counts = {name: [metrics["classes"][name][key] for key in ("tp", "fp", "tn", "fn")] for name in CLASSES}
    assert counts == {"tumor": [5909, 142, 2252, 386], "normal": [842, 23, 7692, 132], "other": [1370, 403, 6866, 50]}
    for name, printed in TABLE_1.items():
        found = metrics["macro"] if name == "macro" else metrics["classes"][name]
        assert (
            tuple(math.floor(found[key] * 1000) / 1000 for key in ("recall", "precision", "f1", "accuracy")) == printed
        )
    assert metrics["accuracy"] == 8121 / 8689
    assert len(metrics["slides"]) == 30


def test_what_is_left_out_is_counted(tmp_path):
    pairs = [("Tumour", "tumor"), ("normal", "TUMOR"), ("Exclude", "tumor"), ("", "normal"), ("normal", "")]
    metrics = evaluate(tmp_path, pairs)
    assert [metrics[key] for key in ("cores", "accuracy", "excluded", "unlabelled", "not_predicted")] == [
        2,
        0.5,
        1,
        1,
        1,
    ]


def test_classes_that_have_nothing_in_common_are_refused(tmp_path):
    with pytest.raises(raypath.UsageError, match="same class names"):
        evaluate(tmp_path, [("tumor", "0"), ("normal", "1")])


def test_a_truth_that_shows_the_folds_to_have_leaked_is_refused(study, tmp_path):
    shutil.copytree(study / "model", tmp_path / "model")
    for table in ("splits.csv", "cv/cores.csv"):  # as if it had been trained without patients
        write_rows(tmp_path / "model" / table, [row | {"patient_id": ""} for row in rows(study / "model" / table)])
    truth = write_rows(tmp_path / "truth.csv", [row | {"patient_id": "one"} for row in rows(study / "cores/cores.csv")])
    with pytest.raises(raypath.UsageError, match=r"trained on patients that it is scored on \(one\)"):
        raypath.run_evaluate(tmp_path / "model/cv", tmp_path / "out", truth=truth)
    with pytest.raises(raypath.UsageError, match="belongs to one there, but to P00"):
        raypath.run_evaluate(study / "model/cv", tmp_path / "out", truth=truth)


def test_a_tuned_model_is_said_to_be_so_under_another_recipe(study, tmp_path):
    shutil.copytree(study / "model/cv", tmp_path / "cv")
    run = json.loads((tmp_path / "cv/run.json").read_text())
    run["recipe"]["tuned_on"] = "12e3"
    (tmp_path / "cv/run.json").write_text(json.dumps(run))
    outcome = raypath.run_evaluate(tmp_path / "cv", tmp_path / "out", truth=study / "cores", recipe="colorectal-tma")
    assert "Tuning chose the settings" in outcome.summary


def test_results_are_pooled_or_compared_but_not_half_of_each(tmp_path):
    def table(name, numbers):
        return write_rows(tmp_path / name, [{"core_id": n, "predicted": "a", "label": "ab"[n % 2]} for n in numbers])

    first, truth = table("a.csv", range(10)), table("t.csv", range(20))
    assert (
        raypath.run_evaluate([first, table("b.csv", range(10, 20))], tmp_path / "x", truth=truth).metrics["cores"] == 20
    )
    with pytest.raises(raypath.UsageError, match=r"share 1 core \(9\)"):
        raypath.run_evaluate([first, table("c.csv", range(9, 20))], tmp_path / "y", truth=truth)
