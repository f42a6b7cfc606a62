"""Run an encoder on a GPU, or else in ONNX Runtime or channels-last PyTorch, whichever is faster on this machine."""

import hashlib
import io
import json
import logging
import os
import platform
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from raypath.store.files import digest, write_atomic

if TYPE_CHECKING:
    from torch.nn import Module as Encoder

Forward = Callable[[np.ndarray], list[np.ndarray]]

_CPU_BATCH_PIXELS = 200_000  # a few tiles: larger batches fall out of the processor's cache
_GPU_BATCH_PIXELS = 6_000_000
_CACHE_BYTES = 3_000_000_000


@dataclass(frozen=True)
class Backend:
    name: str
    forward: Forward
    batch_size: int

    def __call__(self, tiles: Sequence[np.ndarray]) -> np.ndarray:
        starts = range(0, len(tiles), self.batch_size)
        return np.concatenate([self.forward(np.stack(tiles[start : start + self.batch_size]))[0] for start in starts])


def open_backend(spec: dict[str, Any], weights: Path, threads: int, exact: bool = False) -> Backend:
    """The timing and the ONNX file are kept in the user's cache, so that later runs need not even import PyTorch."""
    size_px = spec["size"]
    batch_size = max(1, _CPU_BATCH_PIXELS // size_px**2)

    def load() -> "Encoder":
        from raypath.models.encoder import load_encoder

        return load_encoder(spec, weights)

    if _has_gpu():
        return Backend("cuda", _in_torch(load(), threads, "cuda", exact), max(1, _GPU_BATCH_PIXELS // size_px**2))
    if exact:
        return Backend("torch", _in_torch(load(), threads, "cpu", exact), batch_size)
    folder = user_cache_path("raypath", ensure_exists=True) / "backends"
    versions = [version("torch"), version("onnxruntime"), version("raypath")]
    with weights.open("rb") as file:
        exported = folder / f"{digest([hashlib.file_digest(file, 'sha1').hexdigest(), spec, size_px, versions])}.onnx"
    timings = folder / f"{digest([platform.node(), os.cpu_count(), spec, size_px, threads, versions])}.json"
    with FileLock(folder.with_suffix(".lock")):  # the other workers wait, which also keeps the timing clean
        if not timings.exists():
            tiles = np.random.default_rng(0).integers(0, 256, (batch_size, size_px, size_px, 3), np.uint8)
            write_atomic(timings, json.dumps(_time(load(), exported, tiles, threads)))
        seconds = json.loads(timings.read_bytes())
        if seconds.get("onnxruntime", np.inf) < seconds["torch"]:
            if not exported.exists():
                _export(load(), exported, size_px)
            exported.touch()
            return Backend("onnxruntime", _in_onnx(exported, threads), batch_size)
    return Backend("torch", _in_torch(load(), threads, "cpu", exact), batch_size)


def _has_gpu() -> bool:
    # Importing PyTorch to ask takes seconds, and without a driver the answer is no.
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "" or not any(
        map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd"))
    ):
        return False
    import torch

    return torch.cuda.is_available()


def _time(encoder: "Encoder", exported: Path, tiles: np.ndarray, threads: int) -> dict[str, float]:
    """Seconds a batch for each back end that can run this encoder and agrees with PyTorch."""
    candidates = {"torch": _in_torch(encoder, threads, "cpu", exact=False)}
    try:
        _export(encoder, exported, tiles.shape[1])
        forward, expected = _in_onnx(exported, threads), candidates["torch"](tiles)
        for ours, theirs in zip(forward(tiles), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-3 * np.abs(theirs).max())
        candidates["onnxruntime"] = forward
    except Exception:  # not every network can be exported
        logging.getLogger("raypath").info("ONNX Runtime cannot run this encoder", exc_info=True)
    seconds = dict.fromkeys(candidates, np.inf)
    for _ in range(4):
        for name, forward in candidates.items():
            started = time.perf_counter()
            forward(tiles)
            seconds[name] = min(seconds[name], time.perf_counter() - started)
    return seconds


def _export(encoder: "Encoder", path: Path, size_px: int) -> None:
    import torch

    segments = hasattr(encoder, "stride")  # and so takes windows of any size
    example = torch.zeros((1, 64, 64, 3) if segments else (2, size_px, size_px, 3), dtype=torch.uint8)
    axes = {"tiles": [0, 1, 2] if segments else [0]}
    graph: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        # The tracing exporter takes a tenth of the time of the newer one.
        torch.onnx.export(encoder, (example,), graph, input_names=["tiles"], dynamic_axes=axes, dynamo=False)
    kept = 0
    for old in sorted(path.parent.glob("*.onnx"), key=lambda file: -file.stat().st_mtime):
        if (kept := kept + old.stat().st_size) > _CACHE_BYTES:
            old.unlink()
    write_atomic(path, graph.getvalue())


def _in_onnx(path: Path, threads: int) -> Forward:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    options.add_session_config_entry("session.use_env_allocators", "1")
    _share_onnx_memory()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda tiles: session.run(None, {"tiles": tiles})


@cache
def _share_onnx_memory() -> None:
    """Each of an ensemble's networks would otherwise keep its own working memory."""
    import onnxruntime as ort

    memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg({"arena_extend_strategy": 1}))


def _in_torch(encoder: "Encoder", threads: int, device: str, exact: bool) -> Forward:
    import torch

    torch.set_num_threads(threads)
    encoder.to(device).to(memory_format=torch.channels_last)

    def forward(tiles: np.ndarray) -> list[np.ndarray]:
        with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=not exact):
            output = encoder(torch.from_numpy(tiles).to(device))
            return [part.cpu().numpy() for part in (output if isinstance(output, tuple) else [output])]

    return forward
