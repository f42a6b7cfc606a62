"""Whether this process runs its networks on a GPU, and if it has one that it cannot use, why not."""

import os
import re
import subprocess
import threading
import warnings
from functools import cache
from pathlib import Path

_NVIDIA, _WSL, _AMD = Path("/dev/nvidiactl"), Path("/dev/dxg"), Path("/dev/kfd")
_INSTALL = "docs/gpus.md says which PyTorch suits which card and driver."
# A traced network raises a plain RuntimeError, and cuDNN and cuBLAS have their own words for it.
_FULL_DEVICE = re.compile("out of memory|ALLOC_FAILED|ALLOCATION_FAILED|unable to find an engine")

_is_barred = threading.Event()
_notes: list[str] = []


def allow_gpu(allowed: bool) -> None:
    """Ray shows a node's GPUs to workers that asked for none, and those would all load onto the first."""
    if allowed:
        _is_barred.clear()
    else:
        _is_barred.set()


def has_driver() -> bool:
    """For a GPU that PyTorch reaches as `cuda`. Apple's is not one: it lacks float64, which heads need."""
    return any(path.exists() for path in (_NVIDIA, _WSL, _AMD))


def has_gpu() -> bool:
    """Whether there is one that this process may use, and on which PyTorch has been seen to work."""
    # Importing PyTorch to ask takes seconds, and without a driver the answer is no.
    if _is_barred.is_set() or _is_hidden() or not has_driver():
        return False
    return _gpu_works()


def device_notes() -> list[str]:
    """What the user should know of the device that this process has used."""
    return list(_notes)


def is_device_full(error: Exception) -> bool:
    """A lack of ordinary memory is worded otherwise, and does not count: a smaller batch seldom comes in time."""
    return bool(_FULL_DEVICE.search(str(error)))


def _is_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


@cache
def _gpu_works() -> bool:
    try:
        _run_a_kernel()
    except (AssertionError, RuntimeError) as error:  # the first is what a PyTorch without CUDA raises
        if card := _name_of_card():
            _notes.append(f"{card} cannot be used, so networks run on the CPU. {_cause_and_fix(error)}")
        return False
    return True


def _run_a_kernel() -> None:
    """`torch.cuda.is_available` is true also for a card that PyTorch has no kernels for."""
    import torch

    with warnings.catch_warnings(action="ignore"):
        ones = torch.ones(1, 1, 1, 1, device="cuda")
        torch.nn.functional.conv2d(ones, ones).item()


def _name_of_card() -> str:
    """Empty if there is none: Windows gives its Linux a driver whether or not it has one."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        cards = subprocess.run(query, capture_output=True, text=True, check=True, timeout=10).stdout
        name, driver = cards.splitlines()[0].rsplit(", ", 1)
    except (OSError, subprocess.SubprocessError, IndexError, ValueError):
        if _NVIDIA.exists():
            return "The NVIDIA GPU"
        return "The AMD GPU" if _AMD.exists() else ""
    return f"The GPU ({name}, driver {driver})"


def _cause_and_fix(error: Exception) -> str:
    """CUDA's errors differ only in their words."""
    import torch

    message = str(error).strip().partition("\n")[0].rstrip(".")
    if not torch.version.cuda and not torch.version.hip:
        return f"This PyTorch was built for CPUs only. {_INSTALL}"
    if "too old" in message or "version is insufficient" in message:
        return f"Its driver is too old for PyTorch's CUDA {torch.version.cuda}. Update the driver. {_INSTALL}"
    if "no kernel image" in message:
        return f"PyTorch {torch.__version__} has no kernels for this card. {_INSTALL}"
    if "no NVIDIA driver" in message:
        return f"This PyTorch needs NVIDIA's driver, and found none. {_INSTALL}"
    if "out of memory" in message or "busy or unavailable" in message:
        return "Other programs have taken it, or all its memory. Stop them: nvidia-smi lists them."
    return f"PyTorch says: {message}. Check that nvidia-smi works. {_INSTALL}"
