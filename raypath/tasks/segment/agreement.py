"""How far raters agree with each other, and with a segmenter, on outlined regions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import combinations
from typing import Any

from raypath.evaluation.kappa import cohens_kappa
from raypath.evaluation.statistics import mean_of_defined
from raypath.store.heatmaps import FULL, level

SHARE_STEPS = 10  # regions are counted by the share of raters who call them: none, up to 10%, up to 20% and so on


@dataclass(frozen=True)
class RatedRegion:
    slide_id: str
    name: str
    calls: Mapping[str, bool]  # by rater: whether they saw the target
    peak: float  # the model's highest probability in it
    cutoffs: Mapping[str, float]  # the model's for this slide, by what each was chosen for

    def is_called(self, cutoff_name: str) -> bool:
        """Whether the model calls it at that cut-off."""
        return round(self.peak * FULL) >= level(self.cutoffs[cutoff_name])

    def to_row(self) -> dict[str, Any]:
        """Its row of raters.csv."""
        return {
            "slide_id": self.slide_id,
            "region": self.name,
            "raters": len(self.calls),
            "positive_raters": sum(self.calls.values()),
            "peak": round(self.peak, 5),
            **{f"called_{name}": self.is_called(name) for name in self.cutoffs},
        }


@dataclass(frozen=True)
class RaterPair:
    first: str
    second: str
    kappa: float | None


@dataclass(frozen=True)
class ModelAgreement:
    """The model against the raters, at one of its cut-offs."""

    cutoff: float | None  # None where the slides' folds have cut-offs of their own
    kappa: float | None  # the mean of `by_rater`
    by_rater: dict[str, float | None]
    called: list[int]  # the regions that the model calls, counted by the share of raters who do
    not_called: list[int]


@dataclass(frozen=True)
class Agreement:
    regions: int
    raters: list[str]
    kappa: float | None  # the mean of `pairs`
    pairs: list[RaterPair]
    model: dict[str, ModelAgreement]  # by the name of the cut-off

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def agreement(regions: Sequence[RatedRegion]) -> Agreement:
    """Each κ is over the regions that both sides rated. The model is compared at the cut-offs that all regions have."""
    raters = sorted({rater for region in regions for rater in region.calls})
    pairs = [_rater_pair(regions, first, second) for first, second in combinations(raters, 2)]
    model = {}
    for name in regions[0].cutoffs:
        if all(name in region.cutoffs for region in regions):
            model[name] = _model_agreement(regions, raters, name)
    return Agreement(len(regions), raters, mean_of_defined(pair.kappa for pair in pairs), pairs, model)


def _rater_pair(regions: Sequence[RatedRegion], first: str, second: str) -> RaterPair:
    shared = [region.calls for region in regions if first in region.calls and second in region.calls]
    return RaterPair(first, second, cohens_kappa((calls[first], calls[second]) for calls in shared))


def _model_agreement(regions: Sequence[RatedRegion], raters: Sequence[str], cutoff_name: str) -> ModelAgreement:
    called = [0] * (SHARE_STEPS + 1)
    not_called = [0] * (SHARE_STEPS + 1)
    call_pairs: dict[str, list[tuple[bool, bool]]] = {rater: [] for rater in raters}
    for region in regions:
        model_call = region.is_called(cutoff_name)
        for rater, call in region.calls.items():
            call_pairs[rater].append((model_call, call))
        share_step = math.ceil(SHARE_STEPS * sum(region.calls.values()) / len(region.calls))
        counts = called if model_call else not_called
        counts[share_step] += 1
    by_rater = {rater: cohens_kappa(pairs) for rater, pairs in call_pairs.items()}
    cutoffs = {region.cutoffs[cutoff_name] for region in regions}
    shared_cutoff = cutoffs.pop() if len(cutoffs) == 1 else None
    return ModelAgreement(shared_cutoff, mean_of_defined(by_rater.values()), by_rater, called, not_called)
