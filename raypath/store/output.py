"""A job's output folder: who may write to it, what was written, and its run.json.

A job replaces or removes only files that raypath wrote and nobody has edited since. What is in `.raypath` is its own.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from raypath.errors import UsageError
from raypath.io.files import (
    as_path,
    for_each,
    is_remote,
    read_versioned,
    real_name,
    remove_tree,
    remove_unfinished,
    to_json,
    write_atomic,
)
from raypath.io.lease import is_leased, lease
from raypath.recipes.load import flatten
from raypath.store.footprint import Footprint
from raypath.store.written import BY_NAME, InTheWayError, Written, checksum
from raypath.words import some

FORMAT_VERSION = 2
METRICS_VERSION = 1  # of metrics.json
RUN_FILE = "run.json"
PRIVATE = ".raypath"
SHARDS = "shards"
PARTS = f"{PRIVATE}/parts"  # shards that are no dataset
UNITS = f"{PRIVATE}/units"
TRIALS = f"{PRIVATE}/trials"
LOG_FILE = "raypath.log"
_RECORD = f"{PRIVATE}/files.txt"
# The settings whose values are digests, which would tell a reader nothing; and what a change in each means.
_FINGERPRINTS = {
    "annotated_slides": "the slides, their labels or outlines, or their split by patient have changed",
    "labelled_cores": "the cores, their labels, or their split by patient have changed",
    "model": "--model is not the same model",
    "teacher": "the model to distil is not the same",
    **dict.fromkeys(("weights", "weights_files", "hdf5_files.weights_digest"), "the encoder has other weights"),
}


class Output:
    """Names are relative to `folder`. Whatever would replace or remove somebody's file raises InTheWayError."""

    def __init__(self, folder: Path, parent: "Output | None" = None) -> None:
        self.folder = folder
        self.private = folder / PRIVATE
        self._top: Output = parent._top if parent else self
        self._prefix = f"{folder.relative_to(self._top.folder)}/" if parent else ""
        self._current: set[str] = {RUN_FILE}  # of the top folder: what belongs to this run's results
        # Raises StorageError once another job has taken over a remote folder.
        self.require_lease: Callable[[], None] = parent.require_lease if parent else lambda: None

    @cached_property
    def written(self) -> Written:
        return Written(self.folder, self.folder / _RECORD) if self._top is self else self._top.written

    def below(self, name: str) -> "Output":
        """A subfolder with a record of slides of its own."""
        self.require_lease()
        self.written.announce({f"{self._prefix}{name}/{PRIVATE}": BY_NAME})
        return Output(self.folder / name, self)

    def write(self, name: str, content: bytes | str) -> None:
        self.write_all({name: content})

    def write_all(self, files: Mapping[str, bytes | str]) -> None:
        self.require_lease()
        recorded = self._recorded(files)
        self.written.write({full: files[name] for name, full in recorded.items()})
        for name in files.keys() - recorded.keys():
            write_atomic(self.folder / name, files[name])
        self.keep(files)

    def move_in(self, files: Mapping[str, Path]) -> None:
        """Give each local file its name in the folder."""
        checksums = {full: checksum(full, files[name]) for name, full in self._recorded(files).items()}
        self.written.require_unchanged(checksums)
        self.written.announce(checksums)
        for name, path in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.replace(self.folder / name)
        self.written.confirm(checksums)

    def promise(self, names: Iterable[str]) -> None:
        """Workers may now write these files. They are known by name only, until `receive` is called."""
        self.require_lease()
        new = self._recorded(names).values()
        self.written.announce({name: BY_NAME for name in new if not self.written.lists(name)})

    def receive(self, names: Iterable[str], known: Mapping[str, str] | None = None) -> None:
        """Record what workers have written under promised names. `known` has checksums that they sent along."""
        recorded = self._recorded(names)
        waiting = set(self.written.unconfirmed(recorded.values()))
        new = [name for name, full in recorded.items() if full in waiting]
        sent = known or {}
        found = for_each(self.folder, lambda name: sent.get(name) or checksum(name, self.folder / name), new)
        checksums = {recorded[name]: value for name, value in zip(new, found, strict=True)}
        self.require_lease()
        self.written.announce(checksums)
        self.written.confirm(checksums)

    def keep(self, names: Iterable[str]) -> None:
        """These files of an earlier call belong to this run's results too."""
        self._top._current.update(self._recorded(names).values())

    def remove(self, names: Collection[str]) -> None:
        self.require_lease()
        recorded = self._recorded(names)
        self.written.remove(recorded.values())
        for name in set(names) - recorded.keys():
            (self.folder / name).unlink(missing_ok=True)

    def require_replaceable(self, spared: Iterable[str] = ()) -> None:
        """Raises InTheWayError if a file was edited that this run may replace or remove: any not kept or `spared`."""
        self.written.require_unchanged(self._stale().difference(spared))

    def remove_stale(self) -> None:
        """Remove what earlier calls wrote, and this run has neither written again nor kept."""
        self._remove(self._stale())
        self.written.save()

    def save_run(self, run: dict[str, Any]) -> None:
        """Write run.json. Unlike other files it is replaced even if edited, since `run` started from what it said."""
        self.require_lease()
        run = {"format_version": FORMAT_VERSION} | run  # so that it stands first
        run["format_version"] = FORMAT_VERSION  # a resumed run may have brought an older one
        content = to_json(run).encode()
        checksums = {RUN_FILE: checksum(RUN_FILE, content)}
        self.written.announce(checksums)
        write_atomic(self.folder / RUN_FILE, content)
        self.written.confirm(checksums)

    def clear(self) -> None:
        """Remove what an earlier job wrote."""
        self._current = {RUN_FILE}
        self.written.require_unchanged(self._stale())
        if (self.folder / RUN_FILE).exists():  # a kill halfway through must not leave a folder that looks whole
            self.save_run(read_run(self.folder, finished=False) | {"state": "stopped", "settings": {}})
        of_subfolders = [self.folder / name for name in self.written.names() if name.endswith(f"/{PRIVATE}")]
        for private in of_subfolders:
            if private.is_dir() and (is_remote(private) or not private.is_symlink()):
                remove_tree(private, must=True)
        self._remove(self._stale())
        for path in self.private.iterdir():
            if path.is_dir():
                remove_tree(path, must=True)
        (self.folder / RUN_FILE).unlink(missing_ok=True)
        (self.folder / _RECORD).unlink(missing_ok=True)
        del self.written

    def _recorded(self, names: Iterable[str]) -> dict[str, str]:
        """Each name as the top folder's record has it. Those in a private folder need none."""
        return {name: self._prefix + name for name in names if not _is_private(self._prefix + name)}

    def _stale(self) -> set[str]:
        return {name for name in self.written.names() - self._top._current if not _is_private(name)}

    def _remove(self, names: set[str]) -> None:
        self.require_lease()
        self.written.remove(names)
        if is_remote(self.folder):
            return
        subfolders: set[Path] = set()
        for name in names:
            subfolders.update(Path(name).parents[:-1])
        for folder in sorted(subfolders, reverse=True):  # the deepest first
            remove_unfinished(self.folder / folder)
            with suppress(OSError):  # it holds other files too
                (self.folder / folder).rmdir()


def _is_private(name: str) -> bool:
    return PRIVATE in name.split("/")


@contextmanager
def claim(
    folder: Path, job: str, settings: dict[str, Any], overwrite: bool, footprint: Footprint | None = None
) -> Iterator[tuple[Output, dict[str, Any]]]:
    """Lock `folder` for a job, and give the run that was there (empty if none). Raises UsageError.

    With `overwrite` nothing is removed yet: the job calls `Output.clear` once it is sure to run.
    """
    footprint = footprint or Footprint()
    _require_own_folder(folder)
    if not (folder / PRIVATE).exists():  # so that a refused call leaves nothing behind
        _check(Output(folder), job, settings, overwrite, footprint)
    output = Output(folder)
    lock = ExitStack()
    try:
        if is_remote(folder):
            output.require_lease = lock.enter_context(lease(output.private))
        else:
            output.private.mkdir(parents=True, exist_ok=True)
            lock.enter_context(_lock(folder))
    except Timeout:
        raise UsageError(f"Another raypath job is writing to {folder}. Wait for it, or choose another --out.") from None
    except OSError as error:
        raise UsageError(f"{folder}: cannot write there ({error.strerror}). Choose another --out.") from None
    with lock:
        earlier = _check(output, job, settings, overwrite, footprint)
        if not is_remote(folder):
            subfolders = {(folder / name).parent for name in output.written.names()}
            for parent in {folder, *subfolders}:
                remove_unfinished(parent)
        yield output, earlier


def _require_own_folder(folder: Path) -> None:
    """Raises UsageError if `folder` is a part of another job's output, such as a model's cv/."""
    above = folder.resolve()
    below = ""  # the path from `above` down to `folder`
    while above.parent != above:
        below = f"{above.name}/{below}"
        above = above.parent
        names: set[str] = set()
        if not is_remote(above):  # rights to a bucket may end at --out
            with suppress(OSError):
                names = Written(above, above / _RECORD).names()
        if _is_private(below) or any(name.startswith(below) for name in names):
            raise UsageError(f"{folder} is a part of the output in {real_name(above)}. Choose another --out.")


def _check(output: Output, job: str, settings: dict[str, Any], overwrite: bool, footprint: Footprint) -> dict[str, Any]:
    """The run that the folder holds. Raises UsageError if this job cannot write there."""
    folder = output.folder
    written = output.written
    footprint.require_apart(folder, written, PRIVATE)
    earlier = read_run(folder, finished=False) if (folder / RUN_FILE).exists() else {}
    if "part_of" in earlier.get("settings", {}):
        raise UsageError(f"{folder} is a part of another job's output. Choose another --out.")
    log = folder / LOG_FILE
    if not earlier and not output.private.exists() and log.exists() and log.stat().st_size:
        raise InTheWayError(f"{log} is in the way, and no job wrote it here. Move or rename it, and try again.")
    if not overwrite:
        _require_resumable(output, earlier, job, settings)
    at_risk = [name for name in footprint.found_in(folder) if not written.lists(name) and name != RUN_FILE]
    if overwrite and RUN_FILE in written.names():
        at_risk.append(RUN_FILE)
    written.require_unchanged(at_risk)
    return earlier


def _require_resumable(output: Output, earlier: dict[str, Any], job: str, settings: dict[str, Any]) -> None:
    folder = output.folder
    if not earlier:
        # Finished slides and trials would pass for results of these settings.
        if any(any((folder / done).glob("*.json")) for done in (UNITS, TRIALS)):
            raise UsageError(
                f"{folder} holds results, but not their {RUN_FILE}. Put that back, or choose another --out."
            )
        return
    if earlier["job"] != job:
        raise UsageError(f"{folder} holds the output of `run {earlier['job']}`. Choose another --out for `run {job}`.")
    changes = _changes(earlier["settings"], settings)
    if changes:
        raise UsageError(
            f"{folder} was made with other inputs or settings: {changes}. Choose another --out to keep both results. "
            "With --overwrite, those that are there would be deleted."
        )


def is_running(folder: Path) -> bool:
    if is_remote(folder):
        return is_leased(folder / PRIVATE)
    try:
        with _lock(folder):
            return False
    except Timeout:
        return True
    except OSError:
        return False


def read_run(folder: Path, *jobs: str, finished: bool = True) -> dict[str, Any]:
    """The run.json of `folder`. Raises UsageError unless one of `jobs`, if any are given, wrote it and finished."""
    if not (folder / RUN_FILE).is_file():
        cause = "has no run.json" if folder.exists() else "does not exist"
        raise UsageError(f"{folder} {cause}. Give the --out folder of `raypath run {' or '.join(jobs) or '…'}`.")
    run = read_versioned(folder / RUN_FILE, FORMAT_VERSION)
    if jobs and run["job"] not in jobs:
        raise UsageError(f"{folder} is the output of `run {run['job']}`. Give one of `run {' or '.join(jobs)}`.")
    if finished and run["state"] != "finished":
        raise UsageError(f"{folder}: `run {run['job']}` has not finished there. Run its command again to resume it.")
    return run


def finished_run(folder: Path, *jobs: str) -> dict[str, Any]:
    """As `read_run`, but empty where that would refuse the folder."""
    try:
        return read_run(folder, *jobs)
    except UsageError:
        return {}


def model_of(run: Mapping[str, Any]) -> str | None:
    """The model that a run.json names: as a path that holds in any working folder, or as its URI."""
    model = run.get("model")
    if not model or ":/" in model:
        return model
    return str(Path(run.get("given", {}).get("working_folder", ""), as_path(model)))


def _lock(folder: Path) -> FileLock:
    return FileLock(folder / PRIVATE / "lock", blocking=False)


def _changes(old: dict[str, Any], new: dict[str, Any]) -> str:
    was = flatten(old)
    now = flatten(new)
    keys = [key for key in now | was if was.get(key) != now.get(key)]
    said = (_FINGERPRINTS.get(key, f"{key} was {was.get(key)} and is now {now.get(key)}") for key in keys)
    return some(said, most=8)
