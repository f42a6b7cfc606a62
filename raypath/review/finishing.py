"""Finish teaching from the answers of a dataset's review, as its page has learned them."""

import os
from contextlib import nullcontext
from dataclasses import replace

from raypath.errors import UsageError
from raypath.io.files import PathLike
from raypath.review.exports import peoples_labels
from raypath.review.open_review import OpenReview
from raypath.review.teaching import checks_of, require_same_start
from raypath.runtime.job import Outcome
from raypath.store.dataset import open_dataset
from raypath.tasks.classify.finishing import require_enough_labels
from raypath.tasks.classify.labeller import Labeller
from raypath.tasks.classify.starting_model import encoding_model
from raypath.tasks.embedding.cores import make_features
from raypath.tracking.registry import open_model


def finish(review: OpenReview, out: PathLike | None, model: PathLike | None, tracking_uri: str | None) -> Outcome:
    """Raises RaypathError."""
    folder = review.results.folder
    if not review.can_teach():
        raise UsageError(f"{folder} holds no cores that `raypath run cores` has cut out, so it has nothing to finish.")
    assert review.cores
    assert review.verdicts
    start = open_model(model, tracking_uri) if model else None
    identity = start.identity if start else None
    require_same_start(review, identity)
    checks = checks_of(review, identity)
    # A page may be saving answers, and these must be of one moment. Nobody writes to a read-only review.
    log = review.results.log
    with log.writing() if os.access(log.folder, os.W_OK) else nullcontext():
        labels, answers = peoples_labels(review.cores, review.verdicts), review.verdicts.answers()
        scores = checks.scores()
    require_enough_labels(labels)  # before all cores are encoded

    dataset = open_dataset(folder, "cores")
    make_features(dataset, encoding_model(dataset, start), tracking_uri=tracking_uri)  # a Labeller takes no such URI
    labeller = Labeller(folder, start.folder if start else None)
    labeller.add(labels)
    labeller.restore_checks(scores)
    outcome = labeller.finish(out, answers=answers, tracking_uri=tracking_uri)
    return replace(outcome, notes=[*review.notes(), *outcome.notes])
