"""Slide ids as people type them into a table."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from raypath.io.tables import Row
from raypath.slides.files import DICOM_SUFFIXES, PLAIN_SUFFIXES, SCAN_SUFFIXES, slide_name
from raypath.store.bags import HDF5_SUFFIXES

# Only these are dropped from a name: in `S12.b2`, what follows the dot names another block.
_FILE_ENDINGS = {*SCAN_SUFFIXES, *PLAIN_SUFFIXES, *DICOM_SUFFIXES, *HDF5_SUFFIXES, ".pt"}  # the last is CLAM's


def slide_named_by(row: Row) -> str:
    """Its `slide_id`, or else the name of the file in `path`, as a manifest gives it. Empty without either."""
    return row["slide_id"] or (row["path"] and slide_name(Path(row["path"].replace("\\", "/"))))


class SlideIds:
    def __init__(self, slide_ids: Iterable[str]) -> None:
        self._exact = set(slide_ids)
        self._by_spelling = defaultdict(list)
        for slide_id in self._exact:
            self._by_spelling[slide_id.casefold()].append(slide_id)

    def meant_by(self, name: str) -> str:
        """The one slide that has this name, in any case and with or without its file's ending; or else the name."""
        if name in self._exact:
            return name
        is_file_name = Path(name).suffix.lower() in _FILE_ENDINGS
        spellings = [name, slide_name(Path(name))] if is_file_name else [name]
        for spelling in spellings:
            found = self._by_spelling.get(spelling.casefold(), [])
            if len(found) == 1:
                return found[0]
        return name
