"""Classify the cores of slides, or of datasets."""

from collections.abc import Callable, Sequence
from functools import partial

from raypath.errors import UsageError
from raypath.extract.cores import cut_cores
from raypath.extract.stored import read_stored
from raypath.extract.work import Work
from raypath.io.tables import to_csv
from raypath.models.bundle import Bundle
from raypath.reports.datasets import overlays, slide_table, unsettled
from raypath.reports.depth import depth_sections
from raypath.reports.maps import map_sections
from raypath.runtime.job import Job
from raypath.runtime.per_slide import for_each_slide, record_slides
from raypath.runtime.plan import Plan
from raypath.store.final_classes import patients, with_final_class
from raypath.store.flags import Reason
from raypath.store.manifest import Source
from raypath.store.output import PARTS
from raypath.store.results import in_slide_order
from raypath.store.schemas import results_schema
from raypath.store.shards import Record
from raypath.tasks.classify.ensemble import Model
from raypath.tasks.classify.from_store import plan_from_stores, stores_for
from raypath.tasks.classify.prediction_report import class_counts, prediction_report
from raypath.tasks.classify.preparing import for_model, read_and_prepare
from raypath.tasks.classify.results import write_results
from raypath.tasks.classify.warnings import unlike_groups, warnings
from raypath.tasks.task import Predictions, PredictOptions
from raypath.tasks.tma_sections import join_sections
from raypath.tasks.tma_slides import ready_to_cut
from raypath.words import count, some


def predict_cores(
    job: Job,
    bundle: Bundle,
    sources: Sequence[Source],
    options: PredictOptions,
    amend: Callable[[Record], Record] | None = None,
) -> Predictions:
    """`amend` may change each core's result before anything is written of it."""
    recipe = bundle.recipe
    if bundle.members[0].spec.pools_tiles and recipe.core_stride > recipe.size:
        raise UsageError(
            f"A stride of {recipe.core_stride} px would leave gaps between the tiles of {recipe.size} px, and "
            f"{options.model} sees each core whole. Set a stride of {recipe.size} or less."
        )
    work: Work = read_stored
    if not options.from_datasets:
        sources = ready_to_cut(job, list(sources), options.maps, options.cores, recipe.slide_timeout_s)
        work = partial(cut_cores, recipe, options.cores)
    stores = stores_for(bundle, options.datasets, options.exact)
    job.run["features"] = [str(store.ledger.folder.resolve()) for store in stores]
    if stores:
        plan = plan_from_stores(bundle, options.datasets, stores, options.flows)
    else:
        plan = plan_predicting(work, job.share(bundle), options.flows, options.exact)
    ledger = for_each_slide(job, sources, plan, "Predicting")
    cores = in_slide_order(map(amend, ledger.rows()) if amend else ledger.rows())
    cores = join_sections(job, ledger, cores, options.datasets)
    remarks = {key: f"It is {Reason.UNLIKE} ({share})." for key, share in unlike_groups(cores, "slide_id").items()}
    record_slides(job, ledger, remarks)
    write_results(job, cores, recipe)
    people = patients([with_final_class(core, recipe.label_column) for core in cores], recipe.classes, recipe)
    if people:
        job.output.write("patients.csv", to_csv(people))
    job.notes += warnings(cores) + _foreign_class_notes(cores, recipe.classes)
    job.metrics |= class_counts(cores, recipe.classes)
    pictures = [overlays(ledger), slide_table(ledger.slides()), *map_sections(sources)]
    tables = [*unsettled(ledger, job.review_command), *depth_sections(cores, recipe.label_column)]
    report = prediction_report(cores, recipe.classes, [*tables, *pictures])
    return Predictions(cores, report)


def plan_predicting(read: Work, bundle: Bundle, flows: Sequence[str], exact: bool = False) -> Plan:
    work = partial(read_and_prepare, read, partial(for_model, bundle))
    networks = partial(Model, bundle, exact=exact, flows=flows)
    return Plan(work, results_schema(bundle.recipe), PARTS, bundle.recipe.slide_timeout_s, networks)


def _foreign_class_notes(rows: Sequence[Record], classes: Sequence[str]) -> list[str]:
    """A map may expect a class, such as `stroma`, that the model can never confirm."""
    foreign = [label for row in rows if (label := row.get("expected_label")) and label not in classes]
    if not foreign:
        return []
    return [
        f"Flagged {count(len(foreign), 'core')} whose expected_label is none of the model's classes "
        f"({', '.join(classes)}): {some(sorted(set(foreign)))}."
    ]
