"""The methods paragraphs of a segmenter's jobs."""

from collections.abc import Iterator

from raypath.recipes.schema import SE_RESNET, Recipe
from raypath.reports.methods import INTERVALS, Run, slides_done
from raypath.tasks import network_methods as shared
from raypath.tasks.segment.crops import crop_side
from raypath.tasks.segment.learner import ANCHORED_RATE
from raypath.words import count, listed


def _train(run: Run, recipe: Recipe) -> Iterator[str]:
    metrics = run["metrics"]
    data = f"{count(metrics['slides'], 'annotated slide')} at {recipe.mpp:g} µm/px"
    yield f"A model was trained to outline {recipe.target} on {data}."
    yield f"Its classes were {listed(recipe.classes)}."
    yield from shared.data_split(run, recipe)
    yield f"The network was {_name(recipe)}, with {shared.weights(recipe, 'adapted_from' in run)}."
    yield from shared.scaling(recipe)
    yield shared.descent(recipe, f"crops of {crop_side(recipe)} px")
    yield from _segmenter(recipe)
    yield shared.members(run, recipe)
    yield from _cutoff(run)
    held_out = metrics.get("cv")
    if held_out:
        yield "Each slide was scored with the members and the cut-off of its own fold."
        yield from _segment_scores(held_out, recipe)
    if "against_first" in metrics:
        yield "The same slides were scored with the earlier model's members that those had started from."


def _cutoff(run: Run) -> Iterator[str]:
    cutoff = f"The cut-off of {run['metrics']['cutoff']:.3g} on their mean probability"
    if not run.get("anchored"):
        yield f"{cutoff} was chosen by the pooled Dice coefficient on the validation slides."
        return
    yield (
        f"As few slides were labelled in full, the learning rate was {ANCHORED_RATE:g} times the one stated. "
        "The loss also held the Kullback–Leibler divergence from the earlier model's probabilities where there "
        "was no label."
    )
    yield f"{cutoff} was the earlier model's."


def _tune(run: Run, recipe: Recipe) -> Iterator[str]:
    return shared.search(run, recipe, f"outlines {recipe.target}", _name(recipe))


def _predict(run: Run, recipe: Recipe) -> Iterator[str]:
    """Also for cv/, which has no metrics."""
    where = f" on {slides_done(run)}" if run.get("metrics") else ""
    model = f"a trained model ({_name(recipe)})"
    yield f"Regions of {recipe.target} were outlined{where} at {recipe.mpp:g} µm/px by {model}."
    yield from _regions(run, recipe)
    yield shared.exposure(run)


def _evaluate(run: Run, recipe: Recipe) -> Iterator[str]:
    yield from _segment_scores(run["metrics"], recipe)
    yield shared.selection(run)


def _name(recipe: Recipe) -> str:
    return shared.network_name(recipe, "{} under a feature pyramid decoder")


def _segmenter(recipe: Recipe) -> Iterator[str]:
    """How it was trained, beyond what `shared.descent` says."""
    settings = recipe.training
    network = recipe.network
    if network.encoder != SE_RESNET:
        if network.frozen:
            yield "The encoder was frozen, and only the decoder learned."
        else:
            fixed = f", with its first {count(network.frozen_stages, 'stage')} frozen" if network.frozen_stages else ""
            yield f"The encoder learned at {settings.encoder_rate:g} times that rate{fixed}."
    if settings.hard_share:
        yield f"About {100 * settings.hard_share:g}% of each batch were hard negatives."
    if settings.mixed_share:
        yield f"About {100 * settings.mixed_share:g}% of crops were joined with a strip of another."
    loss = "a Dice loss" if settings.loss == "dice" else "cross entropy plus a Dice loss"
    yield f"It minimised {loss} that weighs {recipe.target} {settings.target_weight:g} to 1 against each other class."
    if settings.alphas:
        alphas = listed(f"{alpha:g}" for alpha in settings.alphas)
        yield (
            f"For α of {alphas}, the epoch with the least "
            "α × Dice loss + (1 − α) × specificity loss on validation data was kept (Ambrosini et al. 2020)."
        )
    else:
        yield "The epoch with the least validation loss was kept."


def _regions(run: Run, recipe: Recipe) -> Iterator[str]:
    """How probabilities became regions, calls and flags."""
    if recipe.regions.cutoff:
        cutoff = f"{recipe.regions.cutoff:g}, set for this run"
    elif shared.is_held_out(run):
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
        yield INTERVALS
    if metrics.get("kappa") is not None:  # raters were given
        yield (
            f"Agreement on {recipe.target} is Cohen's κ, averaged over pairs of raters, and over raters against the "
            "model, which called a region if any cell in its outline reached the cut-off."
        )


sentences = shared.paragraph(_train, _tune, _predict, _evaluate)
