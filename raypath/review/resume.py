"""The command that resumes a job with a review's corrections."""

import json
from pathlib import Path
from typing import Any

from raypath.recipes.load import builtin_names, load_recipe, to_yaml
from raypath.review.results import Results
from raypath.store.files import as_path
from raypath.words import command

RECIPE_FILE = "recipe.yaml"


def resuming(results: Results, corrections_file: str) -> tuple[str, dict[str, str]]:
    """The command, and the other files that it expects beside the answers. Capitals stand for what is not recorded.

    The recipe is the one in run.json, so it holds each `--set`, and the user's own file may have changed since.
    """
    run, recipe, folder = results.run, results.recipe, results.log.folder
    given, settings = run.get("given", {}), run["settings"]
    as_built_in = run["job"] == "cores" and recipe.name in builtin_names() and load_recipe(recipe.name) == recipe
    flows = settings.get("flows") or [None]
    options = {
        "--out": results.folder,
        "--model": _model(run),
        "--flow": "all" if len(flows) > 1 else flows[0],
        "--recipe": recipe.name if as_built_in else folder / RECIPE_FILE,
        "--map": given.get("map", "MAP" if run.get("has_map") else None),
        "--map-sheet": given.get("map_sheet"),
        "--orientation": given.get("orientation"),
        "--slide-mpp": given.get("slide_mpp"),
        "--core-diameter-mm": settings.get("core_diameter_mm"),
        "--corrections": folder / corrections_file,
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
    files = {} if as_built_in else {RECIPE_FILE: to_yaml(recipe)}
    return command("run", run["job"], *given.get("inputs", ["SLIDES"]), *words), files


def _model(run: dict[str, Any]) -> str | None:
    """A path that holds in any working folder, or the URI."""
    if not (model := run.get("model")) or ":/" in model:
        return model
    return str(Path(run.get("given", {}).get("working_folder", ""), as_path(model)))
