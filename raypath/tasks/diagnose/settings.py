"""The keys of a recipe that learning from slides' diagnoses reads."""

from collections.abc import Iterator

from raypath.recipes.schema import Recipe
from raypath.recipes.tasks import TaskSettings
from raypath.recipes.uses import EVERY_JOB, UP_TO_PREDICTION, Condition, by_key, use

OF_THE_FEATURES = ("mpp", "size", "stride", "unstated", "tissue", "network")

_NEVER = Condition(lambda r: False, "learning from slides' diagnoses does not read it", EVERY_JOB)

_USES = {
    "ordered label_column": use(jobs=EVERY_JOB),
    "tissue.method tissue.min_fraction network.pooling network.input_size": use(),
    "training.epochs training.steps training.batch_size training.learning_rate training.weight_decay": use(),
    "training.ridge training.kernel_gamma": use(),
    "review.min_confidence review.min_tissue": use(jobs=UP_TO_PREDICTION),
    "training.augmentation": use(_NEVER),
    "training.precision training.workers training.optimiser training.momentum training.max_steps": use(_NEVER),
    "training.schedule training.rate_decay training.warmup_steps training.snapshots training.patience": use(_NEVER),
}


def _contradictions(recipe: Recipe) -> Iterator[str]:
    if recipe.networks or not recipe.network.frozen:
        yield "slides' diagnoses are learned from one frozen encoder's features. Leave out networks and network.frozen."


SETTINGS = TaskSettings(
    title="learning from slides' diagnoses",
    dataset_job="embed",
    usual_recipe="slide-labels",
    dataset_keys=OF_THE_FEATURES,
    uses=by_key(_USES),
    contradictions=_contradictions,
    fits_heads=True,
)
