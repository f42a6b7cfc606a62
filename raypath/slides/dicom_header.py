"""What OpenSlide does not tell of a DICOM file: whether it is a slide's, and the resolution of its own level."""

import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

_PREAMBLE_BYTES = 128
_MAGIC = b"DICM"
_META_BYTES = 512  # the class of the file is among its first elements
_SLIDE_CLASS = b"1.2.840.10008.5.1.4.1.1.77.1.6"
_COLUMNS, _ROWS, _SPACING = (0x0048, 0x0006), (0x0048, 0x0007), (0x0028, 0x0030)
_SERIES = (0x0020, 0x000E)
_PER_FRAME_GROUPS = (0x5200, 0x9230)  # these follow all that is wanted, and can be very many
_ITEM_GROUP = 0xFFFE
_LONG_TYPES = {b"OB", b"OD", b"OF", b"OL", b"OV", b"OW", b"SQ", b"SV", b"UC", b"UN", b"UR", b"UT", b"UV"}
_UNDEFINED_LENGTH = 0xFFFFFFFF
_MAX_VALUE_BYTES = 64


def is_dicom(path: Path) -> bool:
    return _meta(path).startswith(_MAGIC)


def is_dicom_slide(path: Path) -> bool:
    """Unlike a DICOMDIR or a radiograph."""
    meta = _meta(path)
    return meta.startswith(_MAGIC) and _SLIDE_CLASS in meta


def _meta(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_META_BYTES)[_PREAMBLE_BYTES:]


@dataclass(frozen=True)
class DicomLevel:
    """The image of one file. `spacing` is its pixels' height in mm."""

    series: bytes
    size: tuple[int, int]
    spacing: float


def read_level(path: Path) -> DicomLevel | None:
    """None if the file does not state all of that."""
    with path.open("rb") as file:
        try:
            values = _values(file, {_SERIES, _COLUMNS, _ROWS, _SPACING})
            width, height = (int.from_bytes(values[tag], "little") for tag in (_COLUMNS, _ROWS))
            return DicomLevel(values[_SERIES], (width, height), float(values[_SPACING].partition(b"\\")[0]))
        except (KeyError, ValueError, struct.error):
            return None


def _values(file: BinaryIO, wanted: set[tuple[int, int]]) -> dict[tuple[int, int], bytes]:
    """The values of the wanted tags, at any depth. Compressed slides always state each element's type."""
    values: dict[tuple[int, int], bytes] = {}
    file.seek(_PREAMBLE_BYTES + len(_MAGIC))
    while len(values) < len(wanted):
        group, element, kind, length = struct.unpack("<HH2sH", file.read(8))
        if group == _ITEM_GROUP:
            continue
        if kind in _LONG_TYPES:
            (length,) = struct.unpack("<I", file.read(4))
        if (group, element) >= _PER_FRAME_GROUPS or not kind.isalpha():
            break
        if kind == b"SQ":  # its elements follow
            continue
        if length == _UNDEFINED_LENGTH:
            break
        if (group, element) in wanted and length <= _MAX_VALUE_BYTES:
            values[group, element] = file.read(length)  # a reference to another series comes before its own
        else:
            file.seek(length, os.SEEK_CUR)
    return values
