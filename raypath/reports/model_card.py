"""The page that goes with an exported model."""

from collections.abc import Mapping
from typing import Any

from raypath import __version__
from raypath.recipes.foundation import FoundationModel
from raypath.recipes.load import foundation_models_of, variants
from raypath.recipes.schema import Recipe
from raypath.words import count

_SCORES = {
    "balanced_accuracy": "Balanced accuracy on held-out patients",
    "accuracy": "Accuracy on held-out patients",
    "auc": "AUC by slide on held-out patients",
    "dice": "Dice on held-out patients",
    "agreement": "Agreement with the ensemble that it was distilled from",
}
_LIMITS = """\
## Limits

- For research only. Its scores are those of the lab that trained it, and a model can fail on another lab's stain or
  scanner. Score it on your own labelled slides before you rely on it.
- This file holds no patient id, no hash of one, no path and no image. Its weights were learned from patients' tissue,
  and those of a frozen classifier include the features of some training tiles.
- So it cannot tell whether it has learned from one of your patients. Its predictions have the exposure `unknown`, and a
  score is fair only if you know that none of them was in its training.
- A pretrained encoder's own licence applies to its weights.
"""


def model_card(
    recipe: Recipe, does: str, members: int, metrics: Mapping[str, Any], selected: bool, features: int | None = None
) -> str:
    """`metrics` are those of the training, if at hand. With `selected`, its patients had no test fold.

    `features` is their number, for a model that has no encoder to make them.
    """
    encoders = dict.fromkeys(variant.network.encoder for variant in variants(recipe).values())
    facts = {
        "Classes": ", ".join(recipe.classes),
        "Input": f"{features:,} features of each of the {_tiles(recipe)}" if features else f"RGB {_tiles(recipe)}",
        "Networks": f"{count(members, 'member')} on {', '.join(encoders)}",
    }
    for noun in ("core", "slide"):
        if f"{noun}s" in metrics:
            facts["Training data"] = count(metrics[f"{noun}s"], noun)
    scores = {**metrics, **metrics.get("cv", {})}
    for key, title in _SCORES.items():
        if scores.get(key) is not None:
            facts[title.replace("held-out", "validation") if selected else title] = f"{scores[key]:.3f}"
    if metrics.get("slides_scored_in_part"):
        facts["Scored"] = (
            "Only within the labelled parts of slides, such as a model's corrections. That is no fair test"
        )
    if "check" in metrics:
        words = "{accuracy:.3f} (95% interval {low:.3f} to {high:.3f}) on {count} cores"
        facts["Accuracy on random cores of the dataset that taught it"] = words.format(**metrics["check"])
    licences = "".join(map(_licence, foundation_models_of(recipe)))
    table = "\n".join(f"| {name} | {value} |" for name, value in facts.items())
    inputs = "HDF5_FILES" if features else "SLIDES"
    return (
        f"# {recipe.name}\n\nA raypath model that {does}. {recipe.description}\n\n"
        f"    raypath run predict {inputs} --model THIS_FILE.zip --out predictions\n\n| | |\n|---|---|\n{table}\n"
        f"| Exported by | raypath {__version__} |\n\n{_LIMITS}{licences}"
    )


def _tiles(recipe: Recipe) -> str:
    size = f"{recipe.size} px" if recipe.stated("size") else "unknown size"
    resolution = f"{recipe.mpp:g} µm/px" if recipe.stated("mpp") else "an unknown resolution"
    return f"tiles of {size} at {resolution}"


def _licence(model: FoundationModel) -> str:
    gate = " Its makers hand its weights out only on request, and this file holds them." if model.is_gated else ""
    return f"- {model.terms}{gate} Read {model.page} before you pass this file on.\n"
