"""Why a score that was given may be wrong, in the words that the user reads."""

from collections.abc import Sequence
from enum import StrEnum

from raypath.store.shards import Record
from raypath.tasks.ihc.stains import Stains
from raypath.words import count, some

FEWEST_POINTS = 3  # of the H-score. What adds less raises no doubt


class Doubt(StrEnum):
    GRAINS = "pigment: the brown is granular"
    YELLOW = "pigment: the brown is yellower than DAB"
    CLUMPS = "pigment: the brown spots are not shaped like nuclei"
    NO_NUCLEUS = "pigment: the brown spots have no blue nucleus"
    FILLED = "pigment: the brown fills the cells and is no membrane"
    MORE_PIGMENT = "pigment: brown grains are left out, but clumps may be counted"
    DEEP_STRETCH = "stained edge: a deep stretch of it is counted"
    DEEP_EDGE = "stained edge: most of the core is left out"
    NO_GLASS = "no glass: a tint may be read as DAB"
    REDDISH = "chromogen: redder than DAB"


def score_doubts(of_cells: Sequence[Doubt], stains: Stains, h_score: float) -> str | None:
    """A scored core's column of that name."""
    doubts = list(of_cells)
    if h_score >= FEWEST_POINTS and not stains.has_glass:
        doubts.append(Doubt.NO_GLASS)
    if stains.is_reddish:
        doubts.append(Doubt.REDDISH)
    return "; ".join(doubts) or None


def doubt_remarks(cores: Sequence[Record], stains: Stains | None) -> list[str]:
    """For the message of the cores' slide."""
    remarks = []
    if stains and stains.staining.can_be_scored and not stains.has_glass:
        remarks.append("No clear glass was seen, so the white point is assumed: a dim or tinted scan is read as stain.")
    doubted = [core for core in cores if core.get("score_doubts")]
    if doubted:
        reasons = some(sorted({core["score_doubts"] for core in doubted}), 2)
        remarks.append(f"Check {count(len(doubted), 'score')}, for what score_doubts in cores.csv says: {reasons}.")
    return remarks
