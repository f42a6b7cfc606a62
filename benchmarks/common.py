"""What the benchmarks share: real tissue to pave slides with, and timing a whole command."""

import itertools
import os
import platform
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import psutil

from raypath.threads import usable_cpus

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mb: float  # of the largest single process
    all_mb: float  # of all processes together, with shared pages counted once
    printed: str = ""


def real_data() -> Path:
    return Path(os.environ.get("RAYPATH_TEST_DATA") or sys.exit("Set RAYPATH_TEST_DATA to the folder of real data."))


def paving(side_px: int, mpp: float, seed: int = 0, label: str | None = None) -> np.ndarray:
    """A square of real H&E tiles of any `label`, at their true scale. Tiles of glass and fat are left out."""
    folder = real_data() / "colorectal-tiles"
    rows = [line.split(",") for line in (folder / "manifest.csv").read_text().splitlines()[1:]]
    files = [folder / row[0] for row in rows if row[-1] not in ("empty", "adipose") and label in (None, *row)]
    across = -(-round(side_px * mpp / 0.495) // 150)
    chosen = np.random.default_rng(seed).choice(files, (across, across))
    mosaic = np.vstack([np.hstack([cv2.imread(str(file), cv2.IMREAD_COLOR_RGB) for file in row]) for row in chosen])
    return cv2.resize(mosaic, (side_px, side_px), interpolation=cv2.INTER_CUBIC if mpp < 0.495 else cv2.INTER_AREA)


def timed(command: list, scratch: Path) -> Timing:
    """Wall time of a command with its start-up. MLflow logs to `scratch`."""
    environment = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{scratch}/mlflow.db", "WANDB_MODE": "disabled"}
    peak, together, done = 0, 0, threading.Event()

    def watch() -> None:
        nonlocal peak, together
        for tick in itertools.takewhile(lambda _: not done.wait(0.5), itertools.count()):
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, *(one.memory_info().rss for one in family))
                if tick % 8 == 4:  # this takes long enough to disturb the timing
                    together = max(together, sum(one.memory_full_info().pss for one in family))

    started = time.perf_counter()
    process = psutil.Popen([*map(str, command)], env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    threading.Thread(target=watch).start()
    output = process.communicate()[0]
    done.set()
    if process.returncode:
        sys.exit(f"{command} failed:\n{output.decode()[-3000:]}")
    return Timing(time.perf_counter() - started, peak / 1e6, max(peak, together) / 1e6, output.decode())


def raypath(*words: object) -> list:
    return [sys.executable, "-m", "raypath", *words]


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def hardware() -> str:
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = next((line.split(":")[1].strip() for line in info.splitlines() if "model name" in line), platform.machine())
    known = [flag for flag in ("avx2", "avx512f", "avx512_vnni", "avx512_bf16", "amx_bf16") if flag in info.split()]
    return f"{usable_cpus()} cores of {name}" + f" with {', '.join(known) or 'neither AVX2 nor AVX-512'}"
