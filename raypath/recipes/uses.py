"""Which jobs, and which kinds of training, read each key of a recipe. A new key needs a row in `USES`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from raypath.recipes.schema import CAPSNET, SE_RESNET, Recipe

JobName = Literal["tile", "cores", "tune", "train", "distill", "predict", "evaluate"]

CUTTING: tuple[JobName, ...] = ("tile", "cores")
TRAINING: tuple[JobName, ...] = ("tune", "train", "distill")
# A dataset hands its recipe on to the training, and a model hands it on to prediction and evaluation.
UP_TO_TRAINING: tuple[JobName, ...] = (*CUTTING, *TRAINING)
UP_TO_PREDICTION: tuple[JobName, ...] = (*UP_TO_TRAINING, "predict")
EVERY_JOB: tuple[JobName, ...] = (*UP_TO_PREDICTION, "evaluate")


@dataclass(frozen=True)
class Condition:
    """Unless it `holds` of a network's recipe, the key is not read, and `otherwise` says why.

    It is asked in `jobs` only: before those, a later command can still make it hold.
    """

    holds: Callable[[Recipe], object]
    otherwise: str
    jobs: tuple[JobName, ...] = (*TRAINING, "predict")


@dataclass(frozen=True)
class Use:
    """`jobs` read the key, or hand it on to one that does, if all `conditions` hold."""

    conditions: tuple[Condition, ...] = ()
    jobs: tuple[JobName, ...] = UP_TO_TRAINING


def _use(*conditions: Condition, jobs: tuple[JobName, ...] = UP_TO_TRAINING) -> Use:
    return Use(conditions, jobs)


def _varies_tiles(recipe: Recipe) -> bool:
    settings = recipe.training
    return bool(not recipe.shares_encoder or (settings.views and settings.max_varied_tiles))


CLASSIFIER = Condition(lambda r: r.task == "classify", "it is a setting of classifiers of cores", EVERY_JOB)
SEGMENTER = Condition(lambda r: r.task != "classify", "it is a setting of tiled slides and segmenters", EVERY_JOB)
SCORES_REGIONS = Condition(lambda r: r.task == "segment", "cores are scored for every class", ("evaluate",))
FROZEN = Condition(lambda r: r.network.frozen, "it is for a frozen encoder, and network.frozen is false")
NOT_FROZEN = Condition(lambda r: not r.network.frozen, "the encoder is frozen, unless network.frozen is false")
DESCENT = Condition(
    lambda r: not r.shares_encoder, "a frozen encoder's head is fitted in one step, unless network.frozen is false"
)
ENCODER = Condition(
    lambda r: r.network.encoder not in (CAPSNET, SE_RESNET),
    f"{CAPSNET} and {SE_RESNET} are built whole, from random weights, so it needs another network.encoder",
)
IS_CAPSNET = Condition(lambda r: r.network.encoder == CAPSNET, f"it needs network.encoder={CAPSNET}")
IS_SE_RESNET = Condition(lambda r: r.network.encoder == SE_RESNET, f"it needs network.encoder={SE_RESNET}")
POOLS_STAGES = Condition(lambda r: r.task == "segment" or r.network.pooling != "native", "network.pooling is native")
VARIES_TILES = Condition(
    lambda r: _varies_tiles(r) or r.training.augmentation == "none", "training.views or .max_varied_tiles is 0"
)
AUGMENTED = Condition(lambda r: r.training.augmentation != "none", "training.augmentation is none")
SGD = Condition(lambda r: r.training.optimiser == "sgd", "it needs training.optimiser=sgd")
INVERSE_TIME = Condition(lambda r: r.training.schedule == "inverse_time", "it needs training.schedule=inverse_time")
ONE_PASS = Condition(lambda r: not r.training.steps, "training.steps fixes the length of an epoch, unless it is null")
SNAPSHOTS = Condition(lambda r: r.training.snapshots > 1, "it needs training.snapshots above 1")
ONE_CYCLE = Condition(lambda r: r.training.snapshots == 1, "with several training.snapshots, every cycle is finished")
MASKS_TISSUE = Condition(lambda r: r.tissue.method != "none", "tissue.method=none keeps every tile", EVERY_JOB)
HAS_TARGET = Condition(lambda r: r.target, "the recipe has no target")
HAS_RTS = Condition(lambda r: r.rts, "it needs rts above 0", ("predict",))
HAS_WINDOW = Condition(lambda r: r.regions.window, "it needs a regions.window", ("predict",))
NO_OVERLAP = Condition(lambda r: r.overlap is None, "overlap sets the step, unless it is null", ("predict",))

# A row's keys share a use. A key stands for all below it, such as `network.capsules.filters`.
_ROWS: dict[str, Use] = {
    "name description tuned_on task mpp size lossless folds test_fold seeds search": _use(),
    "stride": _use(NO_OVERLAP, jobs=UP_TO_PREDICTION),
    "slide_timeout_s review.max_novelty review.min_sharpness": _use(jobs=UP_TO_PREDICTION),
    "classes": _use(jobs=EVERY_JOB),
    "target": _use(SCORES_REGIONS, jobs=EVERY_JOB),
    "network.encoder network.frozen training.balance training.seed": _use(),
    "network.pretrained network.weights network.arguments network.mean network.std": _use(ENCODER),
    "network.stages": _use(ENCODER, POOLS_STAGES),
    "training.augmentation": _use(VARIES_TILES),
    # Whole networks
    "training.epochs training.steps training.batch_size training.precision training.workers": _use(DESCENT),
    "training.optimiser training.learning_rate training.weight_decay": _use(DESCENT),
    "training.schedule training.warmup_steps training.snapshots": _use(DESCENT),
    "training.max_steps": _use(DESCENT, ONE_PASS),
    "training.momentum": _use(DESCENT, SGD),
    "training.rate_decay": _use(DESCENT, INVERSE_TIME),
    "training.patience": _use(DESCENT, ONE_CYCLE),
    # Classifiers
    "label_column": _use(CLASSIFIER, jobs=EVERY_JOB),
    "downsample gamma_correction networks flows training.calibrate": _use(CLASSIFIER),
    "network.pooling network.input_size": _use(CLASSIFIER, ENCODER),
    "network.dropout": _use(CLASSIFIER, ENCODER, NOT_FROZEN),
    "network.capsules": _use(CLASSIFIER, IS_CAPSNET),
    "training.keep_snapshots": _use(CLASSIFIER, DESCENT, SNAPSHOTS),
    "background training.landmarks training.kernel_gamma training.ridge": _use(CLASSIFIER, FROZEN),
    "training.views training.max_varied_tiles": _use(CLASSIFIER, FROZEN, AUGMENTED),
    "flow overlap rts review.min_tissue review.min_confidence": _use(CLASSIFIER, jobs=UP_TO_PREDICTION),
    "decision.rule decision.vote_margin decision.score_margin": _use(CLASSIFIER, jobs=UP_TO_PREDICTION),
    "decision.spread_margin": _use(CLASSIFIER, HAS_RTS, jobs=UP_TO_PREDICTION),
    "decision.target_fraction": _use(CLASSIFIER, HAS_TARGET, jobs=UP_TO_PREDICTION),
    # Tiled slides and segmenters
    "class_map mask_values": _use(SEGMENTER, jobs=EVERY_JOB),
    "tissue.method training.crop training.validation_tiles": _use(SEGMENTER),
    "tissue.min_fraction": _use(SEGMENTER, MASKS_TISSUE),
    "training.loss training.target_weight training.alphas training.hard_share training.mixed_share": _use(SEGMENTER),
    "network.widths": _use(SEGMENTER, IS_SE_RESNET),
    "network.decoder_width network.output_stride": _use(SEGMENTER, ENCODER),
    "network.frozen_stages training.encoder_rate": _use(SEGMENTER, ENCODER, NOT_FROZEN),
    "regions.min_area_mm2 regions.cutoff regions.window review.max_disagreement": _use(
        SEGMENTER, jobs=UP_TO_PREDICTION
    ),
    "regions.margin": _use(SEGMENTER, HAS_WINDOW, jobs=UP_TO_PREDICTION),
}
USES = {key: use for keys, use in _ROWS.items() for key in keys.split()}
