import unicodedata

import pytest

from raypath.evaluation.matching import LabelledCore
from raypath.recipes.load import load_recipe
from raypath.store.final_classes import patients
from raypath.store.patients import lookalike_notes, may_be_one, patient_of
from raypath.tasks.classify.scores import score_cores
from raypath.tasks.classify.statistics import intervals

ONE = [("P01", "p01"), ("P 01", "P01"), ("Müller", unicodedata.normalize("NFD", "MÜLLER")), ("P\u200b01", "P01")]
ONE += [("P–01", "P-01"), ("Ｐ０１", "P01"), ("P\u00a001", "P01")]
MAYBE = [("00417", "417"), ("417.0", "417"), ("417,0", "0417"), ("P-01", "P_01"), ("P-01", "P1"), ("19-001", "19001")]
MAYBE += [("19-001", "19/1"), ("Müller", "Muller")]
TWO = [("417", "4170"), ("P1", "Q1"), ("19.1", "19.10"), ("P10", "P1"), ("1-2", "2-1"), ("417", "417.5")]


@pytest.mark.parametrize(("first", "second"), ONE)
def test_spellings_of_one_id_are_one_patient_in_every_table(first, second):
    recipe = load_recipe("colorectal-tma", {"classes": ["a", "b"], "target": "a"})
    known = {"cohort": None, "label": "a", "predicted": "a", "final_class": "a", "status": "present", "source": None}
    cores = [known | {"core_id": name, "patient_id": name} for name in (first, second, "other")]
    assert [(row["patient_id"], row["cores"]) for row in patients(cores[:2], ["a"], recipe)] == [(first, 2)]
    labelled = [LabelledCore.of(core) for core in cores]
    assert score_cores(labelled).patients[first].cores == 2
    assert intervals(labelled, ["a"]).groups == 2
    assert lookalike_notes(cores) == []


@pytest.mark.parametrize(("first", "second"), MAYBE)
def test_ids_that_may_be_one_stay_apart_in_tables_and_are_named(first, second):
    rows = [{"patient_id": first}, {"patient_id": second}]
    assert patient_of(rows[0]) != patient_of(rows[1])
    assert may_be_one(first, second)
    (note,) = lookalike_notes(rows)
    assert first in note
    assert second in note


@pytest.mark.parametrize(("first", "second"), TWO)
def test_other_ids_are_two_patients(first, second):
    assert not may_be_one(first, second)
