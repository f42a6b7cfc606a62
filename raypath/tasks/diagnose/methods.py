"""The methods paragraphs of the jobs that diagnose slides."""

from collections.abc import Iterator

from raypath.recipes.schema import Recipe
from raypath.reports.methods import INTERVALS, Run, slides_done
from raypath.tasks import network_methods as shared
from raypath.tasks.diagnose.learner import INNER_FOLDS
from raypath.words import count, listed

_MODEL = "a blend of attention pooling after Ilse et al. 2018 and of ridge regression on pooled features"


def _train(run: Run, recipe: Recipe) -> Iterator[str]:
    slides, encoder = count(run["metrics"]["slides"], "slide"), run["encoder"]
    yield f"A model was trained to tell {listed(recipe.classes)} apart, from the diagnoses of {slides} alone."
    if encoder["is_known"]:
        yield (
            f"The frozen encoder {shared.network_name(recipe)}, with {shared.weights(recipe)}, gave "
            f"{encoder['width']:,} features of each tile of {recipe.size} px at {recipe.mpp:g} µm/px."
        )
    else:
        yield f"Each tile had {encoder['width']:,} features, which another program had made."
    if run["folds"] > 1 and recipe.test_fold:
        yield (
            f"The data were split by patient (by slide, where no patient was named) into {run['folds']} folds. Each in "
            "turn was the test, while the rest trained."
        )
    else:
        yield shared.split(recipe, run["folds"])
    yield (
        f"Each member was {_MODEL}. The blend was weighed and calibrated in up to {INNER_FOLDS} inner folds of the "
        "member's own training patients."
    )
    yield shared.members(run, recipe)
    yield from _scores(recipe)


def _tune(run: Run, recipe: Recipe) -> Iterator[str]:
    return shared.search(run, recipe, "diagnoses slides", _MODEL)


def _predict(run: Run, recipe: Recipe) -> Iterator[str]:
    """Also for cv/, which has no metrics."""
    slides = slides_done(run) if run.get("metrics") else "Slides"
    yield f"{slides} got probabilities of {listed(recipe.classes)} from a trained ensemble, each member {_MODEL}."
    yield (
        "A slide was flagged for review if it was unlike the training data, blurred or had few tiles, or if no class "
        f"reached a probability of {recipe.review.min_confidence:g}."
    )
    yield shared.exposure(run)


def _evaluate(run: Run, recipe: Recipe) -> Iterator[str]:
    yield f"Predictions were compared with the diagnoses of {count(run['metrics']['slides'], 'slide')}."
    yield from _scores(recipe)
    yield shared.selection(run)


def _scores(recipe: Recipe) -> Iterator[str]:
    if len(recipe.classes) > 2:
        yield "The area under the ROC curve (AUC) is the mean of those of each class against the rest."
    if recipe.ordered:
        yield f"Cohen's κ has quadratic weights, with the grades in the order {', '.join(recipe.classes)}."
    yield INTERVALS


sentences = shared.paragraph(_train, _tune, _predict, _evaluate)
