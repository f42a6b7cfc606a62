"""Run a frozen encoder for its features alone, with fewer bits where those give the same ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from raypath.inference.agreement import CHECKED_TILES, features_agree
from raypath.inference.backends import Backend, open_backend, open_for_features
from raypath.inference.views import Encoder, View, encode_views, spread_views
from raypath.io.files import write_atomic
from raypath.models.arrays import on_host
from raypath.models.spec import NetworkSpec

_PASSED, _FAILED = "passed", "failed"


@dataclass(frozen=True)
class FewerBits:
    """How a job decides on them: by whether the features in fp32 and with fewer bits `agree`.

    In the folder `verdicts`, the first worker of a job to check a precision tells all others, also after a restart.
    """

    agree: Callable[[np.ndarray, np.ndarray], bool] = features_agree
    verdicts: Path | None = None

    def passes(self, backend: str, check: Callable[[], bool]) -> bool:
        if self.verdicts is None:
            return check()
        file = self.verdicts / f"{backend}.txt"
        if not file.exists():
            verdict = _PASSED if check() else _FAILED
            if not file.exists():  # another worker may have been quicker
                write_atomic(file, verdict)
        return file.read_text() == _PASSED


class FeatureEncoder:
    """It begins in fp32. Unless `exact`, it tries fewer bits once it has seen enough tiles for a fair check.

    On a CPU it does so only if it is given `fewer_bits`, as a job is that stores features.
    """

    def __init__(
        self, spec: NetworkSpec, weights: Path, threads: int, exact: bool = False, fewer_bits: FewerBits | None = None
    ) -> None:
        self._spec = spec
        self._fewer_bits = fewer_bits or FewerBits()
        if fewer_bits and not exact:
            self._backend = open_for_features(spec, weights, threads)
        else:
            self._backend = open_backend(spec, weights, threads, exact)
        self._earlier_seconds = 0.0
        self._seen: list[View] | None = None if exact else []  # until the check

    @property
    def backend(self) -> str:
        return self._backend.name

    @property
    def network_seconds(self) -> float:
        return self._earlier_seconds + self._backend.seconds

    def features(self, views: Sequence[View]) -> np.ndarray:
        """A row for each tile of each view in turn."""
        if self._seen is not None:
            self._seen += views
            if sum(view.pixels.tiles for view in self._seen) >= CHECKED_TILES.start:
                seen, self._seen = self._seen, None
                self._settle(spread_views(seen, self._backend.checked_tiles))
        return self._by(self._backend, views)

    def _settle(self, sample: Sequence[View]) -> None:
        full = self._backend
        passing = (on_trial for on_trial in full.with_fewer_bits() if self._passes(full, on_trial, sample))
        self._backend = next(passing, None) or full.fastest_alike()
        if self._backend is not full:
            self._earlier_seconds += full.seconds

    def _passes(self, full: Backend, on_trial: Backend, sample: Sequence[View]) -> bool:
        rule = self._fewer_bits
        return rule.passes(on_trial.name, lambda: rule.agree(self._by(full, sample), self._by(on_trial, sample)))

    def _by(self, backend: Backend, views: Sequence[View]) -> np.ndarray:
        (on_device,) = encode_views([Encoder(self._spec, backend)], views)
        return on_host(on_device)
