"""The sentences of a methods paragraph that say what a model is, and how it was trained."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any

from raypath.recipes.load import variants
from raypath.recipes.schema import CAPSNET, SE_RESNET, Recipe
from raypath.tasks.classify.ensemble import WITHOUT_RTS
from raypath.tasks.segment.crops import crop_side
from raypath.words import count

_OWN = {
    CAPSNET: "a capsule network after Nguyen et al. 2021",
    SE_RESNET: "a residual squeeze-and-excitation network after Ambrosini et al. 2020",
}
_AUGMENTATION = {
    "stain": "random changes of placement and stain",
    "strong": "random changes of placement, stain and colour",
    "nguyen": "augmentation after Nguyen et al. 2021",
    "ambrosini": "augmentation after Ambrosini et al. 2020",
    "none": "no augmentation",
}


def listed(items: Iterable[object], last: str = "and") -> str:
    *most, final = map(str, items)
    return f"{', '.join(most)} {last} {final}" if most else final


def folds_of(run: Mapping[str, Any], recipe: Recipe) -> int | None:
    """How many folds were trained, which few patients or a fold column make other than the recipe's."""
    if "folds" in run or "cutoffs" in run:
        return run.get("folds") or len(run["cutoffs"]["folds"])
    kept = sum(1 if own.shares_encoder else _snapshots_kept(own) for own in variants(recipe).values())
    folds, left = divmod(run["metrics"]["members"], recipe.seeds * kept)
    return None if left else folds


def split(recipe: Recipe, folds: int | None) -> str:
    start = "The data were split by patient (by slide, where no patient was named)"
    if not folds:
        return f"{start}."
    if folds == 1:
        return (
            f"{start}, about 75% for training and 25% for validation. There was no test set: scores are of the "
            "validation data, which also chose the model, and are optimistic."
        )
    if not recipe.test_fold:
        return (
            f"{start} into {folds} folds. Each in turn validated while the others trained. There was no test fold: "
            "scores are of the validation data, which also chose the model, and are optimistic."
        )
    return f"{start} into {folds} folds. Each in turn was the test, while the next validated and the rest trained."


def tiling(recipe: Recipe) -> str:
    gamma = " after adaptive gamma correction" if recipe.gamma_correction else ""
    return (
        f"Cores were cut{gamma} into tiles of {recipe.size} px at {recipe.mpp * recipe.downsample:g} µm/px, "
        f"with a stride of {recipe.core_stride} px."
    )


def names(recipe: Recipe, flow: str) -> str:
    """The networks of a flow, in a few words."""
    networks = variants(recipe)
    return listed(_name(networks[name]) for name in recipe.all_flows[flow.removesuffix(WITHOUT_RTS)])


def training(recipe: Recipe, refit: bool) -> Iterator[str]:
    for name, own in variants(recipe).items():
        start = f"The network {name}" if recipe.networks else "The network"
        resized = f", on tiles resized to {own.input_size} px" if own.input_size != own.size else ""
        yield f"{start} was {_name(own)}{resized if own.task == 'classify' else ''}, with {_weights(own)}."
        yield from _scaling(own)
        yield from _head(own, refit) if own.shares_encoder else _descent(own)


def _name(recipe: Recipe) -> str:
    encoder = recipe.network.encoder
    if encoder in _OWN:
        return _OWN[encoder]
    if encoder.count("/") > 1 or encoder.startswith(("/", ".", "~")):  # a folder, whose place is nobody's business
        encoder = PurePath(encoder).name
    if recipe.task == "segment":
        return f"{encoder} under a feature pyramid decoder"
    return f"a frozen {encoder} encoder under a kernel ridge regression" if recipe.shares_encoder else encoder


def _weights(recipe: Recipe) -> str:
    network = recipe.network
    if network.encoder in _OWN or not (network.pretrained or network.weights):
        return "random encoder weights" if recipe.shares_encoder else "random initial weights"
    return f"weights from the file {PurePath(network.weights).name}" if network.weights else "pretrained weights"


def _scaling(recipe: Recipe) -> Iterator[str]:
    network = recipe.network
    given = {"mean": network.mean, "standard deviation": network.std}
    parts = [f"a {name} of ({', '.join(f'{one:g}' for one in rgb)})" for name, rgb in given.items() if rgb]
    if parts and network.encoder not in _OWN:
        yield f"Its red, green and blue were standardised with {listed(parts)}."


def _head(recipe: Recipe, refit: bool) -> Iterator[str]:
    settings = recipe.training
    views = ""
    if settings.views and settings.max_varied_tiles and settings.augmentation != "none":
        views = f" and up to {count(settings.views, 'view')} of each with {_AUGMENTATION[settings.augmentation]}"
    yield (
        f"The regression (up to {settings.landmarks:,} Nyström landmarks, γ {settings.kernel_gamma:g}, ridge "
        f"{settings.ridge:g}{', balanced classes' if settings.balance else ''}) was fitted on the features of the "
        f"tiles{views}, each with its core's label."
    )
    if recipe.background:
        yield f"Where most cores had several tiles, tiles like the class “{recipe.background}” were given that label."
    if settings.calibrate:
        yield "Probabilities were calibrated on the validation data."
    if refit:
        yield "The regression was then fitted again on training and validation data together."


def _descent(recipe: Recipe) -> Iterator[str]:
    settings, segments = recipe.training, recipe.task == "segment"
    optimiser = f"SGD (momentum {settings.momentum:g}, " if settings.optimiser == "sgd" else "AdamW ("
    schedule = (
        "a cosine schedule" if settings.schedule == "cosine" else f"inverse-time decay of {settings.rate_decay:g}"
    )
    warmup = f" and {count(settings.warmup_steps, 'step')} of warm-up" if settings.warmup_steps else ""
    length = count(settings.epochs, "epoch")
    if settings.steps or settings.max_steps:
        length += f" of {settings.steps:,} steps" if settings.steps else f" of at most {settings.max_steps:,} steps"
    if settings.snapshots > 1:
        length = f"{settings.snapshots} cycles of {length}"
    elif settings.patience:
        length = f"up to {length}, stopping after {settings.patience} without improvement"
    crops = f"crops of {crop_side(recipe)} px" if segments else "tiles"
    balanced = ", drawn to balance the classes" if settings.balance and not segments else ""
    yield (
        f"It was trained with {optimiser}learning rate {settings.learning_rate:g} with {schedule}{warmup}, weight "
        f"decay {settings.weight_decay:g}) for {length}, on batches of {settings.batch_size} {crops}{balanced}, with "
        f"{_AUGMENTATION[recipe.augmentation]}."
    )
    yield from _segmenter(recipe) if segments else _classifier(recipe)


def _classifier(recipe: Recipe) -> Iterator[str]:
    loss = "margin and reconstruction loss" if recipe.network.encoder == CAPSNET else "cross entropy"
    kept = "the epoch with the least validation loss was kept"
    if recipe.training.snapshots > 1:
        kept = f"the weights at the end of the last {count(_snapshots_kept(recipe), 'cycle')} were kept"
    if recipe.network.dropout and recipe.network.encoder != CAPSNET:
        loss += f" under a dropout of {recipe.network.dropout:g}"
    yield f"It minimised {loss}, and {kept}."
    if recipe.training.calibrate:
        yield "Probabilities were calibrated on the validation data."


def _segmenter(recipe: Recipe) -> Iterator[str]:
    settings, network = recipe.training, recipe.network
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
        yield (
            f"For α of {listed(f'{alpha:g}' for alpha in settings.alphas)}, the epoch with the least "
            "α × Dice loss + (1 − α) × specificity loss on validation data was kept (Ambrosini et al. 2020)."
        )
    else:
        yield "The epoch with the least validation loss was kept."


def _snapshots_kept(recipe: Recipe) -> int:
    return min(recipe.training.snapshots, recipe.training.keep_snapshots)
