"""What a notebook shows of a finished job: its summary, the top of its main table, and its report."""

import csv
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from raypath.reports.page import template

# A job's main table is the first of these that its folder has.
_MAIN_TABLES = ("scores.csv", "cores.csv", "cv/scores.csv", "cv/cores.csv", "trials.csv", "table1.csv", "slides.csv")
_ROWS_SHOWN = 10
_LONG_FRACTION = re.compile(r"-?\d+\.\d{12,}")
_MOST_REPORT_BYTES = 16_000_000  # a notebook saves what it shows, and a cohort's report has about 11 MB


def outcome_html(folder: Path, summary: str, remarks: Sequence[str]) -> str:
    """The report stands in a frame of its own, so that its styles and the notebook's keep apart."""
    table = next((folder / name for name in _MAIN_TABLES if (folder / name).is_file()), None)
    report = folder / "report.html"
    is_shown = report.is_file() and report.stat().st_size <= _MOST_REPORT_BYTES
    return template("notebook.html").render(
        summary=summary,
        remarks=remarks,
        table=str(table),
        rows=_top_rows(table) if table else [],
        report=str(report),
        page=report.read_text(encoding="utf-8") if is_shown else "",
    )


def _top_rows(table: Path) -> list[list[str]]:
    """With the header. Only long fractions are shortened, so an id such as 007 stays as it is written."""
    with table.open(encoding="utf-8-sig", newline="") as file:
        rows = list(islice(csv.reader(file), 1 + _ROWS_SHOWN))
    return [[f"{float(cell):.4f}" if _LONG_FRACTION.fullmatch(cell) else cell for cell in row] for row in rows]
