"""Open a stored network on this process's device, in the fastest way that keeps its answers."""

from pathlib import Path

from raypath.inference.batches import Backend
from raypath.inference.cpu import open_on_cpu
from raypath.inference.cpu_features import open_in_lanes
from raypath.inference.stored import StoredNetwork
from raypath.models.devices import has_gpu
from raypath.models.heads import Precisions
from raypath.models.spec import NetworkSpec

__all__ = ["Backend", "open_backend", "open_for_features"]


def open_backend(
    spec: NetworkSpec, weights: Path, threads: int, exact: bool = False, approved: Precisions | None = None
) -> Backend:
    """In fp32, or in a precision that is `approved`; or, if `exact`, in plain PyTorch. Raises RaypathError."""
    stored, approved = StoredNetwork(spec, weights), approved or Precisions()
    if has_gpu():
        from raypath.inference.gpu import open_on_gpu  # it imports PyTorch, which ONNX Runtime does without

        return open_on_gpu(stored, threads, exact, approved)
    return open_on_cpu(stored, threads, exact, approved)


def open_for_features(spec: NetworkSpec, weights: Path, threads: int) -> Backend:
    """In fp32; but on a CPU too, it may have ways `with_fewer_bits`. Raises RaypathError."""
    if spec.is_expensive and not has_gpu():
        return open_in_lanes(StoredNetwork(spec, weights), threads)
    return open_backend(spec, weights, threads)
