"""One slide's features in an HDF5 file, as CLAM and TRIDENT keep them: `features`, and `coords` with attributes."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from raypath.errors import SlideError
from raypath.io.files import digest, on_disk

MAX_VALUES = 1_000_000_000  # of one slide: 4 GB in float32, which a training must hold at once
MAX_WIDTH = 65_536
MPP_AT_1X = 10  # by custom 20x is 0.5 µm/px
# TRIDENT's names for the resolutions of scans: the first magnification whose µm/px a scan is below.
_MAGNIFICATIONS = {80: 0.16, 60: 0.2, 40: 0.3, 20: 0.6, 10: 1.2, 5: 2.4}
_VALUES_AT_ONCE = 4_000_000
_DIGESTED_TILES = 16  # evenly spread, since the first tiles of two slides may both be blank
_LONGEST_NAME = 200
_MAKE_AGAIN = "Make or copy the file again."


@dataclass(frozen=True)
class Header:
    """What a file says of its tiles, or None. `size` is their side in pixels at `mpp`, and `side` at level 0."""

    tiles: int
    width: int
    encoder: str | None
    mpp: float | None
    size: float | None
    side: float | None
    slide_digest: str | None
    weights_digest: str | None


def read_header(path: Path) -> Header:
    """Raises SlideError."""
    with _opened(path) as (features, coords):
        stated = {} if coords is None else coords.attrs
        magnification, size = _number(stated, "target_magnification"), _number(stated, "patch_size")
        mpp = _number(stated, "mpp") or (MPP_AT_1X / magnification if magnification else None)
        side = _number(stated, "patch_size_level0")
        if side is None and np.array_equal(stated.get("patch_level", -1), 0):  # as CLAM says it
            side = size
        encoder, weights_digest = _text(features.attrs, "encoder"), _text(features.attrs, "weights_sha256")
        tiles, width = features.shape
        return Header(tiles, width, encoder, mpp, size, side, _text(stated, "slide_digest"), weights_digest)


def features_digest(path: Path) -> str:
    """Knows a slide's features again in another file, whose name and attributes differ. Raises SlideError."""
    with _opened(path) as (features, _):
        sampled = features[:: math.ceil(len(features) / _DIGESTED_TILES)]
        return digest([features.shape, sampled.astype(np.float32).tobytes().hex()])


def require_finite(path: Path) -> None:
    """Read all of the file, a part at a time. Raises SlideError."""
    with _opened(path) as (features, coords):
        for name, values in (("features", features), ("coords", coords)):
            if values is None:
                continue
            step = _VALUES_AT_ONCE // values.shape[1]
            for start in range(0, len(values), step):
                with np.errstate(over="ignore"):  # what float32 cannot hold becomes infinite
                    part = values[start : start + step].astype(np.float32, copy=False)
                if not np.isfinite(part).all():
                    raise SlideError(
                        f"{path}: its {name} hold NaN or infinite values, as an encoder in fp16 can give. {_MAKE_AGAIN}"
                    )


def read_arrays(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """The features in float32, and the corners in float64. Raises SlideError."""
    with _opened(path) as (features, coords):
        # NumPy widens float16 far faster than HDF5 does.
        return features[...].astype(np.float32, copy=False), None if coords is None else coords[...].astype(np.float64)


def write_hdf5(
    path: Path, parts: Iterable[Mapping[str, np.ndarray]], attributes: Mapping[str, Mapping[str, Any]]
) -> None:
    """Each of `parts` has the next rows of every dataset, and the first may be empty. `attributes` go by dataset."""
    with h5py.File(path, "w") as file:
        for part in parts:
            for name, rows in part.items():
                if name not in file:
                    dtype = h5py.string_dtype() if rows.dtype == object else rows.dtype
                    each = rows.shape[1:]
                    file.create_dataset(name, (0, *each), dtype, maxshape=(None, *each), chunks=(32, *each))
                end = len(file[name]) + len(rows)
                file[name].resize(end, axis=0)
                file[name][end - len(rows) :] = rows
        for name, values in attributes.items():
            file[name].attrs.update({key: value for key, value in values.items() if value is not None})


def scan_magnification(mpp: float) -> float:
    return next((name for name, below in _MAGNIFICATIONS.items() if mpp < below), exact_magnification(mpp))


def exact_magnification(mpp: float) -> float:
    """An int where it is whole, as TRIDENT's are."""
    magnification = round(MPP_AT_1X / mpp, 3)
    return int(magnification) if magnification.is_integer() else magnification


@contextmanager
def _opened(path: Path) -> Iterator[tuple[h5py.Dataset, h5py.Dataset | None]]:
    if not path.is_file():
        raise SlideError(f"{path}: there is no such file. Check the path.")
    with on_disk(path) as local:
        try:
            # A lock would fail on many shared disks, and nothing is written.
            with h5py.File(local, "r", locking=False) as file:
                features, coords = _own_dataset(path, file, "features"), _own_dataset(path, file, "coords")
                _require_bag(path, file, features, coords)
                yield features, coords
        except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:  # h5py has no kind of its own
            cause = " ".join(str(error).split())[:_LONGEST_NAME]
            raise SlideError(f"{path}: it is damaged, or is no HDF5 file ({cause}). {_MAKE_AGAIN}") from error


def _own_dataset(path: Path, file: h5py.File, name: str) -> h5py.Dataset | None:
    """HDF5 lets a file stand for any other on this machine. No such pointer is followed."""
    link = file.get(name, getlink=True)
    if link is None:
        return None
    found = file[name] if isinstance(link, h5py.HardLink) else None
    if not isinstance(found, h5py.Dataset) or found.is_virtual or found.external:
        raise SlideError(
            f"{path}: its `{name}` is a link, a group, or a virtual or external dataset, and those are not read. "
            "Save the values themselves in the file."
        )
    if found.dtype.kind not in "fiu" or found.shape is None:
        raise SlideError(f"{path}: its `{name}` holds no numbers. {_MAKE_AGAIN}")
    return found


def _require_bag(path: Path, file: h5py.File, features: h5py.Dataset | None, coords: h5py.Dataset | None) -> None:
    if features is None:
        if coords is not None:
            raise SlideError(
                f"{path}: it has the places of patches, but no features. Give CLAM's h5_files folder, TRIDENT's "
                "features_* folder, or the slides themselves."
            )
        raise SlideError(f"{path}: it has no dataset named `features`. Give a file as CLAM or TRIDENT writes it.")
    if not features.size:
        raise SlideError(f"{path}: it holds no tiles. Leave it out, or check how its tissue was found.")
    if features.ndim != 2:
        raise SlideError(
            f"{path}: its features have the shape {features.shape}, and not a row for each tile. Give the features "
            "of a patch encoder, not those of a slide encoder."
        )
    tiles, width = features.shape
    if tiles * max(width, 2) > MAX_VALUES or width > MAX_WIDTH:
        raise SlideError(
            f"{path}: it has {tiles:,} tiles of {width:,} features. The limits are {MAX_VALUES:,} values a slide and "
            f"{MAX_WIDTH:,} a tile. Encode fewer tiles."
        )
    if not features.id.get_storage_size():
        raise SlideError(f"{path}: its features were never written. {_MAKE_AGAIN}")
    if coords is not None and coords.shape != (tiles, 2):
        raise SlideError(f"{path}: it has {tiles:,} tiles, but coords of the shape {coords.shape}. {_MAKE_AGAIN}")


def _number(attributes: Mapping[str, Any], key: str) -> float | None:
    try:
        number = float(np.asarray(attributes[key]).item())
    except (KeyError, TypeError, ValueError):
        return None
    return number if 0 < number < math.inf else None


def _text(attributes: Mapping[str, Any], key: str) -> str | None:
    value = attributes.get(key)
    text = value.decode(errors="replace") if isinstance(value, bytes) else value
    return text[:_LONGEST_NAME] if isinstance(text, str) and text.isprintable() and text else None
