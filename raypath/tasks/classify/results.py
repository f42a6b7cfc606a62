"""Write core results: those of the chosen flow, and those of every other flow that ran."""

from collections.abc import Sequence
from dataclasses import replace

from raypath.extract.core_files import write_cores
from raypath.recipes.schema import Recipe
from raypath.runtime.job import Job
from raypath.store.shards import Record
from raypath.tasks.classify import methods
from raypath.tasks.classify.ensemble import by_flow
from raypath.tasks.classify.prediction_report import prediction_report
from raypath.tasks.parts import write_part


def write_results(
    job: Job, cores: Sequence[Record], recipe: Recipe, folder: str = "", used_for_selection: bool = False
) -> None:
    flows = by_flow(cores)
    folders = {folder: (recipe.default_flow, cores)} | {
        f"{folder}flows/{name}/": (name, rows) for name, rows in flows.items()
    }
    for path, (flow, rows) in folders.items():
        write_cores(job.output, rows, recipe, path)
        facts = {"flow": flow, "flows": list(flows) if path == folder else [], "used_for_selection": used_for_selection}
        if not path:
            job.run |= facts
        else:
            report = replace(prediction_report(rows, recipe.classes), describe=methods.sentences)
            write_part(job, path, report, facts)
