"""The frame of every report.html: one file, with its pictures inside it."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from raypath.recipes.load import flatten

MAX_TABLE_ROWS = 300


@dataclass(frozen=True)
class Picture:
    """A PNG or a JPEG. One with a `name` is also saved as plots/<name>.png."""

    content: bytes
    caption: str
    name: str | None = None

    @property
    def uri(self) -> str:
        kind = "png" if self.content.startswith(b"\x89PNG") else "jpeg"
        return f"data:image/{kind};base64,{base64.b64encode(self.content).decode()}"


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    pictures: Sequence[Picture] = ()
    rows: Sequence[Mapping[str, Any]] = ()
    small: bool = False
    table_first: bool = False
    legend: Mapping[str, tuple[int, int, int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Report:
    title: str
    finding: str
    sections: Sequence[Section]

    def plot_files(self) -> dict[str, bytes]:
        pictures = (picture for section in self.sections for picture in section.pictures)
        return {f"plots/{picture.name}.png": picture.content for picture in pictures if picture.name}


def render(report: Report, run: Mapping[str, Any], notes: Sequence[str]) -> str:
    from jinja2 import Environment, PackageLoader

    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    environment.filters |= {"cell": _cell, "columns": lambda rows: list({key: 0 for row in rows for key in row})}
    details = flatten({key: run[key] for key in ("started", "recipe", "versions", "backend", "mlflow") if key in run})
    return environment.get_template("page.html").render(
        report=report, notes=notes, details=details, most=MAX_TABLE_ROWS
    )


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3f}" if value == 0 or abs(value) >= 0.001 else f"{value:.1e}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
