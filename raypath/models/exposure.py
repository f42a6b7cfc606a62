"""Tell whether a model has seen a core's patient, from keyed hashes alone.

A model stores hashes of the `marks` of each core that it learned from: its patient, its slide and its pixels. A later
core is known to the model if one of its `probes` is among those marks. Ids that may be one patient match, and so does
a slide or block where either side names no patient, so that no typing slip or missing column can hide a leak.

A mark is hashed with each part of the model's key in turn. So an adapted model can take over the hashes of the model
that it started from under a secret of its own, without knowing whom they stand for.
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

from raypath.models.keys import extended_key, find_key, keep_key, key_name, key_parts, new_key
from raypath.store.columns import block_key, is_precut, punch_key
from raypath.store.patients import patient_of, skeletons

Mark = tuple[str, ...]
Core = Mapping[str, Any]

# A patient's exposure to a model.
UNSEEN = "unseen"  # no member has seen the patient
HELD_OUT = "held_out"  # the members of some folds have not
VALIDATION = "validation"  # some did not learn from the patient, but were chosen with its help
TRAINED = "trained"  # all learned from it
UNKNOWN = "unknown"  # the model cannot tell

_BLANK_BELOW = 0.05  # the fraction of tissue under which a core's image is as good as empty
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
        """From each fold's cores, under a new key."""
        key = new_key()
        return cls(
            key,
            trained=[_hashed_marks(cores, key) for cores in trained],
            validated=[_hashed_marks(cores, key) for cores in validated],
            complete=_all_have_patients(*trained, *validated),
        )

    @classmethod
    def nobody(cls, folds: int) -> "Seen":
        """Of a model that does not say whom it has learned from."""
        return cls(None, [frozenset()] * folds, [frozenset()] * folds, complete=False)

    @classmethod
    def from_json(cls, value: dict[str, Any], trainings: Iterable[Path] = ()) -> "Seen":
        """`trainings` are the folders that may hold the key."""
        trained = [frozenset(hashes) for hashes in value["trained"]]
        validated = [frozenset(hashes) for hashes in value["validated"]]
        if "salt" in value:  # format 1 held the key itself
            return cls(value["salt"], trained, validated, exact_only=True)
        key = find_key(value["key_name"], trainings) if value["key_name"] else None
        if not key:
            return cls.nobody(len(trained))
        return cls(key, trained, validated, value["complete"], value["exact_only"])

    def to_json(self) -> dict[str, Any]:
        """Without the key, which goes to the user's key folder."""
        if self.key:
            keep_key(self.key)
        return {
            "key_name": self.key and key_name(self.key),
            "complete": self.complete,
            "exact_only": self.exact_only,
            "trained": [sorted(hashes) for hashes in self.trained],
            "validated": [sorted(hashes) for hashes in self.validated],
        }

    def with_all(self, cores: Sequence[Core]) -> "Seen":
        """What a single network has seen that learned from all of these members, and from `cores`."""
        key = self.key or new_key()
        everyone = _hashed_marks(cores, key).union(*self.trained, *self.validated)
        complete = self.complete and _all_have_patients(cores)
        return replace(self, key=key, trained=[everyone], validated=[frozenset()], complete=complete)

    def adapted(self, trained: Sequence[Sequence[Core]], validated: Sequence[Sequence[Core]]) -> "Seen":
        """What a model has seen whose folds learned from these cores, each starting from its `parent_fold` here."""
        key = extended_key(self.key) if self.key else new_key()

        def joined(earlier: Sequence[frozenset[str]], cores: Sequence[Sequence[Core]]) -> list[frozenset[str]]:
            inherited = [_keyed(hashes, key_parts(key)[-1:]) for hashes in earlier]
            return [inherited[self.parent_fold(fold)] | _hashed_marks(own, key) for fold, own in enumerate(cores)]

        return replace(
            self,
            key=key,
            trained=joined(self.trained, trained),
            validated=joined(self.validated, validated),
            complete=self.complete and _all_have_patients(*trained, *validated),
        )

    def parent_fold(self, fold: int) -> int:
        """The fold of this model that an adapted model's `fold` starts from."""
        return fold % len(self.trained)

    def knows(self, core: Core) -> bool:
        """Whether any member has learned from the core's patient, or was chosen with their help."""
        found = self._hashed_probes(core)
        return any(not found.isdisjoint(hashes) for hashes in (*self.trained, *self.validated))

    def learned_from(self, core: Core, folds: Iterable[int]) -> bool:
        """Whether the members of any of these folds were trained on the core's patient."""
        found = self._hashed_probes(core)
        return any(not found.isdisjoint(self.trained[fold]) for fold in folds)

    def _hashed_probes(self, core: Core) -> frozenset[str]:
        if not self.key:
            return frozenset()
        found = _hashed(probes(core), self.key)
        if self.exact_only and patient_of(core):
            found |= _hashed_spellings(core["patient_id"], self.key)
        return found

    def folds_for(self, core: Core) -> tuple[list[int], str]:
        """The folds that have seen least of this core's patient, and its exposure to them, such as `held_out`."""
        every = list(range(len(self.trained)))
        if not self.key:
            return every, UNKNOWN
        found = self._hashed_probes(core)
        untrained = [fold for fold in every if found.isdisjoint(self.trained[fold])]
        clean = [fold for fold in untrained if found.isdisjoint(self.validated[fold])]
        if clean == every:
            return every, UNSEEN if self.complete else UNKNOWN
        if clean:  # but the model that these members were adapted from may have learned from the patient
            return clean, HELD_OUT if self.complete else UNKNOWN
        if untrained:
            return untrained, VALIDATION
        return every, TRAINED

    def only_resembles(self, core: Core) -> bool:
        """Whether the core's id counts as a training patient's, though none had just this id and cohort."""
        patient = patient_of(core)
        if not patient or not self.key:
            return False
        exact = _hashed([("patient", *patient), ("patient", patient.id, "")], self.key)
        if not patient.cohort:
            exact |= _hashed([("patient", patient.id)], self.key)
        by_id = {"patient_id": core["patient_id"], "core_id": "", "slide_id": "", "slide_digest": "none"}
        return self.knows(by_id) and all(exact.isdisjoint(fold) for fold in (*self.trained, *self.validated))


def _all_have_patients(*groups: Sequence[Core]) -> bool:
    """A core without one is known by its file only, so its patient could come back unnoticed on another."""
    return all(patient_of(core) for cores in groups for core in cores)


def marks(core: Core) -> list[Mark]:
    """What a model remembers of a core that it has learned from."""
    patient = patient_of(core)
    slide = core.get("slide_digest") or ""
    origins = [("slide", slide), *_cut_from(core)]
    if not patient:
        return [*map(_of_no_patient, origins), *origins]
    return [("patient", *patient), ("patient", patient.id), *_alike(patient.id), _content(core), *origins]


def probes(core: Core) -> list[Mark]:
    """The marks that make this core known to a model, if it remembers any of them."""
    patient = patient_of(core)
    slide = core.get("slide_digest") or ""
    origins = [("slide", slide), *_cut_from(core)]
    if not patient:
        return origins
    return [*_alike(patient.id), _content(core), *map(_of_no_patient, origins)]


def _cut_from(core: Core) -> list[Mark]:
    """What the manifest says that other sections share: an array's block, or the punch of a precut core."""
    if not core.get("core_id"):
        return []
    columns = json.loads(core.get("columns") or "{}")
    if is_precut(core):
        punch = punch_key(columns)
        return [("punch", *punch)] if punch else []
    block = block_key(columns)
    return [("block", block)] if block else []


def _of_no_patient(origin: Mark) -> Mark:
    kind, *names = origin
    return f"{kind} of no patient", *names


def _alike(patient_id: str) -> list[Mark]:
    return [("id like", skeleton) for skeleton in skeletons(patient_id)]


def _content(core: Core) -> Mark:
    """Matches the same pixels under any file name. Blank images are all alike, so for those the name counts too."""
    tissue_fraction = core.get("tissue_fraction")
    is_blank = isinstance(tissue_fraction, float) and tissue_fraction < _BLANK_BELOW
    name = core["core_id"] if is_blank else core["core_id"].removeprefix(core["slide_id"])
    return "core", core.get("slide_digest") or "", name


def _hashed_marks(cores: Iterable[Core], key: str) -> frozenset[str]:
    found: set[Mark] = set()
    for core in cores:
        found.update(marks(core))
    return _hashed(found, key)


def _hashed(found: Iterable[Mark], key: str) -> frozenset[str]:
    return _keyed(map(json.dumps, found), key_parts(key))


def _keyed(texts: Iterable[str], secrets: Sequence[str]) -> frozenset[str]:
    for secret in secrets:
        texts = [hashlib.blake2b(text.encode(), digest_size=10, key=secret.encode()).hexdigest() for text in texts]
    return frozenset(texts)


@lru_cache(maxsize=4096)
def _hashed_spellings(typed: str, key: str) -> frozenset[str]:
    """Format 1 knew a patient by the id in lower case and without spaces, so its likely spellings are each tried."""
    without_spaces = "".join(typed.casefold().split())
    as_stored = re.sub(r"[‐-―−]", "-", without_spaces)  # every kind of dash
    composed = unicodedata.normalize("NFC", as_stored)
    without_decimals = re.sub(r"(?<=\d)[.,]0+$", "", composed)  # a spreadsheet turns 17 into 17.0
    parts = re.findall(r"\d+|[^\W\d_]+", without_decimals)  # runs of digits, and runs of letters

    beginning = parts[:-1]
    endings = parts[-1:]
    if endings and endings[0].isdigit():
        number = endings[0].lstrip("0") or "0"
        endings = [number.zfill(width) for width in range(1, _LONGEST_NUMBER + 1)]
    spellings = {as_stored}
    for separator in ("", "-", "_", "/", "."):
        for ending in endings:
            spellings.add(separator.join([*beginning, ending]))
            spellings.add("".join(beginning) + separator + ending)
    spellings |= {f"{spelling}.0" for spelling in spellings if spelling.isdigit()}
    spellings |= {unicodedata.normalize("NFD", spelling) for spelling in spellings}
    return _hashed((("patient", spelling) for spelling in spellings), key)
