"""How much DAB each cell has in its nucleus, its cytoplasm or its membrane."""

from enum import StrEnum


class Compartment(StrEnum):
    NUCLEUS = "nucleus"
    CYTOPLASM = "cytoplasm"
    MEMBRANE = "membrane"
