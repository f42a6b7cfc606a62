"""Measure an immunostained image, and hold the result against the truth."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from raypath.evaluation import agreement
from raypath.store.markers import grades
from raypath.tasks.ihc.measure import DEFAULT_THRESHOLDS, measure_core
from raypath.tasks.ihc.stains import find_stains


def measure(image, mpp=0.5, compartment="nucleus", *, tumor_only=False, within=None):
    """With the image as its own slide."""
    return measure_core(image, mpp, find_stains([image], mpp), compartment, tumor_only, within)


def graded(measured):
    return grades(measured.levels, DEFAULT_THRESHOLDS)


def h_score(measured):
    return 100 * graded(measured).mean()


def points(measured):
    return np.column_stack([measured.x, measured.y])


def matches(found, true, reach):
    """The most pairs of points within `reach`, with each point in one pair at most."""
    is_far = cdist(found, true) > reach
    return int((~is_far[linear_sum_assignment(is_far)]).sum())


def signed_matches(found, is_positive, true, is_truly_positive, reach):
    return sum(matches(found[is_positive == sign], true[is_truly_positive == sign], reach) for sign in (False, True))


def icc(first, second):
    samples = np.arange(len(first))
    return agreement.icc(np.column_stack([first, second]), samples)(np.ones((1, len(samples))))["icc"].item()
