"""Computational pathology on Ray. Names load on first use, so that importing the package takes no time."""

import os
import sys
from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# These libraries read their switches when they are imported, and Ray's workers inherit them.
os.environ.update(
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="",
    RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    DO_NOT_TRACK="1",
    ORT_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_TELEMETRY="1",
)
# Without huge pages, PyTorch can spend more time on page faults than on a network.
if os.path.exists("/sys/kernel/mm/transparent_hugepage"):  # noqa: PTH110
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

_HOMES = {
    "Labeller": "tasks.classify.labeller",
    "RaypathError": "errors",
    "SlideError": "errors",
    "StorageError": "io.buckets",
    "TileDataset": "store.torch_dataset",
    "UsageError": "errors",
    "export_model": "jobs.export_model",
    "export_review": "jobs.review",
    "export_tiles": "jobs.export",
    "finish_review": "jobs.review",
    "inspect_slides": "jobs.inspect",
    "iter_features": "store.bags",
    "iter_tiles": "store.tiles",
    "load_model": "access",
    "open_slide": "slides.reader",
    "ray_session": "runtime.cluster",
    "read_features": "store.bags",
    "read_status": "jobs.status",
    "read_tiles": "access",
    "run_cores": "jobs.cores",
    "run_demo": "jobs.demo",
    "run_distill": "jobs.distill",
    "run_embed": "jobs.embed",
    "run_evaluate": "jobs.evaluate",
    "run_ihc": "jobs.ihc",
    "run_predict": "jobs.predict",
    "run_tile": "jobs.tile",
    "run_train": "jobs.train",
    "run_tune": "jobs.tune",
    "serve_review": "jobs.review",
}
__all__ = list(_HOMES)


def require_supported_system() -> None:
    """Raises UsageError on Windows, which lacks the file locks and the processes that jobs rely on."""
    from raypath.errors import UsageError

    if sys.platform == "win32":
        raise UsageError(
            "On Windows, raypath needs WSL. Run `wsl --install` in PowerShell, then install and run raypath in that "
            "Linux. Your files are there under /mnt/c."
        )


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'raypath' has no attribute {name!r}")
    if _HOMES[name] != "errors":
        require_supported_system()
    return getattr(import_module(f"raypath.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
