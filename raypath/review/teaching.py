"""Teaching a model in the page: encoding the cores, and then asking for them."""

import threading
from functools import partial
from pathlib import Path
from typing import Any

from raypath.errors import RaypathError, UsageError
from raypath.io.files import PathLike, digest
from raypath.models.bundle import Bundle
from raypath.review.checks import Checks
from raypath.review.open_review import OpenReview
from raypath.review.page_job import PageJob, StartJob, slides_done
from raypath.review.questions import Questions
from raypath.review.requests import ClassChange, TeachingStep
from raypath.store.dataset import Dataset, open_dataset
from raypath.store.output import read_run

_KIND = "teaching"


class Teaching:
    """It outlasts the review that it teaches on, which is opened anew when a job has run in its folder.

    No job starts unasked. Teaching that was started goes on after a restart, if the features are still there.
    """

    def __init__(self, start_job: StartJob, model: Bundle | None) -> None:
        """`model` is someone else's, to start from."""
        self._start_job = start_job
        self._model = model
        self._model_identity = model.identity if model else None
        self._lock = threading.Lock()
        self._review: OpenReview | None = None
        self._questions: Questions | None = None
        self._encoding: PageJob | None = None
        self._fault: str | None = None  # why the labeller could not be made

    @property
    def is_encoding(self) -> bool:
        encoding = self._encoding
        return bool(encoding and encoding.is_running)

    def take(self, review: OpenReview, given: TeachingStep) -> dict[str, Any]:
        """Do the step, and give the state that follows. Raises RaypathError."""
        if not review.can_teach():
            raise UsageError("Only a dataset with cores that `raypath run cores` has cut out can be taught on.")
        reviewer = given.reviewer
        with self._lock:
            if review is not self._review:
                self._turn_to(review, reviewer)
            if given.step == "start":
                self._start(review, reviewer)
            self._follow_encoding(review, reviewer)
            if not self._questions:
                return self._state_without_questions()
            if given.step == "check":
                self._questions.start_check(reviewer)
            elif given.step == "stop":
                self._questions.stop_check(reviewer)
            return {"stage": "ready"} | self._questions.state(reviewer)

    def close(self) -> None:
        if self._encoding:
            self._encoding.close()
        self._encoding = None

    def _turn_to(self, review: OpenReview, reviewer: str) -> None:
        self._review = review
        self._questions = None
        self._fault = None
        if not self.is_encoding and self._was_started(review):
            self._load(review, reviewer)

    def _was_started(self, review: OpenReview) -> bool:
        starts = review.results.log.entries(_KIND)
        return bool(starts) and starts[-1]["model"] == self._model_identity

    def _start(self, review: OpenReview, reviewer: str) -> None:
        if self._questions or self.is_encoding:
            return
        self.close()
        if not self._was_started(review):
            review.results.log.append(_KIND, reviewer, [{"model": self._model_identity}])
        self._load(review, reviewer)
        if self._questions or self._fault:
            return
        folder = review.results.folder
        words = ["run", "embed", str(folder)]
        if self._model:
            words += ["--model", str(self._model.folder)]
        self._encoding = PageJob(self._start_job, words, partial(_slides_encoded, open_dataset(folder, "cores")))

    def _follow_encoding(self, review: OpenReview, reviewer: str) -> None:
        """A job that left some slides out has failed, although its exit status says only that there were problems."""
        if not self._encoding or self._encoding.is_running or self._encoding.has_failed:
            return
        self._load(review, reviewer)
        if self._questions or self._fault:
            self.close()

    def _state_without_questions(self) -> dict[str, Any]:
        if self._fault:
            return {"stage": "failed", "lines": [self._fault]}
        if not self._encoding:
            return {"stage": "off"}
        if self._encoding.is_running:
            return {"stage": "encoding"} | self._encoding.progress()
        return {"stage": "failed"} | self._encoding.failure()

    def _load(self, review: OpenReview, reviewer: str) -> None:
        """Make the labeller, if the features are there."""
        from raypath.tasks.classify.labeller import Labeller
        from raypath.tasks.embedding.stores import find_store

        assert review.cores and review.verdicts  # noqa: PT018
        results = review.results
        self._fault = None
        try:
            if not find_store(open_dataset(results.folder, "cores"), self._model):
                return
            labeller = Labeller(results.folder, self._model.folder if self._model else None)
        except RaypathError as error:
            self._fault = str(error)
            return
        for name in labeller.classes:  # the starting model's, which need keys too
            review.verdicts.change_class(ClassChange(reviewer=reviewer, new=name))
        checks = checks_of(review, self._model_identity)
        self._questions = Questions(labeller, review.cores, review.verdicts, checks)


def checks_of(review: OpenReview, model_identity: str | None) -> Checks:
    assert review.verdicts
    return Checks(review.results.log, review.verdicts, digest([review.results.run["fingerprint"], model_identity]))


def require_same_start(review: OpenReview, model_identity: str | None) -> None:
    """Raises UsageError if the page last taught from another model, and so showed other classes."""
    starts = review.results.log.entries(_KIND)
    if not starts or starts[-1]["model"] == model_identity:
        return
    if starts[-1]["model"]:
        raise UsageError(f"Teaching in {review.results.folder} started from a model. Give that one in --model.")
    raise UsageError(f"Teaching in {review.results.folder} started from no model. Leave out --model.")


def starting_model(folder: Path, model: PathLike) -> Bundle:
    """Raises UsageError if the cores in `folder` cannot be taught on from this model."""
    from raypath.tasks.embedding.stores import find_store
    from raypath.tracking.registry import open_model

    if read_run(folder)["job"] != "cores":
        raise UsageError(f"{folder} is no output of `raypath run cores`, so it cannot be taught on. Leave out --model.")
    opened = open_model(model, None)
    find_store(open_dataset(folder, "cores"), opened)  # refuses a model that does not suit the cores
    return opened


def _slides_encoded(dataset: Dataset) -> dict[str, Any]:
    from raypath.tasks.embedding.stores import stores_of

    running = (folder for folder, run in stores_of(dataset) if run["state"] == "running")
    return next(map(slides_done, running), {})
