"""The files that each job may write in its output folder, as `Footprint.writes` takes them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from raypath.io.files import PathLike, as_path
from raypath.recipes.load import RecipeSource, builtin_names
from raypath.store.footprint import Footprint
from raypath.store.manifest import Source

REPORT = r"report\.html"
RUN = r"run\.json"
SLIDES = r"slides\.csv"
_SHARDS = r"shards/part-\w+\.parquet"
OVERLAYS = r"overlays/{slide}\.jpg"
GEOJSON = r"geojson/{slide}\.geojson"
QUPATH = (r"qupath/{slide}\.qptma", r"qupath/import_grid\.groovy")
ASAP = r"asap/{slide}\.xml"
CANDIDATES = r"candidates/{slide}-(\d+\.jpg|grid\.csv)"
_HDF5 = r"h5/{slide}\.h5"
_ENCODER = r"encoder\.safetensors"


def footprint(
    writes: Iterable[str],
    sources: Sequence[Source],
    recipe: RecipeSource | None,
    *given: PathLike | None,
) -> Footprint:
    """`given` are the other files and folders that the call names."""
    reads = [as_path(path) for path in given if path and not str(path).startswith("models:")]
    if isinstance(recipe, str | Path) and str(recipe) not in builtin_names():
        reads.append(as_path(recipe))
    for source in sources:
        reads += [path for path in (source.annotation, source.map) if path]
    # The pixels of an MRXS slide are in a folder beside it.
    reads += [source.path.with_suffix("") for source in sources if source.path.suffix.lower() == ".mrxs"]
    return Footprint(list(writes), reads, {source.slide_id: source.path for source in sources})


def of_tile(annotated: bool) -> list[str]:
    return [REPORT, SLIDES, _SHARDS, OVERLAYS, *([GEOJSON, ASAP] if annotated else [])]


def of_cores(precut: bool, images: bool) -> list[str]:
    writes = [REPORT, SLIDES, _SHARDS, r"cores\.csv"]
    if not precut:
        writes += [OVERLAYS, GEOJSON, *QUPATH, CANDIDATES]
    if images:
        core = "" if precut else r"_(r\d+c\d+|x\d+(y\d+)?)"
        writes.append(rf"images/{{slide}}{core}\.(jpg|png)")
    return writes


def of_ihc(precut: bool, images: bool) -> list[str]:
    cells = [r"cells.parquet/slide-{slide}\.parquet", r"examples/{slide}-\d\.jpg", OVERLAYS]
    patients = [r"patients\.(csv|xlsx)", r"patients_long\.csv"]
    of_cutting = [pattern for pattern in of_cores(precut, images) if pattern != _SHARDS]
    return [*of_cutting, *cells, *patients, plots(r"h_scores(-\d+)?")]


def of_embed(overlays: bool = False, hdf5: bool = False) -> list[str]:
    return [REPORT, SLIDES, _SHARDS, _ENCODER, *([OVERLAYS] if overlays else []), *([_HDF5] if hdf5 else [])]


def of_train(own: Sequence[str]) -> list[str]:
    """`own` are the task's."""
    model = [r"bundle\.json", _ENCODER, r"members/.*fold\d+-seed\d+.*\.safetensors"]
    return [REPORT, r"splits\.csv", plots("(train|validation)_loss"), *model, *own]


def of_tune() -> list[str]:
    return [REPORT, r"trials\.csv", r"recipe\.yaml", _ENCODER, plots("trials")]


def of_evaluate(own: Sequence[str]) -> list[str]:
    return [REPORT, r"metrics\.json", r"table2\.csv", *own]


def below(folder: str, patterns: Sequence[str]) -> list[str]:
    """The files of a whole output in a folder of another's."""
    return [f"{folder}/{pattern}" for pattern in (*patterns, RUN)]


def plots(*names: str) -> str:
    return rf"plots/({'|'.join(names)})\.(svg|png)"
