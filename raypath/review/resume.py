"""The command that resumes a job with a review's corrections."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raypath.errors import UsageError
from raypath.io.files import as_path
from raypath.io.tables import to_csv
from raypath.recipes.load import builtin_names, load_recipe, to_yaml
from raypath.review.map_files import read_map_of, recorded_maps
from raypath.review.results import Results
from raypath.store.correction_rows import basis_of
from raypath.store.ledger import SlideRecord
from raypath.store.review_log import CORRECTIONS_FILE
from raypath.store.shards import Record

RECIPE_FILE = "recipe.yaml"
MANIFEST_FILE = "moved-slides.csv"


@dataclass(frozen=True)
class Rerun:
    """The words after `raypath`, and the files beside the answers that they name, apart from the corrections."""

    words: list[str]
    files: dict[str, str]


def rerun(results: Results, moved: Mapping[str, Path]) -> Rerun:
    """`moved` has the new path of each slide that has one. Raises UsageError if their maps cannot be told.

    The recipe is the one in run.json, so it holds each `--set`, and the user's own file may have changed since.
    Capitals stand for what is not recorded.
    """
    run, recipe, folder = results.run, results.recipe, results.log.folder
    given, settings = run.get("given", {}), run["settings"]
    inputs, map_path = given.get("inputs", ["SLIDES"]), given.get("map", "MAP" if run.get("has_map") else None)
    files = {}
    if moved:
        files[MANIFEST_FILE] = _manifest(results, moved)
        inputs, map_path = [folder / MANIFEST_FILE], None
    is_built_in = run["job"] == "cores" and recipe.name in builtin_names() and load_recipe(recipe.name) == recipe
    if not is_built_in:
        files[RECIPE_FILE] = to_yaml(recipe)
    flows = settings.get("flows") or [None]
    options = {
        "--out": results.folder,
        "--model": _model(run),
        "--flow": "all" if len(flows) > 1 else flows[0],
        "--recipe": recipe.name if is_built_in else folder / RECIPE_FILE,
        "--map": map_path,
        "--map-sheet": given.get("map_sheet"),
        "--orientation": given.get("orientation"),
        "--slide-mpp": given.get("slide_mpp"),
        "--core-diameter-mm": settings.get("core_diameter_mm"),
        "--corrections": folder / CORRECTIONS_FILE,
    }
    switches = {
        "--detect-only": settings.get("detect_only"),
        "--exact": settings.get("exact"),
        "--images": any(file.startswith("images/") for slide in results.ledger.slides() for file in slide.files),
    }
    words = [word for option in options.items() if option[1] for word in option]
    words += [switch for switch, on in switches.items() if on]
    if run["job"] == "predict":  # it takes these two from no recipe file
        for key, value in recipe.pick("stride", "overlap").items():
            words += ["--set", f"{key}={json.dumps(value)}"]
    return Rerun(["run", run["job"], *map(str, inputs), *map(str, words)], files)


def _manifest(results: Results, moved: Mapping[str, Path]) -> str:
    """The slides that have moved, with all that the job was told of them. It finds the others in its own record."""
    given = results.run.get("given", {})
    maps, rows = recorded_maps(results), []
    for slide in (slide for slide in results.ledger.slides() if slide.slide_id in moved):
        said = given.get("slides", {}).get(slide.slide_id, {})
        row: Record = {"slide_id": slide.slide_id, "path": moved[slide.slide_id], "mpp": said.get("mpp")}
        if "orientation" in slide.facts:
            its_own = (said.get("orientation"), said.get("sheet"))
            if slide.slide_id not in maps or (said and its_own != (given.get("orientation"), given.get("map_sheet"))):
                raise UsageError(
                    f"Slide {slide.slide_id} has moved, and the last command in {results.folder} does not say how "
                    "its map lies. Run the slide's own command again, with its new path."
                )
            row["map"] = _map_now(results, slide, moved[slide.slide_id], *maps[slide.slide_id])
        rows.append(row | slide.columns)
    return to_csv(rows)


def _map_now(results: Results, slide: SlideRecord, slide_path: Path, recorded: Path, sheet: str | None) -> Path:
    """Where the map was; or else where it would be had it moved with the slide, if the same map is there."""
    if recorded.is_file():
        return recorded
    beside = as_path(os.path.normpath(slide_path.parent / os.path.relpath(recorded, Path(slide.path).parent)))
    found, basis = read_map_of(slide.slide_id, beside, sheet), basis_of(slide, results.ledger)
    if not found or not basis or found.mark != basis.map:
        raise UsageError(f"The map of slide {slide.slide_id} cannot be found. Put it back at {recorded}.")
    return beside


def _model(run: dict[str, Any]) -> str | None:
    """A path that holds in any working folder, or the URI."""
    if not (model := run.get("model")) or ":/" in model:
        return model
    return str(Path(run.get("given", {}).get("working_folder", ""), as_path(model)))
