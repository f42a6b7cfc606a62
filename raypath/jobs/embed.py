"""`raypath run embed`: slides, or a dataset of their tiles or cores, to the features of each tile."""

from raypath.errors import UsageError
from raypath.io.files import PathLike
from raypath.recipes.load import Settings, with_geometry
from raypath.recipes.unused import require_used
from raypath.runtime.job import Destination, Outcome
from raypath.store.dataset import is_output, open_dataset, open_datasets
from raypath.store.features import cut_slides
from raypath.store.manifest import Inputs, as_paths
from raypath.tasks.embedding.cores import USUAL_PLACE, embed
from raypath.tasks.embedding.encoder import embedding_recipe
from raypath.tasks.embedding.importing import find_hdf5, import_hdf5
from raypath.tasks.embedding.slides import Slides, embed_slides
from raypath.tasks.inputs import find_slides
from raypath.tracking.registry import open_model


def run_embed(
    inputs: Inputs,
    out: PathLike | None = None,
    *,
    model: PathLike | None = None,
    settings: Settings = (),
    mpp: float | None = None,
    size: int | None = None,
    stride: int | None = None,
    slide_mpp: float | None = None,
    hdf5: bool = False,
    exact: bool = False,
    overwrite: bool = False,
    address: str | None = None,
    tracking_uri: str | None = None,
) -> Outcome:
    """Encode tiles. A wrong call raises UsageError; a slide that fails is in the outcome.

    A dataset of cores needs no `out`: its features are then kept in its folder, for `predict` and the review page.
    """
    settings, paths = with_geometry(settings, mpp, size, stride), as_paths(inputs)
    where = Destination(out or USUAL_PLACE, overwrite, address, tracking_uri)
    if model and settings:
        raise UsageError("A model fixes its encoder and its tiles. Leave out --model, or --set and the tiles' options.")
    from_datasets = any(is_output(path) for path in paths)
    datasets = [open_dataset(path, "cores", "tile") for path in paths] if from_datasets else []
    if datasets and slide_mpp:
        raise UsageError("The input is a dataset, which is cut already. Leave out --slide-mpp.")
    trained = open_model(model, tracking_uri) if model else None

    if any(dataset.job == "cores" for dataset in datasets):
        cores, *others = datasets
        if others:
            raise UsageError("`run embed` takes one dataset of cores. Run it for each.")
        if not trained:
            require_used("embed", embedding_recipe(cores, settings), None, settings, cores.recipe)
        if any(key.startswith("tissue") for key in settings):
            raise UsageError("The cores are found already, so the keys under `tissue` have no effect. Leave them out.")
        return embed(cores, trained, settings, where, hdf5, exact)

    if not out:
        raise UsageError("Give --out, the folder for the features. Only a dataset of cores can keep them in its own.")
    if files := find_hdf5(paths):
        if model or settings or slide_mpp or hdf5 or exact:
            raise UsageError("The input is HDF5 files, which hold features already. Leave out all options but --out.")
        return import_hdf5(files, where)
    if datasets:
        sources = [slide for dataset in open_datasets(paths) for slide in cut_slides(dataset)]
        slides = Slides(paths, sources, datasets=datasets)
    else:
        slides = Slides(paths, *find_slides(paths, slide_mpp))
    return embed_slides(slides, trained, settings, where, hdf5, exact)
