"""Trials: their section in the report of a training, and the report of `run tune`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from raypath.models.bundle import Member
from raypath.reports import plots
from raypath.reports.colours import BLUE, GREY, ORANGE
from raypath.reports.page import Picture, Report, Section
from raypath.words import count

TUNED = "Tuning chose the settings, so this may be a little too good."

_LOSSES = {"train_loss": "Training loss", "validation_loss": "Validation loss"}
_ON_CROPS = " A segmenter's are of sampled crops at a cut-off of 0.5, and serve only to compare epochs and trials."


@dataclass(frozen=True)
class Trial:
    """`history` has the scores of each epoch, and `members` are what was kept of them."""

    name: str
    history: Sequence[dict[str, float]]
    members: Sequence[Member]

    def scores(self, member: Member) -> dict[str, float]:
        """A head on a frozen encoder has no epochs, and one step."""
        return self.history[(member.epoch or 1) - 1]


def held_out_words(unit: str, selected: bool) -> str:
    """Whose scores a training gives. `selected` is for one without a test fold."""
    return f"validation {unit}, which also chose the model" if selected else f"held-out {unit}"


def trials_section(trials: Sequence[Trial]) -> Section:
    rows = [_row(trial, member) for trial in trials for member in trial.members]
    trained = [trial for trial in trials if len(trial.history) > 1]
    pictures = []
    for key, label in _LOSSES.items() if trained else ():
        lines = [_line(trial, key, len(trained)) for trial in trained]
        chart = plots.by_epoch(lines, label)
        pictures.append(Picture(chart, f"{label} of each trial. Dots are the kept epochs.", key, anonymous=True))
    text = "Scores are those of the epoch that was kept." if trained else ""
    return Section("Trials", text + (_ON_CROPS if "validation_dice" in rows[0] else ""), pictures, rows)


def _row(trial: Trial, member: Member) -> dict[str, Any]:
    scores = trial.scores(member)
    kept = f"{member.epoch} of {len(trial.history)}" if member.epoch else None
    row = {"trial": trial.name, "α": None if member.alpha is None else f"{member.alpha:g}", "kept epoch": kept}
    own = {} if member.alpha is None else {"V": scores[f"v_alpha{member.alpha:g}"]}
    return row | {key: value for key, value in scores.items() if not key.startswith("v_")} | own


def _line(trial: Trial, key: str, trials: int) -> plots.Line:
    """Where trials are too many for a key, the seeds of a fold share a look; and then the folds of a network."""
    name = trial.name
    if trials > plots.MOST_IN_KEY:
        name = re.sub(r"-seed\d+$", "", name) if name.startswith("fold") else re.sub(r"-fold\d+-seed\d+$", "", name)
    kept = [(member.epoch or 1, trial.scores(member)[key]) for member in trial.members]
    return plots.Line(name, range(1, len(trial.history) + 1), [step[key] for step in trial.history], dots=kept)


def tuning_report(metrics: Mapping[str, Any], trials: Sequence[Mapping[str, Any]], best: str) -> Report:
    """The first of `trials` is the recipe as it was, and `best` is the name of the one that was chosen."""
    unchanged = trials[0]["trial"]
    finding = (
        f"The best of {count(metrics['trials'], 'trial')} has a loss of {metrics['best']['validation_loss']:.3f} "
        "on the validation data that chose it"
    )
    if best == unchanged:
        finding += ". The recipe as it was did best."
    elif metrics["unchanged"]:
        finding += f", against {metrics['unchanged']['validation_loss']:.3f} for the recipe as it was."
    else:
        finding += "."
    losses = {trial["trial"]: trial["validation_loss"] for trial in trials if trial["state"] == "finished"}
    kinds = dict.fromkeys(losses, "other trials") | {unchanged: "recipe as it was", best: "chosen"}
    chart = plots.bars(
        losses, "Validation loss", "Trials", {"chosen": ORANGE, "recipe as it was": GREY, "other trials": BLUE}, kinds
    )
    picture = Picture(chart, "The trials that ran to their end.", "trials", anonymous=True)
    ranked = sorted(trials, key=lambda trial: losses.get(trial["trial"], np.inf))
    text = (
        "The best comes first, and recipe.yaml holds it. An empty setting is the recipe's own. "
        "Scores are the mean over the epochs that a training would keep. Those of a trial that was stopped early are "
        "of its first steps only, and do not compare with the rest."
    )
    text += _ON_CROPS if "validation_dice" in metrics["best"] else ""
    return Report("Tuning", finding, [Section("Trials", text, [picture], ranked, table_first=True)])
