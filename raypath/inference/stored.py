"""A model's network, and the folder in the user's cache that keeps what is made of it.

What is in that folder is run as code. So it is only ever made on this machine, and never goes into a model.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import distributions
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import BaseFileLock, FileLock
from platformdirs import user_cache_path

from raypath.io.files import digest, sha256_of, write_atomic
from raypath.models.spec import NetworkSpec

if TYPE_CHECKING:
    from torch.nn import Module as Network

_CACHE_BYTES = 3_000_000_000
_LIBRARIES = ("torch", "timm", "transformers", "onnxruntime")


@dataclass
class StoredNetwork:
    spec: NetworkSpec
    weights: Path

    @cached_property
    def network(self) -> "Network":
        """To build it imports PyTorch and mostly timm, which takes seconds. Raises RaypathError."""
        from raypath.models.encoder import load_encoder

        return load_encoder(self.spec, self.weights)

    @cached_property
    def weights_digest(self) -> str:
        return sha256_of(self.weights)

    def cache_path(self, suffix: str, *depends_on: object) -> Path:
        """Its name also follows the spec, raypath's code and the libraries' versions."""
        return _cache_folder() / f"{digest([self.spec.to_json(), _versions(), *depends_on])}{suffix}"


def cached(path: Path, make: Callable[[], bytes]) -> Path:
    """Write the file unless it is there. Those that have lain unused the longest make room for it."""
    with cache_lock():
        if not path.exists():
            content = make()
            _make_room()
            write_atomic(path, content)
        path.touch()
    return path


def cache_lock() -> BaseFileLock:
    """A process that holds it can take it again."""
    return FileLock(_cache_folder().with_suffix(".lock"), is_singleton=True)


def _cache_folder() -> Path:
    return user_cache_path("raypath", ensure_exists=True) / "backends"


def _make_room() -> None:
    networks = [*_cache_folder().glob("*.onnx"), *_cache_folder().glob("*.pt")]
    kept_bytes = 0
    for file in sorted(networks, key=lambda file: file.stat().st_mtime, reverse=True):
        kept_bytes += file.stat().st_size
        if kept_bytes > _CACHE_BYTES:
            file.unlink()


@cache
def _versions() -> list[str]:
    package = Path(__file__).parents[1]
    code = sorted([*package.glob("models/*.py"), *package.glob("inference/*.py")])
    libraries = [found.version for name in _LIBRARIES for found in distributions(name=name)]
    return [*libraries, hashlib.sha1(b"".join(file.read_bytes() for file in code)).hexdigest()]
