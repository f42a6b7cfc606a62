"""Tables of reviewed cores: labels to train and score on, each core's final class, and each patient's."""

from collections import Counter
from collections.abc import Mapping, Sequence

from raypath.io.tables import to_csv
from raypath.recipes.schema import Recipe
from raypath.review.answers import comments_of
from raypath.review.cores import Cores
from raypath.review.map_files import MapFile
from raypath.review.marker_exports import ReviewedScores
from raypath.review.verdicts import Verdicts
from raypath.store.columns import SCAN_MARK
from raypath.store.final_classes import DISPUTED, INPUT, MODEL, REVIEWED, class_and_source, foreign_classes, patients
from raypath.store.shards import Record
from raypath.words import EXCLUDE, count, some

_PLACE = ("core_id", "slide_id", "patient_id", "cohort", "row", "column", "map_row", "map_column", "x", "y", "status")
# The last three show whether an id still means the core that was labelled.
_LABEL_DETAILS = ("patient_id", "cohort", "source", "x", "y", SCAN_MARK)


def final_classes(cores: Cores, verdicts: Verdicts) -> list[Record]:
    """A row for each position. It has no column `label` or `predicted`, so no job takes it for truth or a result."""
    answers_by_core = verdicts.answers()
    rows = []
    for core in cores.rows.values():
        answers = answers_by_core.get(core["core_id"], [])
        votes = [answer for answer in answers if answer["label"]]
        final_class, source = class_and_source(core, votes)
        row = {name: core[name] for name in _PLACE}
        row |= {
            SCAN_MARK: cores.scan_mark(core),
            "final_class": final_class,
            "source": source,
            "model_class": core["predicted"],
            "reason": core["reason"],
            "answers": "; ".join(f"{vote['reviewer']}: {vote['label']}" for vote in votes),
            "comments": comments_of(answers),
            "answered": max((vote["time"] for vote in votes), default=None),
            "accepted_with_page": all(vote["how"] == "page" for vote in votes) if votes else None,
        }
        row |= {name: core[name] for name in ("punch_id", "section_number", "stain")}
        rows.append(row)
    return rows


def _label(final_class: str | None, source: str | None) -> str | None:
    """What people said of a core. A disputed one is excluded, or `train` would use the dataset's label."""
    if source == DISPUTED:
        return EXCLUDE
    return final_class if source in (REVIEWED, INPUT) else None


def peoples_labels(cores: Cores, verdicts: Verdicts) -> dict[str, str]:
    """By core id, the labels of labels.csv for the present cores."""
    answers_by_core = verdicts.answers()
    found = {}
    for core_id, core in cores.rows.items():
        if core["status"] != "present" or not (core["label"] or core_id in answers_by_core):
            continue
        votes = [answer for answer in answers_by_core.get(core_id, []) if answer["label"]]
        label = _label(*class_and_source(core, votes))
        if label:
            found[core_id] = label
    return found


def labels(finals: Sequence[Record], recipe: Recipe) -> str:
    """labels.csv: only what people said."""
    label_columns = list(dict.fromkeys(["label", recipe.label_column]))
    rows = []
    for core in finals:
        label = _label(core["final_class"], core["source"])
        if not label:
            continue
        details = {name: core[name] for name in ("core_id", *_LABEL_DETAILS)}
        rows.append(details | dict.fromkeys(label_columns, label))
    return to_csv(rows, ["core_id", *label_columns, *_LABEL_DETAILS])


def _refused_row(answer: Record) -> Record:
    row = {name: answer[name] for name in ("core_id", "reviewer", "time")}
    row["answer"] = answer["label"]
    return row | {name: answer[name] for name in ("comment", "x", "y", "cause")}


def export_cores(
    cores: Cores, verdicts: Verdicts, recipe: Recipe, maps: Mapping[str, MapFile], scores: ReviewedScores | None = None
) -> tuple[dict[str, bytes | str | None], str]:
    """The content of each file, None for one that does not apply; and a summary. `scores` are those of `run ihc`."""
    from raypath.review.workbook import map_workbook

    finals = final_classes(cores, verdicts)
    classes = verdicts.classes()
    refused = [_refused_row(answer) for answer in (*verdicts.refused(), *(scores.refused() if scores else ()))]
    files: dict[str, bytes | str | None] = {
        "labels.csv": labels(finals, recipe),
        "map.xlsx": map_workbook(finals, classes, maps) if any(core["row"] for core in finals) else None,
    }
    refusals = {"refused.csv": to_csv(refused) if refused else None}
    if scores:
        scored = [core | scores.columns.get(core["core_id"], {}) for core in finals]
        return scores.files() | {"final.csv": to_csv(scored)} | files | refusals, scores.summary()

    people = patients(finals, classes, recipe)
    files |= {"patients.csv": to_csv(people) if people else None, "final.csv": to_csv(finals)} | refusals
    summary = _summary(finals)
    foreign = foreign_classes(finals, recipe)
    if people and recipe.target and foreign:
        summary += (
            f" The recipe has no class {some(foreign)}, which may or may not be {recipe.target}: "
            f"any_{recipe.target} is empty where that matters. Give those cores one of the recipe's classes."
        )
    return files, summary


def _summary(finals: Sequence[Record]) -> str:
    """How many cores were reviewed. As in the page, controls are counted separately."""
    sources = Counter(core["source"] for core in finals if core["status"] == "present")
    summary = f"{sources[REVIEWED]:,} of {count(sources.total(), 'core')} reviewed."
    if sources[DISPUTED]:
        summary += f" Reviewers are split on {sources[DISPUTED]:,} more, which labels.csv excludes."
    controls = sum(core["status"] == "control" and bool(core["answers"]) for core in finals)
    if controls:
        summary += f" Also answered: {count(controls, 'control')}."
    if sources[MODEL]:
        summary += f" labels.csv leaves out the {sources[MODEL]:,} that only the model has seen."
    return summary
