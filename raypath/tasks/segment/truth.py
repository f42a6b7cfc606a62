"""Give each segmented slide its annotation file or its diagnosis, and refuse slides that cannot be scored fairly."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from raypath.annotations.read import find_annotation_files
from raypath.errors import UsageError
from raypath.evaluation.identity import Truth
from raypath.evaluation.leaks import Doubts, Match, patient_notes, refuse_leaks
from raypath.evaluation.results import Result, Results
from raypath.io.files import as_path
from raypath.io.tables import TABLE_SUFFIXES, Row, read_table
from raypath.recipes.schema import Recipe
from raypath.reports.failures import all_failed
from raypath.store.columns import tidy_columns
from raypath.store.dataset import NOT_CUT, is_output, open_dataset, stored_annotation
from raypath.store.ledger import Ledger, SlideRecord
from raypath.store.manifest import Source, file_in, find_sources
from raypath.store.output import read_run
from raypath.store.shards import Record
from raypath.store.slide_ids import SlideIds
from raypath.tasks.segment.diagnoses import holds_target, spelt_as_diagnosis
from raypath.tasks.segment.ignored import Ignored, ignored_areas
from raypath.tasks.slide_results import SlideResults
from raypath.words import EXCLUDE, NEGATIVE, POSITIVE, some

_OUTLINE_FOLDERS = ("geojson", "asap")  # of a `predict` folder


@dataclass(frozen=True)
class Case:
    """A segmented slide that has an annotation file or a diagnosis."""

    segments: SlideResults  # the results that it is among
    match: Match
    source: Source  # with the annotation file, and the truth's path if the slide has moved
    ignored: Ignored | None  # where the truth is a dataset
    holds_target: bool | None = None  # by its diagnosis, where it has no annotation file

    @property
    def slide_id(self) -> str:
        return self.match.identity.slide_id

    @property
    def row(self) -> Record:
        """Its stored result, with the patient that the truth names."""
        return self.match.row


@dataclass(frozen=True)
class SlideCounts:
    """The slides that were not scored, by cause, and the scored ones that are in doubt."""

    unannotated: int
    failed_in_predict: int
    not_cut: int
    not_predicted: int
    doubts: Doubts
    slides_failed: int = 0  # in scoring
    only_rated: int = 0  # whose files outline regions for raters, and name no classes

    def to_json(self) -> dict[str, int]:
        return {
            "unannotated": self.unannotated,
            "failed_in_predict": self.failed_in_predict,
            NOT_CUT: self.not_cut,
            "not_predicted": self.not_predicted,
            **asdict(self.doubts),
            "slides_failed": self.slides_failed,
            "only_rated": self.only_rated,
        }


@dataclass(frozen=True)
class Matched:
    """The slides of results that are scored together."""

    cases: list[Case]
    unannotated: list[Result]
    failed: list[SlideRecord]  # in `predict`
    counts: SlideCounts
    notes: list[str]


def as_results(segments: SlideResults) -> Results:
    """The slides as the checks that all tasks share take them. A model knows a slide as a core of the same id."""
    samples = [Result.of(slide | {"core_id": slide["slide_id"]}) for slide in segments.slides]
    return Results.of_run(segments.folder, segments.run, samples)


def match_slides(parts: Sequence[SlideResults], truth_path: Path, recipe: Recipe) -> Matched:
    """Raises UsageError if the truth says nothing of any slide, or the model learned from one of which it does."""
    results = [as_results(part) for part in parts]
    recorded = [slide for part in parts for slide in Ledger(part.folder).slides()]
    failed = [slide for slide in recorded if slide.status == "failed"]
    if failed and not any(part.slides for part in parts):
        raise UsageError(f"{some(part.folder for part in parts)} has no result to score. {all_failed(failed)}")
    paths = {slide.slide_id: as_path(slide.path) for slide in failed}
    paths |= {row["slide_id"]: as_path(row["path"]) for part in parts for row in part.slides}

    listed, notes = _read_truth(truth_path, paths, recipe)
    truths = {slide_id: Truth.of(source.columns) for slide_id, source in listed.items()}
    annotated = {
        slide_id: source
        for slide_id, source in listed.items()
        if source.annotation or holds_target(source.columns, recipe) is not None
    }
    ignored = ignored_areas(open_dataset(truth_path, "tile")) if is_output(truth_path) else {}
    cases = []
    unannotated = []
    for part, part_results in zip(parts, results, strict=True):
        for result in part_results.samples:
            slide_id = result.identity.slide_id
            in_truth = annotated.get(slide_id)
            if in_truth is None:
                unannotated.append(result)
                continue
            match = Match.of(result, truths[slide_id], part_results.seen)
            source = _with_annotation(part.source(result.row), in_truth)
            diagnosis = None if in_truth.annotation else holds_target(in_truth.columns, recipe)
            cases.append(Case(part, match, source, ignored.get(in_truth.slide_id), diagnosis))
    if not cases:
        with_result = some(result.identity.slide_id for result in unannotated)
        raise UsageError(
            f"{truth_path} has annotations or diagnoses for {some(annotated) or 'no slide'}, but the slides with a "
            f"result are {with_result or 'none'}. Use the same slide ids in both."
        )

    _refuse_own_outlines(cases)
    counts = SlideCounts(
        unannotated=len(unannotated),
        failed_in_predict=len(failed),
        not_cut=sum(part_results.not_cut for part_results in results),
        not_predicted=len(annotated.keys() - paths.keys()),
        doubts=refuse_leaks(results, [case.match for case in cases], truths, truth_path, "slide"),
    )
    notes += patient_notes(results, [case.match.identity for case in cases])
    return Matched(cases, unannotated, failed, counts, notes)


def truth_recipe(recipe: Recipe, truth_path: Path) -> Recipe:
    """The recipe to read the truth's annotations with. A dataset's classes were renamed when it was cut."""
    already_renamed = read_run(truth_path, "tile")["recipe"]["class_map"] if is_output(truth_path) else {}
    return recipe.model_copy(update={"class_map": recipe.class_map_after(already_renamed)})


def _with_annotation(predicted: Source, in_truth: Source) -> Source:
    """The slide as it was predicted, with the truth's annotation file. The truth's path wins if a file is there."""
    path = in_truth.path if in_truth.path.exists() else predicted.path
    return replace(predicted, path=path, annotation=in_truth.annotation)


def _refuse_own_outlines(cases: Sequence[Case]) -> None:
    for case in cases:
        file = case.source.annotation
        results = case.segments.folder
        if file and file.parent.name in _OUTLINE_FOLDERS and file.parent.parent.resolve() == results.resolve():
            raise UsageError(
                f"{file} is a part of the results, so the model would be scored against itself. "
                f"If you have corrected these outlines, copy them out of {results} and give the copies as --truth."
            )


def _read_truth(truth_path: Path, paths: Mapping[str, Path], recipe: Recipe) -> tuple[dict[str, Source], list[str]]:
    """What the truth says of each slide, by the id that the results know it under; and notes.

    `paths` are the files of the results' slides, by id.
    """
    if not truth_path.exists():
        raise UsageError(f"{truth_path}: there is no such file or folder. Check the path of --truth.")
    if is_output(truth_path):
        return _by_result_id(_read_dataset(truth_path), paths), []
    if truth_path.suffix.lower() in TABLE_SUFFIXES and truth_path.is_file():
        return _by_result_id(_read_table(truth_path, paths, recipe), paths), []
    files, notes = find_annotation_files(truth_path.absolute(), paths)
    return {slide_id: Source(slide_id, paths[slide_id], annotation=file) for slide_id, file in files.items()}, notes


def _by_result_id(sources: Sequence[Source], paths: Mapping[str, Path]) -> dict[str, Source]:
    """A slide that the truth and the results call by different ids is recognised by its file."""
    listed = {source.slide_id: source for source in sources}
    unlisted_ids = {path.resolve(): slide_id for slide_id, path in paths.items() if slide_id not in listed}
    if not unlisted_ids:
        return listed
    for source in sources:
        if source.slide_id in paths:
            continue
        result_id = unlisted_ids.pop(source.path.resolve(), None)
        if result_id:
            listed[result_id] = listed.pop(source.slide_id)
    return listed


def _read_dataset(folder: Path) -> list[Source]:
    sources = []
    for source in open_dataset(folder, "tile").sources():
        file = stored_annotation(folder, source.slide_id)
        sources.append(replace(source, shard=None, annotation=file if file.is_file() else None))
    return sources


def _read_table(table: Path, paths: Mapping[str, Path], recipe: Recipe) -> list[Source]:
    """A manifest, or a table that only gives each slide id its annotation file or its label."""
    rows = read_table(table, ("path", "slide_id"), ("annotation", "label"))
    sources = find_sources(table)[0] if any(row["path"] for row in rows) else _by_slide_id(table, rows, paths)
    if any(source.annotation for source in sources):
        return sources
    return _as_diagnoses(table, sources, recipe)


def _as_diagnoses(table: Path, sources: Sequence[Source], recipe: Recipe) -> list[Source]:
    """Raises UsageError for any other label, since to leave those slides out could leave only the easy ones."""
    diagnosed = [
        replace(
            source, columns={**source.columns, "label": spelt_as_diagnosis(source.columns.get("label", ""), recipe)}
        )
        for source in sources
    ]
    labels = {source.columns["label"] for source in diagnosed if holds_target(source.columns, recipe) is None}
    if unknown := sorted(labels - {"", EXCLUDE}):
        raise UsageError(
            f"{table}: a label must say whether the slide holds {recipe.target}, but there is {some(unknown)}. "
            f"Write `{POSITIVE}`, `{NEGATIVE}` or `{EXCLUDE}`, or give annotation files in a column `annotation`."
        )
    return diagnosed


def _by_slide_id(table: Path, rows: Sequence[Row], paths: Mapping[str, Path]) -> list[Source]:
    sources: dict[str, Source] = {}
    slide_ids = SlideIds(paths)
    for row in rows:
        slide_id = slide_ids.meant_by(row["slide_id"])
        if not slide_id or slide_id in sources:
            raise UsageError(f"{row.where}: slide_id '{slide_id}' is empty or stands twice. Give each slide one row.")
        file = file_in(row, "annotation", table.absolute().parent)
        path = paths.get(slide_id, Path())
        sources[slide_id] = Source(slide_id, path, annotation=file, columns=tidy_columns(row.cells))
    return list(sources.values())
