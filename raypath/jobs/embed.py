"""`raypath run embed`: a dataset of cores to a store of their tiles' features."""

from raypath.errors import UsageError
from raypath.io.files import PathLike
from raypath.recipes.load import Settings
from raypath.recipes.unused import require_used
from raypath.runtime.job import Destination, Outcome
from raypath.store.dataset import Dataset, is_output, open_dataset
from raypath.store.manifest import Inputs, as_paths
from raypath.tasks.embedding.encoder import embedding_recipe
from raypath.tasks.embedding.making import USUAL_PLACE, embed
from raypath.tracking.registry import open_model


def run_embed(
    inputs: Inputs,
    out: PathLike | None = None,
    *,
    model: PathLike | None = None,
    settings: Settings = (),
    overwrite: bool = False,
    address: str | None = None,
    tracking_uri: str | None = None,
) -> Outcome:
    """Encode the cores of a dataset. A wrong call raises UsageError; a slide that fails is in the outcome.

    Without `out`, the features are kept in the dataset's folder. `predict` and the review page use them.
    """
    dataset = _one_dataset(inputs)
    if model and settings:
        raise UsageError("A model fixes its encoder and its tiles. Leave out --set or --model.")
    trained = open_model(model, tracking_uri) if model else None
    if not trained:
        require_used("embed", embedding_recipe(dataset, settings), None, settings, dataset.recipe)
    return embed(dataset, trained, settings, Destination(out or USUAL_PLACE, overwrite, address, tracking_uri))


def _one_dataset(inputs: Inputs) -> Dataset:
    first, *others = as_paths(inputs)
    if not is_output(first) and first.exists():
        raise UsageError(f"{first} is no dataset. `run embed` takes the --out folder of `raypath run cores`.")
    if others:
        raise UsageError("`run embed` takes one dataset. Run it for each.")
    return open_dataset(first, "cores")
