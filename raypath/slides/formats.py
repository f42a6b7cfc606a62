"""Choose the reader for a file by its first bytes. Readers are imported on demand, to keep start-up short."""

from pathlib import Path

from raypath.errors import SlideError
from raypath.slides.dicom_header import is_dicom
from raypath.slides.pyramid import Pyramid, damaged
from raypath.slides.unsupported import UNSUPPORTED, describe_unsupported, is_lacking_support, unsupported_variant

_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def open_pyramid(path: Path, scene: int | None = None) -> Pyramid:
    """Open any supported file, or a DICOM folder. Whatever is wrong with it raises SlideError.

    `scene` chooses in a file that has several. If there is no such scene, the largest is opened.
    """
    try:
        return _open(path, scene)
    except FileNotFoundError as error:
        raise missing(error.filename or path) from error
    except PermissionError as error:
        raise SlideError(f"{error.filename or path}: no permission to read it. Check its access rights.") from error
    except (SlideError, ImportError):
        raise
    except Exception as error:  # parsers raise all kinds on a broken header
        if is_lacking_support(error):
            raise unsupported_variant(path, error) from error
        raise damaged(path, str(error) or type(error).__name__) from error


def missing(path: Path) -> SlideError:
    return SlideError(f"{path}: there is no such file. Check the path.")


def _open(path: Path, scene: int | None) -> Pyramid:
    if path.suffix.lower() in UNSUPPORTED and path.exists():
        raise SlideError(f"{path}: {describe_unsupported(path.suffix.lower())}")
    if path.is_dir() or is_dicom(path):  # a DICOM file may begin with a TIFF header
        from raypath.slides.dicom import open_dicom

        return open_dicom(path)
    head = _head(path)
    if path.suffix.lower() == ".mrxs":  # itself only a JPEG preview
        from raypath.slides.mrxs import open_mrxs

        return open_mrxs(path)
    if not head:
        raise SlideError(f"{path}: the file is empty. Copy or export it again.")
    if head.startswith((b"\xff\xd8\xff", b"\x89PNG")):
        from raypath.slides.plain import open_plain

        return open_plain(path)
    if head.startswith(_TIFF):
        from raypath.slides.tiff import open_tiff

        if pyramid := open_tiff(path, scene):
            return pyramid
    from raypath.slides.vendors import open_vendor

    return open_vendor(path)


def _head(path: Path) -> bytes:
    with path.open("rb", buffering=0) as file:
        return file.read(len(_TIFF[0]))
