"""--model: ask a model about every core, and decide from that where each core's tumour is.

Most models have learned from H&E, and what they make of an immunostain is chance, or follows the DAB. So a call counts
only where the model finds the tissue like its training data: on the core itself, or on its punch in an H&E section.
"""

from collections import Counter, defaultdict
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import cv2

from raypath.errors import UsageError
from raypath.extract.cores import CoreOptions, cut_cores
from raypath.extract.stored import read_stored
from raypath.extract.work import Rows, Steps, Work, with_each_row
from raypath.io.files import PathLike
from raypath.models.bundle import Bundle
from raypath.recipes.load import load_recipe
from raypath.recipes.schema import Recipe, Review
from raypath.runtime.job import Job
from raypath.runtime.per_slide import preview_slides
from raypath.slides.reader import MAX_FINER
from raypath.store.dataset import Dataset
from raypath.store.flags import Reason
from raypath.store.manifest import Source
from raypath.store.pixels import decode, encode
from raypath.store.punches import by_punch
from raypath.store.shards import Record
from raypath.store.stains import is_he
from raypath.tasks.ihc.tissue_classes import stated_tissues
from raypath.tasks.ihc.tumor import TUMOR_FAILURE, TUMORS, Evidence, Tumor
from raypath.tasks.lookup import task_of
from raypath.tasks.tma_sections import join_sections
from raypath.tracking.registry import open_model
from raypath.words import EXCLUDE, count, some

_TUMOR = "tumor"
_UNLIKE_SLIDE = 0.5  # if this share of a slide's cores is unlike the training data, the others pass only by chance


@dataclass(frozen=True)
class TumorModel:
    """`name` is what the user gave, and `tumor_class` is the one of the model's classes that counts."""

    name: str
    bundle: Bundle
    tumor_class: str


def open_tumor_model(
    model: PathLike, recipe: Recipe, datasets: Sequence[Dataset], tracking_uri: str | None
) -> TumorModel:
    """`recipe` is the job's. Raises UsageError if the model cannot tell where tumour is in these cores."""
    bundle = open_model(model, tracking_uri)
    trained = bundle.recipe
    if recipe.review.max_novelty != Review().max_novelty:
        trained = load_recipe(trained, {"review.max_novelty": recipe.review.max_novelty})
    bundle = replace(bundle, recipe=trained)
    task_of(trained).plan_tissue_calls(read_stored, bundle)  # refuses a model of whole slides before any work
    tumor_class = trained.target or (_TUMOR if _TUMOR in trained.classes else None)
    if tumor_class is None:
        raise UsageError(
            f"{model} has the classes {some(trained.classes)}, of which none is `{_TUMOR}` or its target. Train it "
            "with --set target=CLASS, or leave out --model and give --set cells=tumor."
        )
    if datasets and trained.mpp < (1 - MAX_FINER) * datasets[0].recipe.mpp:
        raise UsageError(
            f"{datasets[0].folder} is at {datasets[0].recipe.mpp:g} µm/px, but {model} needs {trained.mpp:g}. "
            "Give `run ihc` the slides themselves."
        )
    return TumorModel(str(model), bundle, tumor_class)


def with_tumor(
    job: Job, sources: Sequence[Source], model: TumorModel, options: CoreOptions, datasets: Sequence[Dataset]
) -> list[Source]:
    """The slides, with the `Tumor` of each core among their options. The model's calls are kept for a later run."""
    trained = model.bundle.recipe
    read: Work = partial(cut_cores, trained, options)
    if datasets:
        read = partial(_read_resampled, datasets[0].recipe.mpp / trained.mpp)
    plan = task_of(trained).plan_tissue_calls(read, model.bundle)
    without_images = [replace(source, options=_without(source.options, "images")) for source in sources]
    ledger = preview_slides(job, without_images, plan, "Finding tumour", "tumor")
    notes = list(job.notes)
    cores = join_sections(job, ledger, list(ledger.rows()), datasets)
    job.notes = notes  # those on sections come once, with the scores
    failures = {slide.slide_id: slide.message for slide in ledger.slides() if slide.status == "failed"}

    found = find_tumor(cores, model.tumor_class, trained.classes)
    return [
        replace(source, options=source.options | {TUMORS: found.get(source.slide_id, {})} | _failure(source, failures))
        for source in sources
    ]


def _without(options: Record, key: str) -> Record:
    return {name: value for name, value in options.items() if name != key}


def _failure(source: Source, failures: dict[str, str]) -> Record:
    """A slide that the model could not read must not be scored as if there were no model."""
    return {TUMOR_FAILURE: failures[source.slide_id]} if source.slide_id in failures else {}


def _read_resampled(zoom: float, source: Source, threads: int) -> Steps:
    """A dataset's cores at the model's resolution."""

    def resampled(core: Record) -> Generator[Rows, None, None]:
        if not core["image"] or zoom == 1:
            yield [core]
            return
        image = cv2.resize(decode(core["image"]), None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
        yield [core | {"image": encode(image)}]

    return with_each_row(read_stored(source, threads), resampled)


def find_tumor(cores: Sequence[Record], tumor_class: str, classes: Sequence[str]) -> dict[str, dict[str, Tumor]]:
    """By slide and core id, for the present ones of `cores`. These have the model's calls, and their punches."""
    present = [core for core in cores if core["status"] == "present"]
    totals = Counter(core["slide_id"] for core in present)
    unlike = Counter(core["slide_id"] for core in present if core["is_unlike"])

    def is_trusted(core: Record) -> bool:
        return core["is_unlike"] is False and unlike[core["slide_id"]] < _UNLIKE_SLIDE * totals[core["slide_id"]]

    found: dict[str, dict[str, Tumor]] = defaultdict(dict)
    for sections in by_punch(present):
        on_he = [core for core in sections if is_he(core["stain"]) and is_trusted(core)]
        by_people = stated_tissues(sections, {})
        for core in sections:
            labelled = core | {"label": by_people[core["core_id"]].name}
            nearest_he = min(on_he, key=partial(_sections_apart, core), default=None)
            own = core if is_trusted(core) else None
            found[core["slide_id"]][core["core_id"]] = _decide(labelled, own, nearest_he, tumor_class, classes)
    return found


def _sections_apart(core: Record, other: Record) -> int:
    return abs((core["section_number"] or 0) - (other["section_number"] or 0))


def _decide(core: Record, own: Record | None, on_he: Record | None, tumor_class: str, classes: Sequence[str]) -> Tumor:
    """From the best evidence there is. `own` and `on_he` are the calls that can be trusted."""
    label = core["label"] if core["label"] in (*classes, EXCLUDE) else None
    if label and label != tumor_class:  # a person overrules a model
        return Tumor(Evidence.LABEL, False, label)
    if own and own["outline"]:
        return Tumor(Evidence.OUTLINE, own["tissue"] == tumor_class, own["tissue"], own["outline"])
    if label:
        return Tumor(Evidence.LABEL, True, label)
    call = on_he or own
    if call:
        evidence = Evidence.H_AND_E if on_he else Evidence.CLASS
        decided_by = f"{evidence}, in doubt: {call['doubt']}" if call["doubt"] else evidence
        # An outline does not carry over to another section, which is turned and stretched.
        return Tumor(decided_by, call["tissue"] == tumor_class, call["tissue"], by_look=bool(call["outline"]))
    expected = core["expected_label"] if core["expected_label"] in classes else None
    if expected and expected != tumor_class:
        return Tumor(Evidence.MAP, False, expected)
    return Tumor(Evidence.LOOK, True, None, by_look=True)


def model_notes(cores: Sequence[Record], model: TumorModel) -> list[str]:
    """On the scored `cores` for which the model did not decide, or was in doubt."""
    deciders = [(core["slide_id"], core["tumor_by"]) for core in cores if core["tumor_by"]]
    notes = [] if model.tumor_class == _TUMOR else [f"Only `{model.tumor_class}` counts: it is the model's target."]
    unaided = [slide_id for slide_id, decided_by in deciders if decided_by in (Evidence.LOOK, Evidence.MAP)]
    if unaided:
        notes.append(
            f"WARNING: the model did not decide where tumour is in {count(len(unaided), 'core')}, as it finds them "
            f"{Reason.UNLIKE}: those of {some(dict.fromkeys(unaided))}. There, tumour cells were told by their look, "
            "which takes normal epithelium for tumour unless the map calls the core normal. Add the block's H&E "
            "section to the manifest, with its `block` and `stain`; or teach the model this stain."
        )
    in_doubt = sum(", in doubt" in decided_by for _, decided_by in deciders)
    if in_doubt:
        notes.append(f"The model was in doubt about {count(in_doubt, 'core')}. See `tumor_by` in cores.csv.")
    return notes
