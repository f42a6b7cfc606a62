"""A methods paragraph for each job, from its run.json alone. What that does not record is left unsaid."""

from collections.abc import Iterator, Mapping
from typing import Any

from raypath.evaluation.statistics import DRAWS
from raypath.inference.ensemble import WITHOUT_RTS
from raypath.recipes.schema import Recipe
from raypath.reports import methods_models as models
from raypath.words import count

Run = Mapping[str, Any]

_REFERENCES = {
    "Ambrosini et al. 2020": "Automated detection of cribriform growth patterns in prostate histology images. "
    "Scientific Reports. doi:10.1038/s41598-020-71942-7",
    "Nguyen et al. 2021": "Classification of colorectal tissue images from high throughput tissue microarrays by "
    "ensemble deep learning methods. Scientific Reports.",
}
_INTERVALS = (
    f"Where given, 95% intervals are percentiles of {DRAWS:,} bootstrap draws of whole patients "
    "(of slides, where no patient was named)."
)
_MASKS = {"auto": "raypath's tissue mask", "optical_density": "the optical density rule of Ambrosini et al. 2020"}


def methods(run: Run) -> str:
    recipe = Recipe.model_validate(run["recipe"])
    write = {"tile": _tile, "cores": _cores, "train": _train, "tune": _tune, "predict": _predict, "evaluate": _evaluate}
    sentences = write[run["job"]](run, recipe) if "metrics" in run or run["job"] == "predict" else ()
    return " ".join(filter(None, [*sentences, _software(run, recipe) if "versions" in run else "", caveat(run)]))


def caveat(run: Run) -> str:
    """The recipe passes from the demo's model to whatever it predicts, so this speaks of the demo's own slides."""
    if "slides are generated" not in run["recipe"].get("description", ""):
        return ""
    return (
        "The recipe is that of raypath's demo, whose slides are generated, not real tissue. "
        "Results on them, or from a model trained on them, say nothing about accuracy on patients."
    )


def references(paragraph: str) -> list[str]:
    return [f"{paper}. {title}" for paper, title in _REFERENCES.items() if paper in paragraph]


def _software(run: Run, recipe: Recipe) -> str:
    versions, backend = run["versions"], run.get("backend", "")
    used = {"python": "Python"}
    if run["job"] in ("train", "tune") or backend.startswith("torch"):
        used["torch"] = "PyTorch"
    if backend.startswith("onnxruntime"):
        used["onnxruntime"] = "ONNX Runtime"
    libraries = ", ".join(f"{name} {versions[key]}" for key, name in used.items() if key in versions)
    return f"The analysis used raypath {versions['raypath']} ({libraries}) with the recipe “{recipe.name}”."


def _slides(run: Run, noun: str = "slide") -> str:
    metrics = run["metrics"]
    failed = metrics.get("slides_failed", 0)
    return count(metrics["slides"] - failed, noun) + (f" ({failed:,} more could not be processed)" if failed else "")


def _stored(recipe: Recipe) -> str:
    return "losslessly" if recipe.lossless else "as JPEG"


def _tile(run: Run, recipe: Recipe) -> Iterator[str]:
    yield (
        f"Tiles of {recipe.size} px were cut at {recipe.mpp:g} µm/px, with a stride of {recipe.stride} px, "
        f"from {_slides(run)}."
    )
    if mask := _MASKS.get(recipe.tissue.method):
        yield f"Tissue was found by {mask}, and tiles with under {100 * recipe.tissue.min_fraction:g}% were left out."
    else:
        yield "Every tile was kept, whether or not it held tissue."
    yield f"This gave {count(run['metrics']['tiles'], 'tile')}, stored {_stored(recipe)}."
    if classes := run.get("classes"):
        yield f"Where a slide had annotations, each pixel was labelled as {models.listed(classes, 'or')}."


def _cores(run: Run, recipe: Recipe) -> Iterator[str]:
    settings, cores = run["settings"], count(run["metrics"]["cores"], "core")
    if settings["precut"]:
        yield f"Each of {_slides(run, 'image')} was taken as one core."
        yield f"Cores were stored {_stored(recipe)} at {recipe.mpp:g} µm/px."
        return
    yield f"The input was {_slides(run, 'tissue microarray slide')}."
    yield from _detection(run)
    if settings["detect_only"]:
        yield f"This found {cores}; no images were cut."
    else:
        yield (
            f"This gave {cores}, each cut as a square of 1.1 times the core diameter at {recipe.mpp:g} µm/px and "
            f"stored {_stored(recipe)}."
        )


def _detection(run: Run) -> Iterator[str]:
    given = run["settings"].get("core_diameter_mm")
    diameter = f"of {given:g} mm" if given else "measured on each slide"
    yield f"Cores were detected on an overview, with a diameter {diameter}, and numbered by row and column."
    if run.get("has_map"):
        yield (
            "Where a slide had a TMA map, cores took their patients from it; "
            "a slide on which the map's placement was not settled got none."
        )


def _train(run: Run, recipe: Recipe) -> Iterator[str]:
    metrics, folds = run["metrics"], models.folds_of(run, recipe)
    if recipe.task == "segment":
        data = f"{count(metrics['slides'], 'annotated slide')} at {recipe.mpp:g} µm/px"
        yield f"A model was trained to outline {recipe.target} on {data}."
        yield f"Its classes were {models.listed(recipe.classes)}."
    else:
        data = count(metrics["cores"], "labelled core")
        yield f"A model was trained to classify cores as {models.listed(recipe.classes, 'or')}, from {data}."
        yield models.tiling(recipe)
    yield models.split(recipe, folds)
    yield from models.training(recipe, refit=bool(folds and folds > 1 and recipe.test_fold))
    seeds = f", from {recipe.seeds} seeds in each fold" if recipe.seeds > 1 else ""
    yield f"The model has {count(metrics['members'], 'member')}{seeds}."
    if recipe.task == "segment":
        yield (
            f"The cut-off of {metrics['cutoff']:.3g} on their mean probability was chosen by the pooled Dice "
            "coefficient on the validation slides."
        )
        if "cv" in metrics:
            yield "Each slide was scored with the members and the cut-off of its own fold."
            yield from _segment_scores(metrics["cv"], recipe)
    else:
        yield from _decision(recipe, recipe.default_flow)
        yield "Balanced accuracy is the mean recall of the classes."
    yield _tuned(recipe)


def _tuned(recipe: Recipe) -> str:
    said = "The settings came from a random search, so scores of the patients that it used are somewhat optimistic."
    return said if recipe.tuned_on else ""


def _tune(run: Run, recipe: Recipe) -> Iterator[str]:
    what = f"outlines {recipe.target}" if recipe.task == "segment" else "classifies cores"
    yield (
        f"Settings of a model that {what} at {recipe.mpp:g} µm/px were compared by random search in "
        f"{count(run['metrics']['trials'], 'trial')}, the first of which was the recipe unchanged."
    )
    yield f"The model was {models.names(recipe, recipe.default_flow)}."
    yield "Training and validation data were split by patient (by slide, where no patient was named)."
    if not recipe.test_fold or run.get("folds") == 1:
        yield "No data were set aside for a test."
    else:
        yield f"{'The' if 'folds' in run else 'Given three folds or more, the'} first fold was set aside for a test."
    yield (
        "A trial that lagged behind the others could be stopped early. Of those that finished, the one with the least "
        f"validation loss ({run['metrics']['best']['validation_loss']:.3g}) was kept, so that loss is optimistic."
    )


def _predict(run: Run, recipe: Recipe) -> Iterator[str]:
    """Also for cv/ and flows/, which have no metrics."""
    metrics, settings, flow = run.get("metrics"), run["settings"], run.get("flow") or recipe.default_flow
    model = f"a trained model ({models.names(recipe, flow)})"
    if recipe.task == "segment":
        where = f" on {_slides(run)}" if metrics else ""
        yield f"Regions of {recipe.target} were outlined{where} at {recipe.mpp:g} µm/px by {model}."
        yield from _regions(run, recipe)
    else:
        if "precut" in settings and not run.get("datasets"):
            yield from ["Each image was taken as one core."] if settings["precut"] else _detection(run)
        which = f"Each of {count(metrics['cores'], 'core')} was" if metrics else "Cores were"
        yield f"{which} classified as {models.listed(recipe.classes, 'or')} by {model}."
        yield models.tiling(recipe)
        yield from _decision(recipe, flow)
        least = recipe.review.min_confidence
        yield (
            "A core was flagged for review if it was unlike the training data, blurred or nearly empty, or if its "
            f"class {f'had a probability under {least:g}, ' if least else ''}was tied or was not the one expected."
        )
    if run.get("used_for_selection"):
        yield "These are the validation data, which also chose the model, so their scores are optimistic."
    elif settings.get("part_of") == "train":
        yield "Each patient was predicted only by members that neither trained nor validated on that patient."
    else:
        yield "A patient known from training got only the members that held that patient out, if there were any."
    yield _tuned(recipe)


def _regions(run: Run, recipe: Recipe) -> Iterator[str]:
    if recipe.regions.cutoff:
        cutoff = f"{recipe.regions.cutoff:g}, set for this run"
    elif run["settings"].get("part_of") == "train":
        cutoff = "the cut-off chosen on their fold's validation slides"
    else:
        cutoff = f"{run['cutoffs']['dice']:.3g}, a cut-off chosen on validation slides"
        cutoff += " (for a patient known from training, that of the folds that held them out)"
    yield f"Regions are the 8-connected areas where the members' mean probability reaches {cutoff}."
    yield f"A slide is positive if a region is larger than {recipe.regions.min_area_mm2:g} mm²."
    yield (
        "A slide was flagged for review if it had no tissue, was unlike the training data or blurred, or if over "
        f"{100 * recipe.review.max_disagreement:g}% of the members alone would call it otherwise."
    )


def _decision(recipe: Recipe, flow: str) -> Iterator[str]:
    if recipe.flows:
        yield f"Results are those of the flow {flow}."
    yield "The members' probabilities were averaged."
    if recipe.rts and not flow.endswith(WITHOUT_RTS):
        yield (
            f"Each tile voted with its mean over {count(recipe.rts, 'random transformation')} "
            "(RTS; Nguyen et al. 2021)."
        )
    if recipe.shares_encoder and recipe.decision.rule == "learned":
        yield (
            "A logistic regression on its tiles' probabilities gave a core its class or, where most training cores "
            "were single tiles, the tiles' vote did."
        )
    else:
        yield "A core took the class with the most votes of its tiles or, among equals, the highest mean probability."
    if recipe.target and (share := recipe.decision.target_fraction):
        yield f"Any core in which at least {100 * share:g}% of tiles voted for {recipe.target} was given that class."


def _evaluate(run: Run, recipe: Recipe) -> Iterator[str]:
    metrics = run["metrics"]
    if "dice" in metrics:
        yield from _segment_scores(metrics, recipe)
    else:
        yield f"Predicted classes were compared with the labels of {count(metrics['cores'], 'core')}."
        if left := sum(metrics.get(key, 0) for key in ("excluded", "unlabelled", "not_predicted")):
            yield f"Another {left:,} were excluded, unlabelled or without a prediction, and were not scored."
        yield (
            "Accuracy is the share of cores that are right, those with an uncertain decision included, and balanced "
            "accuracy is the mean recall of the classes. Each class was also scored against the rest."
        )
        yield _INTERVALS
        if "results" in metrics:
            yield (
                f"{models.listed(metrics['results'])} were compared in pairs by two-sided Wilcoxon signed-rank tests "
                "over slides (over patients, where each image was a slide), with Bonferroni's correction for the pairs."
            )
    if metrics.get("used_for_selection"):
        yield "Some or all of these patients also chose the model during training, so the scores are optimistic."
    yield _tuned(recipe)


def _segment_scores(metrics: Run, recipe: Recipe) -> Iterator[str]:
    if metrics["slides"]:
        yield (
            f"Predicted regions were compared with the annotations of {recipe.target} on "
            f"{count(metrics['slides'], 'slide')}. A slide was positive if any was annotated, and its score for the "
            f"area under the ROC curve (AUC) was the highest cut-off that left a region over "
            f"{recipe.regions.min_area_mm2:g} mm². The Dice coefficient pools the areas of all slides, at the stored "
            "cut-off and without that size filter. For the free-response ROC (FROC), an annotation was found if any "
            "region overlapped it, and a region was false if it overlapped none."
        )
        yield _INTERVALS
    if "kappa" in metrics:
        yield (
            f"Agreement on {recipe.target} is Cohen's κ, averaged over pairs of raters, and over raters against the "
            "model, which called a region if any cell in its outline reached the cut-off."
        )
