import numpy as np
import pytest

from raypath.errors import UsageError
from raypath.models.exposure import Seen
from raypath.recipes.load import load_recipe
from raypath.store.columns import pack_columns
from raypath.tasks.segment.prediction_report import fold_table
from raypath.training.splits import draw_split, group_patients, split_slides


def core(slide, label="a", number=0, **columns):
    ids = {"core_id": f"{slide}_{number}", "slide_id": slide, "slide_digest": f"digest of {slide}"}
    return ids | pack_columns({"label": label, **columns})


def cohort(patients, slides=3):
    return [core(f"s{p}.{s}", "ab"[s % 2], patient_id=f"P{p}") for p in range(patients) for s in range(slides)]


@pytest.mark.parametrize("seed", range(30))
def test_no_patient_is_on_two_sides_and_every_part_is_used(seed):
    rng = np.random.default_rng(seed)
    patients, folds = int(rng.integers(2, 15)), int(rng.integers(1, 9))
    cores = cohort(patients) + [core(f"x{n}", patient_id=f"P{rng.integers(patients)}") for n in range(20)]
    split = draw_split(cores, folds, seed)
    assert split.folds == (min(folds, patients) if min(folds, patients) >= 3 else 1)
    assert any("lowered" in note for note in split.notes) == (folds > patients)
    scored = np.zeros(len(cores), int)
    for fold in range(split.folds):
        train, validation, test = ({cores[i]["patient_id"] for i in np.flatnonzero(role)} for role in split.roles(fold))
        assert all((train, validation, test))
        assert not train & (validation | test)
        assert not (split.has_test and validation & test)
        scored += split.roles(fold)[2]
    assert not split.has_test or (scored == 1).all()


def test_one_split_holds_out_a_quarter_and_folds_share_a_rare_class():
    assert draw_split(cohort(40), 1, 0).parts.mean() == 0.25
    cores = cohort(20) + [core(f"rare{p}", "c", patient_id=f"P{p}") for p in range(4)]
    assert sorted(draw_split(cores, 4, 0).parts[-4:]) == [0, 1, 2, 3]


def test_who_counts_as_one_patient():
    def together(first, second):
        return len(set(group_patients([first, second]))) == 1

    assert together(core("s", patient_id="P 1"), core("t", patient_id="p1"))
    assert together(core("s", patient_id="1", cohort="x"), core("t", patient_id="1"))
    assert together(core("s", patient_id="1"), core("s", number=1))
    assert together(core("s"), core("s", number=1))
    assert together(core("s", patient_id="1"), core("copy", patient_id="2") | {"slide_digest": "digest of s"})
    assert together(core("s", patient_id="1", cohort="x"), core("t", patient_id="1", cohort="y"))
    assert not together(core("s", patient_id="1"), core("s", number=1, patient_id="2"))
    assert together(core("s", patient_id="7"), core("t", patient_id="007"))
    assert not together(core("s", patient_id="7"), core("t", patient_id="70"))


def test_ids_that_may_be_one_are_named_in_a_note():
    cores = [*cohort(6), core("x", patient_id="P-03"), core("y", patient_id="P4", cohort="metastasis")]
    assert "P-03 = P3, /P4 = metastasis/P4" in " ".join(draw_split(cores, 3, 0).notes)


def test_one_patient_is_an_error():
    with pytest.raises(UsageError, match="from one patient"):
        draw_split(cohort(1), 5, 0)


def test_a_users_folds_are_followed_unless_they_divide_a_patient():
    cores = [core(f"s{p}.{s}", "ab"[s], patient_id=f"P{p}", fold=str(p % 3)) for p in range(6) for s in range(2)]
    assert draw_split(cores, 5, 0).parts.tolist() == [p % 3 for p in range(6) for _ in range(2)]
    with pytest.raises(UsageError, match="puts P0 in folds 0"):
        draw_split([*cores, core("more", patient_id="P0", fold="1")], 5, 0)


def test_a_model_knows_which_folds_have_not_seen_a_core():
    one, two = core("tma", patient_id="A", cohort="x"), core("tma", number=1, patient_id="B", cohort="x")
    seen = Seen.from_json(Seen.of([[one], [two]], [[], []]).to_json())
    assert seen.folds_for(core("new", patient_id="A")) == ([1], "held_out")
    assert seen.folds_for(core("new", patient_id="A", cohort="y")) == ([1], "held_out")
    assert seen.folds_for(core("tma", number=2, patient_id="C")) == ([0, 1], "unseen")
    assert seen.folds_for(core("tma", number=1, patient_id="recoded")) == ([0], "held_out")
    assert seen.folds_for(core("tma", number=2)) == ([0, 1], "trained")


@pytest.mark.parametrize("seed", range(5))
def test_the_targets_regions_are_spread_as_evenly_as_in_the_papers_table_2(seed):
    rng = np.random.default_rng(seed)
    regions = rng.poisson([0, 7.6, 1.5, 3.4, 0.2, 1.4, 0], (128, 7))
    regions[:, 0], regions[:45, 6] = 1, 1 + rng.multinomial(161 - 45, rng.dirichlet(np.ones(45) * 2))
    slides = [core(f"s{number}", patient_id=f"P{number}") for number in range(128)]
    parts = split_slides(slides, regions, load_recipe("ambrosini2020", {"training.seed": seed})).parts
    table = fold_table(parts.tolist(), regions, load_recipe("ambrosini2020").classes)
    assert sorted(row["g4_cribriform_regions"] for row in table) == [20] * 7 + [21, 161]
    assert all(13 <= row["slides"] <= 19 and 95 <= row["g3_regions"] <= 148 for row in table[:-1])


def test_without_a_test_fold_each_part_validates_once_and_trains_otherwise():
    split = draw_split(cohort(16), 8, 0, test_fold=False)
    roles = [split.roles(fold) for fold in range(split.folds)]
    assert not split.has_test
    assert set(sum(train for train, _, _ in roles)) == {7}
    assert set(sum(validation for _, validation, _ in roles)) == {1}
