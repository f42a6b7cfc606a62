"""Tell whether a model has seen a core's patient, from salted hashes alone.

Training leaves marks for each core, and a later core probes for them. Where a cohort or a patient is not stated on
one of the two sides, the match is made on what both do state, so that leaving out a column cannot hide a leak.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

Key = tuple[str, ...]
Core = Mapping[str, Any]

UNSEEN, HELD_OUT, VALIDATION, TRAINED = "unseen", "held_out", "validation", "trained"


def marks(core: Core) -> list[Key]:
    patient, cohort, slide = _identity(core)
    if not patient:
        return [("slide of no patient", slide), ("slide", slide)]
    return [("patient", patient, cohort), ("patient", patient), _content(core), ("slide", slide)]


def probes(core: Core) -> list[Key]:
    patient, cohort, slide = _identity(core)
    if not patient:
        return [("slide", slide)]
    patients: list[Key] = [("patient", patient, cohort), ("patient", patient, "")] if cohort else [("patient", patient)]
    return [*patients, _content(core), ("slide of no patient", slide)]


def hashed(keys: Iterable[Key], salt: str) -> set[str]:
    return {hashlib.blake2b(json.dumps(key).encode(), digest_size=10, key=salt.encode()).hexdigest() for key in keys}


def patient_of(core: Core) -> tuple[str, str]:
    """The patient and the cohort, in one spelling."""
    return _identity(core)[:2]


def _content(core: Core) -> Key:
    """The same pixels under any name. Blank images are alike by nature, so only those go by their name."""
    blank = isinstance(fraction := core.get("tissue_fraction"), float) and fraction < 0.05
    return "core", _identity(core)[2], core["core_id"].removeprefix("" if blank else core["slide_id"])


def _identity(core: Core) -> tuple[str, str, str]:
    """`P 01` and `p01` are taken for one patient: keeping two people together costs less than splitting one."""
    patient, cohort = (
        re.sub(r"[‐-―−]", "-", "".join((core.get(name) or "").casefold().split())) for name in ("patient_id", "cohort")
    )
    return patient, cohort, core.get("slide_digest") or ""
