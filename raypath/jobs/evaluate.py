"""`raypath run evaluate`: predictions against the truth."""

import json

from raypath.errors import UsageError
from raypath.evaluation.classification import headline, score_cores
from raypath.evaluation.matching import read_results, with_truth
from raypath.recipes.load import RecipeSource, Settings, load_recipe
from raypath.recipes.schema import Recipe
from raypath.reports.results import evaluation_report
from raypath.runtime.job import Destination, Outcome, open_job
from raypath.store.files import PathLike, digest, local_path
from raypath.store.labels import read_labels
from raypath.store.manifest import Inputs, as_paths
from raypath.store.output import FORMAT_VERSION
from raypath.words import command, count

_NOTES = {
    "excluded": "labelled `exclude`, and not scored.",
    "unlabelled": "without a label, and not scored.",
    "not_predicted": "with a label but no prediction, and not scored.",
    "used_for_selection": "from patients that chose the model during training, so the scores may be a little too good.",
}


def run_evaluate(
    results: Inputs,
    out: PathLike,
    *,
    truth: PathLike,
    recipe: RecipeSource | None = None,
    settings: Settings = (),
    overwrite: bool = False,
    address: str | None = None,
    tracking_uri: str | None = None,
) -> Outcome:
    """Score predicted cores. Raises UsageError for results on patients that their model was trained on."""
    opened = [read_results(path) for path in as_paths(results)]
    chosen = load_recipe(recipe or opened[0].recipe or Recipe(name="table"), settings)
    labels = read_labels(local_path(truth), chosen.label_column)
    matched = [with_truth(one, labels, local_path(truth), chosen.classes) for one in opened]
    cores = [core for scored, _ in matched for core in scored]
    if len({core["core_id"] for core in cores}) < len(cores):
        raise UsageError("The results share cores. Evaluate each into its own --out, and compare them in `raypath ui`.")
    counts = {key: sum(left_out[key] for _, left_out in matched) for key in _NOTES}
    counts["not_predicted"] -= (len(matched) - 1) * sum(label["label"] != "exclude" for label in labels.values())
    metrics = score_cores(cores, chosen.classes) | counts
    fixed = {"results": [str(one.path.resolve()) for one in opened], "truth": str(local_path(truth).resolve())}
    with open_job("evaluate", chosen, fixed, Destination(out, overwrite, address, tracking_uri)) as job:
        job.begin(fingerprint=digest([(core["core_id"], core["label"], core["predicted"]) for core in cores]))
        job.notes += [f"{count(counts[key], 'core')} {text}" for key, text in _NOTES.items() if counts[key]]
        job.output.write("metrics.json", json.dumps({"format_version": FORMAT_VERSION, **metrics}, indent=1))
        job.metrics = headline(metrics)
        return job.finish(evaluation_report(metrics), command("ui", out), per_second=["cores"])
