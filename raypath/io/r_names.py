"""Column names that R's `read.csv` takes unchanged, in any locale."""

import re
import unicodedata
from collections.abc import Container

_RESERVED = frozenset({"if", "else", "repeat", "while", "function", "for", "in", "next", "break"})
_GREEK = "GREEK SMALL LETTER "


def r_name(text: str, taken: Container[str] = ()) -> str:
    """`β-catenin (%)` gives `beta_catenin_percent`, and `34βE12` gives `x34betae12`. A taken name gets a number."""
    letters = "".join(map(_in_ascii, unicodedata.normalize("NFKD", text.casefold())))
    name = re.sub(r"[^a-z0-9]+", "_", letters).strip("_")
    if not name[:1].isalpha() or name in _RESERVED:
        name = f"x{name}"
    free_name = name
    number = 1
    while free_name in taken:
        number += 1
        free_name = f"{name}_{number}"
    return free_name


def _in_ascii(char: str) -> str:
    if char.isascii():
        return "_percent_" if char == "%" else char
    if unicodedata.combining(char):
        return ""
    unicode_name = unicodedata.name(char, "")
    if unicode_name.startswith(_GREEK):
        return unicode_name.split()[-1].lower()
    return f"u{ord(char):04x}" if char.isalpha() else "_"
