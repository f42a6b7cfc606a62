"""`raypath run …`. Each option goes to the job's function under its own name."""

from collections.abc import Callable
from typing import Any

import click

import raypath
from raypath.cli.closing import close

Decorator = Callable[[Any], Any]


def _all(*decorators: Decorator) -> Decorator:
    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


tracking_uri = click.option(
    "--tracking-uri", metavar="URI", help="MLflow store. Default: MLFLOW_TRACKING_URI, else one in your data folder."
)
slide_mpp = click.option("--slide-mpp", type=float, help="µm/px of slides that state none, or over 100.")
inputs = click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
_out = click.option("--out", metavar="DIR", required=True, help="Output folder. Running again resumes it.")
_running = _all(
    click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, help="Override a recipe key; YAML value."),
    click.option("--overwrite", is_flag=True, help="First delete the earlier results in --out."),
    click.option("--address", help="Ray cluster. Default: RAY_ADDRESS, else a private local Ray."),
    tracking_uri,
)
_common = _all(
    click.option("--recipe", metavar="NAME|FILE", help="See `raypath recipe list`. Default: the input's recipe."),
    _running,
)
_geometry = _all(
    click.option("--mpp", type=float, help="Output resolution in µm/px."),
    click.option("--size", type=int, help="Tile side in px."),
    click.option("--stride", type=int, help="Step between tiles in px. Default: the recipe's overlap."),
)
_cores = _all(
    click.option("--map", metavar="PATH", help="The block's map, or a folder of maps named after the slides."),
    click.option("--map-sheet", metavar="NAME", help="The map's sheet. Default: the one that is plainly the map."),
    click.option(
        "--orientation", metavar="NAME", help="How the map lies on all slides, such as as-mapped or turned-180."
    ),
    click.option(
        "--corrections", metavar="FILE", help="Table that corrects cores or settles a map, or a grid from QuPath."
    ),
    click.option("--core-diameter-mm", type=float, help="Default: measured on each slide."),
    click.option("--precut", is_flag=True, help="Take each image as one core."),
)
_of_cores = _all(
    inputs,
    _out,
    _cores,
    click.option("--images", is_flag=True, help="Also write each core as a file in images/."),
    click.option("--detect-only", is_flag=True, help="Stop after cores.csv and the overlays."),
    _geometry,
    slide_mpp,
    _common,
)


@click.group()
def run() -> None:
    """Run a job: tile, cores, ihc, embed, train, tune, distill, predict or evaluate."""


@run.command()
@_all(inputs, _out)
@click.option("--annotations", metavar="PATH", help="A folder of files named after the slides, or one slide's file.")
@_all(_geometry, slide_mpp, _common)
def tile(**options: Any) -> None:
    """Cut slides into tiles. INPUT is a slide, a folder, a glob or a manifest."""
    close(raypath.run_tile(**options))


@run.command()
@_of_cores
def cores(**options: Any) -> None:
    """Find and cut the cores of TMAs. INPUT is a slide, a folder, a glob or a manifest."""
    close(raypath.run_cores(**options))


@run.command()
@_of_cores
@click.option("--model", help="Count only in tumour, as this classifier of cores or segmenter finds it.")
def ihc(**options: Any) -> None:
    """Score a marker stained with DAB, for each core and patient. INPUT is as for `cores`, or a dataset of cores.

    Choose with --set compartment=nucleus, cytoplasm or membrane, and --set cells=all or tumor.
    """
    close(raypath.run_ihc(**options))


@run.command()
@inputs
@click.option("--out", metavar="DIR", help="Output folder. For a dataset of cores, the default is in its features/.")
@click.option("--model", help="A model whose frozen encoder and tiles to use. Or give --set network.encoder=NAME.")
@click.option("--hdf5", is_flag=True, help="Also write h5/<slide_id>.h5, as TRIDENT does.")
@click.option("--exact", is_flag=True, help="Run the encoder in plain fp32.")
@_all(_geometry, slide_mpp, _running)
def embed(**options: Any) -> None:
    """Store each tile's features. INPUT is a slide, a folder, a glob, a manifest, a dataset or HDF5 files."""
    close(raypath.run_embed(**options))


_study = _all(
    click.argument("datasets", metavar="DATASET...", nargs=-1, required=True),
    _out,
    click.option(
        "--labels",
        metavar="FILE...",
        multiple=True,
        help="Tables with core_id or slide_id, and label. Default: the dataset's labels.",
    ),
)


def _with_all_labels(options: dict[str, Any]) -> dict[str, Any]:
    """In `--labels a.csv b.csv`, Click takes the second table for a DATASET. The first may be a manifest."""
    from raypath.io.files import as_path
    from raypath.io.tables import TABLE_SUFFIXES

    others = options["datasets"][1:] if options["labels"] else []
    tables = [path for path in others if as_path(path).suffix.lower() in TABLE_SUFFIXES and as_path(path).is_file()]
    datasets = [path for path in options["datasets"] if path not in tables]
    return options | {"datasets": datasets, "labels": [*options["labels"], *tables]}


@run.command()
@_study
@click.option("--trials", type=int, default=20, show_default=True, help="Running again with more adds to them.")
@_common
def tune(**options: Any) -> None:
    """Search for better settings, and write them as a recipe. DATASET is an output of `run cores` or `run tile`."""
    close(raypath.run_tune(**_with_all_labels(options)))


@run.command()
@_study
@click.option("--model", help="Adapt this model to the dataset: a folder, a FILE.zip, or models:/NAME@ALIAS.")
@click.option("--quick", is_flag=True, help="A trial of a few minutes, on a sample of the data.")
@_common
def train(**options: Any) -> None:
    """Train a cross-validated ensemble. DATASET is an output of `run cores`, `run tile` or `run embed`."""
    close(raypath.run_train(**_with_all_labels(options)))


_model = click.option(
    "--model", required=True, help="An output of `run train`, an exported FILE.zip, or models:/NAME@ALIAS."
)


@run.command()
@_all(_study, _model, _common)
def distill(**options: Any) -> None:
    """Teach one network to answer as an ensemble does. DATASET is usually the one that trained it."""
    close(raypath.run_distill(**_with_all_labels(options)))


@run.command()
@_all(inputs, _out, _model)
@click.option("--flow", metavar="NAME", help="One of the model's flows, or all. Default: the recipe's.")
@click.option("--exact", is_flag=True, help="Turn off each speed-up that can change a number.")
@_all(_cores, slide_mpp, _common)
def predict(**options: Any) -> None:
    """Classify cores, or segment slides. INPUT is a dataset, a slide, a folder, a glob or a manifest."""
    close(raypath.run_predict(**options))


@run.command()
@click.argument("results", metavar="RESULTS...", nargs=-1, required=True)
@_out
@click.option(
    "--truth",
    metavar="PATH",
    required=True,
    help="For cores, a table with core_id and label. For segmentation, a manifest with annotation, or a folder of "
    "annotation files. Or a labelled dataset. For markers, a pathologist's scores by core_id or patient_id.",
)
@click.option("--raters", metavar="TABLE", help="Raters' labels for the regions that --truth outlines.")
@_common
def evaluate(**options: Any) -> None:
    """Score results: an output of `run predict` or `run ihc`, a model's cv/, or a table of core_id and predicted."""
    close(raypath.run_evaluate(**options))
