"""Finish teaching: a registered model, and results for every core that say whose each class is."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from raypath.errors import UsageError
from raypath.extract.cores import CoreOptions
from raypath.io.files import PathLike, as_path, is_remote, real_name
from raypath.models.bundle import Bundle, read_bundle
from raypath.recipes.schema import UNCERTAIN
from raypath.runtime.job import Destination, Outcome
from raypath.store.carried_answers import carry_answers, holding_answers, own_answers
from raypath.store.columns import pack_columns, scan_mark, unpack_columns, with_columns
from raypath.store.dataset import Dataset, is_output, open_dataset
from raypath.store.final_classes import MODEL, class_and_source
from raypath.store.finished import FINISHED, MODEL_FOLDER, RESULTS_FOLDER, TAUGHT
from raypath.store.flags import flag_columns
from raypath.store.output import Output, is_running, read_run
from raypath.store.patients import lookalike_notes
from raypath.store.review_log import Log, why_another_core
from raypath.store.shards import Record
from raypath.tasks import footprints
from raypath.tasks.classify.prediction import predict_cores
from raypath.tasks.classify.task import TASK
from raypath.tasks.classify.taught_model import Taught, sentences, write_model
from raypath.tasks.predicting import open_prediction
from raypath.tasks.problems import with_problems
from raypath.tasks.task import PredictOptions
from raypath.tasks.tma_maps import MapOptions
from raypath.words import EXCLUDE, canonical, command, count

Answers = Mapping[str, Sequence[Record]]  # by core id, each reviewer's answer as the review's log holds it


def finish(taught: Taught, out: PathLike | None, answers: Answers, tracking_uri: str | None) -> Outcome:
    """Write model/ and results/ below `out`, and give the outcome of the results. Raises RaypathError.

    Those of an earlier finishing are replaced. MLflow keeps that model, and results/ keeps the answers given there.
    """
    folder = as_path(out) if out else taught.dataset.folder / FINISHED
    if answers and is_remote(folder):
        raise UsageError(f"{folder}: the answers go with the results, and a review needs a local folder. Give one.")
    _require_same_cores(taught.dataset)
    for part in (MODEL_FOLDER, RESULTS_FOLDER):
        _require_replaceable(folder / part, taught.dataset)
    model = write_model(taught, Destination(folder / MODEL_FOLDER, True, None, tracking_uri))
    where = Destination(folder / RESULTS_FOLDER, True, None, tracking_uri)
    return _write_results(taught, read_bundle(model.out), answers, where, model.notes)


def has_enough_labels(labels: Mapping[str, str]) -> bool:
    """Whether people have given two classes.

    A starting model does not make up for them: a taught model takes the dataset as familiar, so finishing would only
    lift the flags from the first model's mistakes.
    """
    return len(set(labels.values()) - {EXCLUDE}) > 1


def require_enough_labels(labels: Mapping[str, str]) -> None:
    """Raises UsageError."""
    if not has_enough_labels(labels):
        found = next((name for name in labels.values() if name != EXCLUDE), "none")
        raise UsageError(
            f"A taught model needs labels of two classes or more, but there is {found}. "
            "Label more cores. To use someone else's model as it is, give it to `raypath run predict`."
        )


def _require_same_cores(dataset: Dataset) -> None:
    if open_dataset(dataset.folder, "cores").ledger.shards() != dataset.ledger.shards():
        raise UsageError(
            f"{dataset.folder} was cut again since teaching began, so its ids may mean other cores. Open it anew."
        )


def _require_replaceable(folder: Path, dataset: Dataset) -> None:
    """Both parts are checked first, so that a refusal leaves no new model beside old results. Raises UsageError."""
    if not is_output(folder):
        return
    run = read_run(folder, finished=False)
    if TAUGHT not in run:
        raise UsageError(f"{folder} holds the output of `run {run['job']}`. Choose another --out.")
    # The folder may have moved with its dataset. Any other dataset's results are not this call's to replace.
    is_inside = real_name(folder).startswith(f"{real_name(dataset.folder)}/")
    if not is_inside and run["datasets"] != [str(dataset.folder.resolve())]:
        raise UsageError(f"{folder} was taught on another dataset, {run['datasets'][0]}. Choose another --out.")
    if is_running(folder):
        raise UsageError(f"Another raypath job is writing to {folder}. Wait for it, or choose another --out.")
    Output(folder).require_replaceable()


def _write_results(
    taught: Taught, bundle: Bundle, answers: Answers, where: Destination, notes: Sequence[str]
) -> Outcome:
    dataset, recipe = taught.dataset, bundle.recipe
    sources = dataset.sources()
    options = PredictOptions(str(bundle.folder), [dataset], CoreOptions(), MapOptions(), False, [recipe.default_flow])
    writes = TASK.predict_files(recipe, options.flows)
    files = footprints.footprint(writes, sources, None, dataset.folder, bundle.folder)
    given = list(chain.from_iterable(answers.values()))
    with open_prediction(bundle, sources, options, where, files) as job:
        job.run[TAUGHT] = taught.facts
        log = Log(job.output.folder)
        # A review refuses answers with a class that its run lacks, as the model lacks one that was always outvoted.
        answered = {answer["label"] for answer in (*given, *own_answers(log))}
        job.run["labels"] = sorted(answered - {None, EXCLUDE, *recipe.classes})
        if given or log.path.exists():
            carry_answers(given, log)
        marked = partial(_marked, taught.labels, holding_answers(log), recipe.label_column)
        predicted = predict_cores(job, bundle, sources, options, marked)

        present = [core for core in predicted.rows if core["status"] == "present"]
        job.metrics["sources"] = Counter(core["source"] for core in present)
        job.notes += [*notes, *lookalike_notes(predicted.rows)]
        report = replace(predicted.report, finding=_finding(taught, present), describe=sentences)
        return job.finish(with_problems(report, job), command("review", where.out))


def _marked(labels: Mapping[str, str], answers: Answers, label_column: str, core: Record) -> Record:
    """A core's result with its `final_class` and `source`. A label from no review counts as the input's."""
    columns = unpack_columns(core)
    votes = [answer for answer in answers.get(core["core_id"], ()) if answer["label"] and _is_of(answer, core)]
    if core["core_id"] in labels and not votes:
        columns[label_column] = labels[core["core_id"]]
    final_class, source = class_and_source(core | {"label": canonical(columns.get(label_column, ""))}, votes)
    marks = {"final_class": final_class, "source": source}
    if source not in (None, MODEL) and final_class != UNCERTAIN:
        core = core | flag_columns([])  # a person has looked
    return core | marks | pack_columns(with_columns(marks, columns))


def _is_of(answer: Record, core: Record) -> bool:
    """An answer that was given on earlier results may be of a core that has been cut again since."""
    return core["status"] != "missing" and not why_another_core(answer, core, scan_mark(core["slide_digest"]))


def _finding(taught: Taught, present: Sequence[Record]) -> str:
    counts = Counter(core["final_class"] for core in present)
    by_class = ", ".join(
        f"{number:,} {name}" for name, number in counts.most_common() if name not in (UNCERTAIN, EXCLUDE)
    )
    of_model = sum(core["source"] == MODEL for core in present)
    excluded = f" {counts[EXCLUDE]:,} excluded." if counts[EXCLUDE] else ""
    return (
        f"{count(len(present), 'core')}: {by_class}. {counts[UNCERTAIN]:,} uncertain, for review.{excluded} "
        f"People classified {len(present) - of_model:,}, and the model {of_model:,}. {taught.accuracy_words}"
    )
