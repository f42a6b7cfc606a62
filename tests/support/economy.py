"""Environment variables that spare the tests' many processes CPU time, and change no result."""

import os
from pathlib import Path

_SUPPORT = Path(__file__).resolve().parent
_PATHS = [_SUPPORT / "startup", _SUPPORT.parents[1]]

ECONOMY = {
    "PYTHONPATH": os.pathsep.join(map(str, _PATHS)),
    # PyTorch's threads would spin while they wait for one that another test has taken the core from.
    "OMP_WAIT_POLICY": "PASSIVE",
}
