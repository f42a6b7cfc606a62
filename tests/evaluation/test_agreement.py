import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score

from raypath.evaluation.agreement import estimate, icc, limits_of_agreement, rank_correlation, weighted_kappas

# Table 2 of Shrout and Fleiss 1979: six targets by four judges.
JUDGED = np.array([[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]], float)


def icc_by_anova(readings):
    samples, readers = readings.shape
    rows = readers * readings.mean(axis=1).var(ddof=1)
    columns = samples * readings.mean(axis=0).var(ddof=1)
    residuals = readings - readings.mean(axis=0) - readings.mean(axis=1, keepdims=True) + readings.mean()
    error = (residuals**2).sum() / ((samples - 1) * (readers - 1))
    return (rows - error) / (rows + (readers - 1) * error + readers * (columns - error) / samples)


def test_the_icc_is_that_of_shrout_and_fleiss():
    groups = np.arange(6)
    assert estimate(groups, icc(JUDGED, groups)).values["icc"] == pytest.approx(0.29, abs=0.005)


@pytest.mark.parametrize("seed", range(5))
def test_each_score_of_a_draw_is_that_of_the_samples_which_it_repeats(seed):
    rng = np.random.default_rng(seed)
    groups = np.arange(60) % 17
    first = rng.choice([0, 1, 3, 4], 60)  # nobody says 2
    second = np.where(rng.random(60) < 0.6, first, rng.choice([0, 1, 3, 4], 60))
    times_taken = rng.integers(3, size=(1, 17))
    found = {}
    for statistic in (
        icc(np.column_stack([first, second]), groups),
        weighted_kappas(first, second, groups),
        rank_correlation(first, second, groups),
        limits_of_agreement(first - second, groups),
    ):
        found |= {name: values[0] for name, values in statistic(times_taken.astype(float)).items()}

    x, y = (np.repeat(values, times_taken[0, groups]) for values in (first, second))
    reach = 1.96 * stats.tstd(x - y)
    assert found == pytest.approx(
        {
            "icc": icc_by_anova(np.column_stack([x, y])),
            "weighted_kappa": cohen_kappa_score(x, y, labels=range(5), weights="quadratic"),
            "linear_kappa": cohen_kappa_score(x, y, labels=range(5), weights="linear"),
            "spearman": stats.spearmanr(x, y).statistic,
            "bias": np.mean(x - y),
            "lower_limit": np.mean(x - y) - reach,
            "upper_limit": np.mean(x - y) + reach,
        }
    )


@pytest.mark.parametrize("count", [1, 7])
def test_equal_readings_have_no_icc_kappa_or_correlation(count):
    groups, same = np.arange(count), np.zeros(count, int)
    statistics = icc(np.full((count, 2), 0.1), groups), weighted_kappas(same, same, groups)
    assert set(estimate(groups, *statistics, rank_correlation(same, same, groups)).values.values()) == {None}


def test_a_patients_further_cores_do_not_narrow_an_interval():
    differences = np.random.default_rng(0).normal(size=20)
    groups = np.arange(20)
    once = estimate(groups, limits_of_agreement(differences, groups))
    thrice = estimate(groups.repeat(3), limits_of_agreement(differences.repeat(3), groups.repeat(3)))
    assert thrice.intervals.of("bias") == pytest.approx(once.intervals.of("bias"))
