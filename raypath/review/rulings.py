"""Reviewers' own scores of cores, and what follows from them all."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import median

from raypath.recipes.schema import UNCERTAIN
from raypath.review.answers import Answers
from raypath.review.cores import Cores
from raypath.review.markers import Markers
from raypath.review.requests import ScoreAnswers
from raypath.store.final_classes import DISPUTED, REVIEWED, majority
from raypath.store.review_log import Log
from raypath.store.shards import Record
from raypath.words import EXCLUDE

FIGURES = ("h_score", "positive_percent")  # those that a reviewer can give
NO_SCORE: Record = {"h_score": None, "positive_percent": None, "excluded": False, "comment": ""}
_KIND = "score"


class ScoreSource(StrEnum):
    """Where a core's final scores come from, or why it has none."""

    MACHINE = "machine"
    REVIEW = REVIEWED
    EXCLUDED = "excluded"
    SPLIT = DISPUTED


@dataclass(frozen=True)
class Ruling:
    """It replaces all of the machine's figures, since they rest on the cells that a person has rejected."""

    source: ScoreSource
    h_score: float | None = None
    positive_percent: float | None = None


class ReviewersScores(Answers):
    """An answer has an H-score, a positive share, an exclusion, a comment, or several of these."""

    noun = "score"

    def __init__(self, markers: Markers, cores: Cores, log: Log, started: str) -> None:
        super().__init__(_KIND, NO_SCORE, cores, log, started)
        self._markers = markers

    def save(self, given: ScoreAnswers) -> None:
        """All answers or none. Raises RaypathError."""
        self._save(given.reviewer, given.answers)

    def _circumstances(self, core_id: str) -> Record:
        return {"compartment": self._markers.stained(core_id)["compartment"]}

    def _why_void(self, entry: Record) -> str | None:
        """A score of nuclei says nothing of membranes. An exclusion is of the tissue, so it holds for both."""
        compartment = self._markers.rows[entry["core_id"]]["compartment"]
        if entry["compartment"] != compartment and rules(entry) and not entry["excluded"]:
            return f"it is of the {entry['compartment']}, and the {compartment} is measured now"
        return None


def rules(answer: Record) -> bool:
    """Whether it is more than a comment."""
    return answer["excluded"] or any(answer[name] is not None for name in FIGURES)


def ruling(answers: Sequence[Record], final_class: str | None) -> Ruling | None:
    """None where the machine's score stands.

    Most reviewers decide whether the core is excluded. If it is not, each figure is the median of those given.
    """
    if final_class == EXCLUDE:
        return Ruling(ScoreSource.EXCLUDED)
    votes = [ScoreSource.EXCLUDED if answer["excluded"] else ScoreSource.REVIEW for answer in answers if rules(answer)]
    if not votes:
        return None
    winner = majority(votes)
    if winner == UNCERTAIN:
        return Ruling(ScoreSource.SPLIT)
    if winner == ScoreSource.EXCLUDED:
        return Ruling(ScoreSource.EXCLUDED)
    figures = {}
    for name in FIGURES:
        given = [answer[name] for answer in answers if answer[name] is not None and not answer["excluded"]]
        figures[name] = round(median(given), 2) if given else None
    return Ruling(ScoreSource.REVIEW, **figures)


def in_words(answer: Record) -> str:
    """Such as `h_score 120, positive_percent 60`. Empty for a comment alone."""
    if answer["excluded"]:
        return "excluded"
    return ", ".join(f"{name} {answer[name]:g}" for name in FIGURES if answer[name] is not None)
