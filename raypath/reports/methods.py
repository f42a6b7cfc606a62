"""A methods paragraph for each job, from its run.json alone. What that does not record is left unsaid."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from raypath.evaluation.statistics import DRAWS
from raypath.recipes.load import foundation_models_of
from raypath.recipes.schema import Recipe
from raypath.words import count, listed

Run = Mapping[str, Any]
Describe = Callable[[Run, Recipe], Iterable[str]]

_REFERENCES = {
    "Ambrosini et al. 2020": "Automated detection of cribriform growth patterns in prostate histology images. "
    "Scientific Reports. doi:10.1038/s41598-020-71942-7",
    "Ilse et al. 2018": "Attention-based deep multiple instance learning. ICML. arXiv:1802.04712",
    "Nguyen et al. 2021": "Classification of colorectal tissue images from high throughput tissue microarrays by "
    "ensemble deep learning methods. Scientific Reports.",
}
INTERVALS = (
    f"Where given, 95% intervals are percentiles of {DRAWS:,} bootstrap draws of whole patients "
    "(of slides, where no patient was named)."
)
_MASKS = {"auto": "raypath's tissue mask", "optical_density": "the optical density rule of Ambrosini et al. 2020"}


def methods(run: Run, describe: Describe | None = None) -> str:
    """`describe` gives the sentences of a task's job. Those of a dataset's are here."""
    recipe = Recipe.model_validate(run["recipe"])
    describe = describe or {"tile": _tile, "cores": _cores}.get(run["job"])
    # A part of another job's folder, such as cv/, has no metrics.
    can_be_described = "metrics" in run or run["job"] == "predict"
    sentences: list[str] = []
    if describe and can_be_described:
        sentences += describe(run, recipe)
    if run["job"] not in ("tile", "cores"):  # these only hand an encoder's name on
        sentences += [model.terms for model in foundation_models_of(recipe)]
    if "versions" in run:
        sentences.append(_software(run, recipe))
    sentences.append(caveat(run))
    return " ".join(filter(None, sentences))


def caveat(run: Run) -> str:
    """A warning if the run has the demo's recipe, as it also does when the demo's model predicts real slides."""
    if "slides are generated" not in run["recipe"].get("description", ""):
        return ""
    return (
        "The recipe is that of raypath's demo, whose slides are generated, not real tissue. "
        "Results on them, or from a model trained on them, say nothing about accuracy on patients."
    )


def references(paragraph: str) -> list[str]:
    return [f"{paper}. {title}" for paper, title in _REFERENCES.items() if paper in paragraph]


def _software(run: Run, recipe: Recipe) -> str:
    versions = run["versions"]
    backend = run.get("backend", "")
    used = {"python": "Python"}
    if run["job"] in ("train", "tune") or backend.startswith("torch"):
        used["torch"] = "PyTorch"
    if backend.startswith("onnxruntime"):
        used["onnxruntime"] = "ONNX Runtime"
    libraries = ", ".join(f"{name} {versions[key]}" for key, name in used.items() if key in versions)
    return f"The analysis used raypath {versions['raypath']} ({libraries}) with the recipe “{recipe.name}”."


def slides_done(run: Run, noun: str = "slide") -> str:
    metrics = run["metrics"]
    failed = metrics.get("slides_failed", 0)
    done = count(metrics["slides"] - failed, noun)
    return f"{done} ({failed:,} more could not be processed)" if failed else done


def _stored(recipe: Recipe) -> str:
    return "losslessly" if recipe.lossless else "as JPEG"


def _tile(run: Run, recipe: Recipe) -> Iterator[str]:
    yield (
        f"Tiles of {recipe.size} px were cut at {recipe.mpp:g} µm/px, with a stride of {recipe.stride} px, "
        f"from {slides_done(run)}."
    )
    mask = _MASKS.get(recipe.tissue.method)
    if mask:
        yield f"Tissue was found by {mask}, and tiles with under {100 * recipe.tissue.min_fraction:g}% were left out."
    else:
        yield "Every tile was kept, whether or not it held tissue."
    yield f"This gave {count(run['metrics']['tiles'], 'tile')}, stored {_stored(recipe)}."
    classes = run.get("classes")
    if classes:
        yield f"Where a slide had annotations, each pixel was labelled as {listed(classes, 'or')}."


def _cores(run: Run, recipe: Recipe) -> Iterator[str]:
    settings = run["settings"]
    cores = count(run["metrics"]["cores"], "core")
    yield from cores_input(run)
    if settings["precut"]:
        yield f"Cores were stored {_stored(recipe)} at {recipe.mpp:g} µm/px."
    elif settings["detect_only"]:
        yield f"This found {cores}; no images were cut."
    else:
        yield (
            f"This gave {cores}, each cut as a square of 1.1 times the core diameter at {recipe.mpp:g} µm/px and "
            f"stored {_stored(recipe)}."
        )


def cores_input(run: Run) -> Iterator[str]:
    """What a job that cut its own cores was given, and how it found them."""
    if run["settings"]["precut"]:
        yield f"Each of {slides_done(run, 'image')} was taken as one core."
    else:
        yield f"The input was {slides_done(run, 'tissue microarray slide')}."
        yield from detection(run)


def detection(run: Run) -> Iterator[str]:
    given = run["settings"].get("core_diameter_mm")
    diameter = f"of {given:g} mm" if given else "measured on each slide"
    yield f"Cores were detected on an overview, with a diameter {diameter}, and numbered by row and column."
    if run.get("has_map"):
        yield (
            "Where a slide had a TMA map, cores took their patients from it; "
            "a slide on which the map's placement was not settled got none."
        )
