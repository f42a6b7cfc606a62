"""Score an adapted model on the patients that can be held out, and say how little that may show."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from raypath.models.bundle import Bundle
from raypath.reports.page import Report
from raypath.reports.trials import Trial, trials_section
from raypath.runtime.job import Job
from raypath.tasks.study import Study
from raypath.tasks.task import Training
from raypath.training.splits import group_patients
from raypath.words import count, listed

_ENOUGH_PATIENTS = 20  # with fewer, one patient can move a score by over 0.05


def score_adapted(job: Job, study: Study, training: Training, bundle: Bundle, trials: Sequence[Trial]) -> Report:
    assert study.parent
    noun = study.task.noun
    job.run["adapted_from"] = study.parent.recipe.name
    job.run["seen"] = bundle.seen.to_json()  # cv/ inherits it, as a truth may name a patient of the parent
    known = int(study.known_to_parent.sum())
    if known:
        job.notes.append(f"Not scored: {count(known, noun)} from patients whom the first model has seen.")
    if not study.scored.any():
        finding = (
            f"Adapted to {count(len(study.samples), noun)}. Too few new patients could be held out, so there is no "
            "score, and nothing shows whether it is better than the first model: evaluate both on other patients."
        )
        return Report("Training", finding, [trials_section(trials)])
    report = training.score_held_out(bundle, trials)
    return replace(report, finding=" ".join([report.finding, *_caveats(study)]))


def _caveats(study: Study) -> list[str]:
    scored = study.scored
    sentences = []
    if study.parent and not study.parent.seen.complete:
        sentences.append("The first model may have learned from these patients, and then the score is too good.")
    patients = len(np.unique(group_patients(study.rows)[scored]))
    if patients < _ENOUGH_PATIENTS:
        sentences.append(f"With {count(patients, 'patient')} held out, this is only a rough check.")
    if study.recipe.learns_from_outlines:
        untested = [] if study.labels[scored].any() else [str(study.recipe.target)]
    else:
        untested = [name for number, name in enumerate(study.recipe.classes) if number not in study.labels[scored]]
    if untested:
        sentences.append(f"It says nothing of {listed(untested, 'or')}, of which none could be held out.")
    return sentences
