"""The files that each job may write in its output folder, as `Footprint.writes` takes them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from raypath.recipes.load import RecipeSource, builtin_names
from raypath.recipes.schema import WITHOUT_RTS, Recipe
from raypath.store.files import PathLike, as_path
from raypath.store.footprint import Footprint
from raypath.store.manifest import Source

_REPORT = r"report\.html"
_SLIDES = r"slides\.csv"
_SHARDS = r"shards/part-\w+\.parquet"
_OVERLAYS = r"overlays/{slide}\.jpg"
_GEOJSON = r"geojson/{slide}\.geojson"
_ASAP = r"asap/{slide}\.xml"
_CANDIDATES = r"candidates/{slide}-(\d+\.jpg|grid\.csv)"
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
    reads += [path for source in sources for path in (source.annotation, source.map) if path]
    # The pixels of an MRXS slide are in a folder beside it.
    reads += [source.path.with_suffix("") for source in sources if source.path.suffix.lower() == ".mrxs"]
    return Footprint(list(writes), reads, {source.slide_id: source.path for source in sources})


def of_tile(annotated: bool) -> list[str]:
    return [_REPORT, _SLIDES, _SHARDS, _OVERLAYS, *([_GEOJSON, _ASAP] if annotated else [])]


def of_cores(precut: bool, images: bool) -> list[str]:
    writes = [_REPORT, _SLIDES, _SHARDS, r"cores\.csv"]
    if not precut:
        writes += [_OVERLAYS, _GEOJSON, _CANDIDATES]
    if images:
        core = "" if precut else r"_(r\d+c\d+|x\d+(y\d+)?)"
        writes.append(rf"images/{{slide}}{core}\.(jpg|png)")
    return writes


def of_predict(recipe: Recipe, flows: Sequence[str]) -> list[str]:
    if recipe.task == "segment":
        tables = [r"(scores|regions|members)\.csv", r"heatmaps/frames\.csv"]
        pictures = [_OVERLAYS, r"heatmaps/{slide}\.png", r"disagreement/{slide}\.png"]
        return [_REPORT, _SLIDES, _GEOJSON, _ASAP, *tables, *pictures, _plots("scores")]
    results = [_REPORT, r"run\.json", r"cores\.(csv|parquet)", _GEOJSON, _plots("classes")]
    folders = [*flows, flows[0] + WITHOUT_RTS] if len(flows) > 1 else []
    below = [f"flows/{name}/{pattern}" for name in folders for pattern in results]
    return [_SLIDES, _OVERLAYS, _CANDIDATES, *results, *below]


def of_train(recipe: Recipe) -> list[str]:
    held_out = [*of_predict(recipe, list(dict.fromkeys([recipe.default_flow, *recipe.all_flows]))), r"run\.json"]
    model = [r"bundle\.json", _ENCODER, r"members/.*fold\d+-seed\d+.*\.safetensors"]
    plots = _plots("confusion", "accuracy_by_(slides|patients)", "(train|validation)_loss")
    if recipe.task == "segment":
        plots = _plots("roc", "froc", "validation_froc", "area", "(train|validation)_loss")
    return [_REPORT, r"(splits|folds)\.csv", plots, *model, *(f"cv/{pattern}" for pattern in held_out)]


def of_tune() -> list[str]:
    return [_REPORT, r"trials\.csv", r"recipe\.yaml", _ENCODER, _plots("trials")]


def of_evaluate(segments: bool) -> list[str]:
    if not segments:
        plots = _plots("confusion", "coverage", "accuracy_by_(slides|patients)", "(accuracy|uncertain)_by_result")
        return [_REPORT, r"metrics\.json", r"table[12]\.csv", plots]
    rereading = [r"rereading/key\.csv", r"rereading/crops/c[0-9a-f]+\.jpg"]
    plots = _plots("roc", "froc", "area", r"raters_\w+")
    return [_REPORT, _SLIDES, _OVERLAYS, r"metrics\.json", r"(table3|raters)\.csv", plots, *rereading]


def _plots(*names: str) -> str:
    return rf"plots/({'|'.join(names)})\.(svg|png)"
