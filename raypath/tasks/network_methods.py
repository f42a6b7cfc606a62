"""The sentences of a methods paragraph that the tasks with networks share."""

from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from raypath.recipes.load import variants
from raypath.recipes.schema import CAPSNET, SE_RESNET, Recipe
from raypath.reports.methods import Run
from raypath.words import count, listed

_OWN = {
    CAPSNET: "a capsule network after Nguyen et al. 2021",
    SE_RESNET: "a residual squeeze-and-excitation network after Ambrosini et al. 2020",
}
AUGMENTATION = {
    "stain": "random changes of placement and stain",
    "strong": "random changes of placement, stain and colour",
    "nguyen": "augmentation after Nguyen et al. 2021",
    "ambrosini": "augmentation after Ambrosini et al. 2020",
    "none": "no augmentation",
}


def folds_of(run: Mapping[str, Any], recipe: Recipe) -> int | None:
    """How many folds were trained, which few patients or a fold column make other than the recipe's."""
    if "folds" in run or "cutoffs" in run:
        return run.get("folds") or len(run["cutoffs"]["folds"])
    kept = sum(1 if own.shares_encoder else snapshots_kept(own) for own in variants(recipe).values())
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


def network_name(recipe: Recipe, frame: str = "{}") -> str:
    """`frame` says what a named encoder is built into. The papers' own networks are whole."""
    encoder = recipe.network.encoder
    if encoder in _OWN:
        return _OWN[encoder]
    if encoder.count("/") > 1 or encoder.startswith(("/", ".", "~")):  # a folder, whose place is nobody's business
        encoder = PurePath(encoder).name
    return frame.format(encoder)


def weights(recipe: Recipe) -> str:
    network = recipe.network
    if network.encoder in _OWN or not (network.pretrained or network.weights):
        return "random encoder weights" if recipe.shares_encoder else "random initial weights"
    return f"weights from the file {PurePath(network.weights).name}" if network.weights else "pretrained weights"


def scaling(recipe: Recipe) -> Iterator[str]:
    network = recipe.network
    given = {"mean": network.mean, "standard deviation": network.std}
    parts = [f"a {name} of ({', '.join(f'{one:g}' for one in rgb)})" for name, rgb in given.items() if rgb]
    if parts and network.encoder not in _OWN:
        yield f"Its red, green and blue were standardised with {listed(parts)}."


def descent(recipe: Recipe, examples: str) -> str:
    """`examples` says what a batch holds."""
    settings = recipe.training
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
    return (
        f"It was trained with {optimiser}learning rate {settings.learning_rate:g} with {schedule}{warmup}, weight "
        f"decay {settings.weight_decay:g}) for {length}, on batches of {settings.batch_size} {examples}, with "
        f"{AUGMENTATION[recipe.augmentation]}."
    )


def snapshots_kept(recipe: Recipe) -> int:
    return min(recipe.training.snapshots, recipe.training.keep_snapshots)


def tuned(recipe: Recipe) -> str:
    said = "The settings came from a random search, so scores of the patients that it used are somewhat optimistic."
    return said if recipe.tuned_on else ""


def members(run: Run, recipe: Recipe) -> str:
    seeds = f", from {recipe.seeds} seeds in each fold" if recipe.seeds > 1 else ""
    return f"The model has {count(run['metrics']['members'], 'member')}{seeds}."


def exposure(run: Run) -> str:
    """Which members predicted a patient."""
    if run.get("used_for_selection"):
        return "These are the validation data, which also chose the model, so their scores are optimistic."
    if run["settings"].get("part_of") == "train":
        return "Each patient was predicted only by members that neither trained nor validated on that patient."
    return "A patient known from training got only the members that held that patient out, if there were any."


def selection(run: Run) -> str:
    said = "Some or all of these patients also chose the model during training, so the scores are optimistic."
    return said if run["metrics"].get("used_for_selection") else ""


def search(run: Run, recipe: Recipe, what: str, networks: str) -> Iterator[str]:
    yield (
        f"Settings of a model that {what} at {recipe.mpp:g} µm/px were compared by random search in "
        f"{count(run['metrics']['trials'], 'trial')}, the first of which was the recipe unchanged."
    )
    yield f"The model was {networks}."
    yield "Training and validation data were split by patient (by slide, where no patient was named)."
    if not recipe.test_fold or run.get("folds") == 1:
        yield "No data were set aside for a test."
    else:
        yield f"{'The' if 'folds' in run else 'Given three folds or more, the'} first fold was set aside for a test."
    yield (
        "A trial that lagged behind the others could be stopped early. Of those that finished, the one with the least "
        f"validation loss ({run['metrics']['best']['validation_loss']:.3g}) was kept, so that loss is optimistic."
    )
