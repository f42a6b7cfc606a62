"""Tell whether a model has seen a core's patient, from keyed hashes alone.

Training leaves marks for each core, and a later core probes for them. Ids that may be one patient match, and so does
a slide where either side names no patient, so that neither a slip nor a missing column can hide a leak.
"""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from raypath.models.keys import find_key, keep_key, key_name, new_key
from raypath.store.patients import patient_of, skeletons

Mark = tuple[str, ...]
Core = Mapping[str, Any]

UNSEEN, HELD_OUT, VALIDATION, TRAINED, UNKNOWN = "unseen", "held_out", "validation", "trained", "unknown"
_LONGEST_NUMBER = 12  # digits, up to which a format 1 model is asked about leading zeros


@dataclass(frozen=True)
class Seen:
    """For each fold, hashes of those whom its members learned from, and of those who only chose among them.

    `key` is None where it cannot be found, or the model was exported. A model is not `complete` if it has also learned
    from patients who left no hash. `exact_only` is for format 1, which hashed no skeletons of ids.
    """

    key: str | None
    trained: Sequence[frozenset[str]]
    validated: Sequence[frozenset[str]]
    complete: bool = True
    exact_only: bool = False

    @classmethod
    def of(cls, trained: Sequence[Sequence[Core]], validated: Sequence[Sequence[Core]]) -> "Seen":
        key = new_key()

        def hashes(folds: Sequence[Sequence[Core]]) -> list[frozenset[str]]:
            return [_hashed({mark for core in cores for mark in marks(core)}, key) for cores in folds]

        return cls(key, hashes(trained), hashes(validated))

    @classmethod
    def nobody(cls, folds: int) -> "Seen":
        """Of a model that does not say whom it has learned from."""
        return cls(None, [frozenset()] * folds, [frozenset()] * folds, complete=False)

    @classmethod
    def from_json(cls, value: dict[str, Any], trainings: Iterable[Path] = ()) -> "Seen":
        """`trainings` are the folders that may hold the key."""
        trained, validated = (list(map(frozenset, value[role])) for role in ("trained", "validated"))
        if "salt" in value:  # format 1 held the key itself
            return cls(value["salt"], trained, validated, exact_only=True)
        key = find_key(value["key_name"], trainings) if value["key_name"] else None
        return cls(key, trained, validated, value["complete"], value["exact_only"]) if key else cls.nobody(len(trained))

    def to_json(self) -> dict[str, Any]:
        """Without the key, which goes to the user's key folder."""
        if self.key:
            keep_key(self.key)
        return {
            "key_name": self.key and key_name(self.key),
            "complete": self.complete,
            "exact_only": self.exact_only,
            "trained": [*map(sorted, self.trained)],
            "validated": [*map(sorted, self.validated)],
        }

    def with_all(self, cores: Sequence[Core]) -> "Seen":
        """Of one network that learned from all of these members, and from `cores`."""
        key = self.key or new_key()
        own = _hashed({mark for core in cores for mark in marks(core)}, key)
        return replace(self, key=key, trained=[own.union(*self.trained, *self.validated)], validated=[frozenset()])

    def folds_for(self, core: Core) -> tuple[list[int], str]:
        """The folds that know least of this core's patient, and how much that is."""
        every = list(range(len(self.trained)))
        if not self.key:
            return every, UNKNOWN
        found = _hashed(probes(core), self.key)
        if self.exact_only and patient_of(core):
            found |= _hashed_spellings(core["patient_id"], self.key)
        untrained = [fold for fold in every if found.isdisjoint(self.trained[fold])]
        clean = [fold for fold in untrained if found.isdisjoint(self.validated[fold])]
        if clean == every:
            return every, UNSEEN if self.complete else UNKNOWN
        if clean:
            return clean, HELD_OUT
        return (untrained, VALIDATION) if untrained else (every, TRAINED)

    def only_resembles(self, core: Core) -> bool:
        """Whether the core's id counts as a training patient's, though none had just this id and cohort."""
        patient = patient_of(core)
        if not patient or not self.key:
            return False
        exact = _hashed([("patient", *patient), ("patient", patient.id, "")], self.key)
        if not patient.cohort:
            exact |= _hashed([("patient", patient.id)], self.key)
        by_id = {"patient_id": core["patient_id"], "core_id": "", "slide_id": "", "slide_digest": "none"}
        is_known = self.folds_for(by_id)[1] not in (UNSEEN, UNKNOWN)
        return is_known and all(exact.isdisjoint(fold) for fold in (*self.trained, *self.validated))


def marks(core: Core) -> list[Mark]:
    patient, slide = patient_of(core), core.get("slide_digest") or ""
    if not patient:
        return [("slide of no patient", slide), ("slide", slide)]
    return [("patient", *patient), ("patient", patient.id), *_alike(patient.id), _content(core), ("slide", slide)]


def probes(core: Core) -> list[Mark]:
    patient, slide = patient_of(core), core.get("slide_digest") or ""
    if not patient:
        return [("slide", slide)]
    return [*_alike(patient.id), _content(core), ("slide of no patient", slide)]


def _alike(patient_id: str) -> list[Mark]:
    return [("id like", skeleton) for skeleton in skeletons(patient_id)]


def _content(core: Core) -> Mark:
    """The same pixels under any name. Blank images are alike by nature, so only those go by their name."""
    blank = isinstance(fraction := core.get("tissue_fraction"), float) and fraction < 0.05
    return "core", core.get("slide_digest") or "", core["core_id"].removeprefix("" if blank else core["slide_id"])


def _hashed(found: Iterable[Mark], key: str) -> frozenset[str]:
    encoded = (json.dumps(mark).encode() for mark in found)
    return frozenset(hashlib.blake2b(one, digest_size=10, key=key.encode()).hexdigest() for one in encoded)


@lru_cache(maxsize=4096)
def _hashed_spellings(typed: str, key: str) -> frozenset[str]:
    """Format 1 knew a patient by the id in lower case and without spaces, so its likely spellings are each tried."""
    as_stored = re.sub(r"[‐-―−]", "-", "".join(typed.casefold().split()))
    parts = re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=\d)[.,]0+$", "", unicodedata.normalize("NFC", as_stored)))
    endings = parts[-1:]
    if endings and endings[0].isdigit():
        endings = [(parts[-1].lstrip("0") or "0").zfill(width) for width in range(1, _LONGEST_NUMBER + 1)]
    spellings = {as_stored}
    for mark in ("", "-", "_", "/", "."):
        for ending in endings:
            spellings.add(mark.join([*parts[:-1], ending]))
            spellings.add("".join(parts[:-1]) + mark + ending)
    spellings |= {f"{one}.0" for one in spellings if one.isdigit()}
    spellings |= {unicodedata.normalize("NFD", one) for one in spellings}
    return _hashed((("patient", one) for one in spellings), key)
