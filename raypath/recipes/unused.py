"""A setting that the user changed is used or refused: find what was changed, and whether a job would read it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from raypath.errors import UsageError
from raypath.recipes.load import (
    RecipeSource,
    Settings,
    builtin_names,
    draft_recipe,
    flatten,
    load_recipe,
    own_files,
    parse_settings,
    task_recipe,
    variants,
)
from raypath.recipes.schema import Recipe
from raypath.recipes.tasks import PLAIN_TILING, task_defaults, task_trained_on
from raypath.recipes.uses import CUTTING, TRAINING, JobName, uses_of

_SET = "--set"
_LABELS = ("name", "description", "tuned_on")  # they describe a recipe, and set nothing


@dataclass(frozen=True)
class _Change:
    """`key` was changed in `place`, which by itself gives the recipe `alone`. Not `refusable` if raypath wrote it."""

    key: str
    place: str
    alone: Recipe | None = None
    refusable: bool = True


def require_used(
    job: JobName, used: Recipe, given: RecipeSource | None, settings: Settings, earlier: Recipe | None = None
) -> list[str]:
    """Raises UsageError for each key that `settings` or the file `given` changes, and that would never be read.

    `used` is the recipe that the job has made of them, and `earlier` that of its input. Where raypath itself wrote
    the changed key, in a dataset's recipe or a tuned one, the job goes on. Returns the notes that say so.
    """
    changes = {change.key: change for change in _changes(job, given, settings, earlier)}  # the last one of each key
    asked = draft_recipe(given, settings) if given and own_files(given) else used
    refusals, notes = [], []
    for change in changes.values():
        if reason := _why_unused(change, job, asked, used, earlier):
            sentence = f"{change.key} ({change.place}) would have no effect: {reason}."
            if change.refusable:
                refusals.append(sentence)
            else:
                notes.append(sentence.replace("would have", "has"))
    if refusals:
        raise UsageError(f"{' '.join(refusals)} Leave {'it' if len(refusals) == 1 else 'them'} out.")
    return notes


def why_unread(key: str, job: JobName, recipe: Recipe) -> str | None:
    """None if any of the recipe's networks reads the dotted `key`."""
    if job in CUTTING:  # its dataset may be trained on, whatever the recipe's task is
        recipe = recipe.model_copy(update={"task": task_trained_on(job, recipe.task)})
    networks = variants(recipe)
    if key.startswith("networks.") and key.count(".") > 2:
        _, name, key = key.split(".", 2)
        if name not in networks:
            return f"no flow uses the network {name}"
        if key == "training.workers":
            return "all networks share one training.workers"
        readers = [networks[name]]
    else:
        overridden = flatten(recipe.model_dump()["networks"])
        readers = [own for name, own in networks.items() if f"{name}.{key}" not in overridden]
    if not readers:
        return "each of the `networks` sets its own"
    reasons = [_unmet_condition(key, job, reader) for reader in readers]
    return reasons[0] if all(reasons) else None


def _unmet_condition(key: str, job: JobName, recipe: Recipe) -> str | None:
    for condition in uses_of(recipe.task)[_row(key)].conditions:
        if job in condition.jobs and not condition.holds(recipe):
            return condition.otherwise
    return None


def _why_unused(change: _Change, job: JobName, asked: Recipe, used: Recipe, earlier: Recipe | None) -> str | None:
    key, value = change.key, _value(asked, change.key)
    from_set = change.place == _SET
    # A study's one file serves all of its jobs, so it may repeat what an earlier job did.
    if job not in TRAINING and earlier and value == _value(earlier, key):
        return None
    jobs = uses_of(used.task)[_row(key)].jobs
    if job not in jobs:
        if not earlier and not from_set:  # the results are a table from elsewhere, which the file cannot contradict
            return None
        owner = next(name for name in ("predict", "train", *jobs) if name in jobs)
        return f"`run {job}` does not read it, and it belongs to `run {owner}`"
    if value != _value(used, key):
        return f"`run {job}` keeps {key} at {_value(used, key)}, whatever a recipe file says"
    if not value:  # to turn off what does not happen anyway is to get what one asked for
        return None
    if key == "search" and from_set and job in ("train", "distill"):
        return "only `run tune` searches"
    if change.alone and not why_unread(key, "train", change.alone):  # a later change chose another kind of training
        return None
    return why_unread(key, job, used)


def _changes(job: JobName, given: RecipeSource | None, settings: Settings, earlier: Recipe | None) -> Iterator[_Change]:
    if earlier and not given and job in ("train", "tune"):
        for key in _own_keys(earlier):
            yield _Change(key, "in the dataset's recipe", earlier, refusable=False)
    for path, stated in own_files(given) if given else []:
        keys = _keys(flatten(stated))
        alone = _if_valid(path)
        if alone and "extends" not in stated:  # such as `raypath recipe show` prints: it states every key
            keys = [key for key in _own_keys(alone) if key in keys]
        tuned = bool(stated.get("tuned_on"))
        yield from (_Change(key, f"in {path}", alone, refusable=not tuned) for key in keys)
    yield from (_Change(key, _SET) for key in _keys(flatten(parse_settings(settings))))


def _if_valid(source: RecipeSource) -> Recipe | None:
    """A file may be completed by one that extends it, or by `--set`."""
    try:
        return draft_recipe(source)
    except UsageError:
        return None


def _own_keys(recipe: Recipe) -> list[str]:
    """The keys in which `recipe` differs from the built-in one that it is most like, or from the defaults."""
    values = flatten(recipe.model_dump(mode="json"))
    differences = []
    for origin in (Recipe(name=""), *map(load_recipe, builtin_names()), *map(task_recipe, task_defaults())):
        usual = flatten(origin.model_dump(mode="json"))
        differences.append(_keys(key for key in values if values[key] != usual.get(key)))
    return min(differences, key=len)


def _keys(dotted: Iterable[str]) -> list[str]:
    """Each as `uses_of` names it; but a key of one of the `networks` stays apart."""
    keys = [key if key.startswith("networks.") else _row(key) for key in dotted]
    return [key for key in dict.fromkeys(keys) if key and key not in _LABELS]


def _row(key: str) -> str:
    """The key of `uses_of` that stands for `key`. Empty for `extends`."""
    return next((row for row in uses_of(PLAIN_TILING) if key == row or key.startswith(f"{row}.")), "")


def _value(recipe: Recipe, key: str) -> Any:
    value: Any = recipe.model_dump(mode="json")
    for part in key.split("."):
        value = value.get(part) if isinstance(value, Mapping) else None
    return value
