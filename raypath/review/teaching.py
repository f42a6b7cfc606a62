"""Teaching a model in the page: encoding the cores, asking for them, and finishing."""

import threading
from functools import partial
from pathlib import Path
from typing import Any

from raypath.errors import RaypathError, UsageError
from raypath.io.files import PathLike, digest
from raypath.models.bundle import Bundle
from raypath.review.checks import Checks
from raypath.review.finish_job import outcome, start_finishing
from raypath.review.open_review import OpenReview
from raypath.review.page_job import PageJob, StartJob, slides_done
from raypath.review.questions import Questions
from raypath.review.requests import ClassChange, TeachingStep
from raypath.review.wording import for_the_page
from raypath.store.dataset import Dataset, open_dataset
from raypath.store.finished import has_results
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
        self._finishing: PageJob | None = None
        self._fault: str | None = None  # why the labeller could not be made

    @property
    def has_job(self) -> bool:
        return _is_running(self._encoding) or self.is_finishing

    @property
    def is_finishing(self) -> bool:
        return _is_running(self._finishing)

    def take(self, review: OpenReview, given: TeachingStep) -> dict[str, Any]:
        """Do the step, and give the state that follows. Raises RaypathError."""
        _require_teachable(review)
        reviewer = given.reviewer
        origin = {"has_model": self._model is not None}
        if given.step == "pause":
            self.pause()
        with self._lock:
            if review is not self._review:
                self._turn_to(review, reviewer)
            if given.step == "start":
                self._start(review, reviewer)
            self._follow_encoding(review, reviewer)
            if not self._questions:
                return origin | self._state_without_questions(review)
            if given.step == "check":
                self._questions.start_check(reviewer)
            elif given.step == "stop":
                self._questions.stop_check(reviewer)
            state = self._questions.state(reviewer)
            return origin | {"stage": "ready", "has_results": has_results(review.results.folder)} | state

    def pause(self) -> None:
        """End the encoding, if it runs. The next start goes on with the slides that are left."""
        with self._lock:
            if self._encoding:
                self._encoding.stop()
            self._encoding = None

    def finish(self, review: OpenReview) -> None:
        """Start the job that makes the model and the results, unless it is running. Raises UsageError."""
        _require_teachable(review)
        with self._lock:
            if self.is_finishing:
                return
            if self._finishing:
                self._finishing.close()
            self._finishing = start_finishing(self._start_job, review.results.folder, self._model)

    def finishing(self, review: OpenReview) -> dict[str, Any]:
        """The state of that job. Raises UsageError."""
        with self._lock:
            state = self._finishing.state() if self._finishing else {"state": "finished"}
        return state | outcome(review.results.folder) if state["state"] == "finished" else state

    def close(self) -> None:
        self._end_encoding()
        if self._finishing:
            self._finishing.close()

    def _end_encoding(self) -> None:
        if self._encoding:
            self._encoding.close()
        self._encoding = None

    def _turn_to(self, review: OpenReview, reviewer: str) -> None:
        self._review = review
        self._questions = None
        self._fault = None
        if _is_running(self._encoding):
            return
        self._end_encoding()  # if it failed, the job that has run since may have mended the cause
        if self._was_started(review):
            self._load(review, reviewer)

    def _was_started(self, review: OpenReview) -> bool:
        starts = review.results.log.entries(_KIND)
        return bool(starts) and starts[-1]["model"] == self._model_identity

    def _start(self, review: OpenReview, reviewer: str) -> None:
        if self._questions or _is_running(self._encoding):
            return
        self._end_encoding()
        if not self._was_started(review):
            review.results.log.append(_KIND, reviewer, [{"model": self._model_identity}])
        self._load(review, reviewer)
        if self._questions or self._fault:
            return
        folder = review.results.folder
        words = ["run", "embed", str(folder)]
        dataset = open_dataset(folder, "cores")
        encoder = _encoding_model(dataset, self._model)
        if encoder:
            words += ["--model", str(encoder.folder)]
        self._encoding = PageJob(self._start_job, words, partial(_slides_encoded, dataset))

    def _follow_encoding(self, review: OpenReview, reviewer: str) -> None:
        """If the job has ended and the features are still not whole, it is kept, and shown as failed."""
        if not self._encoding or self._encoding.is_running or self._encoding.has_failed:
            return
        self._load(review, reviewer)
        if self._questions or self._fault:
            self._end_encoding()

    def _state_without_questions(self, review: OpenReview) -> dict[str, Any]:
        if self._fault:
            return {"stage": "failed", "lines": [self._fault]}
        if not self._encoding:
            was_started = self._was_started(review)
            had_other_start = bool(review.results.log.entries(_KIND)) and not was_started
            return {"stage": "off", "was_started": was_started, "had_other_start": had_other_start}
        if self._encoding.is_running:
            return {"stage": "encoding"} | self._encoding.progress()
        failure = self._encoding.failure()
        return failure | {"stage": "failed", "lines": [for_the_page(line) for line in failure["lines"]]}

    def _load(self, review: OpenReview, reviewer: str) -> None:
        """Make the labeller, if the features are there."""
        from raypath.tasks.classify.labeller import Labeller
        from raypath.tasks.embedding.stores import find_store

        assert review.cores
        assert review.verdicts
        results = review.results
        self._fault = None
        try:
            dataset = open_dataset(results.folder, "cores")
            if not find_store(dataset, _encoding_model(dataset, self._model)):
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
    from raypath.tracking.registry import open_model

    if read_run(folder)["job"] != "cores":
        raise UsageError(f"{folder} is no output of `raypath run cores`, so it cannot be taught on. Leave out --model.")
    opened = open_model(model, None)
    _encoding_model(open_dataset(folder, "cores"), opened)  # refuses one that is no classifier
    return opened


def _require_teachable(review: OpenReview) -> None:
    if not review.can_teach():
        raise UsageError("Only a dataset with cores that `raypath run cores` has cut out can be taught on.")


def _is_running(job: PageJob | None) -> bool:
    return bool(job and job.is_running)


def _encoding_model(dataset: Dataset, model: Bundle | None) -> Bundle | None:
    from raypath.tasks.classify.starting_model import encoding_model  # slow to import, and few reviews teach

    return encoding_model(dataset, model)


def _slides_encoded(dataset: Dataset) -> dict[str, Any]:
    from raypath.tasks.embedding.stores import stores_of

    running = (folder for folder, run in stores_of(dataset) if run["state"] == "running")
    return next(map(slides_done, running), {})
