"""The keys of a recipe that only tiled slides and segmenters read, and which of them cannot go together."""

from collections.abc import Iterator

from raypath.recipes.schema import CAPSNET, SE_RESNET, Recipe
from raypath.recipes.tasks import Scores, TaskSettings, least_loss
from raypath.recipes.uses import ENCODER, EVERY_JOB, NOT_FROZEN, UP_TO_PREDICTION, Condition, by_key, use

_IS_SE_RESNET = Condition(lambda r: r.network.encoder == SE_RESNET, f"it needs network.encoder={SE_RESNET}")
_MASKS_TISSUE = Condition(lambda r: r.tissue.method != "none", "tissue.method=none keeps every tile", EVERY_JOB)
_HAS_WINDOW = Condition(lambda r: r.regions.window, "it needs a regions.window", ("predict",))

_USES = {
    "class_map mask_values tumor_classes": use(jobs=EVERY_JOB),
    "predictions_as_labels": use(jobs=("tile",)),
    "tissue.method training.crop training.validation_tiles": use(),
    "tissue.min_fraction": use(_MASKS_TISSUE),
    "training.loss training.target_weight training.alphas training.hard_share training.mixed_share": use(),
    "network.widths": use(_IS_SE_RESNET),
    "network.decoder_width network.output_stride": use(ENCODER),
    "network.frozen_stages training.encoder_rate": use(ENCODER, NOT_FROZEN),
    "regions.min_area_mm2 regions.cutoff regions.window review.max_disagreement": use(jobs=UP_TO_PREDICTION),
    "regions.margin": use(_HAS_WINDOW, jobs=UP_TO_PREDICTION),
}


def _contradictions(recipe: Recipe) -> Iterator[str]:
    for key in ("networks", "rts", "gamma_correction"):
        if getattr(recipe, key):
            yield f"{key} is a setting of classifiers, which a segmenter cannot follow. Leave it out."
    if recipe.training.augmentation == "nguyen":
        yield (
            "training.augmentation is nguyen, which only classifiers have. For a segmenter, set it to scanner, stain, "
            "strong, ambrosini or none."
        )
    if recipe.network.encoder == CAPSNET:
        yield f"{CAPSNET} cannot segment. Set another network.encoder."


def _criteria(recipe: Recipe, epoch: int, scores: Scores) -> Scores:
    """For each α, the V of Ambrosini et al. 2020. Without any α, the loss."""
    names = [f"alpha{alpha:g}" for alpha in recipe.training.alphas]
    if not names:
        return least_loss(recipe, epoch, scores)
    return {name: scores[f"v_{name}"] for name in names}


SETTINGS = TaskSettings(
    title="tiled slides and segmenters",
    dataset_job="tile",
    uses=by_key(_USES),
    contradictions=_contradictions,
    criteria=_criteria,
    has_decoder=True,
    stored_augmentations={"nguyen": "stain"},
)
