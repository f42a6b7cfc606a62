"""What a manifest's `stain` names."""

import re
import unicodedata
from functools import lru_cache

_HAEMATOXYLIN = "h|hem|haem|h(a|e|ae)mat(ox|oss)[iy]l+in[ae]?|h(a|e|ae)malau?[nm]|hemateine?"
_EOSIN = "e|eos|eosin[ae]?"
# French labs add saffron (HES), or take phloxine for eosin (HPS). Either is their routine stain.
_ROUTINE = re.compile(
    rf"(({_HAEMATOXYLIN})(and|und|et|en|n|y|e)?({_EOSIN})(s|saf+r[ao]n)?|hps)"
    r"(stain|stained|staining|farbung)?(level|l|section|top|bottom|first|last|recut)?\d*"
)


@lru_cache(maxsize=1024)
def is_he(stain: str | None) -> bool:
    """Whether it is haematoxylin and eosin, as in `H&E`, `HE 2` or `Hämatoxylin-Eosin`."""
    letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKD", stain or "").casefold()))
    if letters == "he4" and re.search(r"(?i)he-?4", stain or ""):
        return False  # a marker of ovarian cancer
    if letters in ("hes1", "hes5"):
        return False  # markers of Notch signalling
    return bool(_ROUTINE.fullmatch(letters))
