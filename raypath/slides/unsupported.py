"""Sound files that raypath cannot read: what they are, and how to convert them."""

import re
from pathlib import Path

from raypath.errors import SlideError

BY_BIO_FORMATS = "Convert it to OME-TIFF, with QuPath's File > Export images or with bioformats2raw and raw2ometiff"
_BY_EDITOR = "Save it as TIFF or PNG"
_CELLSENS = "Olympus/Evident cellSens"
_KFBIO = ("KFBIO", "Convert it to SVS or TIFF with KFBIO's converter")
_BY_VIEWER = "Export it as SVS or TIFF from the scanner's own software"
_ISYNTAX = ("Philips iSyntax", "Export it as TIFF or DICOM from Philips's software, or use isyntax2raw and raw2ometiff")

# For each extension, the format's name and the way to convert it.
UNSUPPORTED = {
    ".vsi": (_CELLSENS, BY_BIO_FORMATS),  # itself a TIFF, but of a preview only
    ".ets": (_CELLSENS, BY_BIO_FORMATS),
    ".isyntax": _ISYNTAX,
    ".i2syntax": _ISYNTAX,
    ".kfb": _KFBIO,
    ".sdpc": ("Sqray SDPC", _BY_VIEWER),
    ".mds": ("Motic", _BY_VIEWER),
    ".mdsx": ("Motic", _BY_VIEWER),
    ".tmap": ("UNIC TMAP", _BY_VIEWER),
    ".ibl": ("iBL", _BY_VIEWER),
    ".zif": ("Zoomify", _BY_VIEWER),
    ".szi": ("zipped Deep Zoom", _BY_VIEWER),
    ".dzi": ("Deep Zoom", _BY_VIEWER),
    ".vsf": ("VMscope", _BY_VIEWER),
    ".zarr": ("OME-Zarr", "Convert it to OME-TIFF with QuPath's File > Export images, or with raw2ometiff"),
    ".afi": ("Aperio fluorescence", BY_BIO_FORMATS),
    ".ndpis": ("Hamamatsu fluorescence", BY_BIO_FORMATS),
    ".nd2": ("Nikon ND2", BY_BIO_FORMATS),
    ".lif": ("Leica LIF", BY_BIO_FORMATS),
    ".zvi": ("Zeiss AxioVision", BY_BIO_FORMATS),
    ".oir": ("Olympus OIR", BY_BIO_FORMATS),
    ".im3": ("Akoya IM3", BY_BIO_FORMATS),
    **dict.fromkeys((".jp2", ".j2k", ".jpx"), ("JPEG 2000", BY_BIO_FORMATS)),
    ".bmp": ("BMP", _BY_EDITOR),
    ".webp": ("WebP", _BY_EDITOR),
    ".heic": ("HEIC", _BY_EDITOR),
}

_VENDORS = {"zeiss": "Zeiss CZI", "ventana": "Ventana BIF", "dicom": "DICOM", "leica": "Leica SCN", "mirax": "MIRAX"}
# OpenSlide and libjpeg have one kind of error for damage and for what they lack, so only the words tell.
_LACKING = re.compile(
    r"(is|are) not supported"  # as JPEG XR in a CZI
    r"|Bad direction attribute"  # the tile joints of Ventana's DP 200 and later scanners
    r"|Attribute \w+ value \d+ != "  # DICOM that is grey or has 16 bits
    r"|Unsupported (TIFF compression|transfer syntax|photometric|DimensionOrgani|JPEG (data precision|process))",
    re.IGNORECASE,
)


def describe_unsupported(suffix: str) -> str:
    name, fix = UNSUPPORTED[suffix]
    return f"raypath does not read the {name} format. {fix}."


def is_lacking_support(error: Exception) -> bool:
    """Whether a decoder failed for want of a feature, and not because of damage."""
    return isinstance(error, NotImplementedError) or bool(_LACKING.search(str(error)))


def unsupported_variant(path: Path, cause: object, vendor: str | None = None) -> SlideError:
    kind = _VENDORS.get(vendor or "", vendor or "file")
    return SlideError(f"{path}: raypath does not read this kind of {kind} ({cause}). {BY_BIO_FORMATS}.")
