"""The methods paragraphs of a classifier's jobs."""

from collections.abc import Iterator

from raypath.recipes.load import variants
from raypath.recipes.schema import CAPSNET, WITHOUT_RTS, Recipe
from raypath.reports.methods import INTERVALS, Run, detection
from raypath.tasks import network_methods as shared
from raypath.tasks.network_methods import AUGMENTATION, snapshots_kept
from raypath.words import count, listed


def _train(run: Run, recipe: Recipe) -> Iterator[str]:
    folds = shared.folds_of(run, recipe)
    has_test_fold = bool(folds and folds > 1 and recipe.test_fold)
    data = count(run["metrics"]["cores"], "labelled core")
    yield f"A model was trained to classify cores as {listed(recipe.classes, 'or')}, from {data}."
    yield _tiling(recipe)
    yield from shared.data_split(run, recipe)
    is_adapted = "adapted_from" in run
    for name, own in variants(recipe).items():
        start = f"The network {name}" if recipe.networks else "The network"
        resized = f", on tiles resized to {own.input_size} px" if own.input_size != own.size else ""
        yield f"{start} was {_name(own)}{resized}, with {shared.weights(own, is_adapted)}."
        yield from shared.scaling(own)
        if own.shares_encoder and is_adapted:
            yield (
                "The regression was fitted on the features of the tiles, each with its core's label, and on the "
                "earlier model's landmarks, each with that model's answer."
            )
        elif own.shares_encoder:
            yield from _head(own, refit=has_test_fold)
        else:
            examples = "tiles, drawn to balance the classes" if own.training.balance else "tiles"
            yield shared.descent(own, examples)
            yield from _classifier(own)
    yield shared.members(run, recipe)
    yield from _decision(recipe, recipe.default_flow)
    yield "Balanced accuracy is the mean recall of the classes."


def _tune(run: Run, recipe: Recipe) -> Iterator[str]:
    return shared.search(run, recipe, "classifies cores", _names(recipe, recipe.default_flow))


def _predict(run: Run, recipe: Recipe) -> Iterator[str]:
    """Also for cv/ and flows/, which have no metrics."""
    metrics = run.get("metrics")
    flow = run.get("flow") or recipe.default_flow
    yield from _cutting(run)
    which = f"Each of {count(metrics['cores'], 'core')} was" if metrics else "Cores were"
    yield f"{which} classified as {listed(recipe.classes, 'or')} by a trained model ({_names(recipe, flow)})."
    yield _tiling(recipe)
    yield from _decision(recipe, flow)
    least = recipe.review.min_confidence
    unsure = f"had a probability under {least:g}, " if least else ""
    yield (
        "A core was flagged for review if it was unlike the training data, blurred or nearly empty, or if its "
        f"class {unsure}was tied or was not the one expected."
    )
    yield shared.exposure(run)


def _cutting(run: Run) -> Iterator[str]:
    """How the cores were found, if this job found them. Those of a dataset, and of cv/, were cut before."""
    precut = run["settings"].get("precut")
    if precut is None or run.get("datasets"):
        return
    if precut:
        yield "Each image was taken as one core."
    else:
        yield from detection(run)


def _evaluate(run: Run, recipe: Recipe) -> Iterator[str]:
    metrics = run["metrics"]
    yield f"Predicted classes were compared with the labels of {count(metrics['cores'], 'core')}."
    left_out = sum(metrics.get(key, 0) for key in ("excluded", "unlabelled", "not_predicted"))
    if left_out:
        yield f"Another {left_out:,} were excluded, unlabelled or without a prediction, and were not scored."
    yield (
        "Accuracy is the share of cores that are right, those with an uncertain decision included, and balanced "
        "accuracy is the mean recall of the classes. Each class was also scored against the rest."
    )
    yield INTERVALS
    compared = metrics.get("results")
    if compared:
        yield (
            f"{listed(compared)} were compared in pairs by two-sided Wilcoxon signed-rank tests "
            "over slides (over patients, where each image was a slide), with Bonferroni's correction for the pairs."
        )
    yield shared.selection(run)


def _name(recipe: Recipe) -> str:
    frame = "a frozen {} encoder under a kernel ridge regression" if recipe.shares_encoder else "{}"
    return shared.network_name(recipe, frame)


def _names(recipe: Recipe, flow: str) -> str:
    """The networks of a flow, in a few words."""
    networks = variants(recipe)
    in_flow = recipe.all_flows[flow.removesuffix(WITHOUT_RTS)]
    return listed(_name(networks[name]) for name in in_flow)


def _tiling(recipe: Recipe) -> str:
    gamma = " after adaptive gamma correction" if recipe.gamma_correction else ""
    return (
        f"Cores were cut{gamma} into tiles of {recipe.size} px at {recipe.mpp * recipe.downsample:g} µm/px, "
        f"with a stride of {recipe.core_stride} px."
    )


def _head(recipe: Recipe, refit: bool) -> Iterator[str]:
    """How the regression over a frozen encoder was fitted."""
    settings = recipe.training
    balance = ", balanced classes" if settings.balance else ""
    views = ""
    if settings.views and settings.max_varied_tiles and settings.augmentation != "none":
        views = f" and up to {count(settings.views, 'view')} of each with {AUGMENTATION[settings.augmentation]}"
    yield (
        f"The regression (up to {settings.landmarks:,} Nyström landmarks, γ {settings.kernel_gamma:g}, ridge "
        f"{settings.ridge:g}{balance}) was fitted on the features of the "
        f"tiles{views}, each with its core's label."
    )
    if recipe.background:
        yield f"Where most cores had several tiles, tiles like the class “{recipe.background}” were given that label."
    if settings.calibrate:
        yield "Probabilities were calibrated on the validation data."
    if refit:
        yield "The regression was then fitted again on training and validation data together."


def _classifier(recipe: Recipe) -> Iterator[str]:
    """What a whole network minimised, and which of its weights were kept."""
    loss = "margin and reconstruction loss" if recipe.network.encoder == CAPSNET else "cross entropy"
    kept = "the epoch with the least validation loss was kept"
    if recipe.training.snapshots > 1:
        kept = f"the weights at the end of the last {count(snapshots_kept(recipe), 'cycle')} were kept"
    if recipe.network.dropout and recipe.network.encoder != CAPSNET:
        loss += f" under a dropout of {recipe.network.dropout:g}"
    yield f"It minimised {loss}, and {kept}."
    if recipe.training.calibrate:
        yield "Probabilities were calibrated on the validation data."


def _decision(recipe: Recipe, flow: str) -> Iterator[str]:
    """How the probabilities of tiles became the class of a core."""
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
    share = recipe.decision.target_fraction
    if recipe.target and share:
        yield f"Any core in which at least {100 * share:g}% of tiles voted for {recipe.target} was given that class."


sentences = shared.paragraph(_train, _tune, _predict, _evaluate)
