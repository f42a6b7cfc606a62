"""Run a frozen encoder for its features alone, with fewer bits where those give the same ones."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from raypath.inference.agreement import CHECKED_TILES, features_agree
from raypath.inference.backends import Backend, open_backend
from raypath.inference.views import Encoder, View, encode_views, first_views
from raypath.models.arrays import on_host
from raypath.models.spec import NetworkSpec


class FeatureEncoder:
    """It begins in fp32, and tries fewer bits once: on the first views that have enough tiles for a fair check."""

    def __init__(self, spec: NetworkSpec, weights: Path, threads: int) -> None:
        self._spec = spec
        self._backends = [open_backend(spec, weights, threads)]  # the last one serves
        self._has_tried_fewer_bits = False

    @property
    def backend(self) -> str:
        return self._backends[-1].name

    @property
    def network_seconds(self) -> float:
        return sum(backend.seconds for backend in self._backends)

    def features(self, views: Sequence[View]) -> np.ndarray:
        """A row for each tile of each view in turn."""
        if not self._has_tried_fewer_bits and (sample := first_views(views, CHECKED_TILES)):
            self._has_tried_fewer_bits = True
            self._try_fewer_bits(sample)
        return self._by(self._backends[-1], views)

    def _try_fewer_bits(self, sample: Sequence[View]) -> None:
        (full,) = self._backends
        for on_trial in full.with_fewer_bits():
            if features_agree(self._by(full, sample), self._by(on_trial, sample)):
                self._backends.append(on_trial)
                return

    def _by(self, backend: Backend, views: Sequence[View]) -> np.ndarray:
        (on_device,) = encode_views([Encoder(self._spec, backend)], views)
        return on_host(on_device)
