"""Choose the columns of a pathologist's table that are compared with raypath's scores."""

import re
from collections.abc import Sequence
from pathlib import Path

from raypath.errors import UsageError
from raypath.io.tables import Row
from raypath.tasks.ihc.evaluation_scales import (
    Column,
    Scale,
    column_named,
    usual_key,
)
from raypath.tasks.ihc.replicates import Marker
from raypath.tma.qupath_grid import OUR_PREFIX
from raypath.words import nearest, some

CHOOSE_COLUMN = "Choose one with --set label_column=NAME."
_MEASURED = re.compile(r"h_score|positive_percent|cells")


def choose_columns(
    rows: Sequence[Row], markers: Sequence[Marker], chosen: str | None, path: Path
) -> tuple[list[Column], list[str]]:
    """Those to compare, and a note on scores that are not."""
    keys = {usual_key(marker.key) for marker in markers} - {""}
    names = dict.fromkeys(name for row in rows for name, text in row.cells.items() if text)
    found = {name: column_named(name, keys) for name in names if not name.startswith(OUR_PREFIX)}
    if chosen:
        if chosen not in found:
            raise UsageError(f"{path} has no scores in a column {chosen}. {nearest(chosen, found)}")
        column = found[chosen]
        if column.marker not in keys:  # the user has said that it is of these results
            column = Column(chosen, column.scale, "", column.tissue, column.is_plain)
        return [column], []

    scores = [column for column in found.values() if column.is_plain or column.scale]
    measured = [column for column in scores if _is_measured(column.name, rows[0])]
    of_people = [column for column in scores if column not in measured]
    ours = [column for column in of_people if not keys or not column.marker or column.marker in keys]
    if not keys and len({column.marker for column in ours} - {""}) > 1:
        raise UsageError(
            f"{path} has {some(column.name for column in ours)}, but the results name no stain. {CHOOSE_COLUMN}"
        )
    # `ER` beside `ER H-score` is more likely a status than a score.
    stated = [column for column in ours if column.is_plain and (column.scale or "score" in column.name)]
    taken = stated or [column for column in ours if column.is_plain or column.scale is Scale.H_SCORE]
    if measured and not taken:
        raise UsageError(
            f"{path}: the scores in {some((column.name for column in measured), 3)} are raypath's, and so no truth. "
            "Put the pathologist's into a column of their own, such as pathologist_h_score. If they were typed over "
            "raypath's, name their column in --set label_column=NAME."
        )
    if not taken:
        of_what = f" of {some(marker.name for marker in markers)}" if keys else ""
        raise UsageError(
            f"{path}: none of its columns ({some(found, 12)}) is plainly a score{of_what}. Name it h_score, "
            "positive_percent, or score for 0 to 3+; or give --set label_column=NAME."
        )
    passed_over = [column.name for column in scores if column not in taken]
    return taken, [f"Not compared: the columns {some(passed_over, 12)}. {CHOOSE_COLUMN}"] if passed_over else []


def _is_measured(name: str, row: Row) -> bool:
    """Whether raypath wrote the column. Each of its scores has a stained area beside it, which no reader gives."""
    area = _MEASURED.sub("dab_fraction", name)
    return area != name and area in row.cells
