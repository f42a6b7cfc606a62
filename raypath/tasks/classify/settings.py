"""The keys of a recipe that only a classifier reads, and which of them cannot go together."""

from collections.abc import Iterator

from raypath.recipes.load import variants
from raypath.recipes.schema import CAPSNET, SE_RESNET, Recipe
from raypath.recipes.tasks import Scores, TaskSettings, least_loss
from raypath.recipes.uses import (
    DESCENT,
    ENCODER,
    EVERY_JOB,
    NOT_FROZEN,
    UP_TO_PREDICTION,
    Condition,
    by_key,
    use,
)


def _varies_tiles(recipe: Recipe) -> bool:
    return recipe.has_views or recipe.training.augmentation == "none"


_FROZEN = Condition(lambda r: r.network.frozen, "it is for a frozen encoder, and network.frozen is false")
_IS_CAPSNET = Condition(lambda r: r.network.encoder == CAPSNET, f"it needs network.encoder={CAPSNET}")
_POOLS_STAGES = Condition(lambda r: r.network.pooling in ("auto", "stages"), "network.pooling is native or class_token")
_VARIES_TILES = Condition(_varies_tiles, "training.views or .max_varied_tiles is 0")
_AUGMENTED = Condition(lambda r: r.training.augmentation != "none", "training.augmentation is none")
_SNAPSHOTS = Condition(lambda r: r.training.snapshots > 1, "it needs training.snapshots above 1")
_HAS_TARGET = Condition(lambda r: r.target, "the recipe has no target")
_HAS_RTS = Condition(lambda r: r.rts, "it needs rts above 0", ("predict",))
_NOT_FOR_SCORING = Condition(lambda r: False, "cores are scored for every class", ("evaluate",))

_USES = {
    # Keys that every task reads, but a classifier not always
    "target": use(_NOT_FOR_SCORING, jobs=EVERY_JOB),
    "network.stages": use(ENCODER, _POOLS_STAGES),
    "training.augmentation": use(_VARIES_TILES),
    # Its own
    "label_column": use(jobs=EVERY_JOB),
    "downsample gamma_correction networks flows training.calibrate": use(),
    "network.pooling network.input_size": use(ENCODER),
    "network.dropout": use(ENCODER, NOT_FROZEN),
    "network.capsules": use(_IS_CAPSNET),
    "training.keep_snapshots": use(DESCENT, _SNAPSHOTS),
    "background training.landmarks training.kernel_gamma training.ridge": use(_FROZEN),
    "training.views training.max_varied_tiles": use(_FROZEN, _AUGMENTED),
    "flow overlap rts review.min_tissue review.min_confidence": use(jobs=UP_TO_PREDICTION),
    "decision.rule decision.vote_margin decision.score_margin": use(jobs=UP_TO_PREDICTION),
    "decision.spread_margin": use(_HAS_RTS, jobs=UP_TO_PREDICTION),
    "decision.target_fraction": use(_HAS_TARGET, jobs=UP_TO_PREDICTION),
}


def _contradictions(recipe: Recipe) -> Iterator[str]:
    if any(variant.network.encoder == SE_RESNET for variant in variants(recipe).values()):
        yield f"{SE_RESNET} cannot classify. Set another network.encoder."


def _criteria(recipe: Recipe, epoch: int, scores: Scores) -> Scores:
    """The epoch with the least loss; or, with several snapshots, the end of each of the last cycles."""
    training = recipe.training
    if training.snapshots == 1 or recipe.shares_encoder:
        return least_loss(recipe, epoch, scores)
    cycle, epochs_into_next = divmod(epoch, training.epochs)
    is_kept = cycle > training.snapshots - training.keep_snapshots
    return {f"snapshot{cycle}": 0} if is_kept and epochs_into_next == 0 else {}


SETTINGS = TaskSettings(
    title="classifiers of cores",
    dataset_job="cores",
    uses=by_key(_USES),
    contradictions=_contradictions,
    criteria=_criteria,
    fits_heads=True,
)
