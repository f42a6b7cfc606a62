"""Make sure that a node runs the driver's software and sees its files, before it does any work."""

import hashlib
import platform
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from raypath import __version__
from raypath.errors import UsageError
from raypath.io.buckets import RESUMES, StorageError
from raypath.io.files import is_remote, stamps, write_atomic

Sizes = Mapping[Path, list[int]]  # of each file of a slide

_LIBRARIES = ("ray", "mlflow", "torch", "timm", "onnxruntime", "openslide-python", "pyarrow", "numpy")
_WITNESS = "witness-"
_SHARE = "Put it in a bucket, or in a folder that every node has under that name."
_INSTALL = "Install the same versions on every node."
_ANSWER_S = 120


class NodeError(StorageError):
    """A node is unfit for the job. No slide or trial is to blame."""


@dataclass(frozen=True)
class Needs:
    """What the driver has. `witness` is a file that it has just written below `out`."""

    software: Mapping[str, str]
    out: Path
    witness: Path
    files: Sizes

    def check(self) -> None:
        """Raises StorageError."""
        for name, wanted in self.software.items():
            if (found := software().get(name, "none")) != wanted:
                raise NodeError(f"{_node()} has {name} {found}, but the driver has {wanted}. {_INSTALL}")
        try:
            if not self.witness.exists():
                raise NodeError(f"{_node()} does not see the driver's --out {self.out}. {_SHARE}")
            write_atomic(own := self.witness.parent / f"{_WITNESS}{secrets.token_hex(8)}", b"")
            own.unlink(missing_ok=True)
        except OSError as error:
            raise NodeError(f"{_node()} cannot write to {self.out} ({error.strerror}). Check its rights.") from None
        require_seen(self.files)


def require_seen(files: Sizes) -> None:
    """Raises StorageError unless this node has each file at the size that the driver saw."""
    for path, found in sizes_of(stamps(path for path in files if files[path])).items():
        if not found:
            raise NodeError(f"{_node()} does not see {path}, which the driver saw. {_SHARE}")
        if found != files[path]:
            raise NodeError(f"{_node()} sees another {path} than the driver saw: its size differs. {_SHARE} {RESUMES}")


def sizes_of(known: Mapping[Path, list[tuple[int, int]]]) -> dict[Path, list[int]]:
    return {path: [size for size, _ in stamp] for path, stamp in known.items()}


def versions() -> dict[str, str]:
    found = {"raypath": __version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            found[library] = version(library)
    return found


@cache
def software() -> dict[str, str]:
    """raypath down to its code, since two commits can share a version; and libraries down to their minor version."""
    code = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))))
    minor = {name: ".".join(number.split(".")[:2]) for name, number in versions().items() if name != "mlflow"}
    return minor | {"raypath": f"{__version__} (code {code.hexdigest()[:8]})"}


@contextmanager
def witness_in(folder: Path) -> Iterator[Path]:
    """A new name each time, which neither a copy of the folder nor a network file system's cache can know."""
    for old in folder.glob(f"{_WITNESS}*"):
        old.unlink(missing_ok=True)
    write_atomic(path := folder / f"{_WITNESS}{secrets.token_hex(8)}", b"")
    try:
        yield path
    finally:
        with suppress(OSError, StorageError):
            path.unlink()


def check_nodes(needs: Needs) -> None:
    """Ask each node that can take work. Raises UsageError. One that gives no answer is checked when it gets work."""
    import ray
    from ray import cloudpickle, exceptions
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    def check(packed: bytes) -> str | None:  # sent by value, so that it runs even where raypath is missing
        try:
            cloudpickle.loads(packed).check()
        except (ImportError, AttributeError) as error:
            return f"Node {ray.util.get_node_ip_address()} lacks this raypath ({error}). {_INSTALL}"
        except Exception as error:
            return str(error)
        return None

    task, packed = ray.remote(num_cpus=0)(check), cloudpickle.dumps(needs)
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    asked = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(packed)
        for node in nodes
    ]
    for answer in ray.wait(asked, num_returns=len(asked), timeout=_ANSWER_S)[0] if asked else ():
        with suppress(exceptions.RayError):
            if problem := ray.get(answer):
                raise UsageError(problem)


def refuse_temporary(path: Path, option: str, fix: str) -> None:
    """Ray unpacks the --working-dir of a submitted job into a folder of its own, and later deletes that."""
    if not is_remote(path) and "/runtime_resources/working_dir_files/" in f"{path.resolve()}/":
        raise UsageError(f"{option} is in this submitted job's temporary folder, which Ray deletes: {path}. {fix}")


def _node() -> str:
    import ray

    return f"Node {ray.util.get_node_ip_address()}"
