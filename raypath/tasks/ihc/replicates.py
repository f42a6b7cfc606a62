"""From the scores of cores to those of punches and patients: the one rule for tables and for `evaluate`.

The sections of a punch with one stain are one replicate, with their mean score. A patient's score is the mean over
punches, in which each counts alike. Neither markers nor classes are ever pooled.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from raypath.store.columns import stated, unpack_columns
from raypath.store.punches import punch_of
from raypath.store.shards import Record
from raypath.store.stains import is_he
from raypath.words import EXCLUDE, plain

SCORES = ("h_score", "positive_percent", "dab_fraction")
FIRST_CLASSES = ("tumor", "normal")
UNCLASSIFIED = "unclassified"
_OTHER_NAMES = {
    **dict.fromkeys(("her2neu", "erbb2", "cerbb2"), "her2"),
    **dict.fromkeys(("mib1", "ki67mib1"), "ki67"),
    "pgr": "pr",
}


class Marker(NamedTuple):
    """`key` is the same for all spellings of a stain. Both are empty where no stain is named."""

    key: str
    name: str


def marker_key(stain: str) -> str:
    """`Ki-67`, `KI 67` and `MIB-1` give `ki67`."""
    key = re.sub(r"[-_]", "", plain(stain))
    return _OTHER_NAMES.get(re.sub(r"\W", "", key), key)


def stain_of(core: Record) -> str:
    """The manifest's, or else the map's. Empty where neither names one."""
    columns = {"stain": core["stain"]} if core.get("stain") else unpack_columns(core)
    return stated(columns, "stain") or ""


def is_of_marker(core: Record) -> bool:
    """A block's H&E is among the results, but has nothing to score."""
    return not is_he(stain_of(core))


def by_marker(cores: Iterable[Record]) -> dict[Marker, list[Record]]:
    """In the order of their keys. A stain that was measured in two compartments is two markers."""
    by_stain: dict[str, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    names: dict[str, str] = {}
    for core in cores:
        stain = stain_of(core)
        names.setdefault(marker_key(stain), stain)
        by_stain[marker_key(stain)][core.get("compartment") or ""].append(core)
    markers = {}
    for key, by_compartment in by_stain.items():
        for compartment, found in by_compartment.items():
            if len(by_compartment) == 1:
                markers[Marker(key, names[key])] = found
            else:
                markers[Marker(f"{key}_{compartment}".strip("_"), f"{names[key]} {compartment}".strip())] = found
    return dict(sorted(markers.items()))


def class_of(core: Record) -> str:
    return core["tissue_class"] or UNCLASSIFIED


def in_class_order(names: Collection[str]) -> list[str]:
    """Tumour and normal come first, so that they have the same place and colour everywhere."""
    return [*(name for name in FIRST_CLASSES if name in names), *sorted(set(names) - set(FIRST_CLASSES))]


def is_scored(core: Record) -> bool:
    return any(core[score] is not None for score in SCORES) and class_of(core) != EXCLUDE


def punch_scores(cores: Sequence[Record], score: str) -> list[float]:
    """One value for each punch among scored `cores` of one marker. A reviewer may have given some scores only."""
    by_punch = defaultdict(list)
    for core in cores:
        if core[score] is not None:
            by_punch[punch_of(core)].append(core[score])
    return [fmean(sections) for sections in by_punch.values()]


def mean_over_punches(cores: Sequence[Record], score: str) -> float:
    """Of cores of which at least one has the score."""
    return fmean(punch_scores(cores, score))
