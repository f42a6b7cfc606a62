"""Read a recipe by name or from a file, and apply `--set`."""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from raypath.errors import UsageError
from raypath.io.files import as_path
from raypath.recipes.foundation import FoundationModel, with_known_name
from raypath.recipes.networks import network_contradictions
from raypath.recipes.schema import MAIN, Recipe
from raypath.recipes.tasks import PLAIN_TILING, task_defaults
from raypath.words import canonical, nearest

Settings = Mapping[str, Any] | Sequence[str]
RecipeSource = Recipe | str | Path

MAX_RECIPE_BYTES = 100_000
_WHOLE = ("flows", "mask_values")  # replaced, where other mappings are merged key by key
_FOLDER = Path(__file__).parent
# YAML 1.1 reads 1e-5 and 1.0e5 as text. That is right only under these keys, which hold names.
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")
_NAMING = (
    *("name", "description", "tuned_on", "flows", "flow"),
    *("classes", "target", "background", "tumor_classes", "class_map", "mask_values", "label_column"),
)


class _Loader(yaml.SafeLoader):
    """Refuses aliases, with which a few lines can expand to gigabytes."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("aliases (*name) are not supported")
        return super().compose_node(parent, index)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        # YAML would take the classes `yes` and `010` for true and 8. Keys that want those still read them so.
        if kind is yaml.ScalarNode and re.fullmatch(r"yes|no|on|off|0\d+", value, re.IGNORECASE):
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)


def builtin_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def task_recipe(task: str) -> Recipe:
    """A task's defaults, with no classes and no organ."""
    return load_recipe(task_defaults()[task], {"name": task})


def load_recipe(source: RecipeSource, settings: Settings = ()) -> Recipe:
    """The recipe with `settings` applied: `KEY=VALUE` strings, or a mapping of dotted keys. Raises UsageError.

    One from a name or a file is refused if its keys contradict each other. A stored one must open whatever it says.
    """
    recipe = draft_recipe(source, settings)
    if not isinstance(source, Recipe):
        require_consistent(recipe)
    return recipe


def require_consistent(recipe: Recipe) -> None:
    """Raises UsageError if no network could be trained as the recipe says."""
    problems = list(recipe.task_settings.contradictions(recipe))
    if recipe.task != PLAIN_TILING:
        for variant in variants(recipe).values():
            problems += network_contradictions(variant, several_networks=bool(recipe.networks))
    if problems:
        raise UsageError(f"Recipe {recipe.name}: {problems[0]}")


def draft_recipe(source: RecipeSource, settings: Settings = ()) -> Recipe:
    """As `load_recipe`, for one that further settings may complete: only each key's own value is checked."""
    values = source.model_dump() if isinstance(source, Recipe) else _read(str(source))
    values = _merge(values, _nest(parse_settings(settings)))
    values = {key: value if key in _NAMING else _with_numbers(value) for key, value in values.items()}
    try:
        recipe = Recipe.model_validate(values)
    except ValidationError as error:
        problems = " ".join(_explain(problem) for problem in error.errors())
        raise UsageError(f"Recipe {source.name if isinstance(source, Recipe) else source}: {problems}") from None
    is_new_task = not isinstance(source, Recipe) or recipe.task != source.task
    tasks = [PLAIN_TILING, *task_defaults()] if is_new_task else [recipe.task]
    if recipe.task not in tasks:
        raise UsageError(f"Recipe {recipe.name}: there is no task '{recipe.task}'. {nearest(recipe.task, tasks)}")
    if recipe.networks:
        variants(recipe)  # checks their keys
    return recipe


def variants(recipe: Recipe) -> dict[str, Recipe]:
    """For each network that a flow uses, the recipe as that network sees it."""
    used = {name for flow in recipe.all_flows.values() for name in flow}
    alone: dict[str, Any] = {"networks": {}, "flows": {}, "flow": None}
    return {
        name: load_recipe(recipe.model_copy(update=alone), changes)  # type: ignore[arg-type]
        for name, changes in (recipe.networks or {MAIN: {}}).items()
        if name in used
    }


def foundation_models_of(recipe: Recipe) -> list[FoundationModel]:
    """Those whose weights it uses, and whose licences so apply. Random weights have none."""
    networks = [variant.network for variant in variants(recipe).values()]
    models = [network.foundation_model for network in networks if network.pretrained or network.weights]
    return list({model.name: model for model in models if model}.values())


def parse_settings(settings: Settings) -> dict[str, Any]:
    if isinstance(settings, Mapping):
        return dict(settings)
    parsed = {}
    for setting in [settings] if isinstance(settings, str) else settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise UsageError(f"--set {setting}: write it as KEY=VALUE, for example --set folds=3.")
        parsed[key.strip()] = _parse_yaml(value, f"--set {key}")
    return parsed


def with_geometry(settings: Settings, mpp: float | None, size: int | None, stride: int | None) -> dict[str, Any]:
    """`settings`, and those of `--mpp`, `--size` and `--stride` that were given. Raises UsageError if they differ."""
    parsed = parse_settings(settings)
    given = {key: value for key, value in (("mpp", mpp), ("size", size), ("stride", stride)) if value is not None}
    for key, value in given.items():
        if _with_numbers(parsed.get(key, value)) != value:
            raise UsageError(f"--{key} {value:g} and --set {key}={parsed[key]} contradict each other. Leave one out.")
    return parsed | given


def with_encoder_geometry(source: RecipeSource, settings: Settings) -> dict[str, Any]:
    """`settings` for a job that cuts slides: a resolution or size that the user left out is the foundation model's."""
    model = draft_recipe(source, settings).network.foundation_model
    usual = {"mpp": model.mpp, "size": model.size} if model else {}
    in_files = {key for _, values in own_files(source) for key in values}
    return {key: value for key, value in usual.items() if key not in in_files} | parse_settings(settings)


def to_yaml(recipe: Recipe) -> str:
    return yaml.safe_dump(recipe.model_dump(mode="json"), sort_keys=False, allow_unicode=True, width=120)


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one mapping with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def own_files(source: RecipeSource) -> list[tuple[Path, dict[str, Any]]]:
    """The user's own files that make up a recipe, each with what it states. One that is extended comes first."""
    files = [] if isinstance(source, Recipe) else _files(str(source), ())
    return [(path, values) for path, values in files if path.parent != _FOLDER]


def _read(source: str) -> dict[str, Any]:
    merged, files = Recipe(name="").model_dump(), _files(source, ())
    if defaults := task_defaults().get(str(files[0][1].get("task"))):
        merged = _merge(merged, _parse_yaml(defaults.read_bytes(), str(defaults)))
    for path, values in files:
        values.pop("extends", None)
        merged = _merge(merged, {"name": path.stem, "description": "", **values})
    return merged


def _files(source: str, children: tuple[Path, ...]) -> list[tuple[Path, dict[str, Any]]]:
    folder = children[-1].parent if children else Path()
    path = _FOLDER / f"{source}.yaml" if source in builtin_names() else folder / as_path(source)
    if not path.is_file():
        raise UsageError(f"There is no recipe or file named '{source}'. {nearest(source, builtin_names())}")
    if path.resolve() in children:
        raise UsageError(f"{path}: this recipe extends itself. Remove the loop of `extends`.")
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise UsageError(f"{path}: a recipe may have at most {MAX_RECIPE_BYTES:,} bytes. Is this the right file?")
    values = _parse_yaml(path.read_bytes(), str(path))
    if not isinstance(values, dict):
        raise UsageError(f"{path}: a recipe is lines of `key: value`. See `raypath recipe show tiles`.")
    parent = values.get("extends")
    extended = _files(str(parent), (*children, path.resolve())) if parent else []
    return [*extended, (path, values)]


def _with_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_numbers(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_with_numbers(inner) for inner in value]
    return float(value) if isinstance(value, str) and _EXPONENT.fullmatch(value) else value


def _parse_yaml(text: str | bytes, where: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UsageError(f"{where}: this is not valid YAML: {' '.join(str(error).split())}") from None


def _nest(settings: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in settings.items():
        # What `search` names are dotted keys themselves.
        for part in reversed(key.split(".", 1 if key.startswith("search.") else -1)):
            value = {part: value}
        nested = _deep_merge(nested, value)
    return nested


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    size = changes.get("size")
    has_tiles = all(isinstance(base[key], int) and base[key] > 0 for key in ("size", "stride"))
    if isinstance(size, int) and "stride" not in changes and has_tiles:
        # A new size alone keeps the overlap as a fraction.
        changes = {**changes, "stride": max(1, round(size * base["stride"] / base["size"]))}
    if isinstance(changes.get("network"), dict):
        changes = {**changes, "network": with_known_name(changes["network"])}
    if "classes" in changes:
        # What went with the old classes goes with them. A built-in list has `mask_values: {}`, which is no default.
        classes = changes["classes"] if isinstance(changes["classes"], list | tuple) else []
        names = [canonical(str(name)) for name in classes]
        base = base | {key: base[key] if base[key] in names else None for key in ("target", "background")}
        base["mask_values"] = base["mask_values"] or None
    return _deep_merge(base, changes)


def _deep_merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = deepcopy(base)
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict) and key not in _WHOLE
        merged[key] = _deep_merge(merged[key], value) if both else value
    return merged


def _keys(model: type[BaseModel]) -> list[str]:
    keys = []
    for name, field in model.model_fields.items():
        keys.append(name)
        if isinstance(field.default, BaseModel):
            keys += [f"{name}.{key}" for key in _keys(type(field.default))]
    return keys


def _explain(problem: Any) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        nested = [known for known in _keys(Recipe) if known.endswith(f".{key}")]
        return f"There is no key '{key}'. {nearest(key, nested or _keys(Recipe))}"
    cause = problem["msg"].removeprefix("Value error, ").replace("valid tuple", "list such as [a, b]")
    return f"{key} is {problem['input']!r}: {cause}." if key else f"{cause}."
