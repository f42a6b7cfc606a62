import numpy as np
import pytest
from PIL import Image
from scipy.stats import binomtest
from threadpoolctl import threadpool_info, threadpool_limits

import raypath
from raypath.errors import UsageError
from raypath.models.heads import softmax
from raypath.tasks.classify import pool
from raypath.tasks.classify.spot_check import Check, estimate_accuracy
from tests.support.studies import CLASSES, TINY_NETWORK, rows, write_cores

WIDTH = 12


def cores_of(count):
    return [{"core_id": f"c{n}", "slide_id": f"s{n % 4}", "patient_id": f"P{n // 2}"} for n in range(count)]


def study(count=90, tiles=1, noise=0.5, seed=0):
    """Cores, their features and their true classes. Only a core's first tile shows its class; the rest are `other`."""
    rng, cores = np.random.default_rng(seed), cores_of(count)
    kinds = [[number % 3] + [2] * (tiles - 1) for number in range(count)]
    features = [rng.normal(np.eye(3).repeat(WIDTH // 3, axis=1)[own] * 2, noise) for own in kinds]
    return cores, features, {core["core_id"]: CLASSES[own[0]] for core, own in zip(cores, kinds, strict=True)}


def teach(labeller, truth, count, batch=1):
    for _ in range(count // batch):
        labeller.add({core_id: truth[core_id] for core_id in labeller.suggest(batch)})
    return labeller


def accuracy(labeller, truth):
    labels = labeller.labels
    return np.mean([name == truth[key] for key, name in labeller.predicted().items() if key not in labels])


def opinions_like(truth, **renamed):
    return {
        core_id: {name: 0.8 if name == renamed.get(own, own) else 0.1 for name in CLASSES}
        for core_id, own in truth.items()
    }


@pytest.fixture
def taught():
    cores, features, truth = study()
    return teach(raypath.Labeller.from_features(cores, features), truth, 10, 5), truth


@pytest.mark.parametrize("batch", [1, 5])
@pytest.mark.parametrize(("tiles", "background"), [(1, None), (4, "other"), (4, None)])
def test_few_labels_teach_classes_that_only_one_tile_shows(batch, tiles, background):
    cores, features, truth = study(tiles=tiles)
    labeller = teach(raypath.Labeller.from_features(cores, features, background=background), truth, 15, batch)
    if labeller.in_doubt():  # the fit is not convex, and may rest on the wrong tiles for an answer or two
        teach(labeller, truth, 5, batch)
    assert not labeller.in_doubt()
    assert accuracy(labeller, truth) >= 0.97


def test_the_first_questions_cover_every_kind_of_core():
    cores, features, truth = study()
    assert {truth[core_id] for core_id in raypath.Labeller.from_features(cores, features).suggest(3)} == set(CLASSES)


@pytest.mark.parametrize("with_model", [False, True])
def test_neither_the_order_of_labels_nor_one_taken_back_leaves_a_trace(with_model):
    cores, features, truth = study(tiles=2, noise=1.5)
    opinions = opinions_like(truth) if with_model else None
    at_once, one_by_one = (raypath.Labeller.from_features(cores, features, opinions) for _ in range(2))
    labels = dict(list(truth.items())[:8])
    at_once.add(labels)
    one_by_one.add({"c20": "stroma", "c0": "normal"})
    for core_id in reversed(labels):
        one_by_one.suggest(2)
        one_by_one.add({core_id: labels[core_id]})
    one_by_one.add({"c20": None})
    assert one_by_one.labels == labels
    assert np.array_equal(one_by_one.probabilities(), at_once.probabilities())
    assert one_by_one.suggest(5) == at_once.suggest(5)


@pytest.mark.parametrize(("tiles", "with_model"), [(1, False), (3, False), (3, True)])
def test_the_head_gives_the_classes_that_were_shown(tiles, with_model):
    cores, features, truth = study(tiles=tiles, noise=1.5)
    features[4] = features[4][:1]
    opinions = opinions_like(truth) if with_model else None
    labeller = teach(raypath.Labeller.from_features(cores, features, opinions, background="other"), truth, 10, 5)
    head = labeller.head()
    of_head = np.array([head.core_probabilities(softmax(head.logits(own))) for own in features])
    assert of_head == pytest.approx(labeller.probabilities(), abs=1e-3)
    classes = {core_id: labeller.classes[row.argmax()] for core_id, row in zip(truth, of_head, strict=True)}
    assert labeller.predicted() == classes | labeller.labels
    unsure = {core_id for core_id, row in zip(truth, of_head, strict=True) if row.max() < 0.8}
    assert set(labeller.in_doubt()) == unsure - labeller.labels.keys()


def test_a_good_model_stays_good_through_the_first_labels():
    cores, features, truth = study(noise=1.2)
    labeller = raypath.Labeller.from_features(cores, features, opinions_like(truth))
    at_first = accuracy(labeller, truth)
    assert at_first >= 0.95
    for _ in range(4):
        assert accuracy(teach(labeller, truth, 1), truth) >= at_first - 0.03
    assert labeller.trust > 0.9


def test_a_wrong_model_is_set_aside_without_a_trace():
    cores, features, truth = study()
    opinions = opinions_like(truth, tumor="other", normal="other", other="tumor")
    with_model, without = (teach(raypath.Labeller.from_features(cores, features, o), truth, 5) for o in (opinions, {}))
    assert with_model.trust == 0
    assert np.array_equal(with_model.probabilities(), without.probabilities())


def test_a_class_that_the_model_lacks_is_learned():
    cores, features, truth = study()
    opinions = {key: {"Tumour": own == "tumor", "other": own != "tumor"} for key, own in truth.items()}
    labeller = teach(raypath.Labeller.from_features(cores, features, opinions, order=["TUMOR"]), truth, 10)
    assert labeller.classes == ("tumor", "normal", "other")
    assert accuracy(labeller, truth) >= 0.97


def test_a_label_is_spelt_as_elsewhere_and_wins_over_the_classifier(taught):
    labeller, _ = taught
    labeller.add({"c1": " Tumour", "c2": "G4 Cribriform", "c3": "Exclude"})
    assert [labeller.predicted()[key] for key in ("c1", "c2", "c3")] == ["tumor", "g4_cribriform", "exclude"]
    assert labeller.classes == ("g4_cribriform", "normal", "other", "tumor")
    assert sorted(labeller.suggest(1000)) == sorted(set(labeller.core_ids) - labeller.labels.keys())


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ({"nowhere": "tumor"}, "No present core has the id nowhere"),
        ({"c1": " "}, "c1 was given the label"),
        ({"c1": 1}, "c1 was given the label"),
        ({"c1": float("nan")}, "c1 was given the label"),
        ({"c1": "Uncertain"}, "cannot be a class"),
    ],
)
def test_a_bad_answer_is_refused_with_all_that_came_with_it(taught, labels, cause):
    labeller, _ = taught
    before = labeller.labels
    with pytest.raises(UsageError, match=cause):
        labeller.add({labeller.check()[0]: "tumor"} | labels)
    assert labeller.labels == before
    assert not labeller.checks


def test_ids_given_as_labels_are_refused():
    cores, features, truth = study(101)
    with pytest.raises(UsageError, match="101 classes"):
        raypath.Labeller.from_features(cores, features).add({core_id: core_id for core_id in truth})


@pytest.mark.parametrize(
    ("cores", "features", "cause"),
    [
        ([], [], "0 cores"),
        (cores_of(2), [np.ones((1, 3))], "each of 2 cores"),
        (cores_of(1), [np.ones((0, 3))], "one tile or more"),
        (cores_of(1), [np.ones(3)], "shape"),
        (cores_of(2), [np.ones((1, 3)), np.ones((1, 4))], "one width"),
        (cores_of(1), [np.full((1, 3), np.nan)], "finite"),
        (cores_of(1) * 2, [np.ones((1, 3))] * 2, "same core_id"),
    ],
)
def test_bad_features_are_refused(cores, features, cause):
    with pytest.raises(UsageError, match=cause):
        raypath.Labeller.from_features(cores, features)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("tiles", [1, 4])
def test_one_core(tiles):
    labeller = raypath.Labeller.from_features(*study(1, tiles)[:2])
    assert labeller.predicted() == {"c0": None}
    assert labeller.suggest(5) == ["c0"]
    with pytest.raises(UsageError, match="nothing to check"):
        labeller.check()
    labeller.add({"c0": "tumor"})
    assert labeller.predicted() == {"c0": "tumor"}
    assert labeller.suggest(5) == labeller.check() == labeller.in_doubt() == []


def test_cores_of_a_class_that_two_labels_have_not_shown_are_in_doubt():
    cores, features, truth = study()
    labeller = raypath.Labeller.from_features(cores, features)
    labeller.add({core_id: truth[core_id] for core_id in ("c0", "c1")})
    assert {core_id for core_id, name in truth.items() if name == truth["c2"]} <= set(labeller.in_doubt())


def test_one_class_is_given_to_all_but_leaves_them_in_doubt_and_makes_no_model():
    cores, features, truth = study()
    labeller = teach(raypath.Labeller.from_features(cores, features), dict.fromkeys(truth, "tumor"), 10, 5)
    assert set(labeller.predicted().values()) == {"tumor"}
    assert len(labeller.in_doubt()) == 80
    with pytest.raises(UsageError, match="two classes or more, but there is tumor"):
        labeller.head()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("tiles", [1, 4])
def test_identical_cores_with_opposite_labels_leave_the_rest_in_doubt(tiles):
    labeller = raypath.Labeller.from_features(cores_of(20), [np.ones((tiles, WIDTH))] * 20)
    labeller.add({f"c{number}": CLASSES[number % 2] for number in range(6)})
    assert labeller.probabilities() == pytest.approx(0.5, abs=0.01)
    assert len(set(labeller.suggest(20))) == len(labeller.in_doubt()) == 14


def test_it_fits_on_one_thread_and_gives_the_others_back(taught, monkeypatch):
    def threads():
        return {library["num_threads"] for library in threadpool_info() if "libscipy_" in library["prefix"]}

    def fit_cores(*arguments, real=pool.fit_cores):
        seen.append(threads())
        return real(*arguments)

    seen = []
    monkeypatch.setattr(pool, "fit_cores", fit_cores)
    with threadpool_limits(2, "blas"):
        before = threads()
        taught[0].add({})
        assert threads() == before
    assert len(seen) == 1
    assert seen[0] <= {1}


def test_a_check_is_scored_before_it_is_learned_and_follows_its_label(taught):
    labeller, truth = taught
    first, second, third = labeller.check(3)
    assert labeller.check() == [first]
    assert labeller.estimate() is None
    labeller.add({first: truth[first], second: "stroma", third: "exclude"})
    assert (labeller.estimate().right, labeller.estimate().count) == (1, 2)
    labeller.add({second: truth[second]})
    assert (labeller.estimate().right, labeller.estimate().count) == (2, 2)
    labeller.add({first: None})
    assert [check["core_id"] for check in labeller.checks] == [second, third]

    again = raypath.Labeller.from_features(*study()[:2])
    again.add(labeller.labels)
    again.restore_checks(labeller.checks)
    assert again.estimate() == labeller.estimate()


def test_passing_over_a_drawn_core_does_not_flatter_the_estimate(taught):
    labeller, truth = taught
    first, hard, *rest = labeller.check(5)
    labeller.add({hard: None} | {core_id: truth[core_id] for core_id in (*rest, first)})
    assert labeller.estimate().count == 1
    labeller.add({hard: "stroma"})
    assert (labeller.estimate().right, labeller.estimate().count) == (4, 5)

    labeller.check(3)
    labeller.add({rest[-1]: None})  # taken back in the middle of a check, it comes before those that wait
    assert labeller.check() == rest[-1:]
    labeller.add({rest[-1]: truth[rest[-1]]})
    assert labeller.estimate().count == 5


def test_chosen_cores_are_never_scored_and_many_of_them_end_the_estimate(taught):
    labeller, truth = taught
    labeller.add({core_id: truth[core_id] for core_id in labeller.check(5)})
    labeller.check(1000)  # left unanswered
    assert teach(labeller, truth, 2).estimate().count == 5
    assert teach(labeller, truth, 1).estimate() is None


def checks_of(marks, chosen):
    return [Check(f"c{number}", "tumor", "tumor" if mark else "normal", chosen) for number, mark in enumerate(marks)]


@pytest.mark.parametrize("count", [1, 2, 7, 30])
def test_the_interval_is_clopper_and_pearsons(count):
    for right in range(count + 1):
        estimate = estimate_accuracy(checks_of([number < right for number in range(count)], 60), 60)
        exact = binomtest(right, count).proportion_ci(method="exact")
        shift = 1 - exact.high if right and right == count - 1 else 0  # one mistake may have been the last
        assert (estimate.low, estimate.high) == pytest.approx((exact.low + shift, exact.high + shift))
        assert estimate.accuracy == right / count


def test_mistakes_from_before_the_labels_doubled_no_longer_count():
    marks = [False] * 5 + [True] * 25
    assert estimate_accuracy(checks_of(marks, 30), 30).count == 30
    early = estimate_accuracy(checks_of(marks, 10), 10)
    assert (early.right, early.count) == (21, 21)  # the 10th check made 20 of the 40 labels
    assert estimate_accuracy(checks_of([True] * 30, 10), 10).count == 30


def test_the_interval_holds_the_accuracy_of_a_classifier_that_learns_from_its_checks():
    held = 0
    for seed in range(20):
        cores, features, truth = study(150, noise=1.8, seed=seed)
        labeller = teach(raypath.Labeller.from_features(cores, features, seed=seed), truth, 10, 5)
        for _ in range(6):
            labeller.add({core_id: truth[core_id] for core_id in labeller.check(5)})
        held += labeller.estimate().low <= accuracy(labeller, truth) <= labeller.estimate().high
    assert held >= 18


def test_a_dataset_is_encoded_once_and_its_own_labels_are_not_taken(tmp_path):
    manifest = write_cores(tmp_path / "images", ["A", "B", "C"])
    truth = {row["path"].removesuffix(".png"): row["label"] for row in rows(manifest)}
    dataset = raypath.run_cores(manifest, tmp_path / "cores", precut=True, mpp=2, size=48, settings=TINY_NETWORK).out
    labeller = raypath.Labeller(dataset)
    assert labeller.predicted() == dict.fromkeys(truth)
    assert teach(labeller, truth, 6).predicted() == truth
    assert labeller.classes == CLASSES

    files = {path: path.stat().st_mtime_ns for path in dataset.rglob("*")}
    assert teach(raypath.Labeller(dataset), truth, 6).labels == labeller.labels
    assert {path: path.stat().st_mtime_ns for path in dataset.rglob("*")} == files


def test_a_dataset_without_a_present_core_is_refused(tmp_path):
    Image.new("RGB", (64, 64), "white").save(tmp_path / "glass.png")
    raypath.run_cores(tmp_path / "glass.png", tmp_path / "cores", slide_mpp=2, mpp=2, size=48, settings=TINY_NETWORK)
    with pytest.raises(UsageError, match="no core with tissue"):
        raypath.Labeller(tmp_path / "cores")
