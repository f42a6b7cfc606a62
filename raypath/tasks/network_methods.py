"""The sentences of a methods paragraph that the tasks with networks share."""

from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from raypath.recipes.load import variants
from raypath.recipes.schema import CAPSNET, SE_RESNET, Recipe
from raypath.reports.methods import Describe, Run
from raypath.words import count, listed

_PAPER_NETWORKS = {
    CAPSNET: "a capsule network after Nguyen et al. 2021",
    SE_RESNET: "a residual squeeze-and-excitation network after Ambrosini et al. 2020",
}
_TUNED = "The settings came from a random search, so scores of the patients that it used are somewhat optimistic."
AUGMENTATION = {
    "scanner": "random changes of placement, stain, lamp, gamma, sharpness, noise and compression",
    "stain": "random changes of placement and stain",
    "strong": "random changes of placement, stain and colour",
    "nguyen": "augmentation after Nguyen et al. 2021",
    "ambrosini": "augmentation after Ambrosini et al. 2020",
    "none": "no augmentation",
}


def paragraph(train: Describe, tune: Describe, predict: Describe, evaluate: Describe) -> Describe:
    """What describes any job of a task, from what describes each. A sentence that does not apply is empty."""
    by_job = {"train": train, "tune": tune, "predict": predict, "evaluate": evaluate}

    def sentences(run: Run, recipe: Recipe) -> Iterator[str]:
        yield from by_job[run["job"]](run, recipe)
        if recipe.tuned_on and run["job"] != "tune":
            yield _TUNED

    return sentences


def folds_of(run: Mapping[str, Any], recipe: Recipe) -> int | None:
    """How many folds were trained, or None if that cannot be told.

    It is not always the recipe's number: there may have been too few patients, or a column that assigns the folds.
    """
    if run.get("folds"):
        return run["folds"]
    # An older run.json does not say, but a segmenter has a cut-off for each fold, and a classifier as many members.
    if run.get("cutoffs"):
        return len(run["cutoffs"]["folds"])
    members_per_seed = sum(1 if own.shares_encoder else snapshots_kept(own) for own in variants(recipe).values())
    folds, remainder = divmod(run["metrics"]["members"], recipe.seeds * members_per_seed)
    return None if remainder else folds


def split(recipe: Recipe, folds: int | None) -> str:
    """How patients were divided between training, validation and test."""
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


def _adaptation(run: Run, recipe: Recipe) -> Iterator[str]:
    yield f"Each member started from a member of an earlier model ({run['adapted_from']})."
    if not run["metrics"].get("cv"):
        yield "Too few new patients could be held out, so the model was not scored."
        return
    yield split(recipe, run["folds"])
    yield "The only patient of a class was never held out, and none whom the earlier model knew was scored."


def network_name(recipe: Recipe, frame: str = "{}") -> str:
    """The network in words. The encoder's name fills `frame`, unless it is one of the papers' whole networks."""
    encoder = recipe.network.encoder
    if encoder in _PAPER_NETWORKS:
        return _PAPER_NETWORKS[encoder]
    is_folder = encoder.count("/") > 1 or encoder.startswith(("/", ".", "~"))
    if is_folder:
        encoder = PurePath(encoder).name  # its place on a disk does not belong in a paper
    return frame.format(encoder)


def data_split(run: Run, recipe: Recipe) -> Iterator[str]:
    """What a training held out, and what it started from if that was a model."""
    if "adapted_from" in run:
        yield from _adaptation(run, recipe)
    else:
        yield split(recipe, folds_of(run, recipe))


def weights(recipe: Recipe, adapted: bool = False) -> str:
    """The weights that training began with, to follow "with"."""
    if adapted:
        return "the earlier model's weights"
    network = recipe.network
    if network.encoder in _PAPER_NETWORKS or not (network.pretrained or network.weights):
        return "random encoder weights" if recipe.shares_encoder else "random initial weights"
    if not network.weights:
        return "pretrained weights"
    if network.foundation_model:  # from a download, whose file or folder has a name that says nothing
        return "locally stored weights"
    return f"weights from the file {PurePath(network.weights).name}"


def scaling(recipe: Recipe) -> Iterator[str]:
    """A sentence on how colours were standardised, if the recipe sets that."""
    network = recipe.network
    parts = []
    for name, rgb in (("mean", network.mean), ("standard deviation", network.std)):
        if rgb:
            channels = ", ".join(f"{channel:g}" for channel in rgb)
            parts.append(f"a {name} of ({channels})")
    if parts and network.encoder not in _PAPER_NETWORKS:
        yield f"Its red, green and blue were standardised with {listed(parts)}."


def descent(recipe: Recipe, examples: str) -> str:
    """The sentence on gradient descent. `examples` says what a batch holds."""
    return (
        f"It was trained with {_optimiser(recipe)} for {_length(recipe)}, on batches of "
        f"{recipe.training.batch_size} {examples}, with {AUGMENTATION[recipe.augmentation]}."
    )


def _optimiser(recipe: Recipe) -> str:
    settings = recipe.training
    schedule = "a cosine schedule"
    if settings.schedule != "cosine":
        schedule = f"inverse-time decay of {settings.rate_decay:g}"
    if settings.warmup_steps:
        schedule += f" and {count(settings.warmup_steps, 'step')} of warm-up"
    rates = f"learning rate {settings.learning_rate:g} with {schedule}, weight decay {settings.weight_decay:g}"
    if settings.optimiser == "sgd":
        return f"SGD (momentum {settings.momentum:g}, {rates})"
    return f"AdamW ({rates})"


def _length(recipe: Recipe) -> str:
    settings = recipe.training
    epochs = count(settings.epochs, "epoch")
    if settings.steps:
        epochs += f" of {settings.steps:,} steps"
    elif settings.max_steps:
        epochs += f" of at most {settings.max_steps:,} steps"
    if settings.snapshots > 1:
        return f"{settings.snapshots} cycles of {epochs}"
    if settings.patience:
        return f"up to {epochs}, stopping after {settings.patience} without improvement"
    return epochs


def snapshots_kept(recipe: Recipe) -> int:
    return min(recipe.training.snapshots, recipe.training.keep_snapshots)


def members(run: Run, recipe: Recipe) -> str:
    seeds = f", from {recipe.seeds} seeds in each fold" if recipe.seeds > 1 else ""
    return f"The model has {count(run['metrics']['members'], 'member')}{seeds}."


def is_held_out(run: Run) -> bool:
    """Whether these are the results that a training wrote to cv/."""
    return run["settings"].get("part_of") == "train"


def exposure(run: Run) -> str:
    """Which members predicted a patient."""
    if run.get("used_for_selection"):
        return "These are the validation data, which also chose the model, so their scores are optimistic."
    if is_held_out(run):
        return "Each patient was predicted only by members that neither trained nor validated on that patient."
    return "A patient known from training got only the members that held that patient out, if there were any."


def selection(run: Run) -> str:
    """A warning if scored patients were also validation patients, and otherwise empty."""
    if not run["metrics"].get("used_for_selection"):
        return ""
    return "Some or all of these patients also chose the model during training, so the scores are optimistic."


def search(run: Run, recipe: Recipe, what: str, networks: str) -> Iterator[str]:
    """The paragraph of `run tune`. `what` follows "a model that", and `networks` follows "The model was"."""
    yield (
        f"Settings of a model that {what} at {recipe.mpp:g} µm/px were compared by random search in "
        f"{count(run['metrics']['trials'], 'trial')}, the first of which was the recipe unchanged."
    )
    yield f"The model was {networks}."
    yield "Training and validation data were split by patient (by slide, where no patient was named)."
    folds = run.get("folds")  # an older run.json does not say
    if not recipe.test_fold or folds == 1:
        yield "No data were set aside for a test."
    elif folds:
        yield "The first fold was set aside for a test."
    else:
        yield "Given three folds or more, the first fold was set aside for a test."
    yield (
        "A trial that lagged behind the others could be stopped early. Of those that finished, the one with the least "
        f"validation loss ({run['metrics']['best']['validation_loss']:.3g}) was kept, so that loss is optimistic."
    )
