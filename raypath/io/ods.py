"""What an OpenDocument sheet holds besides its values. Rows and columns count from 0."""

import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import product
from xml.etree.ElementTree import Element

_TABLE, _OFFICE, _STYLE, _FORMAT = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}"
    for name in ("table", "office", "style", "xsl-fo-compatible")
)
_MOST_REPEATS = 1000  # an empty line at the end stands for a million


@dataclass(frozen=True)
class OdsSheet:
    displays: dict[tuple[int, int], str] = field(default_factory=dict)  # the text that each number shows
    fills: dict[tuple[int, int], str] = field(default_factory=dict)
    hidden: tuple[set[int], set[int]] = field(default_factory=lambda: (set(), set()))
    merged: list[tuple[range, range]] = field(default_factory=list)


def read_ods(archive: zipfile.ZipFile, name: str) -> OdsSheet:
    from defusedxml import ElementTree

    root, sheet = ElementTree.fromstring(archive.read("content.xml")), OdsSheet()
    table = next(table for table in root.iter(f"{_TABLE}table") if table.get(f"{_TABLE}name") == name)
    colours = {
        style.get(f"{_STYLE}name"): colour.upper()
        for style in root.iter(f"{_STYLE}style")
        for looks in style.iter(f"{_STYLE}table-cell-properties")
        if (colour := looks.get(f"{_FORMAT}background-color", "")).startswith("#")
    }
    for axis, kind in enumerate(("row", "column")):
        for line, indices in _repeated(table.iter(f"{_TABLE}table-{kind}"), kind):
            if line.get(f"{_TABLE}visibility", "visible") != "visible":
                sheet.hidden[axis].update(indices[:_MOST_REPEATS])
    for line, rows in _repeated(table.iter(f"{_TABLE}table-row"), "row"):
        for cell, columns in (one for one in _repeated(line, "column") if len(one[0])):
            if cell.get(f"{_OFFICE}value"):
                sheet.displays.update(dict.fromkeys(product(rows, columns), "".join(cell[-1].itertext())))
            if colour := colours.get(cell.get(f"{_TABLE}style-name")):
                sheet.fills.update(dict.fromkeys(product(rows, columns), colour))
            height, width = (int(cell.get(f"{_TABLE}number-{kind}s-spanned", 1)) for kind in ("row", "column"))
            if height * width > 1:
                sheet.merged.append((range(rows[0], rows[0] + height), range(columns[0], columns[0] + width)))
    return sheet


def _repeated(elements: Iterable[Element], kind: str) -> Iterator[tuple[Element, range]]:
    """Each element with the rows or columns that it stands for."""
    start = 0
    for element in elements:
        indices = range(start, start + int(element.get(f"{_TABLE}number-{kind}s-repeated", 1)))
        yield element, indices
        start = indices.stop
