"""The tables of reviewed markers: each core's final scores with who gave them, and each patient's."""

from collections import Counter
from collections.abc import Mapping, Sequence

from raypath.extract.qupath_files import grid_files
from raypath.io.zips import to_zip
from raypath.review.answers import comments_of
from raypath.review.marker_review import MarkerReview
from raypath.review.markers import Marker
from raypath.review.rulings import FIGURES, ScoreSource, in_words, rules, ruling
from raypath.review.thresholds import Choice
from raypath.store.shards import Record
from raypath.tasks.ihc.patient_tables import PATIENT_FILES, marker_tables
from raypath.tasks.ihc.replicates import SCORES
from raypath.tasks.ihc.tissue_classes import Tissue
from raypath.words import count, some

GRIDS = "qupath.zip"


class ReviewedScores:
    """The scores after review, as they are at one moment. `columns` is by core id, for the cores of a marker."""

    def __init__(self, review: MarkerReview) -> None:
        self._review = review
        self._choices = [(marker, review.thresholds.choice(marker)) for marker in review.markers.all]
        self.columns: dict[str, Record] = {}
        answers = review.scores.answers()
        tissues = review.tissues(review.markers.rows)
        for marker, choice in self._choices:
            self.columns |= _of_marker(marker, choice, answers, tissues)

    def files(self) -> dict[str, bytes | str | None]:
        """The patients' tables and QuPath's grids, as the job writes them. None for a file that does not apply."""
        cores = [row | self.columns.get(core_id, {}) for core_id, row in self._review.markers.rows.items()]
        grids = grid_files(list(map(_for_qupath, cores)))
        return dict.fromkeys(PATIENT_FILES) | marker_tables(cores) | {GRIDS: to_zip(grids) if grids else None}

    def refused(self) -> list[Record]:
        return [answer | {"label": in_words(answer)} for answer in self._review.scores.refused()]

    def summary(self) -> str:
        sources = Counter(core["score_source"] for core in self.columns.values())
        summary = (
            f"{count(sources[ScoreSource.MACHINE], 'core')} with raypath's score, "
            f"{sources[ScoreSource.REVIEW]:,} overruled and {sources[ScoreSource.EXCLUDED]:,} excluded."
        )
        if sources[ScoreSource.SPLIT]:
            summary += f" Reviewers are split on excluding {sources[ScoreSource.SPLIT]:,} more, which have no score."
        chosen = [f"{marker.name} by {choice.reviewer}" for marker, choice in self._choices if choice.thresholds]
        return f"{summary} Thresholds were set for {some(chosen)}." if chosen else summary


def _for_qupath(core: Record) -> Record:
    """The job's reason for giving no score does not hold for a core that a reviewer has scored."""
    return core | {"unscored": None} if core.get("score_source") == ScoreSource.REVIEW else core


def _of_marker(
    marker: Marker, choice: Choice, answers: Mapping[str, Sequence[Record]], tissues: Mapping[str, Tissue]
) -> dict[str, Record]:
    thresholds = choice.thresholds or marker.job_thresholds
    scores = marker.scores(thresholds)
    shared: Record = {f"threshold_{grade}": density for grade, density in enumerate(thresholds, 1)}
    shared["thresholds_by"] = choice.reviewer if choice.thresholds else None
    shared["thresholds_set"] = choice.time if choice.thresholds else None

    columns = {}
    for place, core in enumerate(marker.cores):
        core_id = core["core_id"]
        tissue = tissues[core_id]
        measured = {name: scores[name][place] for name in SCORES}
        given = answers.get(core_id, [])
        columns[core_id] = {
            "marker": marker.name,
            "compartment": marker.compartment,
            **tissue.as_columns(),
            **_final_scores(core, measured, given, tissue),
            **_who_said_what(given),
            **{f"machine_{name}": value for name, value in measured.items()},
            "machine_unscored": core["unscored"],
            **shared,
        }
    return columns


def _final_scores(core: Record, measured: Record, answers: Sequence[Record], tissue: Tissue) -> Record:
    ruled = ruling(answers, tissue.name)
    if not ruled:
        return measured | {"cells": core["cells"], "score_source": None if core["unscored"] else ScoreSource.MACHINE}
    figures = {name: getattr(ruled, name) for name in FIGURES}
    return dict.fromkeys(SCORES) | figures | {"cells": None, "score_source": ruled.source}


def _who_said_what(answers: Sequence[Record]) -> Record:
    rulings = list(filter(rules, answers))
    return {
        "score_answers": "; ".join(f"{answer['reviewer']}: {in_words(answer)}" for answer in rulings),
        "score_comments": comments_of(answers),
        "score_answered": max((answer["time"] for answer in rulings), default=None),
    }
