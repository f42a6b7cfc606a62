"""A job's output folder: who may write to it, what was written, and its run.json."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from raypath.errors import UsageError
from raypath.recipes.load import flatten
from raypath.store.files import (
    for_each,
    is_remote,
    read_versioned,
    remove_tree,
    remove_unfinished,
    write_atomic,
    write_json,
)
from raypath.store.lease import is_leased, lease
from raypath.words import some

FORMAT_VERSION = 1
RUN_FILE = "run.json"
PRIVATE = ".raypath"
SHARDS = "shards"
PARTS = f"{PRIVATE}/parts"  # shards that are no dataset
TRIALS = f"{PRIVATE}/trials"
LOG_FILE = "raypath.log"
_OUR_NAMES = (
    "report.html",
    "slides.csv",
    "cores.csv",
    "scores.csv",
    "regions.csv",
    "members.csv",
    "folds.csv",
    "cores.parquet",
    "splits.csv",
    "metrics.json",
    "bundle.json",
    "recipe.yaml",
    "trials.csv",
    "table1.csv",
    "table2.csv",
    "table3.csv",
    "raters.csv",
)


class Output:
    """Lists each file before writing it, so that `--overwrite` removes those and no others."""

    def __init__(self, folder: Path, parent: "Output | None" = None) -> None:
        self.folder, self._parent = folder, parent
        self.private = folder / PRIVATE
        self._list = self.private / "files.txt"
        self._lists = self.private / "files"  # a bucket cannot append, so there each addition is a file
        # Raises StorageError once another job has taken over a remote folder.
        self.require_lease: Callable[[], None] = parent.require_lease if parent else lambda: None

    def write(self, name: str, content: bytes | str) -> None:
        self.write_all({name: content})

    def write_all(self, files: Mapping[str, bytes | str]) -> None:
        self.own(files)
        for_each(self.folder, lambda name: write_atomic(self.folder / name, files[name]), files)

    def below(self, name: str) -> "Output":
        """A subfolder with a record of slides of its own."""
        self.own([f"{name}/{PRIVATE}"])
        return Output(self.folder / name, self)

    def own(self, names: Iterable[str]) -> None:
        if self._parent:
            self._parent.own(f"{self.folder.relative_to(self._parent.folder)}/{name}" for name in names)
            return
        self.require_lease()
        lines = "".join(f"{name}\n" for name in names)
        if not is_remote(self.folder):
            with self._list.open("a", encoding="utf-8") as file:
                file.write(lines)
        elif lines:
            write_atomic(self._lists / f"{secrets.token_hex(8)}.txt", lines)

    def owned(self) -> set[Path]:
        lists = [*self._lists.glob("*.txt"), *([self._list] if self._list.exists() else [])]
        names = "\n".join(for_each(self.folder, lambda path: path.read_text(encoding="utf-8"), lists)).split("\n")
        # The folder may have come from someone else, so the list is not trusted to stay inside it.
        return {self.folder / name for name in names if name and name[0] != "/" and ".." not in Path(name).parts}

    def save_run(self, run: dict[str, Any]) -> None:
        self.require_lease()
        write_json(self.folder / RUN_FILE, {"format_version": FORMAT_VERSION, **run})

    def clear(self) -> None:
        """Remove what an earlier job wrote."""
        if (self.folder / RUN_FILE).exists():  # a kill halfway through must not leave a folder that looks whole
            self.save_run(read_run(self.folder, finished=False) | {"state": "stopped", "settings": {}})
        owned = self.owned()
        for_each(self.folder, _remove, owned)
        folders = {path.parent for path in owned if not is_remote(path)}
        for folder in sorted(folders - {self.folder}, reverse=True):
            remove_unfinished(folder)
            with suppress(OSError):  # it holds the user's files too
                folder.rmdir()
        for path in self.private.iterdir():
            if path.is_dir():
                remove_tree(path, must=True)
        self._list.unlink(missing_ok=True)
        (self.folder / RUN_FILE).unlink(missing_ok=True)


def _remove(path: Path) -> None:
    if not path.is_dir():
        path.unlink(missing_ok=True)
    elif path.name == PRIVATE and (is_remote(path) or not path.is_symlink()):
        remove_tree(path, must=True)


@contextmanager
def claim(folder: Path, job: str, settings: dict[str, Any], overwrite: bool) -> Iterator[tuple[Output, dict[str, Any]]]:
    """Lock `folder` for a job, and give the run that it resumes (empty if none). Raises UsageError.

    With `overwrite` nothing is removed yet: the job calls `Output.clear` once it is sure to run.
    """
    output = Output(folder)
    if (folder / RUN_FILE).exists():
        read_run(folder, finished=False)
    elif taken := [name for name in _OUR_NAMES if (folder / name).is_file()]:
        raise UsageError(f"{folder} holds {some(taken)}, which raypath did not write. Choose another --out.")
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
        earlier = read_run(folder, finished=False) if not overwrite and (folder / RUN_FILE).exists() else {}
        if earlier and (changes := _changes({"job": earlier["job"], **earlier["settings"]}, {"job": job, **settings})):
            raise UsageError(
                f"{folder} was made with other settings: {changes}. Choose another --out, or add --overwrite."
            )
        for parent in () if is_remote(folder) else {folder, *(path.parent for path in output.owned())}:
            remove_unfinished(parent)
        yield output, earlier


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


def _lock(folder: Path) -> FileLock:
    return FileLock(folder / PRIVATE / "lock", blocking=False)


def _changes(old: dict[str, Any], new: dict[str, Any]) -> str:
    was, now = flatten(old), flatten(new)
    keys = ["job"] if was["job"] != now["job"] else [key for key in now | was if was.get(key) != now.get(key)]
    return some((f"{key} was {was.get(key)} and is now {now.get(key)}" for key in keys), most=8)
