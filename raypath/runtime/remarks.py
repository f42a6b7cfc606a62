"""Sum up what slides.csv says of the slides that went well, so that a rare remark is not lost among common ones."""

import re
from collections import defaultdict
from collections.abc import Mapping

from raypath.words import count, some

_MOST_KINDS = 6


def remark_notes(remarks: Mapping[str, str], noun: str = "slide") -> list[str]:
    """A note for each kind of remark, the rarest first. `remarks` is by the name of each slide or map."""
    kinds: dict[str, dict[str, str]] = defaultdict(dict)
    for slide_id, message in remarks.items():
        # A sentence that starts with `It` goes on with the one before.
        for remark in filter(None, re.split(r"(?<=\.) (?=[A-Z0-9])(?!It )", message)):
            kind = re.sub(r"\d[\d.,]*|s\b", "", remark.partition(":")[0])
            earlier = kinds[kind].get(slide_id)
            kinds[kind][slide_id] = f"{earlier} {remark}" if earlier else remark
    notes = []
    for said in sorted(kinds.values(), key=len)[:_MOST_KINDS]:
        (first, remark), *others = said.items()
        likewise = (
            f" Likewise {count(len(others), f'more {noun}')}: {some((key for key, _ in others), 3)}." if others else ""
        )
        notes.append(f"{first}: {remark}{likewise}")
    if len(kinds) > _MOST_KINDS:
        notes.append(f"The report has {count(len(kinds) - _MOST_KINDS, 'more kind')} of remark.")
    return notes
