"""The command that resumes a job with a review's corrections."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from raypath.errors import UsageError
from raypath.io.files import as_path
from raypath.io.tables import to_csv
from raypath.recipes.load import builtin_names, load_recipe, to_yaml
from raypath.review.map_files import read_map_of, recorded_maps
from raypath.review.results import Results
from raypath.store.correction_rows import basis_of
from raypath.store.ledger import SlideRecord
from raypath.store.output import model_of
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
    """The job's command, with the review's corrections. `moved` has the new path of each slide that has one.

    The recipe is taken from run.json, which holds each `--set`: the user's own file may have changed since.
    A word in capitals stands for what was not recorded. Raises UsageError if the map of a moved slide is not known.
    """
    run = results.run
    recipe = results.recipe
    folder = results.log.folder
    given = run.get("given", {})
    settings = run["settings"]

    files = {}
    if moved:
        files[MANIFEST_FILE] = _manifest(results, moved)
        inputs = [folder / MANIFEST_FILE]
        map_path = None  # the manifest names the maps
    else:
        inputs = given.get("inputs", ["SLIDES"])
        map_path = given.get("map", "MAP" if run.get("has_map") else None)
    is_built_in = run["job"] != "predict" and recipe.name in builtin_names() and load_recipe(recipe.name) == recipe
    if not is_built_in:
        files[RECIPE_FILE] = to_yaml(recipe)
    flows = settings.get("flows") or [None]
    options = {
        "--out": results.folder,
        "--model": model_of(run),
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
        "--images": any(_has_images(slide) for slide in results.ledger.slides()),
    }

    words = ["run", run["job"], *map(str, inputs)]
    for option, value in options.items():
        if value:
            words += [option, str(value)]
    words += [switch for switch, is_on in switches.items() if is_on]
    if run["job"] == "predict":  # it ignores these two in a recipe file
        for key, value in recipe.pick("stride", "overlap").items():
            words += ["--set", f"{key}={json.dumps(value)}"]
    return Rerun(words, files)


def _has_images(slide: SlideRecord) -> bool:
    return any(file.startswith("images/") for file in slide.files)


def _manifest(results: Results, moved: Mapping[str, Path]) -> str:
    """The slides that have moved, with all that the job was told of them. It finds the others in its own record."""
    given = results.run.get("given", {})
    of_last_command = (given.get("orientation"), given.get("map_sheet"))
    maps = recorded_maps(results)
    rows = []
    for slide in results.ledger.slides():
        if slide.slide_id not in moved:
            continue
        new_path = moved[slide.slide_id]
        recorded = given.get("slides", {}).get(slide.slide_id, {})
        row: Record = {"slide_id": slide.slide_id, "path": new_path, "mpp": recorded.get("mpp")}
        if "orientation" in slide.facts:  # it has a map
            of_slide = (recorded.get("orientation"), recorded.get("sheet"))
            if slide.slide_id not in maps or (recorded and of_slide != of_last_command):
                raise UsageError(
                    f"Slide {slide.slide_id} has moved, and the last command in {results.folder} does not say how "
                    "its map lies. Run the slide's own command again, with its new path."
                )
            row["map"] = _map_now(results, slide, new_path, *maps[slide.slide_id])
        rows.append(row | slide.columns)
    return to_csv(rows)


def _map_now(results: Results, slide: SlideRecord, slide_path: Path, recorded: Path, sheet: str | None) -> Path:
    """Where the map was; or else where it would be had it moved with the slide, if the same map is there."""
    if recorded.is_file():
        return recorded
    from_slide = os.path.relpath(recorded, Path(slide.path).parent)
    beside = as_path(os.path.normpath(slide_path.parent / from_slide))
    found = read_map_of(slide.slide_id, beside, sheet)
    basis = basis_of(slide, results.ledger)
    if not found or not basis or found.mark != basis.map:
        raise UsageError(f"The map of slide {slide.slide_id} cannot be found. Put it back at {recorded}.")
    return beside
