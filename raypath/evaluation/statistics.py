"""The one bootstrap: whole patients, drawn with replacement."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from raypath.store.patients import patient_of

Core = Mapping[str, Any]

DRAWS = 2000


def resampling_unit(core: Core) -> tuple[str, ...]:
    """The patient, or the slide where there is none."""
    return patient_of(core) or (core.get("slide_id") or core["core_id"],)


def draws(units: int) -> Iterator[np.ndarray]:
    """How often each unit is taken in each draw with replacement. The same on every run."""
    rng = np.random.default_rng(0)
    return (np.bincount(rng.integers(units, size=units), minlength=units) for _ in range(DRAWS))


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom > 0, bottom, np.nan)


def bounds(values: np.ndarray) -> list[float] | None:
    """The middle 95% of the draws in which a score is defined."""
    defined = values[~np.isnan(values)]
    return np.quantile(defined, [0.025, 0.975]).tolist() if len(defined) else None


def named_bounds(intervals: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    """The intervals of the overall scores as MLflow can hold them, which takes no lists."""
    return {key: {"low": one[0], "high": one[1]} for key, one in intervals.items() if isinstance(one, list)}
