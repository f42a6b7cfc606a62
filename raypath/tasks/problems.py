"""What a report must say first of the slides that gave no result, or no settled one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from raypath.reports.failures import all_failed, failure_words
from raypath.reports.page import Report, Section
from raypath.runtime.job import Job
from raypath.store.dataset import Dataset
from raypath.store.flags import Reason, is_flagged
from raypath.store.shards import Record
from raypath.words import count, some

DISTRUST = "Do not trust these predictions. Check the resolution and the stain, or train with data like this."


def failed_to_cut(datasets: Iterable[Dataset]) -> int:
    return sum(slide.status == "failed" for dataset in datasets for slide in dataset.ledger.slides())


def unlike_warning(slides: Sequence[Record]) -> list[str]:
    """A note, if any of these results is flagged as unlike the training data."""
    unlike = [slide["slide_id"] for slide in slides if is_flagged(slide, Reason.UNLIKE)]
    if not unlike:
        return []
    return [f"WARNING: {len(unlike):,} of {count(len(slides), 'slide')} {Reason.UNLIKE}: {some(unlike)}. {DISTRUST}"]


def with_problems(report: Report, job: Job) -> Report:
    """The report, led by the slides that failed or need review. The counts are those that MLflow gets."""
    failed = [slide for slide in job.problems if slide.status == "failed"]
    causes = [{"slide": slide.slide_id, "message": slide.message} for slide in failed]
    report = replace(report, sections=[Section("Slides that failed", rows=causes), *report.sections])
    if failed and len(failed) == job.metrics["slides"]:
        return replace(report, finding=all_failed(failed))

    sentences = [report.finding, failure_words(job.metrics)]
    alerts = list(report.alerts)
    unsettled = [slide.slide_id for slide in job.problems if slide.status == "needs_review"]
    if unsettled:
        job.metrics["slides_unsettled"] = len(unsettled)
        sentences.append(f"{count(len(unsettled), 'slide')} with an unsettled map or grid got no patients.")
        alerts.append(f"To settle {some(unsettled)}, run: {job.review_command}")
    return replace(report, finding=" ".join(filter(None, sentences)), alerts=alerts)
