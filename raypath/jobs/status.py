"""`raypath status`: how far a job has come."""

from typing import Any

from raypath.io.files import PathLike, as_path
from raypath.store.ledger import Ledger
from raypath.store.output import TRIALS, is_running, read_run


def read_status(out: PathLike) -> dict[str, Any]:
    """The folder's run.json, with `state` (finished, running or stopped), `slides_done` and `trials_done`."""
    folder = as_path(out)
    run = read_run(folder, finished=False)
    if run["state"] != "finished":
        run["state"] = "running" if is_running(folder) else "stopped"
    trials = list((folder / TRIALS).glob("*.json"))
    return run | {"slides_done": Ledger(folder).slides(), "trials_done": len(trials)}
